"""One reply from litellm, whole or streamed, with what litellm leaves out of it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from agent_turn._errors import UsageError
from agent_turn.models._http.catalog import litellm
from agent_turn.models._http.failures import reported_cost
from agent_turn.models._http.rules import Rules
from agent_turn.models._http.wire import UNENFORCED, Deltas, Order, Wire, keep_digits
from agent_turn.models._protocol import Stream

# One unstreamed reply from litellm, with what only the provider's own body says.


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


# One reply from the chunks of a litellm stream.


async def collect(stream: Any, wire: Wire, shown: Stream) -> Received:
    """The reply, with no response if the stream broke off. Closes the stream."""
    deltas, chunks, order, tap = Deltas(wire, shown), [], Order(), None
    try:
        tap = Tap(stream)
        async for chunk in stream:
            chunks.append(chunk)
            for delta in (choice.delta for choice in chunk.choices):
                parts = [part.model_dump(exclude_none=True) for part in delta.tool_calls or ()]
                deltas.add(delta.content, parts)
                _note_order(order, delta)
    finally:
        await stream.aclose()
        if tap:
            tap.close()
    calls = deltas.end()
    if not tap.has_finished:
        return Received(None, {})
    response = litellm().stream_chunk_builder(chunks)
    if not tap.has_usage:
        response.usage = None
    if tap.finish:
        response.choices[0].finish_reason = tap.finish
    message = response.choices[0].message.model_dump(exclude_none=True, exclude={"tool_calls"})
    message |= {"tool_calls": calls, **order.fields()}
    if tap.refusal:
        message["refusal"] = tap.refusal
    return Received(response, message, tap.cost)


def _note_order(order: Order, delta: Any) -> None:
    for block in getattr(delta, "thinking_blocks", None) or ():
        if block.get("signature") or block.get("data"):  # Each block ends with one of these.
            order.thought()
    order.wrote(delta.content or "")
    for part in delta.tool_calls or ():
        if part.id:
            order.called()


# All that we use of the inside of a litellm stream, which has no public way to give it.
#
# litellm makes up a finish reason and token counts where the server sent none, and leaves out a
# refusal, Gemini's truncation, Claude's failure to keep to a schema, and OpenRouter's charge.

INTERNALS = (
    "chunk_creator",
    "chunks",
    "completion_stream",
    "received_any_finish_reason",
    "_restore_consumer_correlation_context",
)


class Tap:
    """Listens to one stream for what the server really sent."""

    def __init__(self, stream: Any) -> None:
        if moved := [name for name in INTERNALS if not hasattr(stream, name)]:
            raise UsageError(
                f"This version of litellm has no {moved[0]} on its streams, so a reply that broke "
                "off could pass for a whole one. Leave out stream=True, or install litellm 1.115."
            )
        self.refusal = ""
        self.finish: str | None = None
        """Why the reply ended, where litellm would say that it was whole."""
        self.cost: float | None = None
        self._stream = stream
        self._convert, stream.chunk_creator = stream.chunk_creator, self._hear_chunk
        # Events of the Responses API become chunks here, and a refusal becomes ordinary text.
        if parse := getattr(stream.completion_stream, "chunk_parser", None):
            stream.completion_stream.chunk_parser = lambda chunk: parse(self._hear_event(chunk))

    @property
    def has_finished(self) -> bool:
        return bool(self._stream.received_any_finish_reason)

    @property
    def has_usage(self) -> bool:
        return any(getattr(chunk, "usage", None) for chunk in self._stream.chunks)

    def close(self) -> None:
        # The stream's finalizer would set context variables wherever the collector happens to run.
        # In Python 3.11 that can be in the middle of copying a context for an unrelated task.
        self._stream._restore_consumer_correlation_context = lambda **_: None

    def _hear_event(self, event: object) -> object:
        match event:
            case {"type": "response.refusal.delta", "delta": str(text)}:
                self.refusal += text
            case {"type": "message_delta", "delta": {"stop_reason": reason}} if (
                reason == UNENFORCED
            ):
                self.finish = reason
        return event

    def _hear_chunk(self, chunk: Any) -> Any:
        if usage := getattr(chunk, "usage", None):
            self.cost = reported_cost(usage)
        for choice in getattr(chunk, "choices", None) or ():
            self.refusal += getattr(getattr(choice, "delta", None), "refusal", None) or ""
            fields = getattr(choice, "provider_specific_fields", None) or {}
            if fields.get("native_finish_reason") == "MAX_TOKENS":
                self.finish = "length"
        return self._convert(chunk=chunk)
