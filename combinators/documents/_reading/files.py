"""From paths to bytes."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agent_turn import InputError
from agent_turn.tools import Folder
from agent_turn.tools._files.hidden import Hidden, is_link
from agent_turn.tools._toolbox import ToolError

MAX_MEGABYTES = 100
"""For all the files together. A long novel is about 3 MB."""

STANDARD_INPUT = Path("-")

Skip = Callable[[str, str], None]
"""Is told the name of what was left out, and why."""


@dataclass(frozen=True)
class File:
    path: Path
    in_folder: bool = False

    @property
    def name(self) -> str:
        if self.path == STANDARD_INPUT:
            return "stdin"
        return re.sub(r"[\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", str(self.path))

    @property
    def suffix(self) -> str:
        """The one that tells the format: ".csv" for "Sales.CSV.gz"."""
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    def read(self, room: int) -> bytes:
        with _explained(self.name):
            if self.path == STANDARD_INPUT:
                data = sys.stdin.buffer.read(room + 1) if sys.stdin else b""
            else:
                with self.path.open("rb") as file:
                    data = file.read(room + 1)  # A pipe has no size to ask for.
        return data


def find(
    paths: Iterable[Path], suffixes: Collection[str], skip: Skip, *, gitignore: bool
) -> list[File]:
    """Each file once, with a folder's files by name. Refuses too much before any is read."""
    files: dict[str, File] = {}
    size = 0
    for path in paths:
        for file in _named_by(path, suffixes, skip, gitignore):
            if files.setdefault(os.path.realpath(file.path), file) is not file:
                continue
            if file.path != STANDARD_INPUT:
                with _explained(file.name):
                    size += file.path.stat().st_size
            require_room(size, file)
    return list(files.values())


def room(used: int) -> int:
    return MAX_MEGABYTES * 10**6 - used


def require_room(used: int, last: File) -> None:
    if room(used) < 0:
        raise InputError(
            f"{last.name} takes the input past the limit of {MAX_MEGABYTES} MB. Give less."
        )


def _named_by(path: Path, suffixes: Collection[str], skip: Skip, gitignore: bool) -> Iterator[File]:
    if path == STANDARD_INPUT or not os.path.isdir(path):
        yield File(path)
        return
    try:
        yield from _walk(path, Hidden(Folder(path.absolute(), gitignore=gitignore)), suffixes, skip)
    except ToolError as error:
        raise InputError(f"Cannot tell what git ignores in {File(path).name}. {error}") from error


def _walk(folder: Path, hidden: Hidden, suffixes: Collection[str], skip: Skip) -> Iterator[File]:
    with _explained(File(folder).name):
        paths = sorted(folder.iterdir())
    real = Path(os.path.realpath(folder))
    for path in paths:
        file = File(path, in_folder=True)
        if path.name.startswith("."):
            skip(file.name, "hidden")
        elif is_link(real / path.name):  # It could lead to a hidden file, or out of the folder.
            skip(file.name, "a link")
        elif not os.access(path, os.R_OK):
            skip(file.name, "not readable")
        elif why := hidden.why(real / path.name, path.is_dir()):
            skip(file.name, why)
        elif path.is_dir():
            yield from _walk(path, hidden, suffixes, skip)
        elif path.is_file() and file.suffix in suffixes:
            yield file
        else:
            skip(file.name, "not a known format")


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from error
