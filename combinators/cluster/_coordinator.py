"""The coordinator: queues each subtree once its inputs are known, and collects the values."""

import asyncio
import logging
import uuid
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, fields
from functools import partial
from typing import Any, TypeVar

from agent_turn import Usage, UsageError
from agent_turn.extend import Allowance, lend_limits, progress, shared_trace
from combinators._schedule import Fork, evaluate
from combinators._tree import Node
from combinators.cluster._messages import Item, Job, Join, Outcome, Unit, Value, WorkerError
from combinators.cluster._stored import StoredRun
from combinators.cluster._submission import Submission
from combinators.cluster._units import Piece

T = TypeVar("T")

QUEUED_AT_ONCE = 512
_POLL_SECONDS = 0.05

log = logging.getLogger("agent_turn")


async def in_thread(call: Callable[..., T], *args: Any) -> T:
    """A write that has begun ends before a cancellation goes on, so that it can be undone."""
    task = asyncio.ensure_future(asyncio.to_thread(call, *args))
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.gather(task, return_exceptions=True)


async def coordinate(submission: Submission, url: str, run_id: str | None, patience: float) -> Any:
    """The value of the fold. A run with no id is purged however it ends."""
    async with lend_limits() as allowance:
        with closing(await in_thread(StoredRun, url, run_id or uuid.uuid4().hex)) as stored:

            async def attach(trace: str) -> str:
                return await in_thread(stored.attach, submission.fingerprint, trace, allowance)

            try:
                async with shared_trace(submission.name, attach):
                    job = submission.job(stored.id, (await in_thread(stored.row)).attempt)
                    coordinator = _Coordinator(stored, job, submission, allowance, patience)
                    return submission.conclude(await coordinator.value(submission.pieces()))
            finally:
                if run_id is None:
                    await in_thread(stored.purge)


class _Coordinator:
    def __init__(
        self,
        stored: StoredRun,
        job: Job,
        submission: Submission,
        allowance: Allowance,
        patience: float,
    ) -> None:
        self._stored, self._job = stored, job
        self._queue, self._items = submission.jobs.queue, submission.items
        self._allowance, self._patience = allowance, patience
        self._awaited: dict[str, Any] = {}  # Each unit's status once it has ended.
        self._writing = asyncio.Lock()  # So that units join the queue from left to right.
        self._polled: asyncio.Event | None = None
        self._usage = Usage()

    async def value(self, root: Piece) -> Value:
        try:
            await self._until_workers()
            value: Value = await evaluate(partial(self._visit, root), QUEUED_AT_ONCE)
        except BaseException:
            await in_thread(self._stored.stop)
            raise
        finally:
            await self._roll_up()
        return value

    async def _visit(self, piece: Piece) -> Fork:
        jobs = [partial(self._visit, needed) for needed in piece.needs()]
        return Fork(jobs, partial(self._solve, piece))

    async def _solve(self, piece: Piece, values: list[Value]) -> Value:
        job = self._job  # After an edit, units are done again, from the stored replies.
        id = f"{job.run}/{job.attempt}/{job.source[:12]}/{piece.start}-{piece.stop}"
        async with self._writing:
            await in_thread(self._stored.enqueue, self._queue, id, self._unit(piece, values))
        self._awaited[id] = None
        while not self._awaited[id]:
            await self._poll()
        status = self._awaited.pop(id)
        if status.status != "SUCCESS":
            raise WorkerError(f"The unit {id} ended as {status.status}: {status.error}")
        outcome, report = Outcome.model_validate_json(status.output), progress()
        if outcome.failure:
            raise outcome.failure.error()
        assert outcome.value
        report.missing.update({index: each.error() for index, each in outcome.missing.items()})
        report.advance(done=outcome.calls, total=-outcome.uncalled, depth=outcome.value.depth)
        for _ in range(outcome.cache_hits):
            report.hit_cache()
        return outcome.value

    def _unit(self, piece: Piece, values: list[Value]) -> Unit:
        inputs = iter(values)

        def message(step: Any) -> Item | Value | Join:
            if isinstance(step, Node):
                return Join(
                    parts=len(step.children), start=step.start, stop=step.stop, level=step.level
                )
            if isinstance(step, Piece):
                return next(inputs)
            data = self._items[step]
            return Value(data=None, depth=0) if data is None else Item(index=step, data=data)

        return Unit(job=self._job, steps=list(map(message, piece.steps)))

    async def _poll(self) -> None:
        """One query for all the units that wait. Whoever finds another at it waits for that one."""
        if self._polled:
            await self._polled.wait()
            return
        self._polled = polled = asyncio.Event()
        try:
            await asyncio.sleep(_POLL_SECONDS)
            waiting = [id for id, status in self._awaited.items() if not status]
            for status in await in_thread(self._stored.ended, waiting):
                self._awaited[status.workflow_id] = status
            await self._roll_up()
            await self._until_workers()
        finally:
            self._polled = None
            polled.set()

    async def _until_workers(self) -> None:
        waited = 0.0
        while not await in_thread(self._stored.has_workers, self._queue):
            file = self._queue.partition(":")[2]
            message = f"No worker is running. Start one: agent-turn worker {file} --database URL"
            if waited >= self._patience:
                raise UsageError(message)
            if waited == 5:
                log.warning(message)
            await asyncio.sleep(0.25)
            waited += 0.25

    async def _roll_up(self) -> None:
        row = await in_thread(self._stored.row)
        now = {field.name: getattr(row, field.name) for field in fields(Usage)}
        before, self._usage = asdict(self._usage), Usage(**now)
        if now != before:
            more = {name: None if n is None else n - before[name] for name, n in now.items()}
            progress().spend(Usage(**more))  # type: ignore[arg-type]
        self._allowance.requests, self._allowance.spent = row.requests, row.spent
