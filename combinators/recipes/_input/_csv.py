"""The rows of a table as people and spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, islice, zip_longest
from textwrap import shorten
from typing import Literal

from agent_turn import InputError, UsageError
from combinators.recipes._input._content import Piece
from combinators.recipes._input._header import Row, find_header, is_data
from combinators.recipes._input._notes import Note, count, some

_DELIMITERS = "\x1f\t;,|"
"""Of those that fit alike the first wins, since cells hold commas more often than tabs.

Text does not hold the very first, so where none fits each row is one cell.
"""
_SAMPLE = 200


Header = Literal["yes", "no", "tell", "tell or keep"]
"""Where it cannot be told whether a row is a header, "tell" is an error."""


def read_csv(name: str, text: str, header: Header, asked: Sequence[str], note: Note) -> list[Piece]:
    """Each row as a dict of its cells. `asked` are the columns that the user has named."""
    text = re.sub(r"\Asep=.\n", "\n", text)  # Excel's hint, which the rows themselves repeat.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter = max(_DELIMITERS, key=lambda one: _fit(name, text, one))
    rows = list(_rows(name, text, delimiter))
    if not rows:
        return []
    start = _header(name, rows, header, asked)
    if start is None:
        columns = [str(n) for n in range(1, max(len(row.cells) for row in rows) + 1)]
    else:
        titles, names, rows = rows[:start], rows[start], rows[start + 1 :]
        columns = _columns(name, names, rows)
        if len(columns) > 1:
            titles += [row for row in rows if row.cells == names.cells]
            rows = [row for row in rows if row.cells != names.cells]
        if titles:
            lines = some([str(row.line) for row in titles])
            note(f"{name}: skipped titles and repeated headers, on line {lines}.")
    if rows:
        how = " and no header" * (start is None)
        note(f"{name}: {count(len(rows), 'row')}{how}, with the columns {some(columns)}.")
    return [Piece(row.line, dict(zip_longest(columns, row.cells, fillvalue=""))) for row in rows]


def _header(name: str, rows: Sequence[Row], header: Header, asked: Sequence[str]) -> int | None:
    if header == "no":
        return None
    if (found := find_header(rows, asked)) is not None:
        return found
    widest = max(len(row.cells) for row in rows)
    width = min(widest, _usual_width([row for row in rows if row.width > 1] or rows)[0])
    first = next(n for n, row in enumerate(rows) if 2 * len(row.cells) > width)
    if header == "yes":
        return first
    if header == "tell or keep" or is_data(rows, first):
        return None
    raise UsageError(
        f"Line {rows[first].line} of {name} could be a header or data: "
        f"{shorten(some(rows[first].cells), 80)!r}. Pass --header or --no-header."
    )


def _rows(name: str, text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line, follows_gap = 1, False
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(line, cells, len(raw), follows_gap)
            follows_gap = not cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}, has a quotation mark that does not close its field ({error}). "
            'Quote the whole field, and write "" for a mark inside it.'
        ) from None


def _fit(name: str, text: str, delimiter: str) -> tuple[int, int]:
    """How many rows the delimiter cuts alike, and into how many cells.

    csv.Sniffer is misled by titles, and by the commas and apostrophes of prose.
    """
    rows: list[Row] = []
    with suppress(InputError):
        rows.extend(islice(_rows(name, text, delimiter), _SAMPLE))
    table = list(dropwhile(lambda row: row.width == 1, rows))
    if not table:
        return 0, 0
    width, alike = _usual_width([row for row in table if row.width > 1])
    titles = len(rows) - len(table)
    # Only a regular table makes titles of the rows above it. Else this is one column of prose.
    is_regular = alike >= max(2, titles, 0.7 * len(table))
    return (alike, width) if is_regular or not titles else (0, 0)


def _usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest width, or the greatest of several, and how many rows have it."""
    return max(Counter(row.width for row in rows).items(), key=lambda pair: pair[::-1])


def _columns(name: str, header: Row, rows: Sequence[Row]) -> list[str]:
    columns = [cell or str(number) for number, cell in enumerate(header.cells, 1)]
    [(commonest, times)] = Counter(columns).most_common(1)
    if times > 1:
        raise InputError(
            f"{name}, line {header.line}, names the column {commonest!r} twice. Rename one, or "
            "pass --no-header if that line is data."
        )
    for row in rows:
        if len(row.cells) > len(columns):
            raise InputError(
                f"{name}, line {row.line}, has {len(row.cells)} fields, but the header on line "
                f"{header.line} names {len(columns)}. Quote text that holds the separator, name "
                "every column, or pass --no-header if that line is no header."
            )
    return columns
