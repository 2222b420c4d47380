"""Where in a file a citation stands, as a person would look it up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Unit = Literal["line", "page", "row"]

BY_MODEL = " (read by a model)"
PARTLY_BY_MODEL = " (partly read by a model)"
"""These end the source of a scan, so that every span into it carries the mark."""


@dataclass(frozen=True)
class Location:
    """Where a span stands in its file. It prints as `notes.md:12` or `lease.pdf p. 1, 2`."""

    file: str
    """The file's path, with the sheet if a workbook has several, as in `sales.xlsx[May]`."""
    unit: Unit
    """What `numbers` counts: "line", "page" or "row". Pages count from the file's first."""
    numbers: Sequence[int]
    """Each page or row that the span touches, or the line on which it starts. They count from 1."""
    by_model: bool = False
    """Whether a model read any of these pages from a picture, so that it may have misread them."""

    def __str__(self) -> str:
        numbers = ", ".join(map(str, self.numbers))
        mark = BY_MODEL if self.by_model else ""
        return f"{self.file}{' p. ' if self.unit == 'page' else ':'}{numbers}{mark}"
