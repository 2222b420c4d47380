"""sort and top_k: any number of items in order, from a judge that sees a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Generic, TypeAlias, TypeVar, Unpack

from agent_turn import ContextOverflow, InputError, Plan, Run, TurnOptions, UsageError
from agent_turn.extend import Recipe, progress, require_count
from combinators import pmap
from combinators.extend import listed
from combinators.recipes._sort.alone import Scoring
from combinators.recipes._sort.judges import FunctionJudge, Judge, ModelJudge
from combinators.recipes._sort.knockout import knockout
from combinators.recipes._sort.rounds import Method, Round, Window, resume, shuffled
from combinators.recipes._sort.swiss import swiss

T = TypeVar("T")

JudgeFunction: TypeAlias = Callable[[list[T]], Sequence[T] | Awaitable[Sequence[T]]]

MAX_ITEMS = 1_000_000

WIDE_ROUND = 100
"""Past an uncached round of so many calls, a plan multiplies it and plays no further."""

_BY_OR_JUDGE = (
    'Give either by=, a criterion such as "most urgent", or judge=, a function that puts a list '
    "in order."
)
_GUESSED = (
    "Later rounds depend on the verdicts: this counts a noisy judge, which usually needs most."
)


def sort(
    items: Iterable[T],
    by: str | None = None,
    *,
    judge: JudgeFunction[T] | None = None,
    window: int = 20,
    seed: int = 0,
    **options: Unpack[TurnOptions],
) -> Run[list[T]]:
    """The items themselves, each once, best first.

    The order is exact if the verdicts are consistent.

    Args:
        items: Anything that can be written as JSON, or the rows of a frame.
        by: The criterion by which a model ranks them, such as "most urgent".
        judge: In place of `by`, a function that takes a list and returns it in order. It may be
            async.
        window: The most items in one call. With 1, a model scores each item alone and compares
            none, which suits a small model.
        seed: Decides which items meet, and in what order they are shown.
        options: A turn's options, for every turn. `name` and `on_event` go to the whole run.
    """
    return _rank("sort", items, None, by, judge, window, seed, options)


def top_k(
    items: Iterable[T],
    k: int,
    by: str | None = None,
    *,
    judge: JudgeFunction[T] | None = None,
    window: int = 20,
    seed: int = 0,
    **options: Unpack[TurnOptions],
) -> Run[list[T]]:
    """The best `k` items, best first, or all if there are fewer.

    Up to half of `window`, this takes far fewer calls than sorting. The other parameters are as
    for `sort`.
    """
    require_count("k", k, 0)
    return _rank("top_k", items, k, by, judge, window, seed, options)


def _rank(
    name: str,
    items: Iterable[T],
    k: int | None,
    by: str | None,
    function: JudgeFunction[T] | None,
    window: int,
    seed: int,
    options: TurnOptions,
) -> Run[list[T]]:
    require_count("window", window, 1 if function is None else 2)
    require_count("seed", seed, 0)
    recipe = Recipe(name, options)
    values = _listed(items)
    wanted = len(values) if k is None else k
    job: Scoring[T] | _Ranking[T]
    if window == 1:
        job = Scoring(values, wanted, _criterion(by), recipe)
    else:
        judge = _judge(values, by, function, recipe.options)
        job = _Ranking(values, wanted, judge, window, seed, recipe)
    return recipe.as_run(job.run, job.plan)


def _listed(items: Iterable[T]) -> list[T]:
    if len(values := listed(items)) > MAX_ITEMS:
        raise InputError(f"One run ranks at most {MAX_ITEMS:,} items. Filter them first.")
    return values


def _judge(
    items: list[T], by: str | None, function: JudgeFunction[T] | None, options: TurnOptions
) -> Judge:
    if function is None:
        return ModelJudge(items, _criterion(by), options)
    if by is not None or not callable(function):
        raise UsageError(_BY_OR_JUDGE)
    return FunctionJudge(items, function)


def _criterion(by: str | None) -> str:
    if not isinstance(by, str) or not by.strip():
        raise UsageError(_BY_OR_JUDGE)
    return by


@dataclass(frozen=True)
class _Ranking(Generic[T]):
    items: list[T]
    k: int
    judge: Judge
    window: int
    seed: int
    recipe: Recipe

    async def run(self) -> list[T]:
        size = await asyncio.to_thread(self.judge.capacity, self.window)
        while True:
            try:
                order = await self._play(size)
            except ContextOverflow as error:
                size = min(size, len(self.items))
                if size <= 2:
                    error.add_note("Not even two items fit: shorten or summarize the longest.")
                    raise
                size = max(2, size // 2)
            else:
                return [self.items[index] for index in order[: self.k]]

    def plan(self) -> Plan:
        method, rng = self._method(self.judge.capacity(self.window)), Random(self.seed)
        plan, depth, guessed = Plan(), 0, False
        step = resume(method, None)
        while isinstance(step, Round):
            plans = [self.judge.plan(window) for window in step.windows]
            whole = sum(plans, Plan(unknown=(_GUESSED,) * guessed))
            plan, depth = plan + whole, depth + 1
            if step.repeats and len(plans) >= WIDE_ROUND and not whole.cached_calls:
                rest = [whole + Plan(unknown=(_GUESSED,))] * step.repeats
                return replace(sum(rest, plan), depth=depth + step.repeats)
            guessed = guessed or not all(one.known for one in plans)
            verdicts = [
                one.known[0] if one.known else shuffled(window, rng)
                for one, window in zip(plans, step.windows, strict=True)
            ]
            step = resume(method, verdicts)
        return replace(plan, depth=depth)

    def _method(self, size: int) -> Method:
        count, rng = len(self.items) if self.k else 0, Random(self.seed)
        if count > size >= 2 * self.k:
            return knockout(count, self.k, size, rng)
        return swiss(count, size, rng)

    async def _play(self, size: int) -> list[int]:
        method, verdicts, number = self._method(size), None, 0
        # A method thinks for a while between rounds, which must not hold up the event loop.
        while isinstance(step := await asyncio.to_thread(resume, method, verdicts), Round):
            number += 1
            judged = partial(pmap, step.windows, self._call, name=f"round {number}")
            progress().expect(step.later)
            verdicts = await self.recipe.step((size, number), judged)
        progress().expect(0)
        return step

    async def _call(self, window: Window) -> Window:
        try:
            return await self.judge.order(window)
        except Exception as error:
            error.add_note(f"While ranking items {', '.join(map(str, sorted(window)))}.")
            raise
