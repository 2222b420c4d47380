"""Who puts a window in order: a model, or a function of the user's."""

import heapq
import inspect
import json
import operator
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, Protocol

from agent_turn import Plan, TurnOptions, UsageError
from agent_turn.extend import resolve_model
from combinators.recipes._shared.items import as_data
from combinators.recipes._shared.scores import ask_scores, best_first
from combinators.recipes._sort.rounds import Window

CHARACTERS_PER_TOKEN = 3
"""Fewer than in most text, which leaves room for the instructions."""

VERDICT_CHARACTERS = 90
"""What an item adds to the answer: its id, its evidence and its score."""


class Judge(Protocol):
    async def order(self, window: Window) -> Window:
        """The same indices, best first."""

    def plan(self, window: Window) -> Plan:
        """The plan of `order`, with the verdict in `known` if that is cached."""

    def capacity(self, wanted: int) -> int:
        """How many items to show at once: from 2 to `wanted`."""


class ModelJudge:
    def __init__(self, items: Sequence[object], by: str, options: TurnOptions) -> None:
        self._items = [as_data(index, item) for index, item in enumerate(items)]
        self._by = by
        self._options: TurnOptions = {**options, "name": "rank"}
        resolve_model(options.get("model"))

    async def order(self, window: Window) -> Window:
        return best_first(await ask_scores(self._by, self._shown(window), self._options), window)

    def plan(self, window: Window) -> Plan:
        plan = ask_scores(self._by, self._shown(window), self._options).plan()
        return replace(plan, known=tuple(best_first(scores, window) for scores in plan.known))

    def capacity(self, wanted: int) -> int:
        """As many as would fit the context, were the longest items to meet."""
        model = resolve_model(self._options.get("model"))
        if len(self._items) <= 2 or (tokens := model.context_window()) is None:
            return wanted
        lengths = (len(json.dumps(item, ensure_ascii=False)) for item in self._items)
        totals = accumulate(n + VERDICT_CHARACTERS for n in heapq.nlargest(wanted, lengths))
        too_many = (n for n, total in enumerate(totals) if total > tokens * CHARACTERS_PER_TOKEN)
        return max(2, next(too_many, wanted))

    def _shown(self, window: Window) -> list[object]:
        return [self._items[index] for index in window]


class FunctionJudge:
    def __init__(self, items: Sequence[object], function: Callable[[list[Any]], object]) -> None:
        self._items = items
        self._function = function

    async def order(self, window: Window) -> Window:
        answer = self._function([self._items[index] for index in window])
        if inspect.isawaitable(answer):
            answer = await answer
        if not isinstance(answer, list | tuple):
            raise _no_permutation(f"it returned {reprlib.repr(answer)}")
        if len(answer) != len(window):
            raise _no_permutation(f"it was given {len(window)} items and returned {len(answer)}")
        left = list(window)
        return [self._take(item, left) for item in answer]

    def plan(self, window: Window) -> Plan:
        return Plan.unseen("judge is a plain function, which may make requests", calls=1, depth=1)

    def capacity(self, wanted: int) -> int:
        return wanted

    def _take(self, item: object, left: Window) -> int:
        """Remove and return the index of `item` itself or, if it is a copy, of an equal one."""
        for same in (operator.is_, operator.eq):
            for index in left:
                if same(self._items[index], item):
                    left.remove(index)
                    return index
        raise _no_permutation(f"{reprlib.repr(item)} is repeated, or was not among them")


def _no_permutation(fault: str) -> UsageError:
    return UsageError(f"judge must return a list of the items it was given, each once: {fault}.")
