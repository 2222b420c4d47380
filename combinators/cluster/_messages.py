"""What crosses between a coordinator and its workers: Pydantic JSON, and never code."""

from typing import Literal

from pydantic import BaseModel, Field

import agent_turn
from agent_turn import AgentTurnError

ADMITTED = "admitted"
"""The answer to a request that may go out. Any other is a Failure."""


class WorkerError(AgentTurnError):
    """Your own code raised an error on a worker, or three workers died on the same subtree.

    The message names the error's class, or the subtree's items. An error of this library is not
    wrapped: it comes back under its own class.
    """


class Names(BaseModel):
    """In the jobs file."""

    combine: str
    leaf: str | None
    item_type: str | None


class Job(BaseModel):
    """What all the units of one attempt at a run share."""

    run: str
    attempt: int
    source: str
    """A hash of the jobs file."""
    names: Names
    model: str | None
    embedder: str | None = Field(default=None, exclude_if=lambda name: name is None)
    skip: bool
    counts_cost: bool
    counts_tokens: bool
    traceparent: str


class Item(BaseModel):
    kind: Literal["item"] = "item"
    index: int
    data: str


class Value(BaseModel):
    kind: Literal["value"] = "value"
    data: str | None
    """None where every item under it was skipped."""
    depth: int


class Join(BaseModel):
    """Merges the last `parts` values."""

    kind: Literal["join"] = "join"
    parts: int
    start: int
    stop: int
    level: int


class Finish(BaseModel):
    """Finishes the last value, which covers all the items."""

    kind: Literal["finish"] = "finish"
    items: int


class Unit(BaseModel):
    """A subtree, in postfix order."""

    job: Job
    steps: list[Item | Value | Join | Finish]


class Failure(BaseModel):
    name: str
    message: str
    notes: list[str]
    details: dict[str, str | float | bool | int | None]

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        is_ours = type(error) is getattr(agent_turn, type(error).__name__, None)
        names = ("reason", "limit", "status", "transient", "fatal") if is_ours else ()
        return cls(
            name=type(error).__name__ if is_ours else WorkerError.__name__,
            message=str(error) if is_ours else repr(error),
            notes=getattr(error, "__notes__", []),
            details={name: getattr(error, name) for name in names if hasattr(error, name)},
        )

    def error(self) -> Exception:
        kind = getattr(agent_turn, self.name, None)
        is_ours = isinstance(kind, type) and issubclass(kind, AgentTurnError)
        error: Exception = kind(self.message) if kind and is_ours else WorkerError(self.message)
        vars(error).update(self.details, __notes__=self.notes)
        return error


class Outcome(BaseModel):
    """It has neither a value nor a failure if the coordinator or the database was away too long."""

    value: Value | None = None
    failure: Failure | None = None
    missing: dict[int, Failure] = {}
    calls: int = 0
    uncalled: int = 0
    """Merges that skipped leaves made needless."""
    cache_hits: int = 0
    skipped_inside: int = Field(default=0, exclude_if=lambda count: not count)
    """Items that the runs inside its leaves and merges skipped."""
