"""From files to their contents."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from agent_turn import InputError
from combinators.recipes._input._content import Content, Piece, is_blank
from combinators.recipes._input._csv import Header, read_csv
from combinators.recipes._input._files import File, find, require_room, room
from combinators.recipes._input._json import read_json, read_json_lines
from combinators.recipes._input._notes import Note, some
from combinators.recipes._input._pdf import read_pdf

Format = Literal["text", "pdf", "csv", "jsonl", "json"]

SUFFIXES: dict[str, Format] = {
    **dict.fromkeys([".txt", ".text", ".md", ".markdown", ".rst"], "text"),
    ".pdf": "pdf",
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
}

_IN_FOLDERS = SUFFIXES.keys() - {".json"}  # Those are mostly settings, and may hold secrets.

_UNICODE = ["utf_8", "utf_16", "utf_32"]
"""Any other encoding could only be guessed, and a wrong guess changes letters in silence."""


@dataclass(frozen=True)
class Reading:
    """How to read. `note` is told whatever is left out."""

    note: Note
    columns: Sequence[str] = ()
    header: Header = "tell or keep"
    format: Format | None = None
    encoding: str | None = None


def read(paths: Sequence[Path], how: Reading) -> list[tuple[File, Content]]:
    """A file that was named must be good. A folder's bad files are left out, and listed."""
    skipped: dict[str, list[str]] = {}
    files = find(paths, _IN_FOLDERS, lambda name, why: skipped.setdefault(why, []).append(name))
    for why, names in skipped.items():
        how.note(f"Skipped ({why}): {some(names, 20)}.")
    found, used = [], 0
    for file in files:
        data = file.read(room(used))
        require_room(used := used + len(data), file)
        try:
            found.append((file, _parse(file, data, how)))
        except InputError as error:
            if not file.in_folder:
                raise
            how.note(f"Skipped: {error}")
    if not found:
        raise InputError(f"There is no file to read in {some(list(map(str, paths)))}.")
    return found


def _parse(file: File, data: bytes, how: Reading) -> Content:
    """Raises InputError, naming the file, unless there is something to work on."""
    name, format = file.name, how.format or SUFFIXES.get(file.path.suffix.lower(), "text")
    if data.startswith(b"%PDF-") or (data and format == "pdf"):
        return Content(name, "pages", read_pdf(name, data, how.note))
    if data.startswith(b"PK\x03\x04"):
        raise InputError(f"{name} is an Office file or an archive. Save it as text, CSV or PDF.")
    text = _decode(name, data, how.encoding)
    if not text.strip():
        raise InputError(f"{name} is empty.")
    if format == "text":
        return Content(name, "text", [Piece(1, text)])
    if format == "csv":
        rows = read_csv(name, text, how.header, how.columns, how.note)
    else:
        rows = read_json(name, text, how.note) if format == "json" else read_json_lines(name, text)
    if not rows:
        hint = " If its first line is data, pass --no-header." if format == "csv" else ""
        raise InputError(f"{name} has no rows.{hint}")
    table = Content(name, "rows", rows)
    return _select(table, how.columns, how.note) if how.columns else table


def _select(table: Content, columns: Sequence[str], note: Note) -> Content:
    """Only these columns. One column gives its bare values, and rows without any are left out."""
    known = dict.fromkeys(key for row in table.pieces for key in _fields(row))
    chosen = [_spelled(column, list(known), table.name) for column in columns]
    rows, blank = [], []
    for row in table.pieces:
        fields = {column: _fields(row).get(column) for column in chosen}
        if is_blank(fields):
            blank.append(str(row.number))
        else:
            rows.append(Piece(row.number, fields if len(chosen) > 1 else fields[chosen[0]]))
    if not rows:
        raise InputError(f"{table.name} has nothing under {some(chosen)}.")
    if blank:
        note(f"{table.name}: skipped rows with nothing under {some(chosen)}: line {some(blank)}.")
    return Content(table.name, "rows", rows)


def _decode(name: str, data: bytes, encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    decoded = from_bytes(data, cp_isolation=[encoding] if encoding else _UNICODE).best()
    if decoded is None:
        raise InputError(
            f"{name} is not a text file in {encoding or 'Unicode'}. Save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252."
        )
    return io.StringIO(str(decoded), newline=None).read()  # Line ends, as `open` reads them.


def _fields(row: Piece) -> dict[str, Any]:
    return row.value if isinstance(row.value, dict) else {}


def _spelled(column: str, known: Sequence[str], name: str) -> str:
    alike = [key for key in known if key.casefold() == column.casefold()]
    if column in known or len(alike) == 1:
        return column if column in known else alike[0]
    raise InputError(f"{name} has no column {column!r}. It has {some(known, 30) or 'none'}.")
