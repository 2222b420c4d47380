"""How to read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from combinators.documents._reading.notes import Note

Format = Literal["text", "pdf", "csv", "jsonl", "json"]


@dataclass(frozen=True)
class Reading:
    """`note` is told whatever is left out. An option that is None is told from the file."""

    note: Note
    counted: bool = False
    """Whether rows are items. If not, a row that may not be data does no harm, and is kept."""
    columns: Sequence[str] | None = None
    header: bool | None = None
    quoting: bool | None = None
    skip_odd_rows: bool | None = None
    format: Format | None = None
    encoding: str | None = None
    gitignore: bool = True
    """Whether to leave out the files of a folder that git ignores."""
