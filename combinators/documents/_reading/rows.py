"""Cutting the text of a table into rows of cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, islice
from typing import NamedTuple

from agent_turn import InputError
from combinators.documents._reading.options import Reading

_DELIMITERS = "\x1f\t;,|"
"""If several fit equally well, the earliest wins, since cells hold commas more often than tabs.

The first is a control character that text does not hold. It wins when none fits, and then each row
is one cell.
"""
_SAMPLE = 200


class Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]
    """The row's cells, without the empty ones at its end."""
    width: int
    """The number of cells, including the empty ones at its end."""
    follows_gap: bool

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def read_rows(name: str, text: str, how: Reading) -> list[Row]:
    text = re.sub(r"\Asep=.\n", "\n", text)  # Excel's hint. The rows show the delimiter too.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.StringIO(text).readlines()
    delimiter = max(_DELIMITERS, key=lambda one: _fit(name, lines, one, how))
    rows = list(_rows(name, lines, delimiter, how))
    if rows and how.quoting is None and (how.rows_are_items or usual_width(rows) > 1):
        _refuse_merged(name, lines, delimiter, rows, how)
    return rows


def usual_width(rows: Sequence[Row]) -> int:
    """The commonest width above 1, and the greatest if there is a tie. 1 if no row is wider."""
    widths = Counter(row.width for row in rows if row.width > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _rows(name: str, lines: Sequence[str], delimiter: str, how: Reading) -> Iterator[Row]:
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if how.quoting is False else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    line, follows_gap = 1, False
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(line, reader.line_num, cells, len(raw), follows_gap)
            follows_gap = not cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{name}, line {line}, has a quotation mark that does not close its field. Quote the "
            f'whole field, with "" for a mark inside it, or pass {how.option("quoting", False)} if '
            "marks are text."
        ) from None


def _fit(name: str, lines: Sequence[str], delimiter: str, how: Reading) -> tuple[int, int]:
    """Score a delimiter: how many rows it cuts to the usual width, and what that width is.

    csv.Sniffer is misled by titles, and by the commas and apostrophes of prose.
    """
    rows: list[Row] = []
    with suppress(InputError):
        rows.extend(islice(_rows(name, lines, delimiter, how), _SAMPLE))
    table = list(dropwhile(lambda row: row.width == 1, rows))
    if not table:
        return 0, 0
    width, titles = usual_width(table), len(rows) - len(table)
    alike = sum(row.width == width for row in table)
    # One-cell rows at the top are titles only if a regular table follows. Otherwise the whole file
    # is one column of prose.
    is_regular = alike >= max(2, titles, 0.7 * len(table))
    wide = [lines[row.line - 1] for row in table if row.width > 1]
    spaced = sum(line.count(delimiter) == line.count(f"{delimiter} ") for line in wide)
    is_prose = delimiter in ",;" and 2 * spaced > len(wide) and not table[0].follows_gap
    return (alike, width) if (is_regular and not is_prose) or not titles else (0, 0)


def _refuse_merged(
    name: str, lines: Sequence[str], delimiter: str, rows: Sequence[Row], how: Reading
) -> None:
    """Two stray quotation marks are valid CSV, which makes one cell of the rows between them."""
    width = usual_width(rows)
    first = next(row for row in rows if row.width == width)
    # A comma before a space is prose, unless that is how this table is written.
    is_prose = delimiter in ",;" and f"{delimiter} " not in lines[first.line - 1]
    separator = re.compile(re.escape(delimiter) + "(?! )" * is_prose)

    def is_row(line: str) -> bool:
        cells = separator.split(line)
        return len(cells) == width and cells[1:] != ["\n"]  # Not "Hello," in a letter.

    for row in rows:
        if row.last_line > row.line:
            own = [line for line in lines[row.line - 1 : row.last_line] if line.strip()]
            if 2 * sum(map(is_row, own)) > len(own):
                raise InputError(
                    f"{name}, lines {row.line} to {row.last_line}, could be one row, or several "
                    f"between stray quotation marks. Pass {how.option('quoting', True)} for one, "
                    f"or {how.option('quoting', False)}."
                )
