"""One unstreamed reply from litellm, with what only the provider's own body says."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from agent_turn.models._http.billing import reported_cost
from agent_turn.models._http.catalog import litellm
from agent_turn.models._http.order import Order
from agent_turn.models._http.rules import Rules
from agent_turn.models._http.wire import UNENFORCED, keep_digits


class Received(NamedTuple):
    response: Any
    """litellm's response, or None."""
    message: dict[str, Any]
    cost: float | None = None
    """What the server says that it charged."""


async def complete(options: dict[str, Any], rules: Rules) -> Received:
    bodies: list[object] = [None]
    if rules.hides_truncation or rules.is_claude:
        options["logger_fn"] = lambda details: bodies.append(details.get("original_response"))
    try:
        response = await litellm().acompletion(**options)
    except Exception as error:
        if not (response := _malformed(bodies[-1], error)):
            raise
    cost = reported_cost(getattr(response, "usage", None))
    if not response.choices:
        return Received(response, {}, cost)
    if rules.hides_truncation and any(_says_truncated(_parsed(body)) for body in bodies):
        response.choices[0].finish_reason = "length"
    if _parsed(bodies[-1]).get("stop_reason") == UNENFORCED:
        response.choices[0].finish_reason = UNENFORCED
    message = response.choices[0].message.model_dump(exclude_none=True)
    if isinstance(body := bodies[-1], str | bytes):
        keep_digits(message, body)
    if rules.is_openai and _is_refusal(response, message):
        response.choices[0].finish_reason = "content_filter"
    if message.get("thinking_blocks") and message.get("tool_calls"):
        message |= _order(_parsed(bodies[-1])).fields()
    return Received(response, message, cost)


def _parsed(body: object) -> Mapping[str, Any]:
    with suppress(ValueError):
        data = json.loads(body) if isinstance(body, str | bytes) else body
        if isinstance(data, Mapping):
            return data
    return {}


def _says_truncated(body: Mapping[str, Any]) -> bool:
    """Whether Gemini's or Ollama's own reply says that it reached the output limit."""
    with suppress(LookupError, TypeError):
        reason = body.get("done_reason") or body["candidates"][0]["finishReason"]
        return reason in ("length", "MAX_TOKENS")
    return False


def _is_refusal(response: Any, message: Mapping[str, Any]) -> bool:
    """litellm turns a refusal in the Responses API into empty text, and shows no body for it.

    It notes how to replay any message of real text, even an empty one, and a refusal has no note.
    """
    is_empty = message.get("content") == "" and not message.get("tool_calls")
    is_noted = "openai_responses_replay" in message.get("provider_specific_fields", ())
    is_whole = response.choices[0].finish_reason == "stop"
    return response.id.startswith("resp_") and is_whole and is_empty and not is_noted


def _order(body: Mapping[str, Any]) -> Order:
    """The order of the blocks in a reply of Anthropic's protocol."""
    order = Order()
    for block in body.get("content") or ():
        match block:
            case {"type": "thinking" | "redacted_thinking"}:
                order.thought()
            case {"type": "text", "text": text}:
                order.wrote(text)
            case {"type": "tool_use"}:
                order.called()
    return order


def _malformed(body: object, error: Exception) -> Any:
    """An empty response with the usage of Gemini's malformed call, which litellm makes a 500."""
    with suppress(ValueError, LookupError, TypeError):
        if "finished with MALFORMED_" in str(error):
            data = _parsed(body)
            read, total = (data["usageMetadata"][f"{n}TokenCount"] for n in ("prompt", "total"))
            usage = litellm().Usage(prompt_tokens=read, completion_tokens=total - read)
            response = litellm().ModelResponse(model=data.get("modelVersion"), usage=usage)
            response.choices = []
            return response
    return None
