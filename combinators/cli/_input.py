"""The options that say how to read, and the two views of what was read: contents and items."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

import typer

from agent_turn import UsageError
from combinators._crossing.user_code import REFERENCE, load
from combinators.cli._flags import flag
from combinators.cli._runner import Runner
from combinators.cli._terminal import note
from combinators.documents._reading.content import Content, Each, Segment, is_blank
from combinators.documents._reading.files import MAX_MEGABYTES, File
from combinators.documents._reading.options import Format, Reading
from combinators.documents._reading.reader import read, read_texts, spelled
from combinators.extend import ABSENT

Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        readable=False,
        help=f"Files, folders, or - for standard input, up to {MAX_MEGABYTES} MB in all.",
    ),
]
Folders = Annotated[
    list[Path],
    typer.Argument(
        metavar="FOLDER...",
        readable=False,
        help=f"The folders or files to search, up to {MAX_MEGABYTES} MB in all.",
    ),
]
EachOption = Annotated[
    Each | None,
    flag(
        "Input",
        "--each UNIT",
        "What counts as one item of a text or a PDF: line, paragraph, chunk (up to 3,000 "
        "characters) or file. By default it is a line of a text or a page of a PDF, but a "
        "file that is found in a folder is one item. In a table, each row is always one "
        "item.",
    ),
]


class InputItem(NamedTuple):
    place: str
    value: Any
    text: str

    def preview(self, most: int = 300) -> str:
        """The start of the text, on one line."""
        line = " ".join(
            self.text.replace("\n", "; " if isinstance(self.value, dict) else " ").split()
        )
        return line if len(line) <= most else f"{line[:most].rstrip()}..."


class InputRow(NamedTuple):
    """An item beside the whole row that --column cut it from."""

    place: str
    cells: dict[str, Any]
    """An item that is no record stands under "text", beside its "place"."""
    value: Any
    """What `Reader.items` gives for it, or ABSENT if it has nothing under --column."""
    key: dict[str, Any]
    """Its cells under --by."""


@dataclass(frozen=True)
class Reader:
    columns: Annotated[
        list[str] | None,
        flag(
            "Input",
            "--column NAME",
            "Read only this column of a table, or this top-level field of JSON. Repeat it for "
            "several. One column gives bare values, and several give a dict for each row. By "
            "default the whole row is read.",
        ),
    ] = None
    header: Annotated[
        bool | None,
        flag(
            "Input",
            "--header/--no-header",
            "Whether a table has a row that names its columns. Without one, the columns are "
            "called 1, 2 and so on. By default the first full row is the header, unless it is "
            "plainly data.",
            show_default=False,
        ),
    ] = None
    quoting: Annotated[
        bool | None,
        flag(
            "Input",
            "--quoting/--no-quoting",
            "Whether quotation marks in a CSV file enclose cells, or are ordinary text. By "
            "default they enclose cells, but the command stops and asks if the lines between "
            "two marks look like rows.",
            show_default=False,
        ),
    ] = None
    skip_odd_rows: Annotated[
        bool | None,
        flag(
            "Input",
            "--skip-odd-rows/--keep-odd-rows",
            "Whether to leave out rows that look like totals, units or a footer. By default a "
            "command that takes each row as an item stops and asks, and the others keep such "
            "rows.",
            show_default=False,
        ),
    ] = None
    repeat_merged: Annotated[
        bool | None,
        flag(
            "Input",
            "--repeat-merged/--no-repeat-merged",
            "Whether a number in a merged cell holds for each of its rows, or counts once. By "
            "default a command that takes each row as an item stops and asks.",
            show_default=False,
        ),
    ] = None
    sheet: Annotated[
        str | None,
        flag(
            "Input",
            "--sheet NAME",
            "Read only this sheet of a workbook. By default, the sheets that are not hidden are "
            "read.",
        ),
    ] = None
    format: Annotated[
        Format | None,
        flag(
            "Input",
            "--format NAME",
            f"Read the files in this format: one of {', '.join(get_args(Format))}. By default each "
            "file's suffix decides, and standard input is taken as text.",
        ),
    ] = None
    encoding: Annotated[
        str | None,
        flag(
            "Input",
            "--encoding NAME",
            "The encoding of the files, such as cp1252. It is needed for text that is not in "
            "UTF-8, UTF-16 or UTF-32.",
        ),
    ] = None
    gitignore: Annotated[
        bool,
        flag(
            "Input",
            "--gitignore/--no-gitignore",
            "Whether to skip the files in a folder that git ignores. By default they are skipped.",
            show_default=False,
        ),
    ] = True
    ocr: Annotated[
        str | None,
        flag(
            "Input",
            "--ocr MODEL",
            "Have this model, which must be able to see images, read scanned pages and "
            "pictures. Without it they are not read. Its requests are cached and count towards "
            "--max-cost, but no plan or report shows them.",
        ),
    ] = None

    def contents(
        self, paths: Sequence[Path], runner: Runner, *, rows_apart: bool = False
    ) -> list[Content]:
        """One text for each file or, with `rows_apart`, for each row of a table."""
        with self._reading(runner, rows_are_items=False) as how:
            return read_texts(paths, how, rows_apart=rows_apart)

    def items(
        self, paths: Sequence[Path], runner: Runner, each: Each | None = None
    ) -> list[InputItem]:
        """A table's rows, and each text cut as `each` says."""
        return [
            InputItem(content.place(segment.number), segment.value, segment.text)
            for file, content in self._read(paths, runner)
            for segment in _segments(content, each or ("file" if file.in_folder else None))
        ]

    def rows(
        self,
        paths: Sequence[Path],
        runner: Runner,
        each: Each | None = None,
        by: Sequence[str] = (),
    ) -> list[InputRow]:
        """As `items`, but with every cell and every row, whatever --column chooses."""
        named = [*(self.columns or ()), *by]
        has_header = self.header is None and not all(name.isdecimal() for name in named)
        whole = replace(self, columns=None, header=has_header or self.header)
        rows = []
        for file, content in whole._read(paths, runner):
            if named and content.kind != "rows":
                raise UsageError(
                    f"{'--by' if by else '--column'} needs a table, and {content.name} was read as "
                    "text. Pass --format csv or --format jsonl."
                )
            shown, keys = _chosen(content, self.columns), _chosen(content, by)
            for segment in _segments(content, each or ("file" if file.in_folder else None)):
                place, value = content.place(segment.number), segment.value
                cells = value if isinstance(value, dict) else {"place": place, "text": value}
                if shown:
                    value = _under(value, shown)
                key = {column: cells.get(column) for column in keys}
                rows.append(InputRow(place, cells, value, key))
        return rows

    def _read(self, paths: Sequence[Path], runner: Runner) -> list[tuple[File, Content]]:
        with self._reading(runner, rows_are_items=True) as how:
            return read(paths, how)

    @contextmanager
    def _reading(self, runner: Runner, *, rows_are_items: bool) -> Iterator[Reading]:
        how = Reading(note, rows_are_items, **asdict(self))
        if self.ocr is None:
            yield how
        else:
            with runner.reading_scans():
                yield replace(how, ocr=runner.named(self.ocr), on_spent=runner.spent.append)


def _segments(content: Content, each: Each | None) -> Sequence[Segment]:
    if content.kind == "rows" or (content.kind == "pages" and not each):
        return content.segments
    return list(content.split(each or "line"))


def _chosen(table: Content, columns: Sequence[str] | None) -> list[str]:
    """The columns as the table spells them. Raises InputError for one that it lacks."""
    if not columns:
        return []
    records = (row.value for row in table.segments if isinstance(row.value, dict))
    known = list(dict.fromkeys(column for record in records for column in record))
    return [spelled(column, known, table.name) for column in columns]


def _under(row: Any, columns: Sequence[str]) -> Any:
    fields = {column: row.get(column) for column in columns} if isinstance(row, dict) else {}
    if is_blank(fields):
        return ABSENT
    return fields if len(columns) > 1 else fields[columns[0]]


def read_samples(
    name: str, each: EachOption, reader: Reader, runner: Runner
) -> tuple[Any, list[str]]:
    """The samples, and where each stands in its file. Those from Python code have no places."""
    if REFERENCE.fullmatch(name) or name.endswith(".py"):
        named = load(name)
        return named() if callable(named) else named, []
    items = reader.items([Path(name)], runner, each)
    return [item.value for item in items], [item.place for item in items]
