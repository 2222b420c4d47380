"""The rows of a table as people and spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, islice, zip_longest
from typing import NamedTuple

from agent_turn import InputError
from combinators.cli._input._content import Piece
from combinators.cli._terminal import count, note, some

_DELIMITERS = "\x1f,;\t|"
"""The first wins where none fits. Text does not hold it, so each row is then one cell."""
_SAMPLE = 200


class _Row(NamedTuple):
    line: int
    cells: list[str]
    """Up to the last one that is filled."""
    width: int


def read_csv(name: str, text: str, has_header: bool) -> list[Piece]:
    """Each row as a dict of its cells. Says how it read the file."""
    text = re.sub(r"\Asep=.\n", "\n", text)  # Excel's hint, which the rows themselves repeat.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter = max(_DELIMITERS, key=lambda one: _fit(name, text, one))
    rows = list(_rows(name, text, delimiter))
    if not rows:
        return []
    widest = max(len(row.cells) for row in rows)
    columns = [str(number) for number in range(1, widest + 1)]
    if has_header:
        width = min(widest, _usual_width([row for row in rows if row.width > 1] or rows)[0])
        start = next(n for n, row in enumerate(rows) if 2 * len(row.cells) > width)
        titles, header, rows = rows[:start], rows[start], rows[start + 1 :]
        columns = _columns(name, header, rows)
        titles += [row for row in rows if row.cells == header.cells and len(columns) > 1]
        if titles:
            lines = some([str(row.line) for row in titles])
            note(f"{name}: skipped titles and repeated headers, on line {lines}.")
            rows = [row for row in rows if row.cells != header.cells]
    if rows:
        note(f"{name}: {count(len(rows), 'row')}, with the columns {some(columns)}.")
    return [Piece(row.line, dict(zip_longest(columns, row.cells, fillvalue=""))) for row in rows]


def _rows(name: str, text: str, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield _Row(line, cells, len(raw))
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
    rows: list[_Row] = []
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


def _usual_width(rows: Sequence[_Row]) -> tuple[int, int]:
    """The commonest width, or the greatest of several, and how many rows have it."""
    return max(Counter(row.width for row in rows).items(), key=lambda pair: pair[::-1])


def _columns(name: str, header: _Row, rows: Sequence[_Row]) -> list[str]:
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
                "every column, or pass --format text to read plain lines."
            )
    return columns
