"""One request to a loaded model, with its text held to a schema."""

import json
import threading
from typing import Any

from agent_turn._snapshot import Usage
from agent_turn.models._local.weights import extra
from agent_turn.models._plain import Plain
from agent_turn.models._protocol import Reply, Request
from agent_turn.models._schemas.limits import loosened
from agent_turn.models._schemas.reshape import rewritten
from agent_turn.models._schemas.restore import Schema

MAX_OUTPUT_TOKENS = 2048
"""Where the turn sets no limit: a small model can repeat itself for ever in an unbounded field."""

_GUIDANCE = {
    # A model that may write white space freely can go on writing it.
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    # What the grammar cannot express, such as uniqueItems, is left to the turn's validation.
    "lenient": True,
    "coerce_one_of": True,
}


def decode(runner: Any, request: Request, temperature: float, stop: threading.Event) -> Reply:
    plain = Plain(request, {tool.name: tool.parameters for tool in request.tools})
    chat = extra("mistralrs").ChatCompletionRequest(
        model="default",
        messages=plain.chat(request.messages),
        grammar=_grammar(plain.schema()),
        grammar_type="json_schema",
        max_tokens=request.max_output_tokens or MAX_OUTPUT_TOKENS,
        temperature=temperature,
        enable_thinking=False,  # The grammar leaves no room for it.
        stream=True,  # Dropping a stream is the only way to stop the engine.
    )
    text, previews = "", request.stream and plain.previews(request.stream)
    for chunk in runner.send_chat_completion_request(chat):
        if stop.is_set():
            break
        text += (piece := chunk.choices[0].delta.content or "")
        if previews:
            previews.add(piece)
        if finish := chunk.choices[0].finish_reason:
            if previews:
                previews.end()
            said, calls = plain.read(text)
            usage = Usage(
                input_tokens=chunk.usage.prompt_tokens,
                output_tokens=chunk.usage.completion_tokens,
                cached_tokens=getattr(chunk.usage.prompt_tokens_details, "cached_tokens", 0),
            )
            return Reply(calls, said, "length" if finish == "length" else "tool_calls", usage)
    raise RuntimeError("the engine stopped early")


def _grammar(schema: Schema) -> str:
    """The schema with its objects closed, or a small model would invent keys without end."""

    def close(node: dict[str, Any]) -> dict[str, Any]:
        has_fields = node.get("type") == "object" and "properties" in node
        return {"additionalProperties": False, **node} if has_fields else node

    closed = rewritten(loosened(schema), close)
    return json.dumps({**closed, "x-guidance": _GUIDANCE})
