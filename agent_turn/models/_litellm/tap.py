"""All that we use of the inside of a litellm stream, which has no public way to give it.

litellm makes up a finish reason and token counts where the server sent none, and leaves out a
refusal, Gemini's truncation, Claude's failure to keep to a schema, and OpenRouter's charge.
"""

from typing import Any

from agent_turn._errors import UsageError
from agent_turn.models._http.billing import reported_cost
from agent_turn.models._http.wire import UNENFORCED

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
