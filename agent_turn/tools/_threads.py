"""Blocking calls, kept off the event loop and out of its default executor, which litellm needs."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")

abandoned: ContextVar[threading.Event] = ContextVar("agent_turn.abandoned")
"""Set once nobody waits for this thread's result. Python cannot stop a thread, but it can look."""


async def in_thread(call: Callable[[], T]) -> T:
    """Await `call()`, which sees the caller's context. A cancellation does not wait for it."""
    unwanted = threading.Event()

    def run() -> T:
        abandoned.set(unwanted)
        try:
            return call()
        except StopIteration as error:  # A future cannot carry it, and would never finish.
            raise RuntimeError("The function raised StopIteration.") from error

    # In a shared pool, tools that wait for nested turns could take every thread from their tools.
    executor = ThreadPoolExecutor(1, "agent-turn-tool")
    try:
        return await asyncio.wrap_future(executor.submit(copy_context().run, run))
    finally:
        unwanted.set()
        executor.shutdown(wait=False)
