"""The tables of a workbook or a Parquet file."""

from collections.abc import Sequence

from agent_turn import InputError, UsageError
from agent_turn._display.format import counted
from combinators.documents._reading.capped import unpack
from combinators.documents._reading.content import Content, Segment
from combinators.documents._reading.extras import library
from combinators.documents._reading.notes import some
from combinators.documents._reading.options import Reading
from combinators.documents._reading.rows import SAMPLE, Row, full_width
from combinators.documents._reading.table import read_table, unique, without_odd_rows


def read_workbook(name: str, data: bytes, how: Reading) -> list[Content]:
    """A table for each visible sheet, named as in `book.xlsx[May]` if there are several sheets.

    Each cell is a string. A date or a time is written as in "2024-03-14 09:30:00". A number is its
    value to 15 digits without its format, so 15% is "0.15", and a 7 shown as 007 is "7". A formula
    is its saved result or its error, and an .xlsx file that lacks the results is refused. A merged
    cell's value stands in its first column, in each row that it spans, but in .ods only in the
    first row. Hidden or filtered rows and columns are read.
    """
    library("python_calamine", name)
    sheets: dict[str, list[Row]] = {}
    hidden = []
    for entry in unpack(name, data, "excel", how.sheet or ""):
        if isinstance(entry, dict):
            rows = sheets[entry["name"]] = []
            hidden += [entry["name"]] * entry["hidden"]
        else:
            rows.append(Row(len(rows) + 1, entry))
    if how.sheet and how.sheet not in sheets:
        raise InputError(f"{name} has no sheet {how.sheet!r}. It has {some(list(sheets), 30)}.")
    if hidden and not how.sheet:
        how.note(f"{name}: skipped hidden sheets: {some(hidden)}.")
    filled = {sheet: [row for row in rows if any(row.cells)] for sheet, rows in sheets.items()}
    filled = {sheet: rows for sheet, rows in filled.items() if rows}
    wanted = [one for one in filled if _mentions(filled[one], how.columns or ())] or list(filled)
    if how.rows_are_items:  # A single column, beside a wider and longer table, is a cover or notes.
        wide = {one: len(filled[one]) for one in wanted if full_width(filled[one]) > 1}
        longest = max(wide.values(), default=0)
        wanted = [one for one in wanted if one in wide or len(filled[one]) > longest]
    tables = {}
    for sheet in wanted:
        place = f"{name}[{sheet}]" if len(sheets) > 1 else name
        if records := read_table(place, sheets[sheet], how):
            tables[sheet] = Content(place, "rows", records)
    if not tables:
        raise InputError(f"{name} has no rows.")
    if others := [sheet for sheet in filled if sheet not in tables]:
        what = f"nothing under {some(how.columns)}" if how.columns else "no table"
        how.note(f"{name}: skipped sheets with {what}: {some(others)}.")
    if how.rows_are_items and len({frozenset(t.segments[0].value) for t in tables.values()}) > 1:
        raise UsageError(
            f"{name} has sheets with different columns: {some(list(tables))}. Choose one with "
            f"{how.option('sheet', 'NAME')}."
        )
    return list(tables.values())


def read_parquet(name: str, data: bytes, how: Reading) -> list[Content]:
    """The file names its own columns, and its values keep their types, as in JSON."""
    library("pyarrow", name)
    names, *values = unpack(name, data, "parquet")
    columns = unique(names)
    rows = [
        Row(number, ["" if value is None else str(value).strip() for value in row])
        for number, row in enumerate(values, 1)
    ]
    if not (kept := without_odd_rows(name, rows, how, has_header=False)):
        raise InputError(f"{name} has no rows.")
    how.note(f"{name}: {counted(len(kept), 'row')}, with the columns {some(columns)}.")
    records = [Segment(n, dict(zip(columns, values[n - 1], strict=True))) for n, _ in kept]
    return [Content(name, "rows", records)]


def _mentions(rows: Sequence[Row], columns: Sequence[str]) -> bool:
    cells = {cell.casefold() for row in rows[:SAMPLE] for cell in row.cells}
    return all(column.casefold() in cells for column in columns)
