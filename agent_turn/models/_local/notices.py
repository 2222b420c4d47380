"""Telling someone at a terminal what a long start is doing.

Every notice is a whole line, which the live view prints above itself. A bar would draw over it.
"""

import sys
from time import monotonic


def tell(text: str) -> None:
    stream = getattr(sys.stderr, "rich_proxied_file", sys.stderr)  # The live view wraps it.
    if stream and not stream.closed and stream.isatty():
        sys.stderr.write("".join(c if c.isprintable() else "?" for c in text) + "\n")


class Reminders:
    """Says at once what has begun, and then how far it is, at most every so many seconds."""

    def __init__(self, task: str, seconds: float) -> None:
        self._task, self._seconds = task, seconds
        self._began = self._told = monotonic()
        tell(f"{task}.")

    def tell(self, progress: str = "") -> None:
        if (now := monotonic()) - self._told >= self._seconds:
            self._told = now
            tell(f"{self._task}: {progress or f'{now - self._began:.0f} s so far'}.")


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.{1 if size >= 1e9 else 2}f} GB"
