"""Tool calls and previews from the deltas of a streamed reply."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from agent_turn.models._http.wire import Wire
from agent_turn.models._protocol import Stream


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


class Deltas:
    """Gathers one reply's calls, and shows the answer as it arrives."""

    def __init__(self, wire: Wire, shown: Stream) -> None:
        self._wire, self._shown = wire, shown
        self._calls: list[_Call] = []
        self._showing: _Call | None = None
        self._text = wire.plain.previews(shown)

    def add(self, content: str | None, parts: Iterable[dict[str, Any]]) -> None:
        if self._wire.as_format and content:
            self._text.add(content)
        for part in parts:
            function = part.pop("function", {})
            name, text = function.get("name") or "", function.get("arguments") or ""
            if not (call := self._continued(part.get("id"), part.get("index"), name)):
                self._calls.append(call := _Call({}))
            call.fields = part | {key: value for key, value in call.fields.items() if value != ""}
            call.name = call.name or name
            call.pieces += [text] if text else []
            is_answer = call.name == self._wire.request.output_tool
            if is_answer and text and (call is self._showing or text == call.pieces[0]):
                self._show(call, text)

    def end(self) -> list[dict[str, Any]]:
        """The whole calls."""
        self._text.end()
        if self._showing:
            self._shown.end()
        return [
            {**call.fields, "function": {"name": call.name, "arguments": "".join(call.pieces)}}
            for call in self._calls
        ]

    def _continued(self, id: str | None, index: int | None, name: str) -> _Call | None:
        """Some servers send no index, or always 0, so ids come first."""
        same = [call for call in self._calls if not id or call.fields.get("id") == id]
        indexed = [call for call in same if call.fields.get("index") == index]
        if name:  # A call's first delta names it, and some servers repeat the name in the rest.
            return indexed[-1] if indexed and not indexed[-1].is_whole() else None
        if indexed and (indexed[-1] is same[-1] or not indexed[-1].is_whole()):
            return indexed[-1]
        return same[-1] if same else self._calls[-1] if self._calls else None

    def _show(self, call: _Call, text: str) -> None:
        if call is not self._showing:
            self._showing = call
            self._shown.restart(self._wire.schemas[self._wire.request.output_tool])
        self._shown.add(text)
