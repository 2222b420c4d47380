"""Documents as short passages, in batches whose boundaries follow their content."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from combinators.documents._chunk import excerpts
from combinators.documents._document import Document, Excerpt, Span
from combinators.recipes._shared import batches as _batches

BATCH_CHARACTERS = 8000
BATCH_PASSAGES = 24


class Passage(BaseModel):
    """A stable tree sees only its words, since an edit moves every later offset."""

    span: Span = Field(exclude=True)
    quote: str = Field(exclude=True)
    words: str
    """The quote as a prompt shows it, after its heading and its table's header."""


def batches(documents: Sequence[Document], size: int) -> list[Sequence[Passage]]:
    """Every passage of at most `size` characters, in order. Short documents share a batch."""
    passages = [_passage(one) for document in documents for one in excerpts(document, size)]
    return _batches.batches(
        passages, lambda one: one.words, most=BATCH_PASSAGES, characters=BATCH_CHARACTERS
    )


def _passage(excerpt: Excerpt) -> Passage:
    span = Span(source=excerpt.source, start=excerpt.start, end=excerpt.start + len(excerpt.text))
    heading = excerpt.heading and f"[{excerpt.heading}]"
    words = " ".join(filter(None, [heading, excerpt.table_header, excerpt.text]))
    return Passage(span=span, quote=excerpt.text, words=words)
