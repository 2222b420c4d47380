"""Comparing prose by what it makes of the facts of the parts that it was merged from."""

from collections.abc import Sequence
from typing import Any

from combinators._facts.reading import Reading, read
from combinators._typed.distance import LEAST, between, distances, fields, word_count

FEWEST_WORDS = 3
"""Shorter texts are labels or names, in which every letter counts."""


def texts_in(value: object) -> list[str]:
    """A text, or the elements of a collection of texts."""
    members: Any = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return list(members) if all(type(member) is str for member in members) else []


def prose_fields(values: Sequence[Any]) -> list[str]:
    """The fields that hold prose and have no rule."""
    texts: dict[str, list[str]] = {}
    for value in values:
        for path, (member, typed) in fields(value).items():
            if not typed.rules:
                texts.setdefault(path, []).extend(filter(None, texts_in(member)))
    return [path for path, found in texts.items() if is_prose(found)]


def is_prose(texts: Sequence[str]) -> bool:
    """Whether at least half of them are long enough to state a fact."""
    return 2 * sum(word_count(text) >= FEWEST_WORDS for text in texts) >= len(texts) > 0


def member(value: Any, path: str) -> Any:
    """The field at `path`, or None if the value lacks it."""
    return found.value if (found := fields(value).get(path)) else None


def between_prose(a: Any, b: Any, first: Reading, second: Reading) -> float:
    """The share of the claims that only one of two texts makes, given a reading of each."""
    if a == b or not (first.carried or second.carried):  # With no facts, there is only wording.
        return between(a, b)
    ours, theirs = first.claims(), second.claims()
    return max(len(ours ^ theirs) / len({*first.facts, *ours, *theirs}), LEAST)


def distance_given(parts: Sequence[Any], a: Any, b: Any) -> float:
    """The distance between two merges of `parts`."""
    found = distances(a, b)
    for path in prose_fields(parts):
        given, x, y = [member(part, path) for part in parts], member(a, path), member(b, path)
        found[path] = between_prose(x, y, read(given, x), read(given, y))
    return max(found.values())
