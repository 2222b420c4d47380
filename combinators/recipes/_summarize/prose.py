"""Summaries in the model's own words. The read and the merge are just a type and its rules.

The model reads a chunk with its context, writes a few points and cites sentences by number. In a
merge it sets trivia aside, groups the other points and words each group. Code sees that every point
joins exactly one group or goes to `minor`, and unites the citations.
"""

import functools
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator

from agent_turn import Plan, TurnOptions
from combinators import Cited, Concat, Group, combiner, extractor
from combinators.documents import Excerpt
from combinators.extend import Step
from combinators.recipes._shared.wording import Statement, YesOrNo, asking_about

FAN_IN = 6
POINTS_PER_CHUNK = 3
POINTS_PER_CHUNK_OF_A_SHORT_TEXT = 5

READ = """\
Summarize this passage, which may be part of a longer text, in {most} short points, or fewer if it \
has few sentences. Each point is a different main idea. Leave out examples and minor detail."""

READ_FOR_FOCUS = """\
Answer the `question` about the passage with yes or no. If yes, give what it says of that in at \
most {most} short points, each with its `text` and `sources`. If no, give null."""

MERGE = """\
These are points from consecutive parts of a text. Reduce them to at most {most} for a summary.
Set aside {minor}. Put points in one group only if they make the same claim or are about the same \
thing, and word the group by its main claim. Keep any disagreement."""

WORDING = """
A point is one sentence of at most 20 words, in your own words, that names its subject. State what \
the text says, in its language, and add nothing. Keep names and figures exact."""


class Claim(BaseModel):
    text: Statement  # No rule, so the model writes it.
    sources: Cited  # Code copies and unites these, and no merge shows them.


@functools.lru_cache(maxsize=64)
def digest_types(max_points: int, per_chunk: int, focused: bool) -> tuple[type[Any], type[Any]]:
    """The type that merges, and the narrower one that a chunk is read into."""

    class Digest(BaseModel):
        # The model says which claims belong together, and code puts each in exactly one group,
        # or else in `minor`.
        points: Annotated[list[Claim], Group(max=max_points, rest="minor")]
        minor: list[Claim] = []
        unmerged: Annotated[list[Claim], Concat] = []  # No request shows these.

    class ChunkDigest(Digest):
        points: Annotated[list[Claim], Group(max=per_chunk, rest="minor"), Field(min_length=1)]

        @model_validator(mode="after")
        def in_order(self) -> Self:
            self.points = self.unmerged = sorted(self.points, key=_place)
            return self

    class OnTheFocus(BaseModel):
        answer: YesOrNo
        # A small model closes a list that may be empty, even when it has something to say.
        points: Annotated[list[Claim], Field(min_length=1, max_length=per_chunk)] | None

    return Digest, OnTheFocus if focused else ChunkDigest


def _place(claim: Claim) -> int:
    return claim.sources[0].start


class Prose:
    fan_in = FAN_IN

    def __init__(
        self,
        max_points: int,
        focus: str | None,
        is_short: bool,
        options: TurnOptions,
        merging: TurnOptions,
    ) -> None:
        most = min(POINTS_PER_CHUNK_OF_A_SHORT_TEXT if is_short else POINTS_PER_CHUNK, max_points)
        self.per_chunk = most
        digest, of_chunk = digest_types(max_points, most, bool(focus))
        read = (READ_FOR_FOCUS if focus else READ).format(most=most)
        minor = f"what does not tell of this: {focus}" if focus else "trivia"
        merge = MERGE.format(most=max_points, minor=minor)
        given: Any = None if focus else lambda _: {"unmerged": []}
        reader = extractor(
            of_chunk, given=given, instructions=read + WORDING, **options | {"name": "read"}
        )
        self.read = _WithFocus(reader, focus, digest) if focus else reader
        self.merge = combiner(digest, instructions=merge + WORDING, **merging | {"name": "merge"})


class _WithFocus(Step):
    """Asks of each chunk whether it bears on the focus, and keeps its points only if so."""

    def __init__(self, reader: Step, focus: str, digest: type[Any]) -> None:
        super().__init__(reader.name, self.apply)
        self._reader = reader
        self._question = asking_about(focus)
        self._digest = digest

    async def apply(self, item: Excerpt) -> Any:
        return self._gated(await self._reader.apply({"passage": item, **self._question}))

    def plan(self, item: Excerpt) -> Plan:
        plan = self._reader.plan({"passage": item, **self._question})
        return replace(plan, known=tuple(map(self._gated, plan.known)))

    def _gated(self, read: Any) -> Any:
        points = sorted(read.points or [], key=_place) if read.answer == "yes" else []
        return self._digest(points=points, unmerged=points)
