"""`read` and `read_rows`: the reader of files, as a Python program calls it."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack, get_args

from typing_extensions import TypedDict

from agent_turn import InputError, Model, UsageError
from agent_turn.extend import resolve_model
from combinators.documents._document import Document
from combinators.documents._formats import Format

if TYPE_CHECKING:
    from combinators.documents._reading import Reading

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class ReadOptions(TypedDict, total=False):
    """How to read files. `read`, `read_rows` and `KeywordIndex.of_folder` take these."""

    columns: str | Sequence[str] | None
    """Keep only these columns of a table."""
    header: bool | None
    """Whether a table names its columns. By default, as its rows show."""
    quoting: bool | None
    """Whether quotation marks enclose CSV fields, as they do by default, or are text."""
    skip_odd_rows: bool | None
    """Whether to leave out rows that may be totals or notes. By default `read_rows` asks."""
    sheet: str | None
    """Read only this sheet of a workbook. By default, all that are not hidden."""
    format: Format | None
    """The format of every file. By default, each file's suffix decides."""
    encoding: str | None
    """The encoding of every file, such as "cp1252". By default, Unicode."""
    gitignore: bool
    """Whether to skip the files of a folder that git ignores, as is the default."""
    ocr: Model | str | None
    """A model that can see, to read scanned pages under the current scope. By default, none."""
    on_note: Callable[[str], None] | None
    """Is called with each note on what was skipped and why, or on how a table was read.

    By default the notes are logged as warnings, so they appear on standard error.
    """


class TableRow(dict[str, Any]):
    """A row of a table, as a dict of its cells by column."""

    source: str
    """Its file and its number there, as in "sales.csv:3"."""


def read(paths: Paths, *, rows: bool = False, **options: Unpack[ReadOptions]) -> list[Document]:
    """Read files and folders as the command does: one Document for each file, named by its path.

    A folder's hidden files, links, credentials and unreadable files are skipped, and a note says
    which and why. A file that you name yourself is read, or else it is an InputError.

    Args:
        paths: One or several files or folders. "-" is standard input.
        rows: Give a Document for each row of a table, named by its line, as in "sales.csv:3".
        options: See `ReadOptions`.
    """
    from combinators.documents import _reading  # Most programs read no files.

    how = _as_reading(options, rows_are_items=False)
    return [one.document for one in _reading.read_texts(_as_paths(paths), how, rows_apart=rows)]


def read_rows(paths: Paths, **options: Unpack[ReadOptions]) -> list[TableRow]:
    """Read the rows of tables as dicts, to be the items of a fold.

        rows = read_rows("tickets.csv")
        report = await fold(rows, Report, leaf=extractor(Report, source=lambda row: row.source))

    A row that may be totals or a note is a UsageError until `skip_odd_rows` settles it. A JSON
    value that is no object stands under "value".

    Args:
        paths: One or several files or folders. A folder's files that are not tables are skipped.
        options: See `ReadOptions`.
    """
    from combinators.documents import _reading

    how = _as_reading(options, rows_are_items=True)
    only_column = how.columns[0] if how.columns and len(how.columns) == 1 else None
    rows = []
    for table in _reading.read_tables(_as_paths(paths), how):
        for segment in table.segments:
            is_bare = only_column or not isinstance(segment.value, dict)
            row = TableRow({only_column or "value": segment.value} if is_bare else segment.value)
            row.source = table.place(segment.number)
            rows.append(row)
    return rows


def _as_reading(options: ReadOptions, *, rows_are_items: bool) -> "Reading":
    from combinators.documents._reading import Reading

    given: dict[str, Any] = dict(options)
    if unknown := sorted(given.keys() - (known := ReadOptions.__annotations__)):
        raise UsageError(f"There is no option {unknown[0]!r}. There are {', '.join(known)}.")
    if (format := given.get("format")) not in (None, *get_args(Format)):
        raise UsageError(f"format must be one of {', '.join(get_args(Format))}, not {format!r}.")
    if given.get("ocr") is not None:
        resolve_model(given["ocr"])  # A wrong one fails now, and not at the first scan.
    for name in ("header", "quoting", "skip_odd_rows", "gitignore"):
        if not isinstance(given.get(name), bool | None):
            raise UsageError(f"{name} must be True or False, not {given[name]!r}.")
    if (columns := given.get("columns")) is not None:
        several = isinstance(columns, Iterable) and not isinstance(columns, str)
        given["columns"] = list(map(str, columns if several else [columns]))
    note = given.pop("on_note", None) or logging.getLogger("combinators.documents").warning
    return Reading(note, rows_are_items, has_flags=False, **given)


def _as_paths(given: Any) -> list[Path]:
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    paths = list(given) if several else [given]
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise InputError(
                f"read takes the paths of files or folders, not {type(path).__name__}."
            )
    if not paths or "" in paths:  # Path("") would be the whole of the current folder.
        raise InputError("read was given no path, or an empty one. Name a file or a folder.")
    return list(map(Path, paths))
