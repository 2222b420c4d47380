"""Cutting the text of a CSV file into rows of cells."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, islice, pairwise
from statistics import multimode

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
    separator = max(_SEPARATORS, key=lambda one: _fit(_rows(name, lines, one, how), lines, one))
    rows = list(_rows(name, lines, separator, how))
    if how.quoting is None and (how.rows_are_items or separator != _SEPARATORS[0]):
        _refuse_merged(name, rows, lines, separator, how)
    return read_table(name, rows, how)


def _rows(name: str, lines: Sequence[str], separator: str, how: Reading) -> Iterator[Row]:
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_NONE if how.quoting is False else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            yield Row(line, [cell.strip() for cell in cells])
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{name}, line {line}, has a quotation mark that does not close its field. Quote the "
            f'whole field, with "" for a mark inside it, or pass {how.option("quoting", False)} if '
            "marks are text."
        ) from None


def _fit(rows: Iterator[Row], lines: Sequence[str], separator: str) -> tuple[int, int]:
    """How many rows a separator cuts to one width, and that width. Titles mislead csv.Sniffer."""
    top: list[Row] = []
    with suppress(InputError):
        top.extend(islice((row for row in rows if row.filled), 200))
    if not (table := list(dropwhile(lambda row: len(row.cells) == 1, top))):
        return 0, 0
    widths = [len(row.cells) for row in table]
    width = max(multimode(width for width in widths if width > 1))
    # Under a line that it does not cut, it may be the punctuation of a single column of prose.
    first = table[0].line - 1
    is_prose = separator in ",;" and f"{separator} " in lines[first] and lines[first - 1].strip()
    if table != top and (is_prose or widths.count(width) < max(2, 0.6 * len(table))):
        return 0, 0
    return widths.count(width), width


def _refuse_merged(
    name: str, rows: Sequence[Row], lines: Sequence[str], separator: str, how: Reading
) -> None:
    """Two stray quotation marks are valid CSV, which makes one cell of the rows between them."""
    first = max(rows[:20], key=lambda row: len(row.cells))
    is_prose = separator in ",;" and f"{separator} " not in lines[first.line - 1]
    cut = re.compile(re.escape(separator) + "(?! )" * is_prose)
    for row, after in pairwise([*rows, Row(len(lines) + 1, [])]):
        if after.line - row.line > 1:
            own = [cut.split(line) for line in lines[row.line - 1 : after.line - 1] if line.strip()]
            whole = [one for one in own if len(one) == len(first.cells) and one[1:] != ["\n"]]
            if 2 * len(whole) > len(own):
                raise InputError(
                    f"{name}, lines {row.line} to {after.line - 1}, could be one row, or several "
                    f"between stray quotation marks. Pass {how.option('quoting', True)} for one, "
                    f"or {how.option('quoting', False)}."
                )
