"""The last step of `research`: answer from the findings, and compare their sources."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from pydantic import BaseModel, Field

from agent_turn import TurnOptions
from combinators import Cited, extractor
from combinators.documents import Citation, Excerpt
from combinators.recipes._research.answer import Answer, Contradiction, Finding
from combinators.recipes._research.notes import Notes
from combinators.recipes._shared.wording import Overview, Statement

QUOTES_PER_FINDING = 4
MAX_COMPARISONS = 5

CONCLUDE = """\
Answer the question from the findings alone, in a summary of at most five sentences, and say what
they leave open. Each finding comes with quotes, and each quote with its source.
Then list the agreements, where different sources say the same, and the contradictions, where quotes
cannot both be true, each in one sentence. Either list may be empty."""


class Agreement(BaseModel):
    quotes: Cited
    text: Statement


class Dispute(BaseModel):
    one_side: Cited
    other_side: Cited
    text: Statement


class Conclusion(BaseModel):
    summary: Overview
    agreements: list[Agreement] = Field(max_length=MAX_COMPARISONS)
    contradictions: list[Dispute] = Field(max_length=MAX_COMPARISONS)


async def conclude(question: str, notes: Notes, options: TurnOptions) -> Answer:
    """The model sees quotes, so a conflict shows even if the finish has put both sides together."""
    findings, minor = (
        [Finding(text=note.text, citations=note.sentences) for note in some]
        for some in (notes.findings, notes.minor)
    )
    sources = _sources(one for finding in findings for one in finding.citations)
    outline = Answer(
        question=question,
        found=bool(findings),
        summary=_nothing_found(notes),
        findings=findings,
        minor=minor,
        sources=sources,
        searches=notes.searches,
    )
    if not findings:
        return outline

    read = extractor(Conclusion, instructions=CONCLUDE, **options | {"name": "conclude"})
    shown = [{"finding": one.text, "quotes": _quotes(one, sources)} for one in findings]
    written = await read.apply({"question": question, "findings": shown})
    agreements = [
        Finding(text=one.text, citations=one.quotes)
        for one in written.agreements
        if len(_sources(one.quotes)) > 1
    ]
    contradictions = [
        Contradiction(text=one.text, one_side=these, other_side=those)
        for one in written.contradictions
        if (these := [quote for quote in one.one_side if quote not in one.other_side])
        and (those := [quote for quote in one.other_side if quote not in one.one_side])
    ]
    compared = {"agreements": _once(agreements), "contradictions": _once(contradictions)}
    return outline.model_copy(update={"summary": written.summary, **compared})


def _quotes(finding: Finding, sources: Sequence[str]) -> list[dict[str, object]]:
    """A few of a finding's quotes, from different sources first."""
    return [
        {
            "from": f"source {sources.index(one.source) + 1}",
            "quote": Excerpt(text=one.quote, source=one.source, start=one.start),
        }
        for one in _from_each_source(finding.citations)[:QUOTES_PER_FINDING]
    ]


def _nothing_found(notes: Notes) -> str:
    if notes.retrieved:
        return "Nothing was found: no retrieved passage was judged to bear on the question."
    return "Nothing was found: no search returned any text."


def _once(entries: Sequence[object]) -> list[object]:
    return [one for n, one in enumerate(entries) if one not in entries[:n]]


def _sources(citations: Iterable[Citation]) -> list[str]:
    return list(dict.fromkeys(one.source for one in citations))


def _from_each_source(citations: Sequence[Citation]) -> list[Citation]:
    """The citations in an order in which their sources take turns."""
    rows = [[one for one in citations if one.source == source] for source in _sources(citations)]
    return [one for turn in zip_longest(*rows) for one in turn if one]
