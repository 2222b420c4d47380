"""`read`: the reader of files, as a Python program calls it."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, get_args

from agent_turn import InputError, UsageError
from combinators.documents._document import Document
from combinators.documents._formats import Format


def read(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    rows: bool = False,
    columns: str | Sequence[str] | None = None,
    header: bool | None = None,
    quoting: bool | None = None,
    skip_odd_rows: bool = False,
    sheet: str | None = None,
    format: Format | None = None,
    encoding: str | None = None,
    gitignore: bool = True,
    on_note: Callable[[str], None] | None = None,
) -> list[Document]:
    """Read files and folders as the command does: one Document for each file, named by its path.

    A folder's hidden files, links, credentials and unreadable files are skipped, and a note says
    which and why. A file that you name yourself is read, or else it is an InputError.

    Args:
        paths: One or several files or folders. "-" is standard input.
        rows: Give a Document for each row of a table, named by its line, as in "sales.csv:3".
        columns: Keep only these columns of a table.
        header: Whether a table names its columns. By default, as its rows show.
        quoting: Whether quotation marks enclose CSV fields, as they do by default, or are text.
        skip_odd_rows: Leave out rows that look like totals, units or a footer.
        sheet: Read only this sheet of a workbook. By default, all that are not hidden.
        format: The format of every file. By default, each file's suffix decides.
        encoding: The encoding of every file, such as "cp1252". By default, Unicode.
        gitignore: Whether to skip the files of a folder that git ignores.
        on_note: Is called with each note on what was skipped, or how a table was read. By default
            the notes are logged as warnings, so they appear on standard error.
    """
    from combinators.documents import _reading  # Most programs read no files.

    if format not in (None, *get_args(Format)):
        raise UsageError(f"format must be one of {', '.join(get_args(Format))}, not {format!r}.")
    how = _reading.Reading(
        on_note or logging.getLogger("combinators.documents").warning,
        columns=[columns] if isinstance(columns, str) else columns,
        header=header,
        quoting=quoting,
        skip_odd_rows=skip_odd_rows,
        sheet=sheet,
        format=format,
        encoding=encoding,
        gitignore=gitignore,
        has_flags=False,
    )
    contents = [content for _, content in _reading.read(_as_paths(paths), how)]
    if columns and all(content.kind != "rows" for content in contents):
        raise UsageError('columns= needs a table. Pass format="csv" or format="jsonl".')
    return [one.document for whole in contents for one in (whole.rows_apart() if rows else [whole])]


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
