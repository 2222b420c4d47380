"""Requests for a model that cannot call tools, and whose whole reply is the answer."""

import json
from collections.abc import Iterable

from agent_turn._errors import UsageError
from agent_turn.models._chat import ChatMessage
from agent_turn.models._protocol import Request
from agent_turn.models._schemas.restore import Schema


def refuse_other_tools(request: Request, model: str) -> None:
    if others := [tool.name for tool in request.tools if tool.name != request.output_tool]:
        raise UsageError(
            f"{model} can only write its answer, and cannot call {', '.join(others)}. "
            "Leave out tools=, cwd= and skills=, or use a model that calls tools."
        )


def plain_chat(messages: Iterable[ChatMessage], schema: Schema) -> list[dict[str, str]]:
    """The conversation with no tools in it, since the model's template may know none."""
    system, *rest = map(_plain, messages)
    system["content"] += f"\nIts JSON Schema: {json.dumps(schema, ensure_ascii=False)}"
    return [system, *rest]


def _plain(message: ChatMessage) -> dict[str, str]:
    calls = [call["function"]["arguments"] for call in message.get("tool_calls", ())]
    role = "user" if message["role"] == "tool" else message["role"]
    return {"role": role, "content": "\n".join(calls) or message["content"] or ""}
