"""Summaries in the model's own words. The merge is just a type, `Digest`, and its rules."""

import functools
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, Field, create_model

from agent_turn import TurnOptions
from combinators import Distinct, Group, combiner
from combinators.extend import Ask, Question
from combinators.recipes._shared.wording import MAX_SPANS, Overview, Statement, numbers, one_line
from combinators.recipes._summarize.salience import by_overlap
from combinators.recipes._summarize.summary import Point, Summary

FAN_IN = 6
POINTS_PER_CHUNK = 5

READ = """\
Summarize this passage, which is given as numbered sentences and may be part of a longer text.
Give at most {} points, and cite the sentences that each rests on, in `sources` only."""

MERGE = """\
These are summaries of consecutive parts of a text. Merge them into one summary of the whole.
Group the points by their subject, and word each group as one point. Lead with the central claim,
keep any disagreement, and drop minor detail first."""

WORDING = """
A point is one sentence of under 40 words that can be read on its own. The overview has at most
three sentences. State what the text says, in its language, and add nothing. Keep names and figures
exact."""


class Claim(BaseModel):
    text: Statement  # No rule, so the model writes it.
    sentences: Annotated[list[Point], Distinct]  # Code unites these, and no prompt shows them.


@functools.lru_cache(maxsize=64)
def digest_type(max_points: int) -> type[Any]:
    class Digest(BaseModel):
        # The model says which claims belong together, and code puts each in exactly one group.
        points: Annotated[list[Claim], Group(max=max_points)]
        overview: Overview

    return Digest


class Prose:
    fan_in = FAN_IN

    def __init__(self, max_points: int, options: TurnOptions) -> None:
        self._most = min(POINTS_PER_CHUNK, max_points)
        self._options = options
        self.merge = combiner(
            digest_type(max_points), instructions=MERGE + WORDING, **options | {"name": "merge"}
        )

    def read(self, sentences: Sequence[Point]) -> Ask[Any]:
        """The digest of one chunk. The model cites by number, so it can cite only what is there."""

        def finish(draft: Any) -> Any:
            claims = [
                Claim(text=one.text, sentences=[sentences[n - 1] for n in sorted(set(one.sources))])
                for one in sorted(draft.points, key=lambda one: min(one.sources))
            ]
            return self.merge.type(points=claims, overview=draft.overview)

        most = min(self._most, len(sentences))
        shown = {"sentences": {n: one_line(one.text) for n, one in enumerate(sentences, 1)}}
        options = self._options | {"name": "read"}
        return Ask(
            READ.format(most) + WORDING, options, shown, _draft(len(sentences), most), finish
        )

    def finish(self, digest: Any) -> Summary:
        return Summary(overview=digest.overview, points=list(map(_point, digest.points)))


def _point(claim: Claim) -> Point:
    """A claim may have gathered hundreds of sentences. It cites those nearest to its wording."""
    nearest = by_overlap(claim.sentences, claim.text)[:MAX_SPANS]
    spans = [span for one in nearest for span in one.spans]
    sources = list(dict.fromkeys(span.source for one in claim.sentences for span in one.spans))
    spans.sort(key=lambda span: (sources.index(span.source), span.start))
    return Point(text=claim.text, spans=spans)


@functools.lru_cache(maxsize=256)
def _draft(sentences: int, most: int) -> Question:
    point: Any = create_model("DraftPoint", sources=numbers(sentences), text=Statement)
    points = (list[point], Field(min_length=1, max_length=most))
    return Question(
        create_model("Draft", __doc__="Deliver the summary.", points=points, overview=Overview)
    )
