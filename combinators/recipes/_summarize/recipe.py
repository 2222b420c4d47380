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
    """Summarize any amount of text as an overview and a few points that cite their sentences.

    One request reads each chunk, and a fold merges the results, so no prompt grows with the text.
    In prose, a last request for each point chooses its quotes and words it again from them, and
    one more writes the overview. The points in `Summary.minor` get no such check.

    Prompts hold no offsets or file names. With the cache on, an edit therefore repeats only the
    chunks near it (or all those under a heading that it changes), the merges above them and the
    points that change.

    `plan()` counts the reads and merges, and sees which are cached. Until all of them are, it
    allows a last request for as many points as there can be. It cannot foresee the second request
    that a prose merge makes if the model leaves a group without wording.

    Args:
        documents: A string, a `Document`, or several of either. Each needs a source of its own.
        focus: A subject or a question, of up to 4,000 characters. The whole text is still read,
            but only what bears on the focus is summarized. If nothing does, the summary has no
            points and its overview says so.
        quotes: If true, the model chooses sentences and writes nothing. Each point is a sentence
            of the source, and the overview is one of the points. This suits small models.
        max_points: The most points in the summary.
        chunk_size: The most characters that one request reads. The default is 3,000. With
            `quotes` it is 1,500 for a text of up to 15,000, because a chunk gives only one point.
        keep: Hold every partial summary, so that `Result.tree` can say `why` and what was `lost`.
            The tree's items are the chunks, and it holds the points as they were before their
            last request.
        merge_model: A stronger model that merges, checks the points and writes the overview.
            `model` then only reads the chunks.
        options: A turn's options, for every turn. `name` and `on_event` go to the whole run.

    Raises:
        InputError: There is no text, or two documents have the same source.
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
            return plan.then(support.plan(plan.known[0]))
        return plan.then(support.guess(min(max_points, style.per_chunk * len(chunks))))

    return recipe.as_run(body, plan)


def _check_focus(focus: object) -> str:
    if not isinstance(focus, str) or not focus.strip():
        raise InputError("focus must be a subject or a question, as a string. Or leave it out.")
    if len(focus) > LONGEST_FOCUS:
        raise InputError(f"Most prompts hold the focus: keep it to {LONGEST_FOCUS:,} characters.")
    return check_document(Document(text=focus.strip(), source="The focus")).text
