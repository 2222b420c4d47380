"""Cut a sequence into runs whose boundaries follow its content, so that an edit moves few."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

T = TypeVar("T")


def runs(
    pieces: Sequence[T], strength: Callable[[int], Any], fits: Callable[[int, int], bool]
) -> list[Sequence[T]]:
    """Cut `pieces` into runs of neighbours, so that an edit changes only the runs near it.

    Each piece starts as a run of its own. The gaps between them then close, weakest first, wherever
    the joined run would fit.

    Args:
        pieces: What to cut, in order.
        strength: Gives a sort key for the gap before piece `n`. An edit stays local if this depends
            only on the pieces beside the gap, and not on their position.
        fits: Says whether the pieces from `first` to `last`, both included, may be one run.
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
