"""Cutting the text of a CSV file into rows of cells.

The separator is the one that cuts the most rows to one width. If a separator cuts only the first
line, the file is one column, and that whole line is its name. A cell may be of any size, and may
hold line breaks.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import dropwhile, islice

from agent_turn import InputError
from combinators.documents._reading.content import Segment
from combinators.documents._reading.options import Reading
from combinators.documents._reading.rows import Row
from combinators.documents._reading.table import read_table

_SEPARATORS = "\x1f\t;,|"
"""The earliest wins a tie. Text does not hold the first, so it stands for a single column."""


def read_csv(name: str, text: str, how: Reading) -> list[Segment]:
    text = re.sub(r"\Asep=.\n", "\n", text)  # Excel's hint. The rows show the separator too.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.StringIO(text).readlines()
    mark = None if how.quoting is False else '"'
    cut = partial(csv.reader, lines, quotechar=mark, skipinitialspace=True)
    fits = {one: _fit(cut(delimiter=one), lines, one) for one in _SEPARATORS}
    separator = max(fits, key=fits.__getitem__)
    _, width = fits[separator]
    # In a cell, a comma before a space is punctuation, unless the table is spaced like that too.
    is_spaced = separator not in ",;" or re.match(rf"[^{separator}]*{separator} ", text)
    between = re.escape(separator) + ("" if is_spaced else "(?! )")
    asks = how.quoting is None and (how.rows_are_items or width > 1)
    reader = cut(delimiter=separator, strict=True)
    rows, start = [], 0
    try:
        for cells in reader:
            if asks and _are_rows(lines[start : reader.line_num], between, width):
                raise InputError(
                    f"{name}, lines {start + 1} to {reader.line_num}, could be one row, or several "
                    f"between stray quotation marks. Pass {how.option('quoting', True)} for one, "
                    f"or {how.option('quoting', False)}."
                )
            rows.append(Row(start + 1, [cell.strip() for cell in cells]))
            start = reader.line_num
    except csv.Error:
        raise InputError(
            f"{name}, line {start + 1}, has a quotation mark that does not close its field. Quote "
            'the whole field, with "" for a mark inside it, or pass '
            f"{how.option('quoting', False)} if marks are text."
        ) from None
    return read_table(name, rows, how)


def _fit(reader: Iterator[list[str]], lines: list[str], separator: str) -> tuple[int, int]:
    """How many rows a separator cuts to one width, and that width. Titles mislead csv.Sniffer."""
    rows = list(islice(reader, 200))
    if not (table := [row for row in dropwhile(lambda row: len(row) < 2, rows) if row]):
        return 0, 1
    number, width = max((n, width) for width, n in Counter(map(len, table)).items() if width > 1)
    # Among lines that it does not cut, it may be the punctuation of a single column of prose.
    above = rows[: rows.index(table[0])]
    is_prose = any(above[-1:]) and separator in ",;" and f"{separator} " in lines[len(above)]
    is_rare = number < max(2, 0.6 * len(table)) if any(above) else set(map(len, table[1:])) == {1}
    return (0, 1) if is_prose or is_rare else (number, width)


def _are_rows(lines: list[str], between: str, width: int) -> bool:
    """Two stray quotation marks are valid CSV, which makes one cell of the rows between them."""
    rows = [re.split(between, line) for line in lines if line.strip()]
    whole = [row for row in rows if len(row) == width and row[1:] != ["\n"]]
    return len(rows) > 1 and 2 * len(whole) > len(rows)
