"""A result that is a table, as plain text and in a notebook."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agent_turn._display import Displayed, html
from combinators.laws._report import show

WIDTH = 88


class Columns(NamedTuple):
    """The first column holds names and the others figures. `notes` stand below them."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]


class Tabular(Displayed):
    """Prints and displays as its `_columns`."""

    def _columns(self) -> Columns:
        raise NotImplementedError

    def __str__(self) -> str:
        header, rows, notes = self._columns()
        first, *widths = (max(map(len, column)) for column in zip(header, *rows, strict=True))
        lines = (
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
            for name, *cells in (header, *rows)
        )
        wrapped = (textwrap.fill(note, WIDTH, break_on_hyphens=False) for note in notes)
        return "\n".join([*lines, "", *wrapped])

    def _blocks(self) -> Iterator[str]:
        header, rows, notes = self._columns()
        yield html.table(header, rows, iter, figures=range(1, len(header)))
        yield html.each(notes, html.note)


def cell(value: object) -> str:
    """A text from a user or a model, on one line and with control characters escaped."""
    return value if isinstance(value, str) and value and value.isprintable() else show(value)
