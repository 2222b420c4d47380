"""From rows of cells to records: the header, and the rows that may not be data."""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile, pairwise, zip_longest
from textwrap import shorten

from agent_turn import InputError, UsageError
from agent_turn._display.format import counted
from combinators.documents._reading.content import Segment
from combinators.documents._reading.notes import some
from combinators.documents._reading.options import Reading
from combinators.documents._reading.rows import SAMPLE, Row, full_width, odd_rows, signs


def read_table(name: str, rows: list[Row], how: Reading) -> list[Segment]:
    """Each row of data as a dict of its cells. A second table below gets its own columns."""
    if not (filled := [row for row in rows if any(row.cells)]):
        return []
    after_gaps = {row.line + 1 for row in rows if not any(row.cells)}
    is_one = how.header is False or how.skip_odd_rows is False
    starts = [0] if is_one else [0, *_further_tables(filled, after_gaps)]
    tables = [filled[start:end] for start, end in pairwise([*starts, len(filled)])]
    wanted = [table for table in tables if mentions(table, how.columns or ())] or tables
    if how.rows_are_items and len(wanted) > 1 and not how.columns:
        keep = "--keep-odd-rows" if how.has_flags else "skip_odd_rows=False"
        raise UsageError(
            f"Line {wanted[1][0].line} of {name} could begin another table: "
            f"{_quoted(wanted[1][0])}. Choose one table's columns with "
            f"{'--column' if how.has_flags else 'columns='}, or pass {keep} if it is data."
        )
    if others := [str(table[0].line) for table in tables if table not in wanted]:
        how.note(f"{name}: skipped tables with other columns, from line {some(others)}.")
    return [record for table in wanted for record in _records(name, table, after_gaps, how)]


def mentions(rows: Sequence[Row], columns: Sequence[str]) -> bool:
    cells = {cell.casefold() for row in rows[:SAMPLE] for cell in row.cells}
    return all(column.casefold() in cells for column in columns)


def _further_tables(rows: list[Row], after_gaps: set[int]) -> Iterator[int]:
    """Where a blank line is followed by a new header, with or without a title."""
    header = _start(rows, after_gaps)
    gaps = [n for n in range(header + 2, len(rows)) if rows[n].line in after_gaps]
    for start, end in pairwise([*gaps, len(rows)]):
        block = [row for row in rows[start:end][:SAMPLE] if len(row.filled) > 1]
        if len(block) < 2 or block[0].cells == rows[header].cells:
            continue
        names, values = signs(block, 0)
        above = rows[max(header + 1, start - SAMPLE) : start]
        is_unlike = all(signs([row, *above], 0)[0] for row in block)  # Words, under figures.
        if (names or is_unlike) and not values:
            header = rows.index(block[0], start)
            yield start


def _records(name: str, filled: list[Row], after_gaps: set[int], how: Reading) -> list[Segment]:
    start = _header(name, filled, after_gaps, how)
    if start is None:
        header, rows = Row(0, [""] * max(len(row.cells) for row in filled)), filled
    else:
        header, *lower = tiers = _tiers(filled, start)
        rows = filled[start + len(tiers) :]
        names = [tier.cells for tier in tiers]
        repeats = {row.line for row in rows if row.cells in names and len(row.cells) > 1}
        if rows and (skipped := [*(row.line for row in filled[:start]), *sorted(repeats)]):
            lines = some(list(map(str, skipped)))
            how.note(f"{name}: skipped titles and repeated headers, on line {lines}.")
        rows = [row for row in rows if row.line not in repeats]
        if lower:
            how.note(f"{name}: the header goes on to line {lower[-1].line}.")
            header = Row(header.line, list(_joined(names)))
    if wide := next((row for row in rows if any(row.cells[len(header.cells) :])), None):
        raise InputError(
            f"{name}, line {wide.line}, has {len(wide.cells)} fields, but the header on line "
            f"{header.line} names {len(header.cells)}. Quote text that holds the separator, name "
            f"every column, or pass {how.option('header', False)} if that line is no header."
        )
    rows = without_odd_rows(name, rows, how, has_header=start is not None)
    used = {n for row in [header, *rows] for n, cell in enumerate(row.cells) if cell}
    columns = {n: column for n, column in enumerate(unique(header.cells)) if n in used}
    if rows:
        headless, listed = " and no header" * (start is None), some(list(columns.values()))
        how.note(f"{name}: {counted(len(rows), 'row')}{headless}, with the columns {listed}.")
    return [
        Segment(line, {column: cells[n] if n < len(cells) else "" for n, column in columns.items()})
        for line, cells in rows
    ]


def without_odd_rows(name: str, rows: list[Row], how: Reading, has_header: bool) -> list[Row]:
    if not (how.rows_are_items if how.skip_odd_rows is None else how.skip_odd_rows):
        return rows
    odd = {row.line: row for row in odd_rows([row for row in rows if row.filled], has_header)}
    if not odd:
        return rows
    lines = some(list(map(str, sorted(odd))))
    if not how.skip_odd_rows:
        keep = "--keep-odd-rows" if how.has_flags else "skip_odd_rows=False"
        skip = "--skip-odd-rows" if how.has_flags else "skip_odd_rows=True"
        raise UsageError(
            f"Line{'s' * (len(odd) > 1)} {lines} of {name} could be totals, units or a footer, and "
            f"not data: {_quoted(odd[min(odd)])}. Pass {skip} or {keep}."
        )
    how.note(f"{name}: skipped totals, units and footers, on line {lines}.")
    return [row for row in rows if row.line not in odd]


def unique(names: list[str]) -> list[str]:
    """A column with no name gets its number, and one with a repeated name gets that added."""
    columns: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        column = name or str(number)
        while column in columns:
            column += f" {number}"
        columns[column] = None
    return list(columns)


def _header(name: str, rows: list[Row], after_gaps: set[int], how: Reading) -> int | None:
    if how.header is False:
        return None
    asked = {column.casefold() for column in how.columns or () if not column.isdecimal()}
    for index, row in enumerate(rows[:SAMPLE]):
        if asked.intersection(map(str.casefold, row.cells)):
            return index
    start = _start(rows, after_gaps)
    names, values = signs(rows, start)
    if how.header or not values or _tiers(rows, start)[1:]:
        return start
    if names and how.rows_are_items:
        raise UsageError(
            f"Line {rows[start].line} of {name} could be a header or data: {_quoted(rows[start])}. "
            f"Pass {how.option('header', True)} or {how.option('header', False)}."
        )
    return None


def _start(rows: list[Row], after_gaps: set[int]) -> int:
    """The index of the first row that is no title."""
    width = full_width(rows)
    top = [n for n, row in enumerate(rows[:SAMPLE]) if not _is_title(row, width)] or [0]
    first, full = top[0], next((n for n in top if len(rows[n].filled) >= width), top[0])
    if width == 1:  # Only a blank line sets a title apart from a single column.
        is_apart = [n for n in top[1:] if rows[n].line in after_gaps] == [first + 1]
        return first + 1 if is_apart and top[2:] and not signs(rows, first + 1)[1] else first
    # A narrower row is a title, unless it may be a header that leaves some columns unnamed.
    names, values = signs(rows, full)
    is_apart = rows[full].line in after_gaps or 1 < len(rows[first].cells) < len(rows[full].cells)
    is_header = (names or is_apart) and not values and rows[full] not in _tiers(rows, first)[1:]
    return full if is_header else first


def _is_title(row: Row, width: int) -> bool:
    """A comment, a label as in "Date:,May", or a lone cell other than "text" or ",count"."""
    if re.fullmatch(r"(?s)# .*|[^,]*:,[^,]*[^:]", ",".join(row.filled)):
        return True
    is_word = len(row.cells) == 1 and re.fullmatch("[a-z_]+", row.cells[0])
    is_beside_index = width == 2 and row.cells[1:] == row.filled
    return width > 1 and len(row.filled) == 1 and not (is_word or is_beside_index)


def _tiers(rows: list[Row], start: int) -> list[Row]:
    """The header's lines. A lower one names the columns that a heading above it spans."""
    tiers, upper = [rows[start]], rows[start].cells
    for index in range(start + 1, min(start + 4, len(rows))):
        pairs = list(zip_longest(upper, rows[index].cells, fillvalue=""))
        (above, below), *rest = dropwhile(lambda pair: not any(pair), pairs)
        names, values = signs(rows, index)
        is_names = names > 0 and not values
        is_words = bool(above) and not re.search(r"[\d@]", "".join(rows[index].cells))
        shares_corner = not above or below in ("", above)
        adds = any(low and not high for high, low in rest)
        if not (shares_corner and adds and (is_names or is_words)):
            break
        tiers.append(rows[index])
        upper = [high or low for high, low in pairs]
    return tiers


def _joined(tiers: list[list[str]]) -> Iterator[str]:
    """A year above "Boats" and "Crew" gives the names "2023 Boats" and "2023 Crew"."""
    left = [""] * len(tiers)
    for column in zip_longest(*tiers, fillvalue=""):
        top = next((n for n, cell in enumerate(column) if cell), 0)
        is_spanned = left[top] not in ("", *left[:top])
        left = [*left[:top], *column[top:]] if is_spanned else list(column)
        yield " ".join(dict.fromkeys(filter(None, left)))


def _quoted(row: Row) -> str:
    return repr(shorten(some(row.filled), 80))
