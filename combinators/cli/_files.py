"""From the paths on a command line to documents."""

import io
from collections.abc import Iterable
from pathlib import Path

import typer
from charset_normalizer import from_bytes

from agent_turn import InputError
from combinators.recipes import Document

MAX_MEGABYTES = 100
"""For all the files together. A long novel is about 3 MB."""

_UNICODE = ["utf_8", "utf_16", "utf_32"]
"""Any other encoding could only be guessed, and a wrong guess changes letters in silence."""


def read_documents(paths: Iterable[Path], encoding: str | None = None) -> list[Document]:
    """A document for each distinct path. Raises InputError, naming the file."""
    room = MAX_MEGABYTES * 10**6
    contents = {}
    for path in dict.fromkeys(paths):
        contents[path] = _bytes(path, room)
        room -= len(contents[path])
    return [_document(path, data, encoding) for path, data in contents.items()]


def _bytes(path: Path, room: int) -> bytes:
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name the files in it, as in {path / '*.txt'}.")
        with path.open("rb") as file:
            data = file.read(room + 1)  # A pipe has no size to ask for.
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > room:
        raise InputError(f"{path} takes the input past the limit of {MAX_MEGABYTES} MB. Give less.")
    return data


def _document(path: Path, data: bytes, encoding: str | None) -> Document:
    decoded = from_bytes(data, cp_isolation=[encoding] if encoding else _UNICODE).best()
    if decoded is None:
        raise InputError(
            f"{path} is not a text file in {encoding or 'Unicode'}. Save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252."
        )
    text = io.StringIO(str(decoded), newline=None).read()  # Line ends, as `open` reads them.
    if not text.strip():
        raise InputError(f"{path} is empty.")
    return Document(text=text, source=typer.format_filename(path))
