"""Summaries in the model's own words. It cites by number, and code carries the spans."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, zip_longest
from typing import Annotated, Any

from pydantic import BaseModel, Field, StringConstraints, create_model

from agent_turn import Turn, TurnOptions
from combinators.recipes._document import Span
from combinators.recipes._summary import Point, Summary, one_line

POINTS_PER_CHUNK = 5
MAX_SPANS = 8

READ = """\
Summarize this passage, which is given as numbered sentences and may be part of a longer text.
Cite the sentences that each point rests on."""

MERGE = """\
These are summaries of consecutive parts of a text. Merge them into one summary of the whole.
Join points that say the same thing, keep the central claim and any disagreement, and drop minor
detail first. Cover every part. Cite the numbered points that each new point rests on."""

RULES = """
Give at most {} points, each one sentence of under 40 words that can be read on its own, and an
overview of at most three sentences. State what the text says, in its language, and add nothing.
Keep names and figures exact. Put numbers that cite in `sources` only."""

# Far above what the rules ask for: models count characters badly, and a re-ask costs a request.
_Statement = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
_Overview = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1200)]


@dataclass(frozen=True)
class Prose:
    max_points: int
    options: TurnOptions

    async def read(self, sentences: Sequence[Point]) -> Summary:
        shown = {"sentences": {n: one_line(one.text) for n, one in enumerate(sentences, 1)}}
        most = min(POINTS_PER_CHUNK, self.max_points)
        return await self._write("read", READ, shown, sentences, most)

    async def merge(self, *parts: Summary) -> Summary:
        numbers = count(1)
        shown = [
            {"overview": part.overview, "points": {next(numbers): p.text for p in part.points}}
            for part in parts
        ]
        points = [point for part in parts for point in part.points]
        return await self._write("merge", MERGE, {"parts": shown}, points, self.max_points)

    async def _write(
        self, name: str, task: str, shown: dict[str, Any], sources: Sequence[Point], most: int
    ) -> Summary:
        """Ask for up to `most` points on `sources`, which `shown` numbers from 1."""
        most = min(most, len(sources))
        options: TurnOptions = {**self.options, "name": name}
        answer = _draft(len(sources), most)
        turn = Turn(dict[str, Any], answer, instructions=task + RULES.format(most), **options)
        draft: Any = await turn(shown)
        points = [
            Point(text=point.text, spans=_spans([sources[n - 1] for n in sorted(point.sources)]))
            for point in sorted(draft.points, key=lambda point: min(point.sources))
        ]
        return Summary(overview=draft.overview, points=points)


def _draft(sources: int, most: int) -> type[BaseModel]:
    """A schema under which no point can cite nothing, or something that was not shown."""
    number = Annotated[int, Field(ge=1, le=sources)]
    cited = (list[number], Field(min_length=1, max_length=max(sources, MAX_SPANS)))
    point: Any = create_model("DraftPoint", sources=cited, text=_Statement)
    points = (list[point], Field(min_length=1, max_length=most))
    return create_model("Draft", __doc__="Deliver the summary.", points=points, overview=_Overview)


def _spans(cited: Sequence[Point]) -> list[Span]:
    """The spans of the cited points. Where there are too many, the points take turns."""
    in_turns = (span for row in zip_longest(*(p.spans for p in cited)) for span in row if span)
    kept = list(dict.fromkeys(in_turns))[:MAX_SPANS]
    sources = [span.source for span in kept]
    return sorted(kept, key=lambda span: (sources.index(span.source), span.start))
