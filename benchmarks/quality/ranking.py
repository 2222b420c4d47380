"""Ranking on NovelEval: 21 queries, each with 20 passages that people graded from 0 to 2.

The passages are whole and shuffled. The score is nDCG@10, with the grade as the gain. BM25 takes
its word counts from the passages of all the queries.

The file is JSON Lines: {"query": "...", "candidates": [{"text": "...", "grade": 2}, ...]}.
"""

import json
import math
import random
import statistics
from dataclasses import dataclass
from functools import partial

from agent_turn import InputError
from combinators.recipes import Document, KeywordIndex, search, sort

from .scoring import TIMEOUT, Score, Setting, measure

CUT = 10
SHORT = 3
NDCG = f"nDCG@{CUT}"


@dataclass(frozen=True)
class Case:
    query: str
    texts: list[str]
    grades: list[float]

    def ndcg(self, order):
        return ndcg([self.grades[index] for index in order], self.grades)


async def score(setting: Setting) -> list[Score]:
    return await beside_baselines("sort", partial(by_sort, seed=setting.seed), setting)


async def score_alone(setting: Setting) -> list[Score]:
    return await beside_baselines("sort, window=1", partial(by_sort, window=1), setting)


async def score_search(setting: Setting) -> list[Score]:
    return await beside_baselines("search", by_search, setting)


async def beside_baselines(method, rank, setting):
    every = load(setting.file("noveleval.jsonl"), setting.seed)
    cases = every[:SHORT] if setting.short else every
    index = keyword_index(every)
    return [
        await measure(NDCG, method, cases, rank),
        Score(NDCG, "BM25", [by_keywords(case, index) for case in cases]),
        Score(NDCG, "chance", [by_chance(case) for case in cases]),
    ]


def ndcg(grades, ideal):
    """The gain is the grade. `grades` are those of the ranking, and `ideal` of every candidate."""

    def gain(row):
        return sum(grade / math.log2(place + 2) for place, grade in enumerate(row[:CUT]))

    return gain(grades) / (gain(sorted(ideal, reverse=True)) or 1)


def load(path, seed):
    """Candidates are shuffled, so that a model earns nothing by leaving them as they are."""
    rng, cases = random.Random(seed), []
    for number, line in enumerate(path.read_text("utf-8-sig").split("\n"), 1):
        if not line.strip():
            continue
        try:
            case = json.loads(line)
            shuffled = rng.sample(case["candidates"], len(case["candidates"]))
            texts, grades = [c["text"] for c in shuffled], [float(c["grade"]) for c in shuffled]
            cases.append(Case(case["query"], texts, grades))
        except (ValueError, KeyError, TypeError) as error:
            shape = __doc__.splitlines()[-1]
            raise InputError(f"{path}, line {number}: {error!r}. {shape}") from None
    if not cases:
        raise InputError(f"{path} holds no queries.")
    return cases


async def by_sort(case, **options):
    by = f"how well the passage answers the query {case.query!r}"
    left, order = dict(enumerate(case.texts)), []
    for text in await sort(case.texts, by, timeout=TIMEOUT, **options):
        # Two candidates can have one text and different grades.
        order.append(next(index for index in left if left[index] == text))
        del left[order[-1]]
    return case.ndcg(order)


async def by_search(case):
    documents = [Document(text=text, source=str(n)) for n, text in enumerate(case.texts)]
    longest = max(map(len, case.texts), default=1)
    matches = await search(documents, case.query, CUT, passage_size=longest, timeout=TIMEOUT)
    return case.ndcg([int(match.source) for match in matches])


def keyword_index(cases):
    """One index of every query's candidates, since twenty on one subject hide what is rare."""
    texts = dict.fromkeys(text for case in cases for text in case.texts)
    return KeywordIndex([Document(text=text, source=text) for text in texts], k=10 * len(texts))


def by_keywords(case, index):
    """A long candidate stands where its best part does, and those with no match come last."""
    ranked = [*(hit.source for hit in index(case.query)), *case.texts]
    return case.ndcg(sorted(range(len(case.texts)), key=lambda n: ranked.index(case.texts[n])))


def by_chance(case):
    """The expected nDCG of a random order."""
    return ndcg([statistics.fmean(case.grades or [0])] * len(case.grades), case.grades)
