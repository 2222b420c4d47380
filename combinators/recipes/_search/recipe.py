"""Search by reading: every passage is shown to the model, and a fold keeps the best few.

One request reads each batch of passages, and says what the best of them give in answer. An answer
that is not in its passage's words may come from the model's memory, so a short request reads a few
passages again. If that pick is doubtful too, a last request scores the passage alone. Each merge
then ranks its parts' picks, as `sort` ranks a window.
"""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Unpack

from pydantic import BaseModel

from agent_turn import InputError, Model, Plan, Run, TurnOptions
from agent_turn.extend import Recipe, require_count
from combinators import fold
from combinators.documents._document import Document, Span, check_documents
from combinators.documents._lines import one_line
from combinators.recipes._search.passages import Passage, batches
from combinators.recipes._search.picks import ask_picks, picked, shortlist
from combinators.recipes._shared.scores import ask_scores, best_first, score_input, score_turn

PASSAGE_SIZE = 500
PLANNED_BATCHES = 300
IN_PART = 50
"""The score of a passage that answers in part."""
MERGE_CHARACTERS = 16_000
"""About what one merge should show, which fits the context of a small model."""

_SAMPLED = "Tokens and cached calls are estimated from a sample of the text."
_CHECKS = "A pick whose answer is not in the passage's words takes one or two short requests."
_MERGES = (
    "Merges count as full and not cached, though one with nothing to compare makes no request."
)


class Match(Span):
    """A passage that bears on the query. `quote` is `text[start:end]`; `why` is the model's."""

    quote: str
    """The passage, copied from the source by code."""
    why: str
    """What the model says that the passage gives in answer. It can be partly invented."""


def search(
    documents: str | Document | Iterable[str | Document],
    query: str,
    k: int = 5,
    *,
    passage_size: int = PASSAGE_SIZE,
    merge_model: Model | str | None = None,
    **options: Unpack[TurnOptions],
) -> Run[list[Match]]:
    """The `k` passages that best answer `query`, best first; fewer if fewer are relevant.

    There is no index: the model reads every passage, and code copies the quotes. One request
    reads up to 24 passages and 8,000 characters. With the cache on, an edit repeats only the
    requests near it and the merges above them.

    `plan()` counts a request for every merge, though some need none. It leaves out the one or two
    short requests that check a doubtful pick.

    Args:
        documents: A string, a `Document`, or several of either. Each needs a source of its own.
            If there is no text, the result is empty and no request is made.
        query: What to look for.
        k: The most matches. A merge may show `2 * k` passages or more, and raises
            ContextOverflow if they do not fit the model's context.
        passage_size: The longest passage, in characters. A passage is whole sentences, unless one
            is too long. Merges see it without its neighbours, so raise this for more context.
        merge_model: A stronger model that ranks the picks. `model` then only reads and picks.
        options: A turn's options, for every turn. `name` and `on_event` go to the whole run.
    """
    checked = check_documents(documents)
    if not isinstance(query, str) or not query.strip():
        raise InputError("query must be a string that says what to look for.")
    require_count("k", k, 1)
    require_count("passage_size", passage_size, 1)
    recipe = Recipe("search", options, merge_model)
    recipe.require_model()
    job = _Search(checked, query, k, passage_size, recipe)
    return recipe.as_run(job.run, job.plan)


@dataclass(frozen=True)
class _Search:
    documents: list[Document]
    query: str
    k: int
    size: int
    recipe: Recipe

    async def run(self) -> list[Match]:
        leaves = await asyncio.to_thread(batches, self.documents, self.size)
        return await self.recipe.step("fold", lambda: self._fold(leaves))

    def plan(self) -> Plan:
        leaves = batches(self.documents, self.size)
        tree = self._fold(leaves).plan()
        plan = self._plan_reading(leaves)
        if merges := tree.calls - len(leaves):
            parts = round((tree.calls - 1) / merges)
            sample = [passage.words for batch in leaves for passage in batch][: parts * self.k]
            merge = self._rank(sample, {"cache": False}).plan() + Plan(unknown=(_MERGES,))
            plan = sum([merge] * merges, plan)
        return replace(plan, depth=tree.depth)

    def _plan_reading(self, leaves: list[Sequence[Passage]]) -> Plan:
        """Planning builds each request and looks it up in the cache, so a long text is sampled."""
        step = -(-len(leaves) // PLANNED_BATCHES) or 1
        runs = (leaves[start : start + step] for start in range(0, len(leaves), step))
        plans = (plan for run in runs for plan in [self._pick(run[0]).plan()] * len(run))
        return sum(plans, Plan(unknown=(_CHECKS,) * bool(leaves) + (_SAMPLED,) * (step > 1)))

    def _fold(self, leaves: list[Sequence[Passage]]) -> Run[list[Match]]:
        fan_in = min(8, max(2, MERGE_CHARACTERS // (self.k * self.size)))
        nothing: list[Match] = []
        return fold(
            leaves, self._merge, leaf=self._read, empty=nothing, fan_in=fan_in, shape="stable"
        )

    async def _read(self, batch: Sequence[Passage]) -> list[Match]:
        picks = picked(await self._pick(batch), batch)
        if doubts := [pick for pick in picks if pick.is_doubtful]:
            few = shortlist(batch, self.query, doubts)
            if len(few) < len(batch):
                sure = [pick for pick in picks if not pick.is_doubtful]
                again = picked(await self._pick(few), few)
                had = [pick.passage for pick in sure]
                picks = [*sure, *(pick for pick in again if pick.passage not in had)][: self.k]
        return [
            Match(**dict(passage.span), quote=passage.quote, why=answer)
            for passage, answer, is_doubtful in picks
            if not is_doubtful or await self._answers_alone(passage)
        ]

    async def _answers_alone(self, passage: Passage) -> bool:
        turn = score_turn(self._criterion, {**self.recipe.options, "name": "check"})
        return (await turn(score_input(self._criterion, passage.words))).score >= IN_PART

    async def _merge(self, *parts: list[Match]) -> list[Match]:
        # The parts take turns, so that a tie goes to the match that its own part put higher.
        matches = [match for row in zip_longest(*parts) for match in row if match]
        if sum(map(bool, parts)) < 2:
            return matches
        scores = await self._rank([one_line(match.quote) for match in matches], {})
        return [matches[index] for index in best_first(scores, range(len(matches)))[: self.k]]

    def _pick(self, batch: Sequence[Passage]) -> Run[BaseModel]:
        return ask_picks(batch, self.query, self.k, {**self.recipe.options, "name": "read"})

    def _rank(self, quotes: Sequence[str], more: TurnOptions) -> Run[BaseModel]:
        options: TurnOptions = {**self.recipe.merge_options, **more, "name": "merge"}
        return ask_scores(self._criterion, quotes, options)

    @property
    def _criterion(self) -> str:
        return f"how well the passage answers the query {self.query!r}"
