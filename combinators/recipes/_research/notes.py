"""The value that `research` folds, and how it is read from what one search retrieved."""

import functools
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, create_model

from agent_turn import TurnOptions
from combinators import Cited, Distinct, Extractor, Group, extractor
from combinators.documents._chunk import CHUNK_SIZE, cut
from combinators.documents._document import Excerpt, context_of
from combinators.recipes._shared.batches import batches
from combinators.recipes._shared.wording import Statement

PAGE_CHARACTERS = 8000
PAGE_PASSAGES = 50
FINDINGS_PER_PAGE = 5

READ = f"""\
The passages are what one search returned. Note what they say that helps to answer the question: at
most {FINDINGS_PER_PAGE} findings, or none if nothing helps. A finding is one sentence of under 40
words that can be read on its own. Where passages disagree, note each side as its own finding. Add
nothing from your own knowledge, and keep names and figures exact."""


class Note(BaseModel):
    text: Statement
    sentences: Cited


class Notes(BaseModel):
    """Merge these research notes. Group the findings that make the same claim, and word each
    group as one sentence of under 40 words. Keep findings that conflict apart; if there are too
    many for that, state both sides. Add nothing, and keep names and figures exact.
    """

    findings: Annotated[list[Note], Group()] = []
    searches: Annotated[list[str], Distinct] = []
    retrieved: Annotated[list[str], Distinct] = []


@functools.lru_cache(maxsize=64)
def notes_of_at_most(findings: int, base: type[Notes] = Notes) -> type[Notes]:
    grouped = Annotated[list[Note], Group(max=findings)]
    return create_model("Notes", __base__=base, findings=(grouped, []))


def pages(question: str, query: str, found: Sequence[Excerpt]) -> list[dict[str, Any]]:
    """All that a search found, as items that each fit one request."""
    passages = list(dict.fromkeys(part for one in found for part in cut(one, CHUNK_SIZE // 2)))
    runs = batches(passages, _shown, most=PAGE_PASSAGES, characters=PAGE_CHARACTERS)
    return [{"question": question, "search": query, "passages": run} for run in runs]


def _shown(passage: Excerpt) -> str:
    return "".join([*context_of(passage).values(), passage.text])


def reader(max_findings: int, options: TurnOptions) -> Extractor[Notes]:
    """Reads one page into notes that can be merged with at most so many findings."""
    return extractor(
        notes_of_at_most(min(max_findings, FINDINGS_PER_PAGE), notes_of_at_most(max_findings)),
        given=lambda page: {"searches": [], "retrieved": []},
        instructions=READ,
        **options | {"name": "read"},
    )
