"""The options for reading files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from combinators.documents._reading.notes import Notify

Format = Literal["text", "pdf", "csv", "jsonl", "json"]


@dataclass(frozen=True)
class Reading:
    """How to read the files. An option that is None is worked out from each file."""

    note: Notify
    """Is called with a message for the user, such as what was left out."""
    rows_are_items: bool = False
    """Whether each row is one item. Only then must the user settle a doubtful header or total."""
    columns: Sequence[str] | None = None
    header: bool | None = None
    quoting: bool | None = None
    skip_odd_rows: bool | None = None
    format: Format | None = None
    encoding: str | None = None
    gitignore: bool = True
    """Whether to leave out the files of a folder that git ignores."""
