"""What a file holds, whatever its format: its lines, pages or rows, each with its number."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

from combinators.documents._chunk import chunk
from combinators.documents._document import Document, Span
from combinators.documents._reading.numbers import write_json

Each = Literal["line", "paragraph", "chunk", "file"]

FENCE = r"```+[\w-]*"
"""The line around a code block, which comes along when text is copied from a chat."""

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
        return Document(
            text="\n\n".join(segment.text for segment in self.segments), source=self.name
        )

    def number(self, span: Span) -> int:
        """The line or the page on which `span` starts."""
        index = bisect_right(self._starts, span.start) - 1
        return index + 1 if self.kind == "text" else self.segments[index].number

    def place(self, *numbers: int) -> str:
        """As in `a.txt:3, 17` or `b.pdf p. 2`."""
        if self.kind == "row":
            return self.name
        return f"{self.name}{' p. ' if self.kind == 'pages' else ':'}{', '.join(map(str, numbers))}"

    def rows_apart(self) -> list["Content"]:
        """Each row of a table as a text of its own, named by its place."""
        if self.kind != "rows":
            return [self]
        return [Content(self.place(row.number), "row", [row]) for row in self.segments]

    def split(self, each: Each) -> Iterator[Segment]:
        text = self.document.text
        if each == "chunk":
            spans = chunk(self.document)
        else:
            found = re.finditer(_PATTERNS[each], text)
            spans = [Span(source=self.name, start=one.start(), end=one.end()) for one in found]
        segments = (
            Segment(self.number(span), text[span.start : span.end].strip()) for span in spans
        )
        return (segment for segment in segments if not re.fullmatch(FENCE, segment.value))

    @cached_property
    def _starts(self) -> list[int]:
        if self.kind == "text":
            return [0, *(end.end() for end in re.finditer("\n", self.document.text))]
        return list(
            accumulate((len(segment.text) + 2 for segment in self.segments[:-1]), initial=0)
        )


def cite(spans: Iterable[Span], contents: Iterable[Content]) -> str:
    """As in `a.txt:3, 17; b.pdf p. 8`."""
    by_name = {content.name: content for content in contents}
    numbers: dict[str, set[int]] = {}
    for span in spans:
        numbers.setdefault(span.source, set()).add(by_name[span.source].number(span))
    return "; ".join(by_name[name].place(*sorted(numbers[name])) for name in numbers)


def is_blank(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(is_blank, value.values()))
    return value is None or (isinstance(value, str) and not value.strip())


def _text(value: object) -> str:
    return value if isinstance(value, str) else write_json(value, ensure_ascii=False)
