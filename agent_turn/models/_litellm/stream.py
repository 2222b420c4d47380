"""One reply from the chunks of a litellm stream."""

from typing import Any

from agent_turn.models._http.catalog import litellm
from agent_turn.models._http.streamed import Deltas
from agent_turn.models._http.wire import Wire
from agent_turn.models._protocol import Stream


async def collect(stream: Any, wire: Wire, shown: Stream) -> tuple[Any, dict[str, Any]]:
    """The response and its message, or None for a stream that was no reply. Closes the stream."""
    deltas, chunks, dropped = Deltas(wire, shown), [], _Dropped(stream)
    try:
        async for chunk in stream:
            chunks.append(chunk)
            for delta in (choice.delta for choice in chunk.choices):
                parts = [part.model_dump(exclude_none=True) for part in delta.tool_calls or ()]
                deltas.add(delta.content, parts)
    finally:
        await stream.aclose()
        # The stream's finalizer would set context variables wherever the collector happens to run.
        # In Python 3.11 that can be in the middle of copying a context for an unrelated task.
        stream._restore_consumer_correlation_context = lambda **_: None
    calls = deltas.end()
    # litellm makes up a finish reason and token counts where the server sent none.
    if not stream.received_any_finish_reason:
        return None, {}
    response = litellm().stream_chunk_builder(chunks)
    if not any(getattr(chunk, "usage", None) for chunk in stream.chunks):
        response.usage = None
    if dropped.truncated:
        response.choices[0].finish_reason = "length"
    message = response.choices[0].message.model_dump(exclude_none=True, exclude={"tool_calls"})
    message["tool_calls"] = calls
    return response, message | ({"refusal": dropped.refusal} if dropped.refusal else {})


class _Dropped:
    """Listens to a stream for what litellm leaves out of its chunks."""

    def __init__(self, stream: Any) -> None:
        self.refusal = ""
        self.truncated = False
        self._convert, stream.chunk_creator = stream.chunk_creator, self._listen

    def _listen(self, chunk: Any) -> Any:
        for choice in getattr(chunk, "choices", None) or ():
            self.refusal += getattr(getattr(choice, "delta", None), "refusal", None) or ""
            fields = getattr(choice, "provider_specific_fields", None) or {}
            self.truncated |= fields.get("native_finish_reason") == "MAX_TOKENS"
        return self._convert(chunk=chunk)
