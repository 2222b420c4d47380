"""Following the elements of collections through a merge."""

from collections.abc import Mapping, Set
from statistics import fmean
from typing import Any

from combinators._typed.distance import between, fields, numbers
from combinators._typed.exact import identity

SAME_ELEMENT = 0.5
"""A reworded element within this distance counts as kept."""


def lost(a: Any, b: Any, merged: Any) -> dict[str, float]:
    """For each collection, the share of its elements in `a` and `b` that `merged` lacks."""
    shares, inputs = {}, [fields(a), fields(b)]
    for path, (value, typed) in fields(merged).items():
        given = [found[path].value for found in inputs if path in found]
        is_full = isinstance(value, list | Set) and len(value) == typed.bound("max_length")
        if is_full or _is_positional(value, given):
            continue
        if survivals := [kept for part in given for kept in _survivals(part, value)]:
            shares[path] = 1 - fmean(survivals)
    return shares


def _is_positional(merged: Any, given: list[Any]) -> bool:
    """Whether this is a vector or a pair such as (sum, count), whose numbers need not survive."""
    if not all(isinstance(x, list | tuple) and len(x) == len(merged) for x in (merged, *given)):
        return False
    places = [(x, others) for x, *others in zip(merged, *given, strict=True) if numbers(x)]
    is_computed = any(all(x not in part for part in given) for x, _ in places)
    return bool(places) and (is_computed or all(x in others for x, others in places))


def _survivals(part: Any, merged: Any) -> list[bool]:
    """Whether each element of `part` is in `merged`."""
    if isinstance(part, Mapping):
        merged = merged if isinstance(merged, Mapping) else {}
        inner = [
            kept for key in part if key in merged for kept in _survivals(part[key], merged[key])
        ]
        return [key in merged for key in part] + inner
    if not isinstance(part, Set | list | tuple):
        return []
    elements = list(merged) if isinstance(merged, Set | list | tuple) else []
    present, original = set(map(identity, elements)), set(map(identity, part))
    new = [] if isinstance(part, Set) else [x for x in elements if identity(x) not in original]
    return [identity(x) in present or _take_rewording(x, new) for x in part]


def _take_rewording(element: Any, candidates: list[Any]) -> bool:
    """Whether a candidate rewords `element`. It is removed, so that it matches only once."""
    if numbers(element) or not candidates:
        return False
    nearest = min(candidates, key=lambda other: between(element, other))
    if is_kept := between(element, nearest) <= SAME_ELEMENT:
        candidates.remove(nearest)
    return is_kept
