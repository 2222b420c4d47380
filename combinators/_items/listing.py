"""Reading what a combinator is given as an ordered, finite list."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sized
from typing import TypeVar

from pydantic import BaseModel

from agent_turn import InputError
from combinators._items import frames

T = TypeVar("T")

MAX_ITEMS = 10_000_000


def listed(items: Iterable[T]) -> list[T]:
    """A recipe's items as a new list, read as `fold` reads them, so a frame gives its rows.

    Raises InputError for a bare string, a set, a dict, or more than 10,000,000 items.
    """
    if not isinstance(items, Sized) or len(items) <= MAX_ITEMS:
        taken = take(items, MAX_ITEMS + 1, "items")
        if len(taken) <= MAX_ITEMS:
            return taken
    raise InputError(f"One run takes at most {MAX_ITEMS:,} items. Fold them in batches.")


def take(items: Iterable[T], most: int, what: str) -> list[T]:
    """The first `most` of `items`. Refuses what iterates in a way that nobody means."""
    if (rows := frames.contents(items)) is not None:
        return list(itertools.islice(rows, most))
    kind = type(items).__name__
    if isinstance(items, str | bytes | bytearray | os.PathLike):
        fix = "Split it first (see chunk), or wrap it in a list."
    elif isinstance(items, set | frozenset):
        fix = "A set has no order: pass sorted(...)."
    elif isinstance(items, Mapping):
        fix = "Pass its .values() or .items()."
    elif isinstance(items, BaseModel) or not isinstance(items, Iterable):
        fix = "Put the values in a list."
    else:
        return list(itertools.islice(items, most))
    raise InputError(f"Expected a sequence of {what}, not one {kind}. {fix}")
