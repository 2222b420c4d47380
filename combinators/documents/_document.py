"""Texts, and places in them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from agent_turn import InputError
from combinators._items import frames


# The docstrings of these two classes go into any schema that holds them, and so into cache keys.
# Those of their fields do not.
class Span(BaseModel):
    """The characters `text[start:end]` of the document named `source`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    source: str
    """The `source` of the Document that is cited. Its `quote(span)` gives the text."""
    start: NonNegativeInt
    """The index of the first character, counted from 0."""
    end: NonNegativeInt
    """The index after the last character, as in a slice."""


class Document(BaseModel):
    """A text, and the name by which spans cite it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    text: str
    """The whole content, in which spans count their characters."""
    source: str = "text"
    """A name such as a path or a URL. Documents that are used together each need their own."""

    def quote(self, span: Span) -> str:
        """The text that `span` cites. Raises InputError if it cites another document."""
        if span.source != self.source:
            raise InputError(f"The span cites {span.source!r}, not {self.source!r}.")
        return self.text[span.start : span.end]

    def line(self, span: Span) -> int:
        """The line on which `span` starts, counted from 1."""
        return self.text.count("\n", 0, span.start) + 1


def check_document(document: object) -> Document:
    """A string or a Document, as a Document. Raises InputError."""
    if isinstance(document, str):
        document = Document(text=document)
    if not isinstance(document, Document):
        raise InputError(f"Expected a string or a Document, not {type(document).__name__}.")
    try:
        document.text.encode()
    except UnicodeEncodeError:
        message = f"{document.source} holds a lone surrogate: decode it again."
        raise InputError(message) from None
    return document


def texts_of_column(given: Any) -> Any:
    """Turn a data frame's column into a list, with "" for blanks. Return other values as given."""
    if frames.is_frame(given):
        raise InputError(
            f"The rows of a {type(given).__name__} are not texts. Pass the column that holds them, "
            'as in frame["text"], or make a Document(text=, source=) of each row.'
        )
    if (cells := frames.contents(given)) is None:
        return given
    return ["" if cell is None else cell for cell in cells]


def check_documents(given: str | Document | Iterable[str | Document]) -> list[Document]:
    """One or more documents, each with its own source. Strings in a list are numbered from 1."""
    given = texts_of_column(given)
    if isinstance(given, str | bytes | Mapping | Document) or not isinstance(given, Iterable):
        return [check_document(given)]
    documents = [
        check_document(Document(text=one, source=f"text {n}") if isinstance(one, str) else one)
        for n, one in enumerate(given, 1)
    ]
    for source, count in Counter(document.source for document in documents).items():
        if count > 1:
            raise InputError(f"{count} documents have the source {source!r}: give each its own.")
    return documents


class Excerpt(BaseModel):
    """A part of a document. A retriever returns one so that citations point into the whole.

    Attributes:
        text: The part itself.
        source: The name of the document.
        start: The position in the document of the part's first character, counted from 0.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    text: str
    source: str
    start: NonNegativeInt = 0


class Citation(Span):
    """A sentence that was retrieved: `quote` is `text[start:end]` of the source."""

    quote: str
