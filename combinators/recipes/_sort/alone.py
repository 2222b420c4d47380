"""Ranking without comparing: a model scores each item in a request of its own."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from agent_turn import Plan, Run
from agent_turn.extend import Recipe
from combinators import pmap
from combinators.recipes._shared.items import as_data
from combinators.recipes._shared.scores import Score, score_input, score_turn

T = TypeVar("T")


class Scoring(Generic[T]):
    """The best `k` items by their scores. Those with one score keep their order."""

    def __init__(self, items: Sequence[T], k: int, by: str, recipe: Recipe) -> None:
        recipe.require_model()
        self._turn = score_turn(by, {**recipe.options, "name": "score"})
        self._inputs = [score_input(by, as_data(n, item)) for n, item in enumerate(items)]
        self._items, self._k, self._recipe = items, k, recipe
        self._is_settled = len(items) < 2 or not k

    async def run(self) -> list[T]:
        if self._is_settled:
            return list(self._items[: self._k])
        scores = await self._recipe.step("score", self._scores)
        order = sorted(range(len(scores)), key=lambda index: -scores[index].score)
        return [self._items[index] for index in order[: self._k]]

    def plan(self) -> Plan:
        return Plan() if self._is_settled else self._scores().plan()

    def _scores(self) -> Run[list[Score]]:
        return pmap(self._inputs, self._turn, name="score")
