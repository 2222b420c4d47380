"""Previews of an answer that is still arriving."""

import logging
from collections.abc import Callable

from pydantic_core import from_json

from agent_turn._turn.partial import partial
from agent_turn.models._schemas.restore import Schema, restore
from agent_turn.tools._output import OutputTool

GROWTH = 1.1
"""Each preview parses the whole text, so previews thin out as it grows and the total is linear."""

log = logging.getLogger("agent_turn")


class Preview:
    """A `Stream` that passes `show` the answer so far, in the output's type."""

    def __init__(self, output: OutputTool, show: Callable[[object], None]) -> None:
        self._output = output
        self._show = show
        self.restart()

    def restart(self, schema: Schema | None = None) -> None:
        self._schema = schema or self._output.spec.parameters
        self._pieces: list[str] = []
        self._length = self._shown = 0

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._length += len(text)
        if self._length > GROWTH * self._shown:
            self._preview()

    def end(self) -> None:
        if self._length > self._shown:
            self._preview()

    def _preview(self) -> None:
        self._shown = self._length
        try:
            data = from_json("".join(self._pieces), allow_partial="trailing-strings")
            data = restore(data, self._schema, unfinished=True)
            form = self._output.envelope.model_fields["value"].annotation
            value = partial(data.get("value") if self._output.is_wrapped else data, form)
        except Exception:  # The user's types run here, on data that they never promised to take.
            log.debug("No preview could be made.", exc_info=True)
        else:
            if value is not None:
                self._show(value)
