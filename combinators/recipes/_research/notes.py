"""The value that `research` folds, and how it is read from what one search retrieved."""

import functools
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, Field, create_model

from agent_turn import TurnOptions
from combinators import Cited, Distinct, Extractor, Group, extractor
from combinators.documents import Excerpt
from combinators.extend import cut
from combinators.recipes._shared.batches import batches
from combinators.recipes._shared.wording import Statement

PAGE_CHARACTERS = 8000
PASSAGE_CHARACTERS = 1500
PAGE_PASSAGES = 50
FINDINGS_PER_PAGE = 8

READ = f"""\
The passages are what one search returned. Note what they say that helps to answer the question: at
most {FINDINGS_PER_PAGE} findings, or none if nothing helps. A finding is one sentence of under 40
words that can be read on its own. Where passages disagree, note each side as its own finding. Add
nothing from your own knowledge, and keep names and figures exact."""


class Note(BaseModel):
    sentences: Cited
    text: Statement


class Page(BaseModel):
    findings: list[Note] = Field(max_length=FINDINGS_PER_PAGE)


class Notes(BaseModel):
    """These are notes from the research of a question. A finding is one sentence of under 40 words.
    Keep findings that conflict apart, and keep both sides. A finding that does not help to answer
    the question is trivia. Add nothing, and keep names and figures exact.
    """

    findings: Annotated[list[Note], Group(rest="minor")] = []
    minor: list[Note] = []
    searches: Annotated[list[str], Distinct] = []
    retrieved: Annotated[list[str], Distinct] = []


@functools.lru_cache(maxsize=64)
def notes_of_at_most(findings: int) -> type[Notes]:
    ranked = Annotated[list[Note], Group(max=findings, rest="minor")]
    return create_model("Notes", __base__=Notes, findings=(ranked, []))


def pages(question: str, query: str, found: Sequence[Excerpt]) -> list[dict[str, Any]]:
    """All that a search found, as items that each fit one request."""
    passages = list(dict.fromkeys(part for one in found for part in cut(one, PASSAGE_CHARACTERS)))
    runs = batches(passages, _shown, most=PAGE_PASSAGES, characters=PAGE_CHARACTERS)
    return [{"question": question, "search": query, "passages": run} for run in runs]


def _shown(passage: Excerpt) -> str:
    return passage.heading + passage.table_header + passage.before + passage.text


def reader(options: TurnOptions) -> Extractor[Page]:
    return extractor(Page, instructions=READ, **options | {"name": "read"})
