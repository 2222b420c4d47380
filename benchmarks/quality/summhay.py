"""`summarize(focus=)` on SummHay (Laban et al. 2024), beside the sentences that BM25 ranks first.

This is not SummHay's official score, in which a large model judges coverage and each insight's
citations are scored apart. Here the fact test judges coverage, and the documents that the whole
summary cites are compared with those that hold any of the query's insights.

It takes two queries of each haystack, or with --short one query on 20 documents.

The file has a line for each haystack:
{"subtopics": [{"query": "...", "insights": [{"id": "a", "text": "..."}]}],
 "documents": [{"id": "1", "text": "...", "insights": ["a"]}]}
"""

import json
import random
from collections.abc import Sequence, Set
from dataclasses import dataclass

from agent_turn import Usage
from combinators._facts.matching import carriers
from combinators.documents import Document
from combinators.documents._chunk import sentences
from combinators.recipes import KeywordIndex, summarize

from .scoring import TIMEOUT, Score, Setting

POINTS = 12
CHUNK_SIZE = 6000
"""Most of the documents then take one request."""
MEASURES = (
    "insights covered, by the fact test (not the official score)",
    "precision of the cited documents",
    "recall of the cited documents",
)


@dataclass(frozen=True)
class Case:
    query: str
    documents: Sequence[Document]
    insights: Sequence[str]
    """Those of the query that stand in these documents."""
    relevant: Set[str]
    """The sources that hold any of them."""

    def marks(self, points: Sequence[str], cited: Set[str]) -> tuple[float, float, float]:
        """A value for each of MEASURES."""
        right = len(cited & self.relevant)
        covered = len(carriers(self.insights, points)) / len(self.insights)
        return covered, right / len(cited) if cited else 0.0, right / len(self.relevant)


def cases(setting: Setting) -> list[Case]:
    """One query on 20 documents, or else two queries of each haystack on all its documents."""
    lines = setting.file("summhay_haystacks.jsonl").read_text("utf-8-sig").split("\n")
    rng, haystacks = random.Random(setting.seed), [json.loads(one) for one in lines if one.strip()]
    found = []
    for haystack in rng.sample(haystacks, 1) if setting.short else haystacks:
        rows = haystack["documents"]
        rows = rng.sample(rows, min(20, len(rows))) if setting.short else rows
        documents = [Document(text=row["text"], source=row["id"]) for row in rows]
        held = {id for row in rows for id in row["insights"]}
        answered = []
        for topic in haystack["subtopics"]:
            insights = {one["id"]: one["text"] for one in topic["insights"] if one["id"] in held}
            if relevant := {row["id"] for row in rows if insights.keys() & row["insights"]}:
                answered.append(Case(topic["query"], documents, [*insights.values()], relevant))
        found += rng.sample(answered, min(1 if setting.short else 2, len(answered)))
    return found


def by_keywords(case: Case) -> tuple[list[str], set[str]]:
    """The sentences that best match the query, and their sources."""
    parts = [
        Document(text=one.text[start:end], source=f"{one.source} {start}")
        for one in case.documents
        for start, end in sentences(one.text)
    ]
    best = KeywordIndex(parts, k=POINTS)(case.query)
    return [one.text for one in best], {one.source.rpartition(" ")[0] for one in best}


async def score(setting: Setting) -> list[Score]:
    ours, keywords, usage = [], [], Usage()
    for case in cases(setting):
        run = summarize(
            case.documents,
            focus=case.query,
            max_points=POINTS,
            chunk_size=CHUNK_SIZE,
            timeout=TIMEOUT,
        )
        points = (await run).points
        usage += run.snapshot().usage
        cited = {span.source for point in points for span in point.spans}
        ours.append(case.marks([point.text for point in points], cited))
        keywords.append(case.marks(*by_keywords(case)))
    return [
        Score(measure, method, [row[column] for row in rows], None if column else spent)
        for column, measure in enumerate(MEASURES)
        for method, rows, spent in (("summarize", ours, usage), ("BM25", keywords, None))
    ]
