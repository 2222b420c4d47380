"""fold: many values to one, in order."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Never, TypedDict, Unpack, get_args, overload

from pydantic import BaseModel
from typing_extensions import TypeVar

from agent_turn import (
    InputError,
    LimitExceeded,
    Plan,
    ProviderError,
    Run,
    UsageError,
    workflow,
)
from agent_turn.extend import Listener, concurrency, label_node, progress, require_count
from combinators import _tree
from combinators._audit import Audit
from combinators._items import listed
from combinators._schedule import evaluate
from combinators._steps import ABSENT, MaybeAwaitable, Merge, Step, as_step
from combinators._typed.combiner import Combiner, as_merge
from combinators._walk import Solved, Walk

A = TypeVar("A")
T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
E = TypeVar("E", default=Never)


class FoldOptions(TypedDict, total=False):
    fan_in: int | None
    shape: _tree.Shape
    on_error: Literal["raise", "skip"]
    audit: float
    name: str | None
    on_event: Listener | None


@overload
def fold(
    items: Iterable[M | Mapping[str, Any]],
    combine: type[M] | Combiner[M],
    *,
    empty: M | E = ...,
    **options: Unpack[FoldOptions],
) -> Run[M | E]: ...
@overload
def fold(
    items: Iterable[A],
    combine: type[M] | Combiner[M],
    *,
    leaf: Callable[[A], MaybeAwaitable[M | Mapping[str, Any]]],
    empty: M | E = ...,
    **options: Unpack[FoldOptions],
) -> Run[M | E]: ...
@overload
def fold(
    items: Iterable[T],
    combine: Callable[[T, T], MaybeAwaitable[T]],
    *,
    empty: T | E = ...,
    **options: Unpack[FoldOptions],
) -> Run[T | E]: ...
@overload
def fold(
    items: Iterable[A],
    combine: Callable[[T, T], MaybeAwaitable[T]],
    *,
    leaf: Callable[[A], Awaitable[T]],
    empty: T | E = ...,
    **options: Unpack[FoldOptions],
) -> Run[T | E]: ...
@overload
def fold(
    items: Iterable[A],
    combine: Callable[[T, T], MaybeAwaitable[T]],
    *,
    leaf: Callable[[A], T],
    empty: T | E = ...,
    **options: Unpack[FoldOptions],
) -> Run[T | E]: ...
def fold(
    items: Iterable[Any],
    combine: Any,
    *,
    leaf: Callable[[Any], Any] | None = None,
    empty: Any = ABSENT,
    fan_in: int | None = None,
    shape: _tree.Shape = "balanced",
    on_error: Literal["raise", "skip"] = "raise",
    audit: float = 0.0,
    name: str | None = None,
    on_event: Listener | None = None,
) -> Run[Any]:
    """Merge `items` into one value, in order and in parallel.

    `combine` is a function of two values, a Pydantic model or a `combiner`; `leaf` first turns
    each item into a value. A failure cancels the rest and raises the original error, unless it
    is a leaf's and `on_error="skip"`. `empty` is the result for no items. `audit` is the share of
    merges to repeat in another grouping, which measures drift and never changes the value.
    """
    if shape not in get_args(_tree.Shape):
        raise UsageError(f'shape must be "balanced", "stable" or "left", not {shape!r}.')
    if on_error not in ("raise", "skip"):
        raise UsageError(f'on_error must be "raise" or "skip", not {on_error!r}.')
    if not isinstance(audit, int | float) or not 0 <= audit <= 1:
        raise UsageError(f"audit is a share of the merges, from 0 to 1, not {audit!r}.")
    if fan_in is not None:
        require_count("fan_in", fan_in, 2)
    merge, values = as_merge(combine), listed(items)
    step = None if leaf is None else as_step("leaf", leaf)
    skip = on_error == "skip"
    if not values and empty is ABSENT:
        raise InputError("There are no items to fold. Pass empty= to give a result for none.")
    if not step and not skip:
        values = [merge.check(value, f"Item {index}") for index, value in enumerate(values)]
    if len(values) > 1:
        merge.prepare()
    job = _Fold(values, merge, step, empty, merge.fan_in(fan_in), shape, skip, audit)
    return workflow(name or merge.name, job.run, plan=job.plan, on_event=on_event)


@dataclass(frozen=True)
class _Fold:
    items: list[Any]
    merge: Merge
    leaf: Step | None
    empty: Any
    fan_in: int
    shape: _tree.Shape
    skip: bool
    audit: float

    async def run(self) -> Any:
        if not self.items:
            return self.empty
        tree, report = _tree.build(self.items, self.shape, self.fan_in), progress()
        leaves = len(self.items) if self.leaf else 0
        report.advance(total=leaves + sum(1 for _ in _tree.merges(tree)))
        audit = Audit(tree, self.audit, self.merge) if self.audit else None
        walk = Walk(self._solve, self.merge, report, audit=audit)
        value, _ = await evaluate(partial(walk.visit, tree), concurrency())
        report.missing = dict(sorted(report.missing.items()))
        if value is ABSENT and self.empty is ABSENT:
            report.missing[0].add_note(f"All {len(self.items)} items failed, so none was skipped.")
            raise report.missing[0]
        return self.empty if value is ABSENT else value

    async def _solve(self, index: int) -> Solved:
        value = self.items[index]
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
        tree = _tree.build(self.items, self.shape, self.fan_in)
        plan = Plan()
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
            plan = (
                self.leaf.plan(self.items[index]) if self.leaf else Plan(known=(self.items[index],))
            )
            return replace(
                plan, known=tuple(self.merge.check(v, f"Item {index}") for v in plan.known)
            )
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
