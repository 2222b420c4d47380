"""Summarize any amount of text: read each chunk, then merge the summaries in a stable tree."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Unpack

from agent_turn import InputError, Plan, Run, TurnOptions
from agent_turn.extend import Recipe, require_count
from combinators import fold
from combinators.documents._chunk import CHUNK_SIZE, excerpts
from combinators.documents._document import Document, Excerpt, check_documents
from combinators.recipes._summarize.prose import Prose
from combinators.recipes._summarize.quotes import Quotes
from combinators.recipes._summarize.summary import Summary


def summarize(
    documents: str | Document | Iterable[str | Document],
    *,
    quotes: bool = False,
    max_points: int = 12,
    chunk_size: int | None = None,
    keep: bool = False,
    **options: Unpack[TurnOptions],
) -> Run[Summary]:
    """One summary of all the documents, in which every point cites spans of them.

    Args:
        documents: A string, a `Document`, or several of either. No text is an InputError.
        quotes: The model only chooses: the overview and each point are sentences of the source.
            This suits small models.
        max_points: The most points in the summary.
        chunk_size: How many characters one request reads.
        keep: Hold every partial summary, so that `Result.tree` can say `why` and what was `lost`.
        options: A turn's options, for every turn. `name` and `on_event` go to the whole run.
    """
    checked = check_documents(documents)
    if not any(document.text.strip() for document in checked):
        raise InputError("There is no text to summarize.")
    if chunk_size is None:
        chunk_size = _size_for_quotes(checked) if quotes else CHUNK_SIZE
    require_count("chunk_size", chunk_size, 1)
    require_count("max_points", max_points, 1)
    recipe = Recipe("summarize", options)
    recipe.require_model()
    style = (Quotes if quotes else Prose)(max_points, recipe.options)

    def folded(passages: list[Excerpt]) -> Run[Any]:
        read, fan_in = style.read, style.fan_in
        return fold(passages, style.merge, leaf=read, fan_in=fan_in, shape="stable", keep=keep)

    async def body() -> Summary:
        passages = await asyncio.to_thread(excerpts, checked, chunk_size)
        return style.finish(await recipe.step("fold", lambda: folded(passages)))

    def plan() -> Plan:
        plan = folded(excerpts(checked, chunk_size)).plan()
        return replace(plan, known=tuple(map(style.finish, plan.known)))

    return recipe.as_run(body, plan)


def _size_for_quotes(documents: list[Document]) -> int:
    """A chunk gives one quote, so cut a short text finer: in steps, which an edit rarely passes."""
    length = sum(len(document.text) for document in documents)
    return CHUNK_SIZE if length > 5 * CHUNK_SIZE else CHUNK_SIZE // 2
