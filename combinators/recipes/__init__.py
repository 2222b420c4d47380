"""Whole jobs built on the combinators. A model picks passages, and code cites them."""

from combinators.recipes._chunk import chunk
from combinators.recipes._document import Document, Span
from combinators.recipes._search import Match, search
from combinators.recipes._sort import sort, top_k
from combinators.recipes._summarize import summarize
from combinators.recipes._summary import Point, Summary

__all__ = [
    "Document",
    "Match",
    "Point",
    "Span",
    "Summary",
    "chunk",
    "search",
    "sort",
    "summarize",
    "top_k",
]
