"""fold: many values to one, in order."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Literal, Never, Protocol, TypedDict, Unpack, overload

from pydantic import BaseModel
from typing_extensions import TypeVar

from agent_turn import InputError, Run
from agent_turn._run import spans
from agent_turn.extend import Listener
from combinators._engine import tree
from combinators._engine.folding import Folding
from combinators._engine.steps import ABSENT, MaybeAwaitable
from combinators._options import folding
from combinators._typed.combiner import Combiner

A = TypeVar("A")
T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
E = TypeVar("E", default=Never)


class Workers(Protocol):
    """What `fold` needs of a `Cluster`."""

    def load(self, combine: str, leaf: str | None) -> tuple[Any, Any]: ...

    def run(
        self, folding: Folding, combine: str, leaf: str | None, name: str, on_event: Listener | None
    ) -> Run[Any]: ...


class FoldOptions(TypedDict, total=False):
    fan_in: int | None
    shape: tree.Shape
    on_error: Literal["raise", "skip"]
    audit: float
    keep: bool
    name: str | None
    on_event: Listener | None


@overload
def fold(
    items: Iterable[Any],
    combine: str,
    *,
    on: Workers,
    leaf: str | None = ...,
    empty: Any = ...,
    **options: Unpack[FoldOptions],
) -> Run[Any]: ...
@overload
def fold(
    items: Iterable[M | Mapping[str, Any]],
    combine: type[M] | Combiner[M],
    *,
    empty: M | E = ...,
    **options: Unpack[FoldOptions],
) -> Run[M | E]: ...
@overload
def fold(
    items: Iterable[A],
    combine: type[M] | Combiner[M],
    *,
    leaf: Callable[[A], MaybeAwaitable[M | Mapping[str, Any]]],
    empty: M | E = ...,
    **options: Unpack[FoldOptions],
) -> Run[M | E]: ...
@overload
def fold(
    items: Iterable[T],
    combine: Callable[[T, T], MaybeAwaitable[T]],
    *,
    empty: T | E = ...,
    **options: Unpack[FoldOptions],
) -> Run[T | E]: ...
@overload
def fold(
    items: Iterable[A],
    combine: Callable[[T, T], MaybeAwaitable[T]],
    *,
    leaf: Callable[[A], Awaitable[T]],
    empty: T | E = ...,
    **options: Unpack[FoldOptions],
) -> Run[T | E]: ...
@overload
def fold(
    items: Iterable[A],
    combine: Callable[[T, T], MaybeAwaitable[T]],
    *,
    leaf: Callable[[A], T],
    empty: T | E = ...,
    **options: Unpack[FoldOptions],
) -> Run[T | E]: ...
def fold(
    items: Iterable[Any],
    combine: Any,
    *,
    leaf: Any = None,
    on: Workers | None = None,
    empty: Any = ABSENT,
    fan_in: int | None = None,
    shape: tree.Shape = "balanced",
    on_error: Literal["raise", "skip"] = "raise",
    audit: float = 0.0,
    keep: bool = False,
    name: str | None = None,
    on_event: Listener | None = None,
) -> Run[Any]:
    """Merge `items` into one value, in order and in parallel.

        total = await fold(tickets, Report, leaf=extractor(Report))

    A failure cancels the rest and raises the original error. `run.parts` then holds the subtrees
    that had finished, and `run.resume()` does only the others.

    Args:
        items: Any ordered iterable. A data frame is its rows, and a column is its values.
        combine: A function of two values, a Pydantic model or a `combiner`.
        leaf: Turns each item into a value first. Without it, the items are the values.
        on: A `Cluster` whose workers do the work. `combine` and `leaf` are then given by name, as
            in "jobs.py:Report".
        empty: The result for no items. Without it, they are an InputError.
        fan_in: The most parts in one merge: by default 8 for a combiner, and 2 for a function.
        shape: "balanced" has the least depth. "stable" follows the content, so that with a cache
            an edit repeats few merges. "left" is the sequential fold.
        on_error: With "skip", the fold goes on past an item whose leaf fails, and names it in
            `Result.missing`. A bare `await` then raises Incomplete.
        audit: The share of merges to repeat in another grouping, which measures drift and
            retention. It never changes the value.
        keep: Hold every node's value, so that `Result.tree` has the whole tree.
        name: Of the run and its span. By default it is the combiner's.
        on_event: Called with each new `Snapshot`.
    """
    job_names = combine, leaf
    if on is not None:
        combine, leaf = on.load(combine, leaf)
    job = folding(
        items, combine, leaf, fan_in=fan_in, shape=shape, on_error=on_error, audit=audit, keep=keep
    )
    job.empty, name = empty, name or job.merge.name
    if not job.items and empty is ABSENT:
        raise InputError("There are no items to fold. Pass empty= to give a result for none.")
    if on is not None and job.items:
        return on.run(job, *job_names, name=name, on_event=on_event)
    if len(job.items) > 1:
        job.merge.prepare()
    return Run(spans.workflow(name), job, on_event)
