"""The last step of `research`: answer from the findings, and compare their sources."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from pydantic import Field, create_model

from agent_turn import TurnOptions
from combinators.documents._document import Citation
from combinators.extend import Ask, Question
from combinators.recipes._research.answer import Answer, Contradiction, Finding
from combinators.recipes._research.notes import Notes
from combinators.recipes._shared.wording import Overview, Statement, numbers, one_line

QUOTES_PER_FINDING = 4
MAX_COMPARISONS = 5

CONCLUDE = """\
Answer the question from the findings alone, in a summary of at most five sentences, and say what
they leave open. Each finding comes with numbered quotes, and each quote with its source.
Then list the agreements, where different sources say the same, and the contradictions, where quotes
cannot both be true: each in one sentence, with the numbers of its quotes. Either list may be empty.
Put no numbers that cite in the text."""


def conclude(question: str, notes: Notes, options: TurnOptions) -> Ask[Answer]:
    """The model sees quotes, so a conflict shows even if a merge has put both sides together."""
    findings = [Finding(text=note.text, citations=note.citations) for note in notes.findings]
    sources = _sources(one for finding in findings for one in finding.citations)
    samples = [_from_each_source(finding.citations)[:QUOTES_PER_FINDING] for finding in findings]
    quotes = list(dict.fromkeys(one for sample in samples for one in sample))
    outline = Answer(
        question=question,
        found=bool(findings),
        summary=_nothing_found(notes),
        findings=findings,
        sources=sources,
        searches=notes.searches,
    )
    if not findings:
        return Ask(CONCLUDE, options, None, None, lambda _: outline)

    def cited(picked: Iterable[int], but: Iterable[int] = ()) -> list[Citation]:
        return [quotes[n - 1] for n in sorted(set(picked) - set(but))]

    def finish(answer: Any) -> Answer:
        agreements = [
            Finding(text=one.text, citations=citations)
            for one in answer.agreements
            if len(_sources(citations := cited(one.quotes))) > 1
        ]
        contradictions = [
            Contradiction(text=one.text, one_side=these, other_side=those)
            for one in answer.contradictions
            if (these := cited(one.one_side, but=one.other_side))
            and (those := cited(one.other_side, but=one.one_side))
        ]
        written = {"agreements": _once(agreements), "contradictions": _once(contradictions)}
        return outline.model_copy(update={"summary": answer.summary, **written})

    def view(one: Citation) -> dict[str, object]:
        source = f"source {sources.index(one.source) + 1}"
        return {"number": quotes.index(one) + 1, "from": source, "quote": one_line(one.quote)}

    views = [
        {"finding": finding.text, "quotes": list(map(view, sample))}
        for finding, sample in zip(findings, samples, strict=True)
    ]
    shown = {"question": question, "findings": views}
    return Ask(CONCLUDE, options | {"name": "conclude"}, shown, _conclusion(len(quotes)), finish)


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


def _conclusion(quotes: int) -> Question:
    cited, few = numbers(quotes), Field(max_length=min(MAX_COMPARISONS, quotes))
    agreement: Any = create_model("Agreement", quotes=cited, text=Statement)
    dispute: Any = create_model("Contradiction", one_side=cited, other_side=cited, text=Statement)
    return Question(
        create_model(
            "Conclusion",
            __doc__="Deliver the answer.",
            summary=Overview,
            agreements=(list[agreement], few),
            contradictions=(list[dispute], few),
        )
    )
