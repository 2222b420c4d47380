"""Summaries in the model's own words. The read and the merge are just a type and its rules."""

import functools
from typing import Annotated, Any

from pydantic import BaseModel, Field, field_validator

from agent_turn import TurnOptions
from combinators import Cited, Group, combiner, extractor
from combinators.documents import Span
from combinators.recipes._shared.wording import Overview, Statement
from combinators.recipes._summarize.salience import by_overlap
from combinators.recipes._summarize.summary import Point, Summary

FAN_IN = 6
POINTS_PER_CHUNK = 5
MAX_SPANS = 8

READ = """\
Summarize this passage, which may be part of a longer text. Give at most {} points."""

MERGE = """\
These are summaries of consecutive parts of a text. Merge them into one summary of the whole.
Group the points by their subject, and word each group as one point. Lead with the central claim,
keep any disagreement, and drop minor detail first."""

WORDING = """
A point is one sentence of under 40 words that can be read on its own. The overview has at most
three sentences. State what the text says, in its language, and add nothing. Keep names and figures
exact."""


class Claim(BaseModel):
    sources: Cited  # Code copies and unites these, and no merge shows them.
    text: Statement  # No rule, so the model writes it.


@functools.lru_cache(maxsize=64)
def digest_types(max_points: int, per_chunk: int) -> tuple[type[Any], type[Any]]:
    """The type that merges, and the narrower one that a chunk is read into."""

    class Digest(BaseModel):
        # The model says which claims belong together, and code puts each in exactly one group.
        points: Annotated[list[Claim], Group(max=max_points)]
        overview: Overview

    class ChunkDigest(Digest):
        points: Annotated[list[Claim], Group(max=per_chunk), Field(min_length=1)]

        @field_validator("points")
        @classmethod
        def in_order(cls, points: list[Claim]) -> list[Claim]:
            return sorted(points, key=lambda claim: claim.sources[0].start)

    return Digest, ChunkDigest


class Prose:
    fan_in = FAN_IN

    def __init__(self, max_points: int, options: TurnOptions) -> None:
        most = min(POINTS_PER_CHUNK, max_points)
        digest, of_chunk = digest_types(max_points, most)
        self.read = extractor(
            of_chunk, instructions=READ.format(most) + WORDING, **options | {"name": "read"}
        )
        self.merge = combiner(digest, instructions=MERGE + WORDING, **options | {"name": "merge"})

    def finish(self, digest: Any) -> Summary:
        return Summary(overview=digest.overview, points=list(map(_point, digest.points)))


def _point(claim: Claim) -> Point:
    """A claim may have gathered hundreds of sentences. It cites those nearest to its wording."""
    nearest = by_overlap(claim.sources, claim.text)[:MAX_SPANS]
    sources = list(dict.fromkeys(one.source for one in claim.sources))
    nearest.sort(key=lambda one: (sources.index(one.source), one.start))
    spans = [Span(source=one.source, start=one.start, end=one.end) for one in nearest]
    return Point(text=claim.text, spans=spans)
