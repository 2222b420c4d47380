"""Whole jobs built on the combinators. A model picks passages, and code cites them."""

from combinators.recipes._chunk import chunk
from combinators.recipes._document import Document, Span
from combinators.recipes._summarize import summarize
from combinators.recipes._summary import Point, Summary

__all__ = ["Document", "Point", "Span", "Summary", "chunk", "summarize"]
