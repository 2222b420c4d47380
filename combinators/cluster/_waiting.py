"""Waiting for the database from an event loop."""

import asyncio
from collections.abc import Awaitable, Callable


class Poll:
    """Lets many tasks wait for changes in the database, with one query at a time for them all.

    Args:
        seconds: The pause before each query.
        look: Makes the query, and stores what it finds where the tasks' conditions read it.
    """

    def __init__(self, seconds: float, look: Callable[[], Awaitable[None]]) -> None:
        self._seconds, self._look = seconds, look
        self._looked: asyncio.Event | None = None

    async def until(self, condition: Callable[[], object]) -> None:
        """Return once `condition()` is true. It is checked now, and again after each query."""
        while not condition():
            if self._looked:
                await self._looked.wait()
                continue
            self._looked = looked = asyncio.Event()
            try:
                await asyncio.sleep(self._seconds)
                await self._look()
            finally:
                self._looked = None
                looked.set()
