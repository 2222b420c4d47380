"""Telling the user how the input was read, and what was left out."""

from collections.abc import Callable, Sequence

Notify = Callable[[str], None]


def some(names: Sequence[str], most: int = 10) -> str:
    """As in `a, b, c and 12 more`, on one line."""
    listed = ", ".join(names[:most]).replace("\n", " ")
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed
