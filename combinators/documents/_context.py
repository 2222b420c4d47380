"""What a reader knows on reaching a place in a text: its heading, its table's header, and more."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from combinators.documents._document import Excerpt
from combinators.documents._lines import code_in, one_line

LONGEST = 300
"""Characters of a heading or of the sentence before. A table's header may have twice as many."""

_FENCE = re.compile(r" {0,3}(```+|~~~+)")
_MARKED = re.compile(r" {0,3}#{1,6}[ \t]+(\S.*)")
_COMMENT = re.compile(r" {0,3}#(?!\S)")
_UNDERLINE = re.compile(r"={3,}|-{3,}")
_TITLE = re.compile(r"(?=.*[^\W\d])[^\W_a-z][^|]{0,78}[\w)]")
"""A short line that ends no sentence. It may as well be a byline, a date or a signature."""
_NUMBERED = re.compile(
    r"\d{1,2}\.(?:\d+\.?)* +[A-Z](?!.*\d{4}$)|[IVX]{2,}\. |(?:§|\w+ No\.|(?i:chapter|part|section"
    r"|article|clause|schedule|annex|appendix|exhibit|book)) (?:\d+|[IVXLC]+|[A-Z])\b"
)
"""Only such a title is taken for a heading without marks: "4. Rent", "Chapter IV"."""
_LIST_ITEM = re.compile(r"\d+\. ")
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
            before=(previous if before else whole.before).lstrip("\r\n")[-LONGEST:],
        )


def _stretches(whole: Excerpt) -> Iterator[_Stretch]:
    yield (now := _Stretch(0, whole.heading, whole.table_header))
    lines = whole.text.split("\n")
    # An excerpt may begin or end within a paragraph, so its edges prove nothing.
    bare = ["." if whole.before else "", *map(str.strip, lines), "."]
    code_edges = [edge for block in code_in(whole.text) for edge in block]
    fence, end, last, may_guess = "", 0, "", not whole.heading
    for line, above, text, below in zip(lines, bare, bare[1:], bare[2:], strict=False):
        start, end = end, end + len(line) + 1
        in_code = bisect_right(code_edges, start) % 2
        if fence:
            fence = "" if text.startswith(fence) else fence
        elif opening := _FENCE.match(line):
            fence = opening[1]
        elif _COMMENT.match(line) and (in_code or _COMMENT.match(above) or _COMMENT.match(below)):
            yield (now := _Stretch(start, ""))  # If it is a heading after all, the last is over.
        elif heading := _marked_heading(above, line, below):
            may_guess = False
            yield (now := _Stretch(start, heading, heading_ends=end))
        elif may_guess and not (above or below or in_code) and _TITLE.fullmatch(text):
            if _NUMBERED.match(text) and not (_LIST_ITEM.match(text) and _LIST_ITEM.match(last)):
                yield (now := _Stretch(start, text, heading_ends=end))
            elif _LIST_ITEM.match(text) or start > now.heading_ends + LONGEST:
                # It may open a new section. Right under a heading, it is a subtitle or a byline.
                yield (now := _Stretch(start, ""))
        elif "|" in above and "|" in text and "-" in text and _TABLE_RULE.fullmatch(text):
            yield (now := now._replace(start=start, table_header=now.table_header or above))
        elif now.table_header and "|" not in text:
            yield (now := now._replace(start=start, table_header=""))
        last = text or last


def _marked_heading(above: str, line: str, below: str) -> str:
    """The words of a line that Markdown marks as a heading, with `#` or by underlining."""
    if marked := _MARKED.match(line):
        return marked[1].strip()
    is_underlined = not above and any(map(str.isalpha, line)) and _UNDERLINE.fullmatch(below)
    return line.strip() if is_underlined else ""
