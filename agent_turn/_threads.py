"""Work kept off the caller's event loop: one long-lived loop, blocking calls and slow imports."""

import asyncio
import functools
import importlib
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T")

_starting = threading.Lock()
_importing = threading.Lock()  # Two threads that import overlapping packages can see half of one.
_imported: dict[str, ModuleType] = {}


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def background_loop() -> asyncio.AbstractEventLoop:
    """The process's one background loop, started at first use (and again after a fork)."""
    with _starting:
        return _loop_of(os.getpid())


@functools.cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="agent-turn", daemon=True).start()
    return loop


def signal() -> Future[Any]:
    """A one-time result that any loop or thread can wait for, and that no waiter can cancel."""
    event: Future[Any] = Future()
    event.set_running_or_notify_cancel()
    return event


async def outlast(event: Future[None]) -> None:
    """Wait for `event` through any cancellation, for clean-up that must finish."""
    while not event.done():
        try:
            await asyncio.wrap_future(event)
        except asyncio.CancelledError:
            continue


async def in_background(call: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Await `call()` on the background loop. A cancellation returns once the call has ended."""
    loop, here = background_loop(), asyncio.get_running_loop()
    if loop is here:
        return await call()
    ended = asyncio.Event()  # Every request comes this way, and a `signal` costs more.
    task: asyncio.Task[T]

    def begin() -> None:
        nonlocal task
        task = loop.create_task(call())
        task.add_done_callback(end)

    def end(task: asyncio.Task[T]) -> None:
        if not task.cancelled():
            task.exception()  # Marks it as seen, for a caller that was cancelled meanwhile.
        with suppress(RuntimeError):  # The caller's loop has been closed.
            here.call_soon_threadsafe(ended.set)

    loop.call_soon_threadsafe(begin)
    try:
        await ended.wait()
    except asyncio.CancelledError:
        loop.call_soon_threadsafe(lambda: task.cancel())
        while not ended.is_set():
            with suppress(asyncio.CancelledError):
                await ended.wait()
        raise
    return task.result()


def load(module: str) -> ModuleType:
    """Import a slow module."""
    if module not in _imported:
        with _importing:
            _imported[module] = importlib.import_module(module)
    return _imported[module]


async def preload(module: str) -> ModuleType:
    """Import a slow module without stalling the event loop."""
    return _imported.get(module) or await asyncio.to_thread(load, module)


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
