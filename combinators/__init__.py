"""Parallel, ordered combinators over turns and plain functions."""

from combinators._fold import fold

__all__ = ["fold"]
