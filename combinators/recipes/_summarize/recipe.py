"""Summarize any amount of text: read each chunk, then merge the summaries in a stable tree."""

import asyncio
from collections.abc import Iterable
from typing import Any, Unpack

from agent_turn import InputError, Model, Plan, Run, TurnOptions
from agent_turn._turn.recipe import Steps
from agent_turn.extend import Recipe, require_count
from combinators import fold
from combinators.documents._chunk import CHUNK_SIZE, excerpts
from combinators.documents._document import Document, Excerpt, check_document, check_documents
from combinators.recipes._shared.plans import then
from combinators.recipes._summarize.prose import Prose
from combinators.recipes._summarize.quotes import Quotes
from combinators.recipes._summarize.summary import Summary
from combinators.recipes._summarize.support import Support

LONGEST_FOCUS = 4000


def summarize(
    documents: str | Document | Iterable[str | Document],
    *,
    focus: str | None = None,
    quotes: bool = False,
    max_points: int = 12,
    chunk_size: int | None = None,
    keep: bool = False,
    merge_model: Model | str | None = None,
    **options: Unpack[TurnOptions],
) -> Run[Summary]:
    """One summary of all the documents, in which every point cites spans of them.

    Args:
        documents: A string, a `Document`, or several of either. No text is an InputError.
        focus: A subject or a question. Only what bears on it is summarized, and if nothing does,
            the summary has no points and says so.
        quotes: The model only chooses: the overview and each point are sentences of the source.
            This suits small models.
        max_points: The most points in the summary.
        chunk_size: How many characters one request reads.
        keep: Hold every partial summary, so that `Result.tree` can say `why` and what was `lost`.
        merge_model: Merges, checks the points and writes the overview. `model` then only reads.
        options: A turn's options, for every turn. `name` and `on_event` go to the whole run.
    """
    checked = check_documents(documents)
    if not any(document.text.strip() for document in checked):
        raise InputError("There is no text to summarize.")
    if focus is not None:
        focus = _check_focus(focus)
    length = sum(len(document.text) for document in checked)
    if chunk_size is None:
        # A chunk gives one quote, so cut a short text finer: in a step that an edit rarely passes.
        chunk_size = CHUNK_SIZE // 2 if quotes and length <= 5 * CHUNK_SIZE else CHUNK_SIZE
    require_count("chunk_size", chunk_size, 1)
    require_count("max_points", max_points, 1)
    recipe = Recipe("summarize", options, merge_model)
    recipe.require_model()
    style: Quotes | Prose
    if quotes:
        style = Quotes(max_points, focus, recipe.options, recipe.merge_options)
    else:
        style = Prose(
            max_points, focus, length <= 2 * chunk_size, recipe.options, recipe.merge_options
        )
    last_steps = Steps()  # Apart from the recipe's own, whose latest gives the result's tree.

    def folded(chunks: list[Excerpt]) -> Run[Any]:
        read, fan_in = style.read, style.fan_in
        return fold(chunks, style.merge, leaf=read, fan_in=fan_in, shape="stable", keep=keep)

    async def body() -> Summary:
        chunks = await asyncio.to_thread(excerpts, checked, chunk_size)
        root = await recipe.step("fold", lambda: folded(chunks))
        if isinstance(root, Summary):
            return root
        return await Support(chunks, max_points, recipe.merge_options).summary(root, last_steps)

    def plan() -> Plan:
        plan = folded(chunks := excerpts(checked, chunk_size)).plan()
        if isinstance(style, Quotes):
            return plan
        support = Support(chunks, max_points, recipe.merge_options)
        if plan.known:
            return then(plan, support.plan(plan.known[0]))
        return then(plan, support.guess(min(max_points, style.per_chunk * len(chunks))))

    return recipe.as_run(body, plan)


def _check_focus(focus: object) -> str:
    if not isinstance(focus, str) or not focus.strip():
        raise InputError("focus must be a subject or a question, as a string. Or leave it out.")
    if len(focus) > LONGEST_FOCUS:
        raise InputError(f"Most prompts hold the focus: keep it to {LONGEST_FOCUS:,} characters.")
    return check_document(Document(text=focus.strip(), source="The focus")).text
