"""Summaries made only of the source's sentences. The model chooses, and writes nothing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from pydantic import create_model

from agent_turn import Turn, TurnOptions
from combinators.recipes._salience import by_centrality, stands_alone
from combinators.recipes._summary import Point, Summary, one_line

CHOOSE = "Choose the sentence that best states the main point of the text."
THIN = " Then, for each part, choose the sentence that a summary most needs."

SHORTLIST = 6


@dataclass(frozen=True)
class Quotes:
    max_points: int
    options: TurnOptions

    async def read(self, sentences: Sequence[Point]) -> Summary:
        """The one sentence that speaks for a chunk."""
        quotable = [one for one in sentences if stands_alone(one)] or sentences
        choices = {"main_point": by_centrality(quotable, sentences)[:SHORTLIST]}
        [main] = await self._choose("read", CHOOSE, {"text": _joined(sentences)}, choices)
        return Summary(overview=main.text, points=[main])

    async def merge(self, *parts: Summary) -> Summary:
        """One part's overview leads. Too many points are thinned evenly, to cover all the text."""
        points = [point for part in parts for point in part.points]
        leads = [next(p for p in part.points if p.text == part.overview) for part in parts]
        leads = by_centrality(leads, points)
        runs = _runs(points, min(len(points), self.max_points))
        contests = {f"part_{n}": run for n, run in enumerate(runs, 1) if len(run) > 1}
        instructions = CHOOSE + THIN if contests else CHOOSE
        choices = {"main_point": leads, **contests}
        shown = {"main_points": _joined(leads), "text": _joined(points)}
        main, *winners = await self._choose("merge", instructions, shown, choices)
        kept = [next((p for p in (main, *winners) if p in run), run[0]) for run in runs]
        return Summary(overview=main.text, points=kept)

    async def _choose(
        self,
        name: str,
        instructions: str,
        shown: dict[str, str],
        choices: Mapping[str, Sequence[Point]],
    ) -> list[Point]:
        """One sentence from each of `choices`. Every answer that fits the schema is usable."""
        menus = {key: _by_opening(points) for key, points in choices.items()}
        fields: dict[str, Any] = {key: Literal[*menu] for key, menu in menus.items()}
        answer = create_model("Choice", __doc__="Name a sentence by its opening words.", **fields)
        options: TurnOptions = {**self.options, "name": name}
        turn = Turn(dict[str, str], answer, instructions=instructions, **options)
        chosen = await turn(shown)
        return [menus[key][opening] for key, opening in chosen]


def _joined(sentences: Sequence[Point]) -> str:
    return " ".join(one_line(one.text) for one in sentences)


def _runs(points: Sequence[Point], count: int) -> list[Sequence[Point]]:
    cuts = [len(points) * n // count for n in range(count + 1)]
    return [points[start:end] for start, end in pairwise(cuts)]


def _by_opening(points: Sequence[Point]) -> dict[str, Point]:
    """Each sentence under enough of its opening words to tell it from the others.

    A small model cannot pick by number, but it can begin the sentence that it means.
    """
    distinct: dict[str, Point] = {}
    for point in points:
        distinct.setdefault(one_line(point.text), point)
    width = 30
    while True:
        cut = re.compile(rf"(.{{{width}}}\S{{0,20}}).*")
        menu = {cut.sub(r"\1", text): point for text, point in distinct.items()}
        if len(menu) == len(distinct):
            return menu
        width *= 2
