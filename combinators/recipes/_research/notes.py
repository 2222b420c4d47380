"""The value that `research` folds, and how it is read from what one search retrieved."""

import functools
from collections.abc import Sequence
from itertools import count, groupby
from typing import Annotated, Any

from pydantic import BaseModel, Field, create_model

from agent_turn import TurnOptions
from combinators import Distinct, Group
from combinators.documents._chunk import CHUNK_SIZE, chunk_sentences
from combinators.documents._document import Citation, Excerpt
from combinators.extend import Ask, Question
from combinators.recipes._shared.batches import batches
from combinators.recipes._shared.wording import Statement, numbers, one_line

PAGE_CHARACTERS = 8000
PAGE_SENTENCES = 200
FINDINGS_PER_PAGE = 5

READ = f"""\
The passages are what one search returned, as numbered sentences. Note what they say that helps to
answer the question: at most {FINDINGS_PER_PAGE} findings, or none if nothing helps. A finding is
one sentence of under 40 words that can be read on its own, and cites the sentences that it rests
on. Where passages disagree, note each side as its own finding. Add nothing from your own knowledge,
and keep names and figures exact."""


class Note(BaseModel):
    text: Statement
    citations: Annotated[list[Citation], Distinct]


class Notes(BaseModel):
    """Merge these research notes. Group the findings that make the same claim, and word each
    group as one sentence of under 40 words. Keep findings that conflict apart; if there are too
    many for that, state both sides. Add nothing, and keep names and figures exact.
    """

    findings: Annotated[list[Note], Group()] = []
    searches: Annotated[list[str], Distinct] = []
    retrieved: Annotated[list[str], Distinct] = []


@functools.lru_cache(maxsize=64)
def notes_of_at_most(findings: int) -> type[Notes]:
    grouped = Annotated[list[Note], Group(max=findings)]
    return create_model("Notes", __base__=Notes, findings=(grouped, []))


def pages(excerpts: Sequence[Excerpt]) -> list[Sequence[Citation]]:
    """Every sentence of the excerpts, in runs that each fit one request."""
    sentences = dict.fromkeys(
        Citation(
            source=one.source,
            start=one.start + start,
            end=one.start + end,
            quote=one.text[start:end],
        )
        for one in excerpts
        for ranges in chunk_sentences(one.text, CHUNK_SIZE)
        for start, end in ranges
    )
    return batches(
        list(sentences), lambda one: one.quote, most=PAGE_SENTENCES, characters=PAGE_CHARACTERS
    )


def read(
    question: str,
    query: str,
    notes: type[Notes],
    most: int,
    options: TurnOptions,
    page: Sequence[Citation],
) -> Ask[Notes]:
    """The model cites by number, so it can cite only what is on the page."""

    def finish(answer: Any) -> Notes:
        return notes(
            findings=[
                Note(text=one.text, citations=[page[n - 1] for n in sorted(set(one.sentences))])
                for one in answer.findings
            ]
        )

    number = count(1)
    passages = [
        {next(number): one_line(one.quote) for one in sentences}
        for _, sentences in groupby(page, lambda one: one.source)
    ]
    shown = {"question": question, "search": query, "passages": passages}
    asked = _findings(len(page), min(most, FINDINGS_PER_PAGE))
    return Ask(READ, options | {"name": "read"}, shown, asked, finish)


@functools.lru_cache(maxsize=256)
def _findings(sentences: int, most: int) -> Question:
    finding: Any = create_model("Finding", sentences=numbers(sentences), text=Statement)
    findings = (list[finding], Field(max_length=most))
    return Question(create_model("Findings", __doc__="Deliver the findings.", findings=findings))
