"""agent-turn extract."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import typer
from pydantic import BaseModel

from agent_turn import Result, UsageError
from agent_turn._display.format import counted
from agent_turn.extend import to_data
from combinators import pmap
from combinators._crossing.user_code import load
from combinators.cli._failure import message_of, placed
from combinators.cli._flags import flag
from combinators.cli._input import BatchOption, EachOption, Files, InputItem, Reader, as_extractor
from combinators.cli._runner import Runner
from combinators.cli._terminal import note, show_csv, show_json_lines
from combinators.extend import ABSENT

SOME_FAILED = 3
MOST_NAMED = 20
"""Failed rows on standard error. The output has the error of each."""


def extract(
    fields: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="FILE.py:NAME of a Pydantic model that has the fields to fill in, or of an "
            "extractor. The file is imported, so its code runs.",
        ),
    ],
    files: Files,
    *,
    batch: BatchOption = None,
    as_csv: Annotated[
        bool,
        flag(
            "Output",
            "--csv",
            "Print CSV in UTF-8 instead of JSON Lines. Null becomes an empty cell, and a list "
            "or an object becomes JSON. So that a spreadsheet runs nothing, an apostrophe is "
            "put before a cell that starts like a formula, with =, +, -, @, a tab or a carriage "
            "return, unless it is a negative number.",
        ),
    ] = False,
    each: EachOption = None,
    reader: Reader,
    runner: Runner,
) -> None:
    """Print each row with new fields that the model fills in.

    When all rows have been read, they are printed in order as JSON Lines, or as one array with
    --json. A row has its own cells, then the new fields, then "error". --column chooses what the
    model sees, and the output still has every column. If a column already has a new field's name,
    the new field gets "new_" before its name. An item that is not a row is printed under "place"
    and "text".

    A row that fails, or has nothing under --column, gets null fields and an error, and the exit
    status is 3. Run the command again to retry only the rows that failed. If a limit is reached,
    the API key is wrong or every row fails, no rows are printed.

    \b
    agent-turn extract fields.py:Triage tickets.csv --column text --csv
    """
    if as_csv and runner.json and not runner.plan:
        raise UsageError("Pass --csv or --json, not both.")
    rows = reader.items(files, runner, each, whole_rows=True)
    read = as_extractor(load(fields), batch, "MODEL")
    asked = [row for row in rows if row.value is not ABSENT]

    def for_people(result: Result[list[Any]]) -> None:
        table = _table(rows, _readings(rows, result), read.type)
        if as_csv:
            show_csv(*table)
        else:
            show_json_lines(table.rows)

    with placed([row.place for row in asked]):
        result = runner.run_with_gaps(
            lambda: pmap([row.value for row in asked], read, on_error="skip", name="extract"),
            for_people,
            lambda result: _table(rows, _readings(rows, result), read.type).rows,
        )
    readings = zip(rows, _readings(rows, result), strict=True)
    if failed := [f"{row.place}: {one.error}" for row, one in readings if one.error]:
        note(f"{len(failed):,} of {counted(len(rows), 'row')} got no fields:")
        for line in failed[:MOST_NAMED]:
            note(f"  {line}")
        if len(failed) > MOST_NAMED:
            note(f"  and {len(failed) - MOST_NAMED:,} more, each with its error in the output.")
        raise typer.Exit(SOME_FAILED)


class _Reading(NamedTuple):
    value: BaseModel | None
    error: str | None


class _Table(NamedTuple):
    columns: list[str]
    rows: list[dict[str, Any]]


def _readings(rows: Sequence[InputItem], result: Result[list[Any]]) -> list[_Reading]:
    """One for each row. The result lacks those that had nothing to read."""
    errors = {index: " ".join(message_of(one).split()) for index, one in result.missing.items()}
    found = (_Reading(value, errors.get(n)) for n, value in enumerate(result.value or ()))
    blank = _Reading(None, "It has nothing under --column.")
    return [blank if row.value is ABSENT else next(found) for row in rows]


def _table(rows: Sequence[InputItem], readings: Sequence[_Reading], cls: type[BaseModel]) -> _Table:
    """Each row with its own cells, then the new fields, then its error."""
    dumps = [_dump(reading.value) for reading in readings]
    columns = dict.fromkeys(column for row in rows for column in row.cells)
    fields = list(dict.fromkeys(field for dump in dumps for field in dump) or cls.model_fields)
    added = _free_names([*fields, "error"], set(columns))
    extended = [
        row.cells | dict(zip(added, [*map(dump.get, fields), reading.error], strict=True))
        for row, dump, reading in zip(rows, dumps, readings, strict=True)
    ]
    return _Table([*columns, *added], extended)


def _dump(value: BaseModel | None) -> dict[str, Any]:
    data = {} if value is None else to_data(value)
    return data if isinstance(data, dict) else {"value": data}


def _free_names(wanted: Sequence[str], taken: set[str]) -> list[str]:
    """A name that is taken gets "new_" before it, until no column or other field has it."""
    names = []
    for name in wanted:
        free = name
        while free in taken or (free != name and free in wanted):
            free = f"new_{free}"
        if free != name:
            note(f"There is a column {name!r} already, so the new one is {free!r}.")
        taken.add(free)
        names.append(free)
    return names
