"""Whole jobs built on the combinators. A model picks passages, and code cites them."""

from combinators.recipes._answer import Answer, Citation, Contradiction, Finding
from combinators.recipes._chunk import chunk
from combinators.recipes._document import Document, Span
from combinators.recipes._index import KeywordIndex
from combinators.recipes._research import research
from combinators.recipes._retrieve import Excerpt, Retriever
from combinators.recipes._search import Match, search
from combinators.recipes._sort import sort, top_k
from combinators.recipes._summarize import summarize
from combinators.recipes._summary import Point, Summary
from combinators.recipes._themes import Theme, Themes, themes

__all__ = [
    "Answer",
    "Citation",
    "Contradiction",
    "Document",
    "Excerpt",
    "Finding",
    "KeywordIndex",
    "Match",
    "Point",
    "Retriever",
    "Span",
    "Summary",
    "Theme",
    "Themes",
    "chunk",
    "research",
    "search",
    "sort",
    "summarize",
    "themes",
    "top_k",
]
