"""What the fact test says of a kept tree: what was lost or made up, and at which level."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

Node: TypeAlias = Any
"""A `combinators.Node`, which this package may not import."""

MOST_BARS = 10


class Bar(NamedTuple):
    """The leaves' facts that are left after all merges up to the last of `levels`."""

    levels: range
    kept: int


class Marks:
    """Of every node, however few of them the page has room for."""

    def __init__(self, roots: Sequence[Node]) -> None:
        nodes = list(top_down(roots))
        self.merges = sum(bool(node.children) for node in nodes)
        self.facts = sum(len(node.facts) for node in nodes if not node.children)
        self.losses = [loss for root in roots for loss in root.lost()]
        self.origins = {root: root.why() for root in roots}
        self.made_up = {node: dict.fromkeys(found) for node in nodes if (found := node.made_up())}
        # `why` may look for one half of a sentence whose other half has a source.
        for origin in (one for found in self.origins.values() for one in found if not one.items):
            for node, wording in origin.trail[-1:]:
                self.made_up.setdefault(node, {})[wording] = None
        self.lost_at = Counter(loss.node for loss in self.losses)
        self.lost_from: defaultdict[Node, defaultdict[str, list[Any]]]
        """For each part, the losses in the merge above it, by the part's sentence that had them."""
        self.lost_from = defaultdict(lambda: defaultdict(list))
        for loss in self.losses:
            self.lost_from[_part_with(loss.item, loss.node)][loss.last_wording].append(loss)
        self._top = max(root.level for root in roots)

    def retention(self) -> list[Bar]:
        """A bar for the leaves and one for each level. In a deep tree, levels share a bar."""
        lost = Counter(loss.node.level for loss in self.losses)
        bars, step = [Bar(range(1), self.facts)], math.ceil(self._top / MOST_BARS) or 1
        for first in range(1, self._top + 1, step):
            levels = range(first, min(first + step, self._top + 1))
            bars.append(Bar(levels, bars[-1].kept - sum(lost[level] for level in levels)))
        return bars


def _part_with(item: int, merge: Node) -> Node:
    after = bisect_right(merge.children, item, key=lambda part: part.items.start)
    return merge.children[after - 1]


def top_down(roots: Sequence[Node]) -> Iterator[Node]:
    while roots:
        yield from roots
        roots = [part for node in roots for part in node.children]
