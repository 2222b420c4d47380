"""A finished subtree of a fold, as a value."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from combinators._engine.steps import ABSENT

T = TypeVar("T")

Gaps: TypeAlias = "tuple[Mapping[int, Exception] | Gaps, ...]"
"""Skipped items, nested as the merges were, since copying them at each merge could be quadratic."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node(Generic[T]):
    """A leaf or a merge that has finished. `run.parts` and `result.tree` give these."""

    value: T
    """Its result."""
    items: range
    """The numbers of the items that it covers."""
    children: "tuple[Node[T], ...]" = ()
    """The nodes that it merged, if the fold had `keep=True`."""
    level: int = 0
    """The longest chain of merges that ends here, so 0 for a leaf."""
    depth: int = 0
    """The longest chain of calls that led to the value."""
    gaps: Gaps = ()

    @property
    def missing(self) -> dict[int, Exception]:
        """The error of each item under it that `on_error="skip"` went past, by item number."""
        found: dict[int, Exception] = {}
        stack: list[Any] = [self.gaps]
        while stack:
            if isinstance(top := stack.pop(), tuple):
                stack.extend(top)
            else:
                found.update(top)
        return dict(sorted(found.items()))

    @property
    def is_empty(self) -> bool:
        """Whether nothing under it has a value. A user never meets such a node."""
        return self.value is ABSENT

    def __repr__(self) -> str:
        return f"<Node of items {self.items.start} to {self.items.stop - 1}>"
