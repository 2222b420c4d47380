"""Cut a sequence into runs whose boundaries follow its content, so that an edit moves few."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

T = TypeVar("T")


def runs(
    pieces: Sequence[T], strength: Callable[[int], Any], fits: Callable[[int, int], bool]
) -> list[Sequence[T]]:
    """Close gaps, weakest first, wherever the joined run `fits(first, last)`.

    `strength(n)` is that of the gap before piece `n`. If it depends only on the pieces beside the
    gap, nothing is counted from the start, and an edit stays local.
    """
    far_end = list(range(len(pieces)))  # Kept true for the first and last piece of each run.
    cuts = {0, len(pieces)}
    for gap in sorted(range(1, len(pieces)), key=strength):
        first, last = far_end[gap - 1], far_end[gap]
        if fits(first, last):
            far_end[first], far_end[last] = last, first
        else:
            cuts.add(gap)
    return [pieces[start:end] for start, end in pairwise(sorted(cuts))]
