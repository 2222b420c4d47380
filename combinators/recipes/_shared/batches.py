"""Batches of items for one request each, cut so that an edit changes few of them."""

from collections.abc import Callable, Sequence
from hashlib import blake2b
from itertools import accumulate
from typing import TypeVar

from combinators.extend import runs

T = TypeVar("T")


def batches(
    items: Sequence[T], text: Callable[[T], str], *, most: int, characters: int
) -> list[Sequence[T]]:
    """Runs of at most `most` items, whose texts have at most so many characters together."""
    texts = [text(item) for item in items]
    before = [0, *accumulate(map(len, texts))]
    return runs(
        items,
        lambda gap: blake2b(texts[gap].encode(), digest_size=8).digest(),
        lambda first, last: last - first < most and before[last + 1] - before[first] <= characters,
    )
