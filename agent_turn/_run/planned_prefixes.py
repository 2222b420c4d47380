"""What a provider's prompt cache changes in a sum of plans.

A prefix that one request has costs the plain price. Of several requests that have it, one writes
it and the others read it.
"""

from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

MOST_PREFIXES = 64
"""A sum keeps the latest, so that it takes linear time even if no two requests are alike."""


class Prefix(NamedTuple):
    key: Hashable
    tokens: int
    surcharge: float
    """In dollars, for writing it."""
    saving: float
    """In dollars, for reading it."""
    is_written: bool = False


Prefixes: TypeAlias = tuple[Prefix, ...]


class Met(NamedTuple):
    """The prefixes of a sum, and what to add to its figures."""

    prefixes: Prefixes
    read: int = 0
    written: int = 0
    cost: float = 0.0


def meet(ours: Prefixes, theirs: Prefixes) -> Met:
    if not (ours and theirs):
        return Met(ours or theirs)
    known = {prefix.key: prefix for prefix in ours}
    read, written, cost = 0, 0, 0.0
    for prefix in theirs:
        if twin := known.pop(prefix.key, None):
            writes = 1 - twin.is_written - prefix.is_written  # Together they write it once.
            read += prefix.tokens
            written += writes * prefix.tokens
            cost += writes * prefix.surcharge - prefix.saving
        known[prefix.key] = prefix._replace(is_written=True) if twin else prefix
    return Met(tuple(known.values())[-MOST_PREFIXES:], read, written, cost)
