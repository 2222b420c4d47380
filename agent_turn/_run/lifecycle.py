"""How a run starts, is cancelled and ends, together with its children."""

import asyncio
import threading
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Generic, TypeVar

from agent_turn._errors import AgentTurnError, RunCancelled, UsageError
from agent_turn._run import spans
from agent_turn._run.job import Call, Job, Outcome
from agent_turn._run.journal import current_position
from agent_turn._run.outage import Healths
from agent_turn._run.progress import Progress
from agent_turn._run.scope import Scope, current_scope, scope_here
from agent_turn._snapshot import Status
from agent_turn._threads import background_loop, outlast, running_loop, signal

T = TypeVar("T")

current_run: ContextVar["Lifecycle[Any] | None"] = ContextVar("agent_turn.run", default=None)
_family = threading.RLock()  # Guards who has started and whose child it is.


class Lifecycle(Generic[T]):
    """The inside of a `Run`, which adds all that a user calls."""

    def __init__(self, operation: spans.Operation, job: Job[T]) -> None:
        self._operation = operation
        self._job: Job[T] | None = job
        self._scope = scope_here()
        self._progress = Progress(operation.name)
        self._parent: Lifecycle[Any] | None = None
        self._children: set[Lifecycle[Any]] = set()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._task: asyncio.Task[None] | None = None
        self._ended = signal()
        self._outcome: Outcome[Any] = Outcome(None)
        self._error: BaseException | None = None
        self._closed = False  # It takes no more children and cannot start.
        self._cancelling = False
        self._noticed = False  # Its outcome reached the caller.

    def _start(self, loop: asyncio.AbstractEventLoop) -> None:
        parent = current_run.get()
        with _family:
            if self._loop or self._closed:
                return
            if parent and parent._closed:
                self._noticed = True
                raise UsageError(
                    f"{self._operation.name} would outlive {parent._operation.name}, the run it "
                    "was started in. Await it before that run returns."
                )
            if parent:
                parent._children.add(self)
                self._parent = parent
                self._progress.begin_under(parent._progress)
            above = parent._progress.journal if parent else None
            self._progress.journal.open(above, current_position.get())
            self._loop = loop
            schedule = loop.call_soon if loop is running_loop() else loop.call_soon_threadsafe
            schedule(self._launch, self._scope.started_in(scope_here()))

    def _launch(self, scope: Scope) -> None:
        current_run.set(self)
        current_position.set(None)
        if not (scope.healths or self._operation.is_turn):
            scope = replace(scope, healths=Healths())
        current_scope.set(scope)
        self._task = asyncio.create_task(self._main(), name=self._operation.name)
        self._task.add_done_callback(lambda task: self._finish(task.cancelled()))

    async def _main(self) -> None:
        job = self._job
        assert job
        self._progress.set_status("running")
        try:
            with spans.of_run(self._operation, self._progress):
                try:
                    self._outcome = await job.run()
                except BaseException:
                    self._outcome = job.so_far()
                    raise
                finally:
                    self._progress.skip({self._ended: len(self._outcome.missing)})
                    await self._end_children()
        except asyncio.CancelledError as error:
            if self._task and self._task.cancelling():
                raise
            self._error = RunCancelled(
                f"Something that {self._operation.name} awaited was cancelled."
            )
            self._error.__cause__ = error
        except BaseException as error:  # SystemExit too: it belongs to the awaiter, not the loop.
            self._error = error

    async def _end_children(self) -> None:
        with _family:
            self._closed = True
            children = list(self._children)
        for child in children:
            child._request_cancel()
        for child in children:
            await outlast(child._ended)

    def _request_cancel(self) -> None:
        with _family:
            if self._cancelling or self._closed:
                return
            self._cancelling = True
            if self._loop:
                self._loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())
                return
            self._closed = True
        self._finish(cancelled=True)

    def _finish(self, cancelled: bool) -> None:
        stopped = cancelled or self._error is not None
        status: Status = "incomplete" if self._progress.skips else "succeeded"
        if stopped:
            status = "cancelled" if self._error is None else "failed"
        self._progress.close(status, self._error)  # While the parent still waits for us.
        with _family:
            self._closed = True
            if self._parent:
                self._parent._children.discard(self)
        self._task = None
        if not stopped or isinstance(self._job, Call):
            self._job = None  # A kept handle must not keep the input alive for nothing.
        if cancelled:
            self._outcome = replace(self._outcome, value=None)
        self._progress.set_status(status)
        if self._error is not None and not (self._parent or self._operation.is_turn):
            self._note_paid_work(self._error)
        if isinstance(self._error, AgentTurnError):
            self._error.telemetry = self._progress.snapshot()
        self._ended.set_result(None)

    def _note_paid_work(self, error: BaseException) -> None:
        """Tell whoever reads the error how not to pay for the finished turns again."""
        now, cache = self._progress.snapshot(), self._scope.cache
        if not (now.done and now.usage.output_tokens and isinstance(error, Exception)):
            return
        where = f"They are in {cache!r}" if cache else "Under scope(cache=...) they would be stored"
        resume = " run.parts holds them, and run.resume() does the rest." if self._job else ""
        error.add_note(
            f"{now.done:,} of {now.total:,} calls had finished.{resume} {where}, so that a rerun "
            "pays only for the rest."
        )

    async def _join(self) -> None:
        self._start(running_loop() or background_loop())
        try:
            await asyncio.wrap_future(self._ended)
        except asyncio.CancelledError:
            await self._abandon()
            raise

    async def _abandon(self) -> None:
        self._noticed = True
        self._request_cancel()
        await outlast(self._ended)
