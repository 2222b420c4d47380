"""Typed previews of an answer that is still arriving."""

from collections.abc import Callable
from contextlib import suppress

from pydantic_core import from_json

from agent_turn._background import load
from agent_turn._output import OutputTool

GROWTH = 1.1
"""Each preview parses the whole text, so previews thin out as it grows and the total is linear."""


class Preview:
    def __init__(self, output: OutputTool, show: Callable[[object], None]) -> None:
        self._partial = load("instructor").Partial[output.envelope].get_partial_model()
        self._is_wrapped = output.is_wrapped
        self._show = show
        self.restart()

    def restart(self) -> None:
        self._pieces: list[str] = []
        self._length = self._shown = 0

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._length += len(text)
        if self._length > GROWTH * self._shown:
            self._shown = self._length
            with suppress(ValueError):
                data = from_json("".join(self._pieces), allow_partial="trailing-strings")
                whole = data if self._is_wrapped else {"value": data}
                self._show(self._partial.model_validate(whole).value)
