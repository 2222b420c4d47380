"""Waiting for the database from an event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")


async def in_thread(call: Callable[..., T], *args: Any) -> T:
    """A write that has begun ends before a cancellation goes on, so that it can be undone."""
    task = asyncio.ensure_future(asyncio.to_thread(call, *args))
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.gather(task, return_exceptions=True)


class Poll:
    """One query for all who wait. Whoever finds another at it waits for that one."""

    def __init__(self, seconds: float, look: Callable[[], Awaitable[None]]) -> None:
        self._seconds, self._look = seconds, look
        self._looked: asyncio.Event | None = None

    async def until(self, condition: Callable[[], object]) -> None:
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
