"""Evaluating a tree of merges: what fold and hylo share."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from agent_turn._run.spans import label_node
from agent_turn.extend import Progress
from combinators._engine.audit import Audit
from combinators._engine.scheduler import Fork
from combinators._engine.steps import ABSENT, Merge
from combinators._engine.tree import Node, Tree


class Solved(NamedTuple):
    value: Any
    """ABSENT for a subtree that has nothing in it."""
    depth: int
    """The longest chain of calls that led to the value."""


@dataclass(frozen=True)
class Walk:
    """Turns a tree into jobs for the scheduler. The caller has counted its merges in `total`."""

    solve: Callable[[int], Awaitable[Solved | Fork]]
    merge: Merge
    progress: Progress
    what: str = "items"
    subject: Any = ABSENT
    audit: Audit | None = None
    last_stretch: float = math.inf
    """A merge that reaches past this item is patient."""

    async def visit(self, tree: Tree) -> Solved | Fork:
        if isinstance(tree, int):
            return await self.solve(tree)
        jobs = [partial(self.visit, child) for child in tree.children]
        return Fork(jobs, partial(self._join, tree), patient=tree.stop > self.last_stretch)

    async def _join(self, node: Node, children: list[Solved]) -> Solved:
        parts = [child.value for child in children if child.value is not ABSENT]
        depth = max(child.depth for child in children)
        if len(parts) < 2:
            self.progress.advance(total=-1)
            return Solved(parts[0] if parts else ABSENT, depth)
        if self.subject is ABSENT:  # In a hylomorphism the numbers count siblings, not items.
            label_node(node.level, node.start, node.stop)
        audited = self.audit and self.audit.before(node, parts)
        try:
            value = await self.merge.merge(parts, self.subject)
        except Exception as error:
            error.add_note(f"While merging {self.what} {node.start} to {node.stop - 1}.")
            raise
        self.progress.advance(done=1, depth=depth + 1)
        if self.audit and audited:
            await self.audit.after(node, audited, value, self.progress)
        return Solved(value, depth + 1)
