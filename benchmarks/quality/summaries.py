"""`summarize` on Federalist No. 10: how much a leaf writes, and whether quotes support points.

Support is judged by the fact test, which counts shared words. Code uses the same words to offer
quotes, so this flatters the recipe: it finds gross faults, and is no substitute for reading.
"""

import random
from collections.abc import Sequence

from agent_turn import Usage
from combinators._facts.matching import THRESHOLD, share
from combinators.documents import Document, excerpts, read
from combinators.documents._chunk import sentences
from combinators.recipes import Summary, summarize
from combinators.recipes._summarize.prose import Prose

from .scoring import TIMEOUT, Score, Setting

POINTS = 10


async def score(setting: Setting) -> list[Score]:
    [document] = read(setting.file("federalist_10.txt"))
    # The summary then finds these requests in the cache.
    leaf = Prose(POINTS, None, False, {"timeout": TIMEOUT}, {}).read
    leaves = []
    for chunk in excerpts(document):
        await (one := leaf(chunk))
        leaves.append(one.snapshot().usage)
    summary = await (run := summarize(document, max_points=POINTS, timeout=TIMEOUT))
    usage = sum(leaves, run.snapshot().usage)

    cited = [[document.quote(span) for span in point.spans] for point in summary.points]
    scores = [
        *support("summarize", summary, cited, usage),
        *support("chance", summary, any_sentences(document, cited, setting.seed)),
    ]
    # A reply from the cache has no usage.
    if ratios := [one.output_tokens / one.input_tokens for one in leaves if one.input_tokens]:
        scores.append(Score("tokens that a leaf writes for each it reads", "summarize", ratios))
    return scores


def support(
    method: str, summary: Summary, quotes: Sequence[Sequence[str]], usage: Usage | None = None
) -> list[Score]:
    shares = [
        share(point.text, " ".join(own)) for point, own in zip(summary.points, quotes, strict=True)
    ]
    carried = [float(one >= THRESHOLD) for one in shares]
    return [
        Score("points that their quotes carry, by the fact test", method, carried, usage),
        Score("share of a point's words in its quotes", method, shares),
    ]


def any_sentences(document: Document, cited: Sequence[Sequence[str]], seed: int) -> list[list[str]]:
    """As many sentences for each point as it cites, drawn at random."""
    rng = random.Random(seed)
    pool = [document.text[start:end] for start, end in sentences(document.text)]
    return [rng.choices(pool, k=len(own)) for own in cited]
