"""Pages as one text, in which a sentence runs on from one page to the next.

A sentence runs on unless it ends there, meets a heading, or the page's last line is very short and
the next starts with no small letter. The running header and footer between its halves are then left
out. These are the lines in a page's margins that stand on many pages, apart from the page number.
Elsewhere they stay in the text. A footnote, or a header that changes with each chapter, still
interrupts a sentence.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from combinators.documents._chunk import sentences

_MARGIN = 3
"""The most lines of a running header or footer."""
_SHARE = 0.4
"""Of the pages, on which such a line must stand. Left and right pages may each have their own."""
_PROSE = 20
"""Characters. A shorter line is more likely a label or a cell than the start of a sentence."""
_AROUND = 500
"""Characters on each side of a break, which are enough to tell their language."""

_Margins = Mapping[int, Sequence[str]]
"""For each page, the lines that stand in its top or bottom margin."""


class Joined(NamedTuple):
    texts: list[str]
    """Each page, with the line breaks that lead to the next."""
    left_out: list[str]
    """The running headers and page numbers that stood inside a sentence."""


def join(pages: Mapping[int, str], margins: _Margins) -> Joined:
    """Join pages, given by their numbers. Nothing is left out where no sentence is cut."""
    lines = {number: text.split("\n") for number, text in pages.items()}
    tops = _running(lines, margins)
    bottoms = _running({number: page[::-1] for number, page in lines.items()}, margins)
    breaks = dict.fromkeys(pages, "\n\n")
    left_out: list[str] = []
    for this, following in pairwise(pages):
        end, start = len(lines[this]) - bottoms[this], tops[following]
        above, below = lines[this][:end], lines[following][start:]
        has_body = end > 0 and start + bottoms[following] < len(lines[following])
        if following == this + 1 and has_body and _runs_on(above, below):
            left_out += filter(str.strip, [*lines[this][end:], *lines[following][:start]])
            lines[this], lines[following], breaks[this] = above, below, "\n"
    return Joined(["\n".join(lines[number]) + breaks[number] for number in pages], left_out)


def _runs_on(above: list[str], below: list[str]) -> bool:
    last, first = above[-1], below[0]
    if "#" in (last[:1], first[:1]) or (len(last) < _PROSE and not first[:1].islower()):
        return False
    before, after = "\n".join(above)[-_AROUND:], "\n".join(below)[:_AROUND]
    return any(start < len(before) < end for start, end in sentences(f"{before}\n{after}"))


def _running(pages: Mapping[int, list[str]], margins: _Margins) -> dict[int, int]:
    """For each page, how many of its first lines are blank, or in other pages' margins too."""
    edges = {n: [_forms(line, n, margins[n]) for line in pages[n][:_MARGIN]] for n in pages}
    uses = Counter(form for edge in edges.values() for form in set().union(*edge))
    least = max(2, _SHARE * len(pages))

    def is_running(forms: set[str]) -> bool:
        return "" in forms or any(uses[form] >= least for form in forms)

    return {number: len(list(takewhile(is_running, edge))) for number, edge in edges.items()}


def _forms(line: str, page: int, margins: Sequence[str]) -> set[str]:
    """The line, and the line without its page number. A number alone may count from any page."""
    line = line.strip()
    if line and line not in margins:
        return set()
    if alone := re.fullmatch(r"\W*(\d{1,4})\W*", line):
        return {f"\0{int(alone[1]) - page}"}
    numbers = re.finditer(rf"\b{page}\b", line[:200])
    return {line, *(f"{line[: one.start()]}\0{line[one.end() :]}" for one in numbers)}
