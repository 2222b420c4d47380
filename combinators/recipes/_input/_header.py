"""Which row of a table names its columns, if any does. A row is never dropped on a guess.

csv.Sniffer.has_header always guesses, and knows nothing of titles.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

_SAMPLE = 20
_FIGURE = re.compile(r"[-+$€£#(]{0,2}\d[\d\s.,:/%+TZ)-]*|[^\s@]+@\S+\.\w+|https?://\S+")
_YEAR = re.compile(r"(19|20)\d\d\b")
_USUAL_NAME = re.compile(
    r"(?i)([a-z]+_)?(id|name|text|title|label|category|type|status|date|time|timestamp|email"
    r"|url|description|comment|message|body|content|subject|summary|note|review|feedback|question"
    r"|answer|response|item|value)s?"
)


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Up to the last one that is filled."""
    width: int
    follows_gap: bool


def find_header(rows: Sequence[Row], asked: Collection[str]) -> int | None:
    """The row with most cells that are plainly names, and none that is plainly a value."""
    asked = {name.casefold() for name in asked if not name.isdecimal()}
    scores = {}
    for index in _openings(rows):
        signs = _signs(rows, index, asked)
        if "asked" in signs or ("name" in signs and "value" not in signs):
            scores[index] = signs.count("asked"), signs.count("name"), len(signs)
    return max(scores, key=scores.__getitem__, default=None)


def is_data(rows: Sequence[Row], index: int) -> bool:
    signs = _signs(rows, index, ())
    return "value" in signs and "name" not in signs


def _openings(rows: Sequence[Row]) -> Iterator[int]:
    """Where a table could begin: a title is narrower than its table, or stands apart from it."""
    widest = 0
    for index, row in enumerate(rows[:_SAMPLE]):
        is_wider = len(row.cells) > widest
        if is_wider or row.follows_gap or rows[index - 1].cells[0].startswith("# "):
            yield index
            if len(row.cells) > 1 and is_data(rows, index) and _is_full(rows, index):
                return
        widest = max(widest, len(row.cells))


def _is_full(rows: Sequence[Row], index: int) -> bool:
    return all(len(row.cells) <= len(rows[index].cells) for row in rows[index : index + _SAMPLE])


def _signs(
    rows: Sequence[Row], index: int, asked: Collection[str]
) -> list[Literal["asked", "name", "value"] | None]:
    cells = rows[index].cells
    below = [row.cells for row in rows[index + 1 : index + 1 + _SAMPLE] if row.cells != cells]
    return [
        "asked"
        if cell.casefold() in asked
        else _sign(cell, [row[n] for row in below if n < len(row) and row[n]])
        for n, cell in enumerate(cells)
    ]


def _sign(cell: str, column: Sequence[str]) -> Literal["name", "value"] | None:
    if not cell or (_YEAR.match(cell) and not all(map(_YEAR.match, column))):
        return None  # Years and dates head columns of amounts.
    if _FIGURE.fullmatch(cell) or cell in column:
        return "value"
    figures = [bool(_FIGURE.fullmatch(below)) for below in column]
    if _USUAL_NAME.fullmatch(cell) or (any(figures[:1]) and 2 * sum(figures) >= len(figures)):
        return "name"
    return "value" if cell[-1] in ".!" and " " in cell else None
