"""The tables of a workbook or a Parquet file."""

import re
from dataclasses import replace
from itertools import product
from typing import Any

from agent_turn import InputError, UsageError
from agent_turn._display.format import counted
from combinators.documents._reading.capped import unpack
from combinators.documents._reading.content import Content, Segment
from combinators.documents._reading.extras import library
from combinators.documents._reading.notes import some
from combinators.documents._reading.numbers import SheetNumber, as_shown
from combinators.documents._reading.options import Reading
from combinators.documents._reading.rows import SAMPLE, Row, full_width, kind
from combinators.documents._reading.table import mentions, read_table, unique, without_odd_rows


def read_workbook(name: str, data: bytes, how: Reading) -> list[Content]:
    """A table for each visible sheet, named as in `book.xlsx[May]` if there are several sheets.

    Each cell is a string. A date or a time is written as in "2024-03-14 09:30:00". A number may be
    a `SheetNumber`. A formula is its saved result or its error, and an .xlsx file that lacks the
    results is refused. A merged cell's value stands in its first column, in each row that it spans,
    but in .ods only in the first row. Hidden or filtered rows are read.
    """
    library("python_calamine", name)
    library("openpyxl", name)
    sheets: dict[str, list[Row]] = {}
    layouts = {}
    for entry in unpack(name, data, "excel", how.sheet or ""):
        if isinstance(entry, dict):
            rows = sheets[entry["name"]] = []
            layouts[entry["name"]] = entry
        else:
            cells = [SheetNumber.of(*cell) if isinstance(cell, list) else cell for cell in entry]
            rows.append(Row(len(rows) + 1, cells))
    hidden = [sheet for sheet in sheets if layouts[sheet]["hidden"]]
    places = {sheet: f"{name}[{sheet}]" if len(sheets) > 1 else name for sheet in sheets}
    for sheet, layout in layouts.items():
        if "merged" in layout:  # Only a sheet that was read has more than its name.
            _lay_out(places[sheet], sheets[sheet], layout, how)
    if how.sheet and how.sheet not in sheets:
        raise InputError(f"{name} has no sheet {how.sheet!r}. It has {some(list(sheets), 30)}.")
    if hidden and not how.sheet:
        how.note(f"{name}: skipped hidden sheets: {some(hidden)}.")
    filled = {sheet: [row for row in rows if any(row.cells)] for sheet, rows in sheets.items()}
    filled = {sheet: rows for sheet, rows in filled.items() if rows}
    wanted = [one for one in filled if mentions(filled[one], how.columns or ())] or list(filled)
    if how.rows_are_items:  # A single column, beside a wider and longer table, is a cover or notes.
        wide = {one: len(filled[one]) for one in wanted if full_width(filled[one]) > 1}
        longest = max(wide.values(), default=0)
        wanted = [one for one in wanted if one in wide or len(filled[one]) > longest]
    tables = {}
    is_lone_cell = sum(len(row.filled) for rows in filled.values() for row in rows[:2]) == 1
    for sheet in wanted:
        records = read_table(places[sheet], sheets[sheet], how)
        if not records and how.header is None and (is_lone_cell or not how.rows_are_items):
            records = read_table(places[sheet], sheets[sheet], replace(how, header=False))
        if records:
            _settle_merged(places[sheet], records, how)
            tables[sheet] = Content(places[sheet], "rows", records)
    if not tables:
        hint = f" under its header. If that is data, pass {how.option('header', False)}"
        raise InputError(f"{name} has no rows{hint if filled else ''}.")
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


def _lay_out(name: str, rows: list[Row], layout: dict[str, Any], how: Reading) -> None:
    """Repeat each merged cell in the rows that it spans, and empty the hidden columns."""
    width = len(rows[0].cells) if rows else 0
    for (top, left), (bottom, _) in layout["merged"]:
        for row in rows[top + 1 : bottom + 1] if left < width else ():
            cell = rows[top].cells[left]
            is_number = re.fullmatch(r"-?\d+(\.\d+)?", cell)
            row.cells[left] = SheetNumber.of(cell, as_shown(cell), True) if is_number else cell
    if "hidden_columns" not in layout:
        how.note(f"{name}: its number formats, hidden columns and formulas cannot be seen.")
    asked = {column.casefold() for column in how.columns or ()}
    hidden = {
        n: [row.cells[n] for row in rows if row.cells[n]]
        for n in layout.get("hidden_columns", ())
        if n < width and not any(row.cells[n].casefold() in asked for row in rows[:SAMPLE])
    }
    if lacking := [cell for n, cell in layout.get("uncalculated", ()) if n not in hidden]:
        raise InputError(
            f"In {name}, the formula in {lacking[0]} has no saved result. Recalculate the file in "
            "a spreadsheet program, and save it."
        )
    for row, n in product(rows, hidden):
        row.cells[n] = ""
    if names := [c[0] if kind(c[0]) == "words" else str(n + 1) for n, c in hidden.items() if c]:
        how.note(f"{name}: skipped hidden columns: {some(names)}.")


def _settle_merged(name: str, records: list[Segment], how: Reading) -> None:
    """A number that is merged over several rows may be a label, such as a year, or one amount."""
    asked = {column.casefold() for column in how.columns or ()}
    for record in () if how.repeat_merged else records:
        for column, cell in record.value.items():
            if getattr(cell, "is_repeat", False) and (not asked or column.casefold() in asked):
                if how.rows_are_items and how.repeat_merged is None:
                    raise UsageError(
                        f"Line {record.number} of {name} shares the merged number {cell.shown} "
                        f"under {column!r} with the row above. Pass "
                        f"{how.option('repeat_merged', False)} if it is an amount to count once, "
                        f"or {how.option('repeat_merged', True)} if it holds for each row."
                    )
                record.value[column] = "0" if how.rows_are_items else ""
