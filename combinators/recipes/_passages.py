"""Documents as short passages, in batches whose boundaries follow their content."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b

from pydantic import BaseModel, Field

from combinators.recipes._chunk import chunk
from combinators.recipes._document import Document, Span

BATCH_CHARACTERS = 8000
BATCH_PASSAGES = 24


class Passage(BaseModel):
    """A stable tree sees only its words, since an edit moves every later offset."""

    span: Span = Field(exclude=True)
    quote: str = Field(exclude=True)
    words: str
    """The quote on one line, as a prompt shows it."""


def batches(documents: Sequence[Document], size: int) -> list[Sequence[Passage]]:
    """Every passage of at most `size` characters, in order. Short documents share a batch."""
    passages = [
        Passage(span=span, quote=(quote := document.quote(span)), words=" ".join(quote.split()))
        for document in documents
        for span in chunk(document, size)
    ]
    return list(_batches(passages))


def _batches(passages: Sequence[Passage]) -> Iterator[Sequence[Passage]]:
    """Cut at the passage with the least hash until each part fits, so that an edit stays local."""
    hashes = [blake2b(passage.words.encode(), digest_size=8).digest() for passage in passages]
    stack = [(0, len(passages))] if passages else []
    while stack:
        start, stop = stack.pop()
        if _fits(passages[start:stop]):
            yield passages[start:stop]
        else:
            gaps = range(start + 1, stop)
            least = min(hashes[start + 1 : stop])
            cuts = [gap for gap in gaps if hashes[gap] == least]  # Several, where text repeats.
            cut = cuts[len(cuts) // 2]
            stack += [(cut, stop), (start, cut)]


def _fits(batch: Sequence[Passage]) -> bool:
    if len(batch) > BATCH_PASSAGES:
        return False
    return len(batch) == 1 or sum(len(passage.words) for passage in batch) <= BATCH_CHARACTERS
