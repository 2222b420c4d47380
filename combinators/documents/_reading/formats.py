"""From files to their contents."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agent_turn import InputError, UsageError
from agent_turn.tools._files.hidden import IGNORED
from combinators.documents._formats import Format
from combinators.documents._reading.content import FENCE, Content, Segment, is_blank
from combinators.documents._reading.csv import read_csv
from combinators.documents._reading.files import File, find, require_room, room
from combinators.documents._reading.json import read_json, read_json_lines
from combinators.documents._reading.notes import Notify, some
from combinators.documents._reading.options import Reading
from combinators.documents._reading.pdf import read_pdf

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

_OUTER_FENCES = re.compile(rf"(?m)\A(\s*){FENCE} *$|^{FENCE}(?=\s*\Z)")


def read(paths: Sequence[Path], how: Reading) -> list[tuple[File, Content]]:
    """Read files and folders. A bad file in a folder is skipped and noted; a named one raises."""
    skipped: dict[str, list[str]] = {}

    def skip(name: str, why: str) -> None:
        skipped.setdefault(why, []).append(name)

    files = find(paths, _IN_FOLDERS, skip, gitignore=how.gitignore)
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
        option = how.option("gitignore", False)
        hint = f" To read what git ignores, pass {option}." if IGNORED in skipped else ""
        raise InputError(f"There is no file to read in {some(list(map(str, paths)))}.{hint}")
    return found


def _parse(file: File, data: bytes, how: Reading) -> Content:
    """Raises InputError, naming the file, unless there is something to work on."""
    name, format = file.name, how.format or SUFFIXES.get(file.path.suffix.lower(), "text")
    if data.startswith(b"%PDF-") or (data and format == "pdf"):
        return Content(name, "pages", read_pdf(name, data, how.note))
    if data.startswith(b"PK\x03\x04"):
        raise InputError(f"{name} is an Office file or an archive. Save it as text, CSV or PDF.")
    text = _decode(name, data, how)
    if not text.strip():
        raise InputError(f"{name} is empty.")
    if format == "text":
        return Content(name, "text", [Segment(1, text)])
    text = _OUTER_FENCES.sub(r"\1", text)
    if format == "csv":
        rows = read_csv(name, text, how)
    elif format == "json":
        rows = read_json(name, text, how.note)
    else:
        rows = read_json_lines(name, text, how)
    if not rows:
        option = how.option("header", False)
        hint = f" If its first line is data, pass {option}." if format == "csv" else ""
        raise InputError(f"{name} has no rows.{hint}")
    table = Content(name, "rows", rows)
    return _select(table, how.columns, how.note) if how.columns else table


def _select(table: Content, columns: Sequence[str], note: Notify) -> Content:
    """Keep only `columns`, and drop rows that are blank in them. One column gives bare values."""
    known = dict.fromkeys(key for row in table.segments for key in _fields(row))
    chosen = [spelled(column, list(known), table.name) for column in columns]
    rows, blank = [], []
    for row in table.segments:
        fields = {column: _fields(row).get(column) for column in chosen}
        if is_blank(fields):
            blank.append(str(row.number))
        else:
            rows.append(Segment(row.number, fields if len(chosen) > 1 else fields[chosen[0]]))
    if not rows:
        raise InputError(f"{table.name} has nothing under {some(chosen)}.")
    if blank:
        note(f"{table.name}: skipped rows with nothing under {some(chosen)}: line {some(blank)}.")
    return Content(table.name, "rows", rows)


def _decode(name: str, data: bytes, how: Reading) -> str:
    """Any encoding but UTF-8, 16 or 32 must be named, since a wrong guess would change letters."""
    encoding = how.encoding or json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise UsageError(f"There is no encoding {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(
            f"{name} is not a text file in {encoding}: line {line} has the byte "
            f"{error.object[error.start]:#04x}. Mend that, or name the file's encoding, as in "
            f"{how.option('encoding', 'cp1252')}."
        ) from None
    if 10 * text.count("\0") > len(text):
        raise InputError(f"{name} is not a text file: it is full of zero bytes.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _fields(row: Segment) -> dict[str, Any]:
    return row.value if isinstance(row.value, dict) else {}


def spelled(column: str, known: Sequence[str], name: str) -> str:
    alike = [key for key in known if key.casefold() == column.casefold()]
    if column in known or len(alike) == 1:
        return column if column in known else alike[0]
    raise InputError(f"{name} has no column {column!r}. It has {some(known, 30) or 'none'}.")
