"""Research as a hylomorphism: unfold a question into searches, and fold their findings back up."""

import asyncio
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Unpack

from agent_turn import InputError, Model, Plan, Run, TurnOptions, UsageError, workflow
from agent_turn.extend import Recipe, Steps, plan_request, require_count, resolve_model
from combinators import Combiner, Expander, combiner, expander, hylo, pmap
from combinators.documents import Document
from combinators.extend import ABSENT, check_documents
from combinators.recipes._research.answer import Answer
from combinators.recipes._research.conclude import conclude
from combinators.recipes._research.index import KeywordIndex
from combinators.recipes._research.notes import (
    PAGE_CHARACTERS,
    Notes,
    notes_of_at_most,
    pages,
    reader,
)
from combinators.recipes._research.retrieve import Retriever, excerpts
from combinators.recipes._research.topics import Search, Topic, key, split

LONGEST_QUESTION = 4000
MAX_SEARCHES = 1000
LIKELY_FINDINGS = 4
"""Of one search, for a plan."""

_UNPLANNED = (
    "The searches are found by running. This is a full tree, in which each search returns one "
    "request's worth of text and nothing is cached."
)
_UNSEEN = "The retriever may return any amount of text and make requests, so the cost is not known."


def research(
    question: str,
    *,
    retrieve: Retriever,
    breadth: int = 3,
    depth: int = 2,
    max_results: int = 10,
    max_findings: int = 12,
    merge_model: Model | str | None = None,
    **options: Unpack[TurnOptions],
) -> Run[Answer]:
    """Answer `question` from what `retrieve(query)` returns, and cite only that.

    The model splits the question into narrower queries, and each query is searched, the question
    too. Queries that differ only in case, spacing or closing punctuation are searched once. The
    model notes findings in the results, and the hylo's finish joins those that make the same claim
    and keeps the ones that matter most. A last request writes the summary, and compares up to four
    quotes of each finding for agreement and conflict.

    `plan()` estimates a full tree with one read for each search, and cannot see the cache. It gives
    a cost only with a `KeywordIndex`, since another retriever may return any amount of text.

    Args:
        question: What to find out, in up to 4,000 characters.
        retrieve: A function from a query to results, best first, such as a `KeywordIndex`. It may
            be async or a generator, and a plain function runs in a thread. Several calls can be
            under way at once, and an error in one fails the run. A `Document` that it returns is
            cited by its source, an `Excerpt` by its place in the whole document, and a string as
            "text" and a hash of it.
        breadth: The most searches into which the question, or a search, is split.
        depth: How often to split. With 0, only the question itself is searched. A `breadth` and
            `depth` that could make over 1,000 searches are refused.
        max_results: How many results of each search are read. Each is read in full, at up to
            8,000 characters a request.
        max_findings: The most findings in the answer. The others are in `Answer.minor`.
        merge_model: A stronger model that splits the question, groups and concludes. `model` then
            only reads the results.
        options: A turn's options, for every turn. `name` and `on_event` go to the whole run.
    """
    if not isinstance(question, str) or not question.strip():
        raise InputError("There is no question: pass it as a string.")
    if len(question) > LONGEST_QUESTION:
        raise InputError(
            f"Every prompt holds the question: keep it to {LONGEST_QUESTION:,} characters."
        )
    check_documents(Document(text=question, source="The question"))
    if not callable(retrieve):
        raise UsageError(
            "retrieve must be a function from a query to documents, such as "
            f"KeywordIndex.of_folder(path), not a {type(retrieve).__name__}."
        )
    require_count("breadth", breadth, 1)
    require_count("depth", depth, 0)
    if any(total > MAX_SEARCHES for total in accumulate(breadth**n for n in range(depth + 1))):
        raise UsageError(f"That could make over {MAX_SEARCHES:,} searches. Lower breadth or depth.")
    require_count("max_results", max_results, 1)
    require_count("max_findings", max_findings, 1)
    recipe = Recipe("research", options, merge_model)
    recipe.require_model()
    options = recipe.merge_options
    expand = expander(Search, max_children=breadth, max_depth=depth, **options | {"name": "expand"})
    merge = combiner(notes_of_at_most(max_findings), **options | {"name": "finish"})
    job = _Job(question.strip(), retrieve, expand, merge, max_results, max_findings, recipe)
    return recipe.as_run(job.run, job.plan)


@dataclass(frozen=True)
class _Job:
    question: str
    retrieve: Retriever
    expand: Expander[Search]
    merge: Combiner[Notes]
    max_results: int
    max_findings: int
    recipe: Recipe
    searches: Steps = field(default_factory=Steps)
    """Apart from the recipe's own steps, whose latest gives `run.parts`."""

    async def run(self) -> Answer:
        seed, decompose = Topic(query=self.question), partial(split, self.expand)
        grow = partial(hylo, seed, decompose, self.merge, leaf=self._search_once)
        notes = await self.recipe.step("hylo", grow)
        return await conclude(self.question, notes, self.recipe.merge_options)

    def plan(self) -> Plan:
        breadth, depth = self.expand.max_children, self.expand.max_depth
        splits = sum(breadth**level for level in range(depth))
        searches = splits + breadth**depth
        notes = 200 * self.max_findings
        reading = resolve_model(self.recipe.options.get("model"))
        merging = resolve_model(self.recipe.merge_options.get("model"))
        steps = [  # The model, how many requests, and the characters that each reads and writes.
            (merging, splits, 1000, 80 * breadth),
            (reading, searches, PAGE_CHARACTERS + 1000, 800),
            (merging, 1, 4 * notes + 2000, 1500),
        ]
        asked = len(self.question)
        plan = Plan(unknown=(_UNPLANNED,))
        if not isinstance(self.retrieve, KeywordIndex):
            plan += Plan(cost=None, unknown=(_UNSEEN,))
        for model, count, reads, writes in steps:
            together = plan_request(model, count * (reads + asked), count * writes)
            plan += replace(together, calls=count, requests=count)
        plan += self.merge.plan_finish(ABSENT, LIKELY_FINDINGS * searches, {})
        # A merge is a call too, and so is finding that a search is a leaf, with no request.
        return replace(plan, calls=plan.calls + splits + searches, depth=2 * depth + 4)

    def _search_once(self, topic: Topic) -> Run[Notes]:
        """Branches that cannot see each other may reach the same query. They share its run."""
        search = partial(self._search, topic.query)
        return self.searches(key(topic.query), lambda: workflow("search", search))

    async def _search(self, query: str) -> Notes:
        found = await excerpts(self.retrieve, query, self.max_results)
        shown = await asyncio.to_thread(pages, self.question, query, found)
        read = partial(pmap, shown, reader(self.recipe.options), name="read pages")
        noted = await self.searches(("read", key(query)), read)
        return self.merge.type(
            findings=[note for page in noted for note in page.findings],
            searches=[query],
            retrieved=[one.source for one in found if one.text.strip()],
        )
