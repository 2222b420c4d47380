"""fold: many values to one, in order."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal, Never, Protocol, TypedDict, Unpack, get_args, overload

from pydantic import BaseModel
from typing_extensions import TypeVar

from agent_turn import (
    InputError,
    Run,
    UsageError,
)
from agent_turn._run import spans
from agent_turn.extend import Listener, require_count
from combinators._engine import tree
from combinators._engine.audit import Audit
from combinators._engine.folding import Folding
from combinators._engine.steps import ABSENT, MaybeAwaitable, as_step
from combinators._items.listing import listed
from combinators._typed.combiner import Combiner, as_merge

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
    if shape not in get_args(tree.Shape):
        raise UsageError(f'shape must be "balanced", "stable" or "left", not {shape!r}.')
    if on_error not in ("raise", "skip"):
        raise UsageError(f'on_error must be "raise" or "skip", not {on_error!r}.')
    if not isinstance(audit, int | float) or not 0 <= audit <= 1:
        raise UsageError(f"audit is a share of the merges, from 0 to 1, not {audit!r}.")
    if fan_in is not None:
        require_count("fan_in", fan_in, 2)
    job_names = combine, leaf
    if on is not None:
        combine, leaf = on.load(combine, leaf)
    elif isinstance(combine, str):
        raise UsageError(
            "A combiner is named only for a cluster. Pass on=, or the combiner itself."
        )
    merge, values = as_merge(combine), listed(items)
    step = None if leaf is None else as_step("leaf", leaf)
    skip = on_error == "skip"
    if not values and empty is ABSENT:
        raise InputError("There are no items to fold. Pass empty= to give a result for none.")
    if not step and not skip:
        values = [merge.check(value, f"Item {index}") for index, value in enumerate(values)]
    audits = None
    if audit:
        from combinators._typed.prose import distance_given  # Slow to import.

        audits = partial(Audit, share=audit, merge=merge, distance=distance_given)
    job = Folding(values, merge, step, empty, merge.fan_in(fan_in), shape, skip, audits, keep)
    if on is not None and values:
        return on.run(job, *job_names, name=name or merge.name, on_event=on_event)
    if len(values) > 1:
        merge.prepare()
    return Run(spans.workflow(name or merge.name), job, on_event)
