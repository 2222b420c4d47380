"""Which rows of a table are not data: its header, and odd rows. None is dropped on a guess.

csv.Sniffer.has_header always guesses, and knows nothing of titles.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from combinators.documents._reading.rows import Row

_Sign = Literal["asked", "name", "name or label", "value"] | None

_SAMPLE = 20
_LABEL = re.compile(r"[^\W\d]+")
_SENTENCE = re.compile(r"(?s)[^ ]+ .*[.!?]")
_FIGURE = re.compile(r"[-+$€£#(]{0,2}\d[\d\s.,:/%+TZ)-]*|[^\s@]+@\S+\.\w+|https?://\S+")
_DIGIT = re.compile(r"\d")
_YEAR = re.compile(r"(19|20)\d\d\b")
_USUAL_NAME = re.compile(
    r"(?i)([a-z]+_)?(id|name|text|title|label|category|type|status|date|time|timestamp|email"
    r"|url|description|comment|message|body|content|subject|summary|note|review|feedback|question"
    r"|answer|response|item|value)s?"
)
_TOTAL = re.compile(r"(?i)(grand |sub-?)?(total|sum)s?\b[\W\d]*")


def find_header(rows: Sequence[Row], asked: Collection[str]) -> int | None:
    """The index of the header row, or None if no row is clearly one.

    A row that holds a column name in `asked` wins. Otherwise it is the row with the most cells
    that look like column names, and none that looks like a value.
    """
    asked = {name.casefold() for name in asked if not name.isdecimal()}
    scores = {}
    for index in _openings(rows):
        signs = _signs(rows, index, asked)
        needed = len(signs) // 2 + 1 if _is_below_a_row_as_full(rows, index) else 1
        is_named = signs.count("name") >= needed and "value" not in signs
        if "asked" in signs or (is_named and not _is_padded_title(rows, index)):
            scores[index] = signs.count("asked"), signs.count("name"), len(signs)
    return max(scores, key=scores.__getitem__, default=None)


def is_data(rows: Sequence[Row], index: int) -> bool:
    signs = _signs(rows, index, ())
    return "value" in signs and {"name", "name or label"}.isdisjoint(signs)


def odd_rows(rows: Sequence[Row], has_header: bool) -> Iterator[Row]:
    """The rows that may not be data: units under the header, totals, or a one-cell footer."""
    end = max((index for index, row in enumerate(rows) if row.width > 1), default=len(rows))
    for index, row in enumerate(rows):
        label, *others = filled = row.filled
        is_units = has_header and index == 0 and _signs(rows, 0, ()).count("name") == len(filled)
        is_total = _TOTAL.fullmatch(label) and all(map(_DIGIT.search, others))
        if is_units or is_total or index > end:
            yield row


def _openings(rows: Sequence[Row]) -> Iterator[int]:
    """The indices of the rows at which the table could begin.

    Titles may come first. So a row qualifies if it is wider than all above it, or follows a blank
    line, a "# " comment, or a possible title with empty cells.
    """
    widest, follows_sparse = 0, False
    for index, row in enumerate(rows[:_SAMPLE]):
        follows_title = follows_sparse or rows[index - 1].cells[0].startswith("# ")
        if opens := len(row.cells) > widest or row.follows_gap or follows_title:
            yield index
            if len(row.cells) > 1 and is_data(rows, index) and _is_full(rows, index):
                return
        widest, follows_sparse = max(widest, len(row.cells)), opens and "" in row.cells[1:]


def _is_full(rows: Sequence[Row], index: int) -> bool:
    return all(len(row.cells) <= len(rows[index].cells) for row in rows[index : index + _SAMPLE])


def _is_below_a_row_as_full(rows: Sequence[Row], index: int) -> bool:
    """Whether a row above is as full as this one, and so more likely data than a title."""
    above = (row for row in rows[:index] if not row.cells[0].startswith("# "))
    return any(len(row.filled) >= len(rows[index].filled) for row in above)


def _is_padded_title(rows: Sequence[Row], index: int) -> bool:
    return len(rows[index].cells) == 1 < rows[index].width and not _is_full(rows, index)


def _signs(rows: Sequence[Row], index: int, asked: Collection[str]) -> list[_Sign]:
    cells = rows[index].cells
    below = [row.cells for row in rows[index + 1 : index + 1 + _SAMPLE] if row.cells != cells]
    signs = [
        "asked"
        if cell.casefold() in asked
        else _sign(cell, [row[n] for row in below if n < len(row) and row[n]])
        for n, cell in enumerate(cells)
    ]
    is_borne_out = signs.count("name") + signs.count("name or label") >= min(2, len(signs))
    return ["name" if sign == "name or label" and is_borne_out else sign for sign in signs]


def _sign(cell: str, column: Sequence[str]) -> _Sign:
    if not cell or (_YEAR.match(cell) and not all(map(_YEAR.match, column))):
        return None  # Years and dates head columns of amounts.
    if _FIGURE.fullmatch(cell) or cell in column:
        return "value"
    if _most(_FIGURE, column) and _FIGURE.fullmatch(column[0]):
        return "name"
    if _USUAL_NAME.fullmatch(cell):
        return "name or label" if _most(_LABEL, column) else "name"
    is_sentence = cell[-1] != "?" and _SENTENCE.fullmatch(cell)  # A survey's columns are questions.
    return "value" if is_sentence and (not column or _most(_SENTENCE, column)) else None


def _most(kind: re.Pattern[str], column: Sequence[str]) -> bool:
    return 2 * sum(bool(kind.fullmatch(cell)) for cell in column) >= max(len(column), 1)
