"""What a file holds, whatever its format: its lines, pages or rows, each with its number."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

from combinators.documents._chunk import excerpts
from combinators.documents._document import Document, Span
from combinators.documents._location import BY_MODEL, PARTLY_BY_MODEL, Location, Unit
from combinators.documents._reading.numbers import as_shown, write_json
from combinators.documents._reading.pages import Joined, join

Each = Literal["line", "paragraph", "chunk", "file"]

FENCE = r"```+[\w-]*"
"""The line around a code block, which comes along when text is copied from a chat."""

_UNITS: dict[str, Unit] = {"text": "line", "pages": "page", "rows": "row", "row": "row"}
_PATTERNS = {"line": r"\S.*", "paragraph": r"\S.*(?:\n[^\S\n]*\S.*)*", "file": r"(?s)\S.*"}


@dataclass(frozen=True)
class Segment:
    """A whole text, a page or a row. `value` is text, or a row's fields.

    A format marks headings and tables in its text as Markdown does, so that chunks know theirs.
    """

    number: int
    value: Any
    by_model: bool = False
    """Whether a model read the text from a picture."""
    margins: Sequence[str] = ()
    """The lines of a page that stand in its top or bottom margin."""

    @property
    def text(self) -> str:
        if isinstance(self.value, dict):
            fields = (item for item in self.value.items() if not is_blank(item[1]))
            return "\n".join(f"{key}: {_text(value)}" for key, value in fields)
        return _text(self.value)


@dataclass(frozen=True)
class Content:
    """A file as one text, which knows where in the file each character comes from."""

    name: str
    kind: Literal["text", "pages", "rows", "row"]
    segments: Sequence[Segment]

    @cached_property
    def document(self) -> Document:
        is_paged = self.kind == "pages"
        texts = self.joined.texts if is_paged else [f"{one.text}\n\n" for one in self.segments]
        numbers = (segment.number for segment in self.segments)
        starts = tuple(zip(accumulate(map(len, texts), initial=0), numbers, strict=False))
        text = "".join(texts).removesuffix("\n\n")
        if is_paged:
            mark = BY_MODEL if len(self._scanned) == len(texts) else PARTLY_BY_MODEL
            source = self.name + mark if self._scanned else self.name
            return Document(text=text, source=source, pages=starts, scanned=self._scanned)
        source = self.place(self.segments[0].number) if self.kind == "row" else self.name
        return Document(text=text, source=source, rows=() if self.kind == "text" else starts)

    @cached_property
    def joined(self) -> Joined:
        margins = {page.number: page.margins for page in self.segments}
        return join({page.number: page.text for page in self.segments}, margins)

    def numbers(self, span: Span) -> Sequence[int]:
        """The pages or the rows of `span`, or the line on which it starts."""
        if self.kind == "text":  # `locate` would count the lines anew for each span.
            return [bisect_right(self._lines, span.start)]
        return self.document.locate(span).numbers

    def place(self, *numbers: int) -> str:
        """As in `a.txt:3, 17` or `b.pdf p. 2`."""
        by_model = any(number in self._scanned for number in numbers)
        return str(Location(self.name, _UNITS[self.kind], numbers, by_model))

    def rows_apart(self) -> list["Content"]:
        """Each row of a table as a text of its own, whose source is its place."""
        if self.kind != "rows":
            return [self]
        return [Content(self.name, "row", [row]) for row in self.segments]

    def split(self, each: Each) -> Iterator[Segment]:
        """The text in pieces. A chunk that begins inside a table gets the table's header."""
        if each == "chunk":
            pieces = [
                (one.start, f"{one.table_header}\n{one.text}") for one in excerpts(self.document)
            ]
        else:
            found = re.finditer(_PATTERNS[each], self.document.text)
            pieces = [(one.start(), one[0]) for one in found]
        for start, text in pieces:
            if not re.fullmatch(FENCE, text.strip()):
                span = Span(source=self.document.source, start=start, end=start)
                yield Segment(self.numbers(span)[0], text.strip())

    @cached_property
    def _lines(self) -> list[int]:
        return [0, *(end.end() for end in re.finditer("\n", self.document.text))]

    @cached_property
    def _scanned(self) -> tuple[int, ...]:
        return tuple(segment.number for segment in self.segments if segment.by_model)


def cite(spans: Iterable[Span], contents: Iterable[Content]) -> str:
    """As in `a.txt:3, 17; b.pdf p. 8`."""
    by_source = {content.document.source: content for content in contents}
    numbers: dict[str, set[int]] = {}
    for span in spans:
        numbers.setdefault(span.source, set()).update(by_source[span.source].numbers(span))
    return "; ".join(by_source[source].place(*sorted(numbers[source])) for source in numbers)


def is_blank(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(is_blank, value.values()))
    return value is None or (isinstance(value, str) and not value.strip())


def _text(value: object) -> str:
    return as_shown(value) if isinstance(value, str) else write_json(value, ensure_ascii=False)
