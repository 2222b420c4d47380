"""What a row of a table looks like beside the others: a header, data, totals or a note."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median_high
from typing import NamedTuple

SAMPLE = 30
"""How many rows show what a column holds."""

_FIGURE = re.compile(r"[-+\u2212$€£#( ]{0,3}\.?\d[\d\s.,:/%+'TZ$€£)-]*")
_AMOUNT = re.compile(r"([^\w.,]*)(\d[\d\s.,']*)[^\d\s]{0,3}")
_ADDRESS = re.compile(r"[^\s@]+@[^\s@]+|https?://\S+")
_MISSING = re.compile(r"(?i)[-\u2013\u2014?.]*|#?n/?a|nan|null|none")
_TOTAL = re.compile(r"(?i)(grand |sub-?)?(total|sum)s?\b[\W\d]*")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def kind(cell: str) -> str:
    """A figure or date is "9", an address "@", a code such as T-17 "T-9", and words are ""."""
    if _FIGURE.fullmatch(cell):
        return "9"
    if _ADDRESS.fullmatch(cell):
        return "@"
    return re.sub(r"\d+", "9", cell) if re.search(r"\d", cell) else ""


def signs(rows: Sequence[Row], index: int) -> tuple[int, int]:
    """How many cells of a row look like names for the cells below, and how many like more data."""
    cells = rows[index].cells
    below = [row.cells for row in rows[index + 1 : index + SAMPLE] if row.cells != cells]
    names = values = 0
    for n, cell in enumerate(cells):
        if _MISSING.fullmatch(cell):
            continue
        column = [row[n] for row in below if n < len(row) and not _MISSING.fullmatch(row[n])]
        kinds = [kind(one) for one in column] or ["9"] * (kind(cell) == "9")
        ends = [one[-1] for one in column or [cell]]
        is_sentence = " " in cell and cell[-1] in ".!" and any(end in ".!?" for end in ends)
        if is_sentence or cell in column or (kind(cell) and kind(cell) in kinds):
            values += 1
            years = [bool(re.match(r"(19|20)\d\d\b", one)) for one in [cell, *column]]
            names += years[0] and len(years) > 1 and not any(years[1:])  # A year may head amounts.
        elif 2 * (kinds.count("9") + kinds.count("@")) > len(kinds):
            names += 1
    return names, values


def full_width(rows: Sequence[Row]) -> int:
    """How many cells a usual row fills."""
    return median_high([n for row in rows[:SAMPLE] if (n := len(row.filled)) > 1] or [1])


def odd_rows(rows: Sequence[Row], under_header: bool) -> Iterator[Row]:
    """The rows that may be more of the header, a note or totals."""
    for index, row in enumerate(rows[: 3 * under_header]):
        names, values = signs(rows, index)
        if names <= values or (len(rows) < index + 3 and names < len(row.filled)):
            break
        yield row
    yield from _notes(rows)
    yield from _totals(rows)


def _notes(rows: Sequence[Row]) -> Iterator[Row]:
    """The rows that fill only the first column, unless that looks like a record with blanks."""
    if not (record := next((row for row in rows if len(row.filled) > 1), None)):
        return
    label = record.filled[0]
    first, is_wide = record.cells.index(label), full_width(rows) > 2
    for row in rows:
        if len(row.filled) == 1 and any(row.cells[: first + 1]):
            [cell] = row.filled
            is_prose = ": " in cell or cell.count(" ") > label.count(" ") + 1
            stands_out = is_wide or is_prose or len(row.cells) == 1
            if kind(cell) != kind(label) or (not kind(cell) and stands_out):
                yield row


def _totals(rows: Sequence[Row]) -> Iterator[Row]:
    """The rows called Total, and those that add up the rows above, or those since the last such."""
    has_commas = any(
        re.search(r"\d,\d\d?\W*$", cell) for row in rows[:SAMPLE] for cell in row.cells
    )
    whole: dict[int, tuple[float, int]] = defaultdict(lambda: (0, 0))  # A column's sum and count.
    part = whole.copy()
    for row in rows:
        amounts = {n: x for n, cell in enumerate(row.cells) if (x := _amount(cell, has_commas))}
        sums = [
            amount
            for n, amount in amounts.items()
            if any(terms > 1 and math.isclose(amount, sum) for sum, terms in (whole[n], part[n]))
            # Small numbers add up by chance, and 1, 2, 3 always does.
            and (abs(amount) >= 10 or (row is rows[-1] and (amount != 3 or not row.cells[0])))
        ]
        label, *others = row.filled
        needed = len(amounts) if 0 in amounts else len(amounts) / 2  # A figure first may be an id.
        if (sums and len(sums) >= needed) or (_TOTAL.fullmatch(label) and all(map(kind, others))):
            yield row
            part.clear()
            continue
        for n, amount in amounts.items():
            for above in whole, part:
                above[n] = above[n][0] + amount, above[n][1] + 1


def _amount(cell: str, has_decimal_commas: bool) -> float:
    """The number in a cell such as `-$1,200.50`, or 0."""
    if not (found := _AMOUNT.fullmatch(cell)):
        return 0
    digits = re.sub(r"[\s'.]" if has_decimal_commas else r"[\s',]", "", found[2]).replace(",", ".")
    sign = -1 if set(found[1]) & set("-\u2212(") else 1
    return sign * float(digits) if digits.count(".") < 2 else 0
