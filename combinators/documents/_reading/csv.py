"""The rows of a table as people and spreadsheets save it."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from textwrap import shorten

from agent_turn import InputError, UsageError
from combinators.documents._reading.content import Segment
from combinators.documents._reading.header import find_header, is_data, odd_rows
from combinators.documents._reading.notes import count, some
from combinators.documents._reading.options import Reading
from combinators.documents._reading.rows import Row, read_rows, usual_width


def read_csv(name: str, text: str, how: Reading) -> list[Segment]:
    """Each row as a dict of its cells."""
    rows = read_rows(name, text, how)
    if not rows:
        return []
    start = _header(name, rows, how)
    if start is None:
        columns = [str(n) for n in range(1, max(len(row.cells) for row in rows) + 1)]
    else:
        titles, names, rows = rows[:start], rows[start], rows[start + 1 :]
        columns = _columns(name, names, rows, how)
        if len(columns) > 1:
            titles += [row for row in rows if row.cells == names.cells]
            rows = [row for row in rows if row.cells != names.cells]
        if titles:
            lines = some([str(row.line) for row in titles])
            how.note(f"{name}: skipped titles and repeated headers, on line {lines}.")
    if rows := _data(name, rows, how, has_header=start is not None):
        headless = " and no header" * (start is None)
        how.note(f"{name}: {count(len(rows), 'row')}{headless}, with the columns {some(columns)}.")
    return [Segment(row.line, dict(zip_longest(columns, row.cells, fillvalue=""))) for row in rows]


def _header(name: str, rows: Sequence[Row], how: Reading) -> int | None:
    if how.header is False:
        return None
    if (found := find_header(rows, how.columns or ())) is not None:
        return found
    width = min(max(len(row.cells) for row in rows), usual_width(rows))
    first = next(n for n, row in enumerate(rows) if 2 * len(row.cells) > width)
    if how.header:
        return first
    if not how.rows_are_items or is_data(rows, first):
        return None
    raise UsageError(
        f"Line {rows[first].line} of {name} could be a header or data: {_quoted(rows[first])}. "
        "Pass --header or --no-header."
    )


def _data(name: str, rows: list[Row], how: Reading, *, has_header: bool) -> list[Row]:
    may_skip = how.rows_are_items if how.skip_odd_rows is None else how.skip_odd_rows
    odd = {row.line: row for row in odd_rows(rows, has_header)} if may_skip else {}
    if not odd:
        return rows
    lines = some(list(map(str, odd)))
    if not how.skip_odd_rows:
        raise UsageError(
            f"Line {lines} of {name} could be totals, units or a footer, and not data: "
            f"{_quoted(odd[min(odd)])}. Pass --skip-odd-rows or --keep-odd-rows."
        )
    how.note(f"{name}: skipped totals, units and footers, on line {lines}.")
    return [row for row in rows if row.line not in odd]


def _quoted(row: Row) -> str:
    return repr(shorten(some(row.filled), 80))


def _columns(name: str, header: Row, rows: Sequence[Row], how: Reading) -> list[str]:
    no_header = how.option("header", False)
    columns = [cell or str(number) for number, cell in enumerate(header.cells, 1)]
    [(commonest, times)] = Counter(columns).most_common(1)
    if times > 1:
        raise InputError(
            f"{name}, line {header.line}, names the column {commonest!r} twice. Rename one, or "
            f"pass {no_header} if that line is data."
        )
    for row in rows:
        if len(row.cells) > len(columns):
            raise InputError(
                f"{name}, line {row.line}, has {len(row.cells)} fields, but the header on line "
                f"{header.line} names {len(columns)}. Quote text that holds the separator, name "
                f"every column, or pass {no_header} if that line is no header."
            )
    return columns
