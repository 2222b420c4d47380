"""From a file's bytes to its content."""

import io
from collections.abc import Sequence
from typing import Any, Literal

from charset_normalizer import from_bytes

from agent_turn import InputError
from combinators.cli._input._content import Content, Piece, is_blank
from combinators.cli._input._csv import read_csv
from combinators.cli._input._json import read_json, read_json_lines
from combinators.cli._input._pdf import read_pdf
from combinators.cli._terminal import note, some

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

_UNICODE = ["utf_8", "utf_16", "utf_32"]
"""Any other encoding could only be guessed, and a wrong guess changes letters in silence."""


def parse(
    name: str, data: bytes, format: Format, encoding: str | None, has_header: bool
) -> Content:
    """Raises InputError, naming the file, unless there is something to work on."""
    if data.startswith(b"%PDF-") or (data and format == "pdf"):
        return Content(name, "pages", read_pdf(name, data))
    if data.startswith(b"PK\x03\x04"):
        raise InputError(f"{name} is an Office file or an archive. Save it as text, CSV or PDF.")
    text = _decode(name, data, encoding)
    if not text.strip():
        raise InputError(f"{name} is empty.")
    if format == "text":
        return Content(name, "text", [Piece(1, text)])
    if format == "csv":
        rows = read_csv(name, text, has_header)
    else:
        rows = read_json(name, text) if format == "json" else read_json_lines(name, text)
    if not rows:
        hint = " If its first line is data, pass --no-header." if format == "csv" else ""
        raise InputError(f"{name} has no rows.{hint}")
    return Content(name, "rows", rows)


def select(table: Content, columns: Sequence[str]) -> Content:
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
