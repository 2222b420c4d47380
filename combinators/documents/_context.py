"""What a reader knows on reaching a place in a text: its heading, its table's header, and more."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from combinators.documents._document import Excerpt
from combinators.documents._lines import one_line

LONGEST = 300
"""Characters of a heading or of the sentence before. A table's header may have twice as many."""

_FENCE = re.compile(r" {0,3}(```+|~~~+)")
_MARKED = re.compile(r" {0,3}#{1,6}[ \t]+(\S.*)")
_UNDERLINE = re.compile(r"={3,}|-{3,}")
_TITLE = re.compile(r"[^\W_][^|]{0,78}[\w)]")
_TABLE_RULE = re.compile(r"[ \t|:-]+")


class _Stretch(NamedTuple):
    """What holds from `start` until the next stretch starts."""

    start: int
    heading: str
    table_header: str = ""
    heading_ends: int = 0


class Outline:
    """The headings and tables of an excerpt, which give a context to each of its parts."""

    def __init__(self, whole: Excerpt) -> None:
        self._whole = whole
        self._stretches = list(_stretches(whole))

    def part(self, start: int, end: int, before: tuple[int, int] | None) -> Excerpt:
        """The excerpt of `text[start:end]`. `before` is the place of the sentence before it."""
        whole = self._whole
        here = self._stretches[bisect_right(self._stretches, start, key=attrgetter("start")) - 1]
        previous = whole.text[max(before[0], here.heading_ends) : before[1]] if before else ""
        opens_section = start < here.heading_ends
        return Excerpt(
            text=whole.text[start:end],
            source=whole.source,
            start=whole.start + start,
            heading="" if opens_section else one_line(here.heading)[:LONGEST],
            table_header=one_line(here.table_header)[: 2 * LONGEST],
            before=one_line(previous if before else whole.before)[-LONGEST:],
        )


def _stretches(whole: Excerpt) -> Iterator[_Stretch]:
    yield (now := _Stretch(0, whole.heading, whole.table_header))
    lines = whole.text.split("\n")
    # An excerpt may begin or end within a paragraph, so its edges prove nothing.
    bare = ["." if whole.before else "", *map(str.strip, lines), "."]
    fence, end = "", 0
    for line, above, text, below in zip(lines, bare, bare[1:], bare[2:], strict=False):
        start, end = end, end + len(line) + 1
        if fence:
            fence = "" if text.startswith(fence) else fence
        elif opening := _FENCE.match(line):
            fence = opening[1]
        elif heading := _heading(above, line, below):
            yield (now := _Stretch(start, heading, heading_ends=end))
        elif "|" in above and "|" in text and "-" in text and _TABLE_RULE.fullmatch(text):
            yield (now := now._replace(start=start, table_header=now.table_header or above))
        elif now.table_header and "|" not in text:
            yield (now := now._replace(start=start, table_header=""))


def _heading(above: str, line: str, below: str) -> str:
    """A line with Markdown's marks, or a short one that stands alone and ends no sentence.

    A short line has up to 80 characters, stands between blank lines, and starts with no small
    letter.
    """
    if marked := _MARKED.match(line):
        return marked[1].strip()
    text = line.strip()
    is_title = not below and _TITLE.fullmatch(text) and not text[0].islower()
    if not above and any(map(str.isalpha, text)) and (is_title or _UNDERLINE.fullmatch(below)):
        return text
    return ""
