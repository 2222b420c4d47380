"""The scheduler: evaluates a tree of jobs, and knows nothing of models."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

Job = Callable[[], Awaitable[Any]]

TIME_SLICE = 0.005
"""Plain functions never yield, so after so many seconds of them the event loop gets a turn."""


class Fork:
    """Jobs that may run at once, from `job(0)` to `job(count - 1)`, and the one that joins them."""

    __slots__ = ("begun", "count", "index", "parent", "pending", "values")

    parent: "Fork"
    index: int
    """Together, the place where its own value will go."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.values: list[Any] = [None] * count
        self.begun, self.pending = 0, count

    def job(self, index: int) -> Awaitable[Any]:
        """Gives a value, or a Fork whose value will stand in for it."""
        raise NotImplementedError

    async def join(self, values: list[Any]) -> Any:
        return values


class Waiting(Fork):
    """What a job gives when a `Pool` will work out its value. Until then it takes no slot."""

    __slots__ = ("value",)

    value: Any

    def __init__(self) -> None:
        super().__init__(0)

    async def join(self, values: list[Any]) -> Any:
        return self.value


class Pool(Protocol):
    """Gathers waiting jobs, to do several in one slot."""

    def __bool__(self) -> bool:
        """Whether it has work that nobody has taken."""

    @property
    def is_due(self) -> bool:
        """Whether some of that should go now. The rest waits until no other job is ready."""

    def take(self) -> Awaitable[Sequence[Waiting]]:
        """One piece of work, which gives the jobs that then have their values."""


class _Jobs(Fork):
    def __init__(self, jobs: Sequence[Job]) -> None:
        super().__init__(len(jobs))
        self._jobs = jobs

    def job(self, index: int) -> Awaitable[Any]:
        return self._jobs[index]()


async def evaluate(root: Job, cap: int, pool: Pool | None = None) -> Any:
    """The value of `root`, with at most `cap` jobs under way. A failure cancels the rest.

    Jobs that are ready form a stack. So a join runs as soon as its own jobs end, and otherwise
    the leftmost job goes first, which keeps few values alive. Nothing here recurses.
    """
    top = _Jobs([root])
    ready: list[Fork] = [top]  # Forks with a job that has not begun, or whose join is due.
    workers: set[asyncio.Task[None]] = set()
    outcome: asyncio.Future[tuple[Any, BaseException | None]] = asyncio.Future()
    busy = 0

    def settle(value: Any, parent: Fork, index: int) -> None:
        if isinstance(value, Fork):
            value.parent, value.index = parent, index
            if not isinstance(value, Waiting):
                ready.append(value)
        elif parent is top:
            outcome.set_result((value, None))
        else:
            parent.values[index] = value
            parent.pending -= 1
            if not parent.pending:
                ready.append(parent)

    def hire() -> None:
        """Add a worker, if there is work and a slot for one."""
        nonlocal busy
        if (ready or pool) and busy < cap:
            busy += 1
            workers.add(worker := asyncio.create_task(work()))
            worker.add_done_callback(workers.discard)

    async def work() -> None:
        nonlocal busy
        rested = time.monotonic()
        try:
            while (ready or pool) and not outcome.done():
                if pool and (pool.is_due or not ready):
                    taken = pool.take()
                    hire()
                    ready.extend(reversed(await taken))
                    continue
                index = (fork := ready[-1]).begun
                fork.begun += 1
                if fork.begun >= fork.count:
                    ready.pop()
                hire()
                if index < fork.count:
                    settle(await fork.job(index), fork, index)
                else:
                    values, fork.values = fork.values, []
                    settle(await fork.join(values), fork.parent, fork.index)
                    del values
                if time.monotonic() - rested > TIME_SLICE:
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
        return _Jobs(jobs)

    values: list[Any] = await evaluate(fork, cap)
    return values
