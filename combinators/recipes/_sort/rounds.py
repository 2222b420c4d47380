"""Ranking methods as pure coroutines, which know nothing of items, models or scheduling."""

from collections.abc import Generator, Sequence
from itertools import pairwise
from random import Random
from typing import NamedTuple, TypeAlias

Window: TypeAlias = list[int]
"""Indices of items: those that a judge is to see together, or its verdict, best first."""


class Round(NamedTuple):
    """Windows that can be judged at once."""

    windows: list[Window]
    later: int
    """How many calls are expected after these."""
    repeats: int | None = None
    """How many rounds like this one a noisy judge still needs. None if the later ones differ."""


Method: TypeAlias = Generator[Round, list[Window], list[int]]
"""Yields rounds, is sent each one's verdicts, and returns indices, best first."""


def split(indices: Sequence[int], size: int) -> list[Window]:
    """The fewest runs of at most `size`, nearly equal in length."""
    count = -(-len(indices) // size)
    cuts = [len(indices) * n // count for n in range(count + 1)]
    return [list(indices[start:end]) for start, end in pairwise(cuts)]


def shuffled(indices: Sequence[int], rng: Random) -> Window:
    return rng.sample(indices, len(indices))


def resume(method: Method, verdicts: list[Window] | None) -> Round | list[int]:
    """The next round, or the result. There are no verdicts before the first round."""
    try:
        return next(method) if verdicts is None else method.send(verdicts)
    except StopIteration as end:
        result: list[int] = end.value
        return result
