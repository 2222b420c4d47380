"""The last step of prose: choose each point's quotes, and word it again from them alone.

Citations pass whole through every merge, so a point can gather hundreds. Code offers the model a
few of them, and the model chooses among those and writes the point. Code then adds any offered
sentence that supplies a missing figure or two missing words. If a figure is still in no quote, the
nearest quote replaces the wording.
"""

import asyncio
import functools
import string
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from pydantic import BaseModel

from agent_turn import Plan, Turn, TurnOptions
from agent_turn._turn.recipe import Steps
from agent_turn.extend import plan_request, resolve_model
from combinators import Cited, extractor, pmap
from combinators._facts.figures import unsupported
from combinators._facts.matching import THRESHOLD, share
from combinators._facts.words import words
from combinators.documents import Citation, Excerpt, Span
from combinators.documents._chunk import cited_sentences
from combinators.documents._lines import one_line
from combinators.recipes._shared.wording import Overview, Statement
from combinators.recipes._summarize.leading import leading
from combinators.recipes._summarize.summary import Point, Summary, nothing_found

MAX_SPANS = 8
LONGEST_WORDING = 300
"""A longer one is a small model's copy of several quotes, so the nearest quote replaces it."""

SUPPORT = """\
Write one point for a summary of a text. Choose the few quotes that tell most of the `keywords`. \
Then shorten them to one sentence of at most 25 words, in their language, that can be read on its \
own. Add nothing that they do not state."""
_QUESTION = "Shorten what you chose to one sentence of at most 25 words, in its own words."

OVERVIEW = """\
These are the main points of a text. Give its overview in at most two sentences and 50 words, in \
their language. Lead with the central claim, and add nothing."""

_UNPLANNED = "Each point takes a last request. This counts the most points that there can be."
_REQUEST = 2000
_POINT = 200
"""Typical lengths, for a plan."""


class Supported(BaseModel):
    sources: Cited
    gist: Statement


class Gist(BaseModel):
    overview: Overview


class Support:
    """Turns the digest at the root of the fold into a Summary."""

    def __init__(self, chunks: Sequence[Excerpt], max_points: int, options: TurnOptions) -> None:
        self._max_points = max_points
        self._chunks = chunks
        self._options = options
        self._check = extractor(Supported, instructions=SUPPORT, **options | {"name": "support"})
        self._overview = Turn(
            list[str], Gist, instructions=OVERVIEW, **options | {"name": "overview"}
        )

    async def summary(self, digest: Any, step: Steps) -> Summary:
        claims, minor = self._leading(digest)
        if not claims:
            return nothing_found()
        quotes = await asyncio.to_thread(lambda: [self._candidates(one) for one in claims])
        briefs = list(map(_brief, claims, quotes))
        checked = await step("support", lambda: pmap(briefs, self._check, name="support"))
        points = list(map(self._supported, quotes, checked))
        texts = [point.text for point in points]
        overview = texts[0]
        if len(texts) > 1:
            gists = await step("overview", lambda: pmap([texts], self._overview, name="overview"))
            overview = gists[0].overview
        return Summary(overview=overview, points=points, minor=self._unchecked(minor))

    def plan(self, digest: Any) -> Plan:
        claims, minor = self._leading(digest)
        if not claims:
            return Plan(known=(nothing_found(),))
        quotes = list(map(self._candidates, claims))
        checks = [self._check.plan(brief) for brief in map(_brief, claims, quotes)]
        plan = sum(checks, Plan())
        if not all(check.known for check in checks):
            return plan.then(self._guess_overview(len(claims)))
        points = list(map(self._supported, quotes, (check.known[0] for check in checks)))
        texts = [point.text for point in points]
        known = texts[:1]
        if len(texts) > 1:
            last = self._overview(texts).plan()
            plan, known = plan.then(last), [gist.overview for gist in last.known]
        rest = self._unchecked(minor)
        summaries = (Summary(overview=one, points=points, minor=rest) for one in known)
        return replace(plan, known=tuple(summaries))

    def guess(self, points: int) -> Plan:
        """The plan for so many points, whose wording is not known yet."""
        one = plan_request(resolve_model(self._options.get("model")), _REQUEST, _POINT)
        return sum([one] * points, Plan(unknown=(_UNPLANNED,))).then(self._guess_overview(points))

    def _guess_overview(self, points: int) -> Plan:
        model = resolve_model(self._options.get("model"))
        return plan_request(model, (points + 2) * _POINT, 2 * _POINT) if points > 1 else Plan()

    def _leading(self, digest: Any) -> tuple[list[Any], list[Any]]:
        claims, minor = leading(digest, self._max_points)
        return sorted(claims, key=lambda claim: min(map(self._place, claim.sources))), minor

    def _candidates(self, claim: Any) -> list[Citation]:
        """The sentences that together have most of the claim's words, then others that it cites.

        A model may cite the sentence beside the one that it means, so the chunks are searched too.
        It may also cite half a chunk, and then retell all that it is offered, so the cited
        sentences that carry the claim displace those that do not.
        """
        pool = dict.fromkeys([*claim.sources, *self._around(claim.sources)])
        carrying = [one for one in claim.sources if share(claim.text, one.quote) >= THRESHOLD]
        found = [*_cover(claim.text, pool), *_by_overlap(claim.text, carrying or claim.sources)]
        return self._in_order(list(dict.fromkeys(found))[:MAX_SPANS])

    def _around(self, citations: Iterable[Citation]) -> list[Citation]:
        """Every sentence of the chunks that hold the citations."""
        chunks: dict[Excerpt, None] = {}
        for one in citations:
            row = self._by_source[one.source]
            chunks[row[bisect_right(row, one.start, key=attrgetter("start")) - 1]] = None
        return [sentence for chunk in chunks for sentence in cited_sentences(chunk)]

    @functools.cached_property
    def _by_source(self) -> dict[str, list[Excerpt]]:
        rows = defaultdict(list)
        for chunk in self._chunks:
            rows[chunk.source].append(chunk)
        return rows

    @functools.cached_property
    def _ranks(self) -> dict[str, int]:
        return {source: rank for rank, source in enumerate(self._by_source)}

    def _in_order(self, citations: Iterable[Citation]) -> list[Citation]:
        return sorted(citations, key=self._place)

    def _place(self, citation: Citation) -> tuple[int, int]:
        return self._ranks[citation.source], citation.start

    def _supported(self, shown: Sequence[Citation], answer: Supported) -> Point:
        text = answer.gist
        chosen = [one for one in shown if any(_overlaps(one, it) for it in answer.sources)]
        cited = [*chosen, *_cover(text, shown, chosen)]
        if len(text) > LONGEST_WORDING or unsupported(text, [one.quote for one in cited]):
            text = one_line(_by_overlap(text, cited)[0].quote)
        return self._point(text, cited)

    def _unchecked(self, claims: Iterable[Any]) -> list[Point]:
        return [self._point(c.text, _by_overlap(c.text, c.sources)[:MAX_SPANS]) for c in claims]

    def _point(self, text: str, cited: Iterable[Citation]) -> Point:
        spans = [Span(source=c.source, start=c.start, end=c.end) for c in self._in_order(cited)]
        return Point(text=text, spans=spans)


def _brief(claim: Any, quotes: Sequence[Citation]) -> dict[str, object]:
    """Only those words of the claim that a quote has. Shown all, a small model copies them all."""
    quoted = {stem for one in quotes for stem in words(one.quote).content}
    own = (word.strip(string.punctuation) for word in claim.text.split())
    keywords = dict.fromkeys(word for word in own if words(word).content & quoted)
    shown = [Excerpt(text=one.quote, source=one.source, start=one.start) for one in quotes]
    return {"keywords": list(keywords), "quotes": shown, "question": _QUESTION}


def _overlaps(one: Span, other: Span) -> bool:
    return one.source == other.source and one.start < other.end and other.start < one.end


def _cover(text: str, pool: Iterable[Citation], have: Iterable[Citation] = ()) -> list[Citation]:
    """Sentences of `pool` that each add a figure or two words of `text` to those before them."""
    wanted = set(words(text).content).difference(*(words(one.quote).content for one in have))
    offers = {one: wanted & words(one.quote).content for one in pool}

    def gain(one: Citation) -> int:
        return sum(2 if word[0].isdigit() else 1 for word in offers[one] & wanted)

    found = []
    while offers and gain(best := max(offers, key=gain)) > 1:
        found.append(best)
        wanted -= offers[best]
    return found


def _by_overlap(text: str, sentences: Iterable[Citation]) -> list[Citation]:
    """The sentences, beginning with those that are most like `text`."""
    wanted = words(text).content

    def likeness(sentence: Citation) -> float:
        found = words(sentence.quote).content
        return len(found & wanted) / len(found | wanted)

    return sorted(sentences, key=likeness, reverse=True)
