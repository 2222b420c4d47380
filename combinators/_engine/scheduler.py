"""The scheduler: evaluates a tree of jobs, and knows nothing of models."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

Job = Callable[[], Awaitable[Any]]
"""Gives a value, or a Fork whose value will stand in for it."""

_TIME_SLICE = 0.005


class Fork(NamedTuple):
    """Jobs that may run at once, and the job that takes their values, in order."""

    jobs: Sequence[Job]
    join: Callable[[list[Any]], Awaitable[Any]]


@dataclass(slots=True)
class _Waiting:
    """A fork's values so far, and the place where its own value will go."""

    join: Callable[[list[Any]], Awaitable[Any]]
    values: list[Any]
    pending: int
    parent: "_Waiting | None"
    index: int


async def evaluate(root: Job, cap: int) -> Any:
    """The value of `root`, with at most `cap` jobs under way. A failure cancels the rest.

    Jobs that are ready form a stack. So a join runs as soon as its own jobs end, and otherwise
    the leftmost job goes first, which keeps few values alive. Nothing here recurses.
    """
    ready: list[tuple[Job, _Waiting | None, int]] = [(root, None, 0)]
    workers: set[asyncio.Task[None]] = set()
    outcome: asyncio.Future[tuple[Any, BaseException | None]] = asyncio.Future()
    busy = 0

    def settle(value: Any, parent: _Waiting | None, index: int) -> None:
        if isinstance(value, Fork):
            count = len(value.jobs)
            fork = _Waiting(value.join, [None] * count, count, parent, index)
            ready.extend((value.jobs[i], fork, i) for i in reversed(range(count)))
        elif parent is None:
            return outcome.set_result((value, None))
        else:
            fork = parent
            fork.values[index] = value
            fork.pending -= 1
        if not fork.pending:
            ready.append((partial(fork.join, fork.values), fork.parent, fork.index))
            fork.values = []
        return None

    def hire() -> None:
        nonlocal busy
        busy += 1
        workers.add(worker := asyncio.create_task(work()))
        worker.add_done_callback(workers.discard)

    async def work() -> None:
        nonlocal busy
        rested = time.monotonic()
        try:
            while ready and not outcome.done():
                job, parent, index = ready.pop()
                if ready and busy < cap:
                    hire()
                settle(await job(), parent, index)
                if time.monotonic() - rested > _TIME_SLICE:  # Plain functions never yield.
                    await asyncio.sleep(0)
                    rested = time.monotonic()
        except BaseException as error:
            if not outcome.done():
                outcome.set_result((None, error))
        finally:
            busy -= 1

    hire()
    try:
        value, error = await outcome
    finally:
        for worker in workers:
            worker.cancel()
        while workers:
            with suppress(asyncio.CancelledError):  # A second one must not cut clean-up short.
                await asyncio.wait(workers)
    if error is not None:
        raise error
    return value


async def together(jobs: Sequence[Job], cap: int) -> list[Any]:
    """The value of each job, in order. A failure cancels the rest."""

    async def fork() -> Fork:
        return Fork(jobs, keep)

    async def keep(values: list[Any]) -> list[Any]:
        return values

    values: list[Any] = await evaluate(fork, cap)
    return values
