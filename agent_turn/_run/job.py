"""The work that a `Run` does. The run gives it a task, a span and a scope."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from agent_turn._run.plan import Plan

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """What a job gives. Its fields are those of `Result`, which adds the telemetry."""

    value: T
    missing: Mapping[int, Exception] = field(default_factory=dict)
    truncated: int = 0
    tree: Any = None


class Job(Generic[T]):
    """A job that keeps its finished parts overrides `so_far`, `parts` and `rest` too."""

    async def run(self) -> Outcome[T]:
        raise NotImplementedError

    def plan(self) -> Plan:
        raise NotImplementedError

    def so_far(self) -> Outcome[None]:
        """What is known after `run` has failed or been cancelled."""
        return Outcome(None)

    def parts(self) -> Sequence[Any]:
        """The subtrees that are finished, in order."""
        return []

    def rest(self) -> "Job[T] | None":
        """A job that does only what this one has left, or None if it cannot tell what that is."""
        return None


@dataclass(frozen=True)
class Call(Job[T]):
    """One call of an async function."""

    body: Callable[[], Awaitable[T]]
    planner: Callable[[], Plan]

    async def run(self) -> Outcome[T]:
        return Outcome(await self.body())

    def plan(self) -> Plan:
        return self.planner()
