"""Running and planning one fold."""

import math
from collections.abc import Awaitable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from agent_turn import LimitExceeded, Plan, ProviderError, UsageError
from agent_turn._run.spans import label_node
from agent_turn.extend import concurrency, progress
from combinators._engine import tree as _tree
from combinators._engine.audit import Audit
from combinators._engine.scheduler import evaluate
from combinators._engine.steps import ABSENT, Merge, Step
from combinators._engine.trial import Trial
from combinators._engine.walk import Solved, Walk


@dataclass(frozen=True)
class Folding:
    """A fold with its options checked."""

    items: list[Any]
    merge: Merge
    leaf: Step | None
    empty: Any = ABSENT
    fan_in: int = 2
    shape: _tree.Shape = "balanced"
    skip: bool = False
    audit: float = 0.0

    @property
    def tree(self) -> _tree.Tree:
        if self.shape == "left" and self.merge.is_associative:
            # The same value, without copying all that came before at each merge.
            return _tree.balanced(len(self.items), self.fan_in)
        return _tree.build(self.items, self.shape, self.fan_in)

    async def run(self) -> Any:
        if not self.items:
            return self.empty
        tree = self.announce()
        audit = Audit(tree, self.audit, self.merge) if self.audit else None

        def solve(index: int) -> Awaitable[Solved]:
            return self.solve(index, self.items[index])

        walk = Walk(
            Trial(len(self.items), solve).solve if self.skip and self.leaf else solve,
            self.merge,
            progress(),
            audit=audit,
            last_stretch=self._last_stretch(),
        )
        value, _ = await evaluate(partial(walk.visit, tree), concurrency())
        return self.conclude(value)

    def _last_stretch(self) -> float:
        """From this item on, the merges at the bottom of the tree go before those above.

        A fold ends with its last bottom merge and the chain over it. That starts sooner if one
        higher merge for each slot waits, to run while the slots would otherwise stand idle.

        Some folds would lose by it: leaves would be paid for before any merge is known to work,
        an audited merge is too long to leave until last, and pairs would keep too much alive.
        """
        if self.leaf or self.audit or self.fan_in == 2:
            return math.inf
        return len(self.items) - concurrency() * self.fan_in**2

    def announce(self) -> _tree.Tree:
        tree, leaves = self.tree, len(self.items) if self.leaf else 0
        progress().advance(total=leaves + sum(1 for _ in _tree.merges(tree)))
        return tree

    def conclude(self, value: Any) -> Any:
        report = progress()
        report.missing = dict(sorted(report.missing.items()))
        if value is ABSENT and self.empty is ABSENT:
            report.missing[0].add_note(f"All {len(self.items)} items failed, so none was skipped.")
            raise report.missing[0]
        return self.empty if value is ABSENT else value

    async def solve(self, index: int, value: Any) -> Solved:
        try:
            if self.leaf:
                label_node(0, index, index + 1)
                value = self.merge.check(await self.leaf.apply(value), "The leaf's value")
            elif self.skip:
                value = self.merge.check(value, f"Item {index}")
        except Exception as error:
            error.add_note(f"While working on item {index}.")
            if not self.skip or _affects_every_item(error):
                raise
            progress().missing[index], value = error, ABSENT
        if not self.leaf:
            return Solved(value, 0)
        progress().advance(done=1, depth=1)
        return Solved(value, 1)

    def plan(self) -> Plan:
        if not self.items:
            return Plan()
        tree, plan = self.tree, Plan()
        known: list[Any] = []  # The values that wait for their merge: ABSENT where not cached.
        for step in _tree.bottom_up(tree):
            if isinstance(step, int):
                found = self._plan_leaf(step)
            else:
                parts, known[-len(step.children) :] = known[-len(step.children) :], []
                found = self.merge.plan(parts, step.stop - step.start)
            plan += found
            known.append(found.known[0] if found.known else ABSENT)
        if self.audit:
            plan += Audit(tree, self.audit, self.merge).plan()
        depth = _tree.height(tree) + bool(self.leaf)
        return replace(plan, depth=depth, known=found.known)

    def _plan_leaf(self, index: int) -> Plan:
        try:
            item = self.items[index]
            plan = self.leaf.plan(item) if self.leaf else Plan(known=(item,))
            checked = tuple(self.merge.check(value, f"Item {index}") for value in plan.known)
            return replace(plan, known=checked)
        except Exception as error:
            if not self.skip or _affects_every_item(error):
                raise
            note = "Some items are not valid, and will be skipped."
            return Plan(calls=bool(self.leaf), unknown=(note,))


def _affects_every_item(error: BaseException) -> bool:
    """A limit, a bad key or a misuse, also when the leaf has wrapped it."""
    if isinstance(error, LimitExceeded | UsageError):
        return True
    if isinstance(error, ProviderError):
        return error.fatal or error.status in (401, 403)
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
    return any(_affects_every_item(cause) for cause in inner if cause and cause is not error)
