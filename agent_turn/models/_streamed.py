"""One reply from the chunks of a litellm stream."""

import json
from dataclasses import dataclass, field
from typing import Any

from agent_turn.models._catalog import litellm
from agent_turn.models._protocol import Stream
from agent_turn.models._wire import Wire


@dataclass
class _Call:
    fields: dict[str, Any]
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    def is_whole(self) -> bool:
        if not self.pieces or not self.pieces[-1].rstrip().endswith("}"):
            return False
        try:
            json.loads("".join(self.pieces))
        except ValueError:
            return False
        return True


class Calls:
    """Tool calls from deltas. Some servers send no index, or always 0, so ids come first."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []

    def add(self, delta: dict[str, Any]) -> tuple[_Call, str]:
        """The call that the delta belongs to, and the text that it adds."""
        function = delta.pop("function", {})
        name, text = function.get("name") or "", function.get("arguments") or ""
        call = self._continued(delta.get("id"), delta.get("index"), name)
        if call is None:
            self._calls.append(call := _Call({}))
        call.fields = delta | {key: value for key, value in call.fields.items() if value != ""}
        call.name = call.name or name
        call.pieces += [text] if text else []
        return call, text

    def _continued(self, id: str | None, index: int | None, name: str) -> _Call | None:
        same = [call for call in self._calls if not id or call.fields.get("id") == id]
        indexed = [call for call in same if call.fields.get("index") == index]
        if name:  # A call's first delta names it, and some servers repeat the name in the rest.
            return indexed[-1] if indexed and not indexed[-1].is_whole() else None
        if indexed and (indexed[-1] is same[-1] or not indexed[-1].is_whole()):
            return indexed[-1]
        return same[-1] if same else self._calls[-1] if self._calls else None

    def whole(self) -> list[dict[str, Any]]:
        return [
            {**call.fields, "function": {"name": call.name, "arguments": "".join(call.pieces)}}
            for call in self._calls
        ]


async def collect(stream: Any, wire: Wire, shown: Stream) -> tuple[Any, dict[str, Any]]:
    """The response and its message, or None for a stream that was no reply. Closes the stream."""
    name = wire.request.output_tool
    calls, chunks, dropped = Calls(), [], _Dropped(stream)
    showing: object = None

    def show(source: object, text: str) -> None:
        nonlocal showing
        if source is not showing:
            showing = source
            shown.restart(wire.schemas[name])
        shown.add(text)

    try:
        async for chunk in stream:
            chunks.append(chunk)
            for delta in (choice.delta for choice in chunk.choices):
                if wire.as_format and delta.content:
                    show(stream, delta.content)
                for part in delta.tool_calls or ():
                    call, text = calls.add(part.model_dump(exclude_none=True))
                    if call.name == name and text and (call is showing or text == call.pieces[0]):
                        show(call, text)
    finally:
        await stream.aclose()
        # The stream's finalizer would set context variables wherever the collector happens to run.
        # In Python 3.11 that can be in the middle of copying a context for an unrelated task.
        stream._restore_consumer_correlation_context = lambda **_: None
    if showing:
        shown.end()
    # litellm makes up a finish reason and token counts where the server sent none.
    if not stream.received_any_finish_reason:
        return None, {}
    response = litellm().stream_chunk_builder(chunks)
    if not any(getattr(chunk, "usage", None) for chunk in stream.chunks):
        response.usage = None
    if dropped.truncated:
        response.choices[0].finish_reason = "length"
    message = response.choices[0].message.model_dump(exclude_none=True, exclude={"tool_calls"})
    message["tool_calls"] = calls.whole()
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
