"""The options that say how to read, and the two views of what was read: contents and items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from agent_turn import InputError, UsageError
from combinators.cli._flags import flag
from combinators.cli._input._content import Content, Each, Piece
from combinators.cli._input._files import MAX_MEGABYTES, File, find, require_room, room
from combinators.cli._input._formats import SUFFIXES, Format, parse, select
from combinators.cli._terminal import note, some

Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        readable=False,
        help="Text, Markdown, PDF, CSV or JSON Lines files, folders, or - for standard input. "
        f"Up to {MAX_MEGABYTES} MB in all.",
    ),
]
Folders = Annotated[
    list[Path],
    typer.Argument(
        metavar="FOLDER...",
        readable=False,
        help=f"Folders or files to search. Up to {MAX_MEGABYTES} MB in all.",
    ),
]
EachOption = Annotated[
    Each | None,
    flag(
        "Input",
        "--each UNIT",
        "What makes one item of a text: line, paragraph, chunk or file. By default a line, or "
        "each file of a folder.",
    ),
]

_IN_FOLDERS = SUFFIXES.keys() - {".json"}  # Those are mostly settings, and may hold secrets.


class Item(NamedTuple):
    place: str
    value: Any
    text: str

    def preview(self, most: int = 300) -> str:
        """The start of the text, on one line."""
        line = " ".join(
            self.text.replace("\n", "; " if isinstance(self.value, dict) else " ").split()
        )
        return line if len(line) <= most else f"{line[:most].rstrip()}..."


@dataclass(frozen=True)
class Reader:
    columns: Annotated[
        list[str] | None,
        flag("Input", "--column NAME", "Use only this CSV column or JSON field. Repeatable."),
    ] = None
    no_header: Annotated[
        bool, flag("Input", "--no-header", "A CSV file's first row is data. Columns are 1, 2, ...")
    ] = False
    format: Annotated[
        Format | None,
        flag("Input", "--format NAME", "text, pdf, csv, jsonl or json. By default, by the suffix."),
    ] = None
    encoding: Annotated[
        str | None,
        flag("Input", "--encoding NAME", "Of files that are not Unicode, such as cp1252."),
    ] = None

    def contents(self, paths: Sequence[Path], *, rows_apart: bool = False) -> list[Content]:
        """One text for each file or, with `rows_apart`, for each row of a table."""
        contents = [content for _, content in self._read(paths)]
        return [one for whole in contents for one in whole.rows_apart()] if rows_apart else contents

    def items(self, paths: Sequence[Path], each: Each | None = None) -> list[Item]:
        """A table's rows, and each text cut as `each` says."""
        return [
            Item(content.place(piece.number), piece.value, piece.text)
            for file, content in self._read(paths)
            for piece in _pieces(content, each or ("file" if file.in_folder else None))
        ]

    def _read(self, paths: Sequence[Path]) -> list[tuple[File, Content]]:
        found = list(self._files(paths))
        if not found:
            raise InputError(f"There is no file to read in {some(list(map(str, paths)))}.")
        if self.columns and all(content.kind != "rows" for _, content in found):
            raise UsageError("--column needs a table. Pass --format csv or --format jsonl.")
        return found

    def _files(self, paths: Sequence[Path]) -> Iterator[tuple[File, Content]]:
        """A file that was named must be good. A folder's bad files are left out, and listed."""
        skipped: dict[str, list[str]] = {}
        files = find(paths, _IN_FOLDERS, lambda name, why: skipped.setdefault(why, []).append(name))
        for why, names in skipped.items():
            note(f"Skipped ({why}): {some(names, 20)}.")
        used = 0
        for file in files:
            data = file.read(room(used))
            require_room(used := used + len(data), file)
            try:
                yield file, self._content(file, data)
            except InputError as error:
                if not file.in_folder:
                    raise
                note(f"Skipped: {error}")

    def _content(self, file: File, data: bytes) -> Content:
        format = self.format or SUFFIXES.get(file.path.suffix.lower(), "text")
        content = parse(file.name, data, format, self.encoding, not self.no_header)
        return select(content, self.columns) if self.columns and content.kind == "rows" else content


def _pieces(content: Content, each: Each | None) -> Sequence[Piece]:
    if content.kind == "rows" or (content.kind == "pages" and not each):
        return content.pieces
    return list(content.split(each or "line"))
