"""From files to documents, and from documents to excerpts that each fit a prompt.

For example:

    documents = read("contracts/")
    review = await fold(excerpts(documents), Review, leaf=extractor(Review))
"""

from combinators.documents._chunk import chunk, excerpts
from combinators.documents._document import Citation, Document, Excerpt, Location, Span
from combinators.documents._read import ReadOptions, TableRow, read, read_rows

__all__ = [
    "Citation",
    "Document",
    "Excerpt",
    "Location",
    "ReadOptions",
    "Span",
    "TableRow",
    "chunk",
    "excerpts",
    "read",
    "read_rows",
]
