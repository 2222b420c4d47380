"""What a row of a table looks like beside the others: a header, data, totals or a note."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import median_high
from typing import NamedTuple

SAMPLE = 30
"""How many rows show what a column holds."""

_KINDS = re.compile(
    r"(?is)(?P<missing>[-\u2013\u2014?.]*|#?n/?a|nan|null|none)"
    r"|(?P<figure>[-+\u2212$€£#( ]{0,3}\.?\d[\d\s.,:/%+'TZ$€£)-]*|[^\s@]+@[^\s@]+|https?://\S+)"
    r"|(?P<sentence>\S+ .*[.!?])"
    r"|(?P<words>\D+)"
)
_TOTAL = re.compile(r"(?i)(grand |sub-?)?(total|sum)s?\b[\W\d]*")
_TOTAL_WORD = re.compile(
    r"(?i)\b((sub)?tota+l[es]*|sums?|suma|\w*summe|somme|(ins)?gesamt|(over)?all|both|combined)\b"
    r"|итого|всего|[合总總小][计計]"
)
_YEAR = re.compile(r"(19|20)\d\d\b")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def kind(cell: str) -> str:
    """Dates and addresses count as figures. A code such as T-17 is of the kind "T-9"."""
    found = _KINDS.fullmatch(cell)
    return str(found.lastgroup) if found else re.sub(r"\d+", "9", cell)


def signs(rows: list[Row], index: int) -> tuple[int, int]:
    """How many cells of a row look like names for the cells below, and how many like more data.

    A cell looks like data if it is a figure, date, address, code or sentence above others like it,
    or if its column repeats it. It looks like a name if it is anything else above figures.
    """
    below = [
        row.cells for row in rows[index + 1 : index + SAMPLE] if row.cells != rows[index].cells
    ]
    names = values = years = 0
    for n, cell in enumerate(rows[index].cells):
        column = [row[n] for row in below if n < len(row) and kind(row[n]) != "missing"]
        own, kinds = kind(cell), [kind(one) for one in column]
        data = kinds or (["figure"] if below else ["figure", "sentence"])
        if cell in column or (own in data and own != "words" and not cell.endswith("?")):
            values += 1
            years += bool(column and _YEAR.match(cell) and not any(map(_YEAR.match, column)))
        elif own != "missing" and 2 * kinds.count("figure") > len(kinds):
            names += 1
    # One year above amounts may be a name or an amount. Several are names.
    return names + years, values - years if years > 1 else values


def full_width(rows: list[Row]) -> int:
    """How many cells a usual row fills."""
    return median_high([n for row in rows[:SAMPLE] if (n := len(row.filled)) > 1] or [1])


def odd_rows(rows: list[Row], under_header: bool) -> Iterator[Row]:
    """The rows that may be more of the header, a note or totals."""
    for index, row in enumerate(rows[: 3 * under_header]):
        names, values = signs(rows, index)
        is_names = names > values and (len(rows) > index + 2 or names == len(row.filled))
        is_dashes = len(row.cells) > 1 and not "".join(row.cells).strip("-")
        if not (is_names or is_dashes):
            break
        yield row
    if record := next((row for row in rows if len(row.filled) > 1), None):
        yield from (row for row in rows if _is_note(row, record))
    # Subtotals under any label, such as North and South, are borne out by a grand total after them.
    sums = list(_totals(rows, any_label=True))
    has_subtotals = len(sums) > 2 and sums[-2:] == [row for row in rows if row.filled[1:]][-2:]
    yield from sums if has_subtotals or not sums else _totals(rows)


def _is_note(row: Row, record: Row) -> bool:
    """Whether a row fills only the first column, and is not a record with blanks."""
    cell, label = row.filled[0], record.filled[0]
    if len(row.filled) > 1 or row.cells.index(cell) > record.cells.index(label):
        return False
    is_prose = ": " in cell or cell.count(" ") > label.count(" ") + 1
    stands_out = is_prose or len(row.cells) == 1 or len(record.filled) > 2
    return kind(cell) != kind(label) or (kind(cell) in ("words", "sentence") and stands_out)


def _totals(rows: list[Row], any_label: bool = False) -> Iterator[Row]:
    """The rows called Total, and those that add up the rows above, or those since the last such.

    Rows add up by chance, as 10, 20 and 30 do. So a sum counts only if its label speaks of a total,
    if it has no label, or if it is the last row and adds up three or more. With `any_label`, every
    sum counts that would if it had no label.
    """
    top = "\n".join(cell for row in rows[:SAMPLE] for cell in row.cells)
    point = "," if re.search(r"(?m)\d,\d\d?\W*$", top) else "."
    first = min((row.cells.index(row.filled[0]) for row in rows[:SAMPLE]), default=0)
    end = next((row for row in rows[::-1] if any(_amount(one, point) for one in row.cells)), None)
    whole, part, last = (defaultdict[int, float](float) for _ in range(3))
    in_whole = in_part = 0
    for row in rows:
        amounts = {n: x for n, cell in enumerate(row.cells) if (x := _amount(cell, point))}
        sums = [
            in_whole if math.isclose(x, whole[n]) else in_part
            for n, x in amounts.items()
            if x != last[n] and (math.isclose(x, whole[n]) or math.isclose(x, part[n]))
        ]
        label, *others = row.filled
        is_total = bool(_TOTAL.fullmatch(label)) and "words" not in map(kind, others)
        # A figure first may be an id, so then every figure must add up.
        if sums and len(sums) >= (len(amounts) if 0 in amounts else len(amounts) / 2):
            is_large = max(map(abs, amounts.values())) >= 10
            is_bare = is_large and len(amounts) == len(row.filled)
            is_total |= any(map(_TOTAL_WORD.search, row.filled))
            is_total |= (any_label or not row.cells[first]) and (is_large or row is end)
            is_total |= row is end and (max(sums) >= 3 or is_bare)
        if is_total:
            yield row
            part.clear()
            in_part = 0
        elif amounts:
            in_whole, in_part = in_whole + 1, in_part + 1
            for n, x in amounts.items():
                whole[n], part[n], last[n] = whole[n] + x, part[n] + x, x


def _amount(cell: str, point: str) -> float:
    """The number in a cell such as `-$1,200.50`, or 0."""
    if not (found := re.fullmatch(r"([^\w.,]*)(\d[\d\s.,']*)[^\d\s]{0,3}", cell)):
        return 0
    digits = re.sub(rf"[^\d{point}]", "", found[2]).replace(",", ".")
    sign = -1 if set(found[1]) & set("-\u2212(") else 1
    return sign * float(digits) if digits.count(".") < 2 else 0
