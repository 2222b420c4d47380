"""Which claims of the digest at the root of the fold become the points of the summary."""

import math
from collections import Counter
from collections.abc import Sequence, Set
from typing import Any

from combinators._facts.matching import THRESHOLD
from combinators._facts.words import words
from combinators.documents import Citation


def leading(digest: Any, most: int) -> tuple[list[Any], list[Any]]:
    """The claims for the summary, and the minor ones. If all are minor, some must stand in."""
    if not digest.points:
        return digest.minor[:most], digest.minor[most:]
    aside = {citation for claim in digest.minor for citation in claim.sources}
    merged = [claim for claim in digest.unmerged if not aside.issuperset(claim.sources)]
    restored = _restored(digest.points, merged, most)
    stay = {citation for claim in merged if claim not in restored for citation in claim.sources}
    moved = {citation for claim in restored for citation in claim.sources} - stay
    return [*(_without(moved, point) for point in digest.points), *restored], digest.minor


def _without(moved: Set[Citation], point: Any) -> Any:
    sources = [citation for citation in point.sources if citation not in moved]
    return point.model_copy(update={"sources": sources}) if sources else point


def _restored(points: Sequence[Any], claims: Sequence[Any], most: int) -> list[Any]:
    """For the places that merges left free, the most typical claims that no point has.

    A small model lumps unlike claims into a few groups, and words each as one of its members.
    """
    if len(points) >= most:
        return []
    stems = [words(claim.text).content for claim in claims]
    holders = Counter(stem for own in stems for stem in own)
    said = [words(point.text).content for point in points]
    restored: list[Any] = []
    left = list(range(len(claims)))
    while len(said) < most:
        left = [n for n in left if all(len(stems[n] & s) < THRESHOLD * len(stems[n]) for s in said)]
        if not left:
            break
        covered = set[str]().union(*said)
        gains = {n: sum(math.log(holders[s]) for s in sorted(stems[n] - covered)) for n in left}
        best = max(left, key=lambda n: gains[n] / math.sqrt(len(stems[n])))
        restored.append(claims[best])
        said.append(stems[best])
    return restored
