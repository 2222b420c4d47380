"""A table as plain text."""

import textwrap
from collections.abc import Iterable, Sequence

from combinators.laws._report import show

WIDTH = 88


def table(rows: Sequence[Sequence[str]], notes: Iterable[str]) -> str:
    """The first column stands to the left and the others to the right, with `notes` below."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = (
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in rows
    )
    wrapped = (textwrap.fill(note, WIDTH, break_on_hyphens=False) for note in notes)
    return "\n".join([*lines, "", *wrapped])


def cell(value: object) -> str:
    """A text from a user or a model, on one line and with control characters escaped."""
    return value if isinstance(value, str) and value and value.isprintable() else show(value)
