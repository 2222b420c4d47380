"""Summaries made only of the source's sentences. The model chooses, and writes nothing.

For each chunk, code shortlists the sentences that can stand alone and share most words with the
rest, and the model chooses one. In a merge the model chooses the overview and, if there are too
many points, one from each run of neighbours.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal

from pydantic import BaseModel, create_model

from agent_turn import Plan, TurnOptions
from agent_turn.extend import plan_request, resolve_model
from combinators.documents import Excerpt, Span
from combinators.documents._chunk import cited_sentences
from combinators.documents._lines import one_line
from combinators.extend import ABSENT, Ask, Asking, Merge, Question
from combinators.recipes._shared.wording import YesOrNo, asking_about
from combinators.recipes._summarize.salience import by_centrality, by_overlap, stands_alone
from combinators.recipes._summarize.summary import Point, Summary, nothing_found

CHOOSE = "Choose the sentence that best states the main point of the text."
CHOOSE_FOR_FOCUS = "Choose the sentence that tells most about this: {}\n"
GATE = "First answer the `question` with yes or no."
THIN = " Then, for each part, choose the sentence that a summary most needs."

SHORTLIST = 6
FAN_IN = 4
"""Four full summaries fit the context of a small model."""

_SENTENCE = 200
_OPENING = 50
"""Typical lengths, for a plan."""


class Quotes:
    fan_in = FAN_IN

    def __init__(
        self, max_points: int, focus: str | None, options: TurnOptions, merging: TurnOptions
    ) -> None:
        self._focus = focus
        self._options = options
        self._task = CHOOSE_FOR_FOCUS.format(focus) if focus else CHOOSE
        self.read = Asking("read", self._read)
        self.merge = _Thinning(max_points, self._task, merging)

    def _read(self, chunk: Excerpt) -> Ask[Summary]:
        """The one sentence that speaks for a chunk."""
        sentences = [
            Point(text=one.quote, spans=[Span(source=one.source, start=one.start, end=one.end)])
            for one in cited_sentences(chunk)
        ]
        quotable = [one for one in sentences if stands_alone(one)] or sentences
        ranked = by_centrality(quotable, sentences)
        if self._focus:
            ranked = by_overlap(ranked, self._focus)
        text = f"{chunk.table_header} {_joined(sentences)}".lstrip()
        heading = {"heading": chunk.heading} if chunk.heading else {}
        return _choose(
            self._task + GATE if self._focus else self._task,
            self._options | {"name": "read"},
            heading | {"text": text} | (asking_about(self._focus) if self._focus else {}),
            {"main_point": ranked[:SHORTLIST]},
            lambda main: Summary(overview=main.text, points=[main]),
            may_decline=bool(self._focus),
        )


class _Thinning(Merge):
    """One part's overview leads. Too many points are thinned evenly, to cover all the text."""

    def __init__(self, max_points: int, task: str, options: TurnOptions) -> None:
        super().__init__(lambda *parts: self._ask(parts).answer())
        self._task = task
        self._max_points = max_points
        self._options = options | {"name": "merge"}

    def plan(self, parts: Sequence[Any], items: int) -> Plan:
        if not any(part is ABSENT for part in parts):
            return self._ask(parts).plan()
        points = min(items, self._max_points * len(parts))
        contests = min(max(points - self._max_points, 0), self._max_points)
        read = (points + len(parts)) * _SENTENCE + (len(parts) + 3 * contests) * _OPENING + 400
        model = resolve_model(self._options.get("model"))
        return plan_request(model, read, (1 + contests) * _OPENING)

    def _ask(self, parts: Sequence[Summary]) -> Ask[Summary]:
        parts = [part for part in parts if part.points] or parts[:1]
        if len(parts) == 1:
            return Ask(self._task, self._options, None, None, lambda _: parts[0])
        points = [point for part in parts for point in part.points]
        leads = [next(p for p in part.points if p.text == part.overview) for part in parts]
        leads = by_centrality(leads, points)
        runs = _runs(points, min(len(points), self._max_points))
        contests = {f"part_{n}": run for n, run in enumerate(runs, 1) if len(run) > 1}

        def finish(main: Point, *winners: Point) -> Summary:
            kept = [next((p for p in (main, *winners) if p in run), run[0]) for run in runs]
            return Summary(overview=main.text, points=kept)

        instructions = self._task + THIN if contests else self._task
        shown = {"main_points": _joined(leads), "text": _joined(points)}
        return _choose(
            instructions, self._options, shown, {"main_point": leads, **contests}, finish
        )


def _choose(
    instructions: str,
    options: TurnOptions,
    shown: dict[str, str],
    choices: Mapping[str, Sequence[Point]],
    finish: Callable[..., Summary],
    may_decline: bool = False,
) -> Ask[Summary]:
    """`finish` of one sentence from each of `choices`. Every answer within the schema is usable."""
    menus = {key: _by_opening(points) for key, points in choices.items()}
    fields: dict[str, Any] = {key: Literal[*menu] for key, menu in menus.items()}
    if may_decline:
        fields = {"answer": YesOrNo, **fields}
    answer = create_model("Choice", __doc__="Name a sentence by its opening words.", **fields)

    def chosen(written: BaseModel) -> Summary:
        openings = dict(written)
        if openings.pop("answer", None) == "no":
            return nothing_found()
        return finish(*(menus[key][opening] for key, opening in openings.items()))

    return Ask(instructions, options, shown, Question(answer), chosen)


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
