"""scan: the fold of every prefix."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from pydantic import BaseModel

from agent_turn import Run
from agent_turn._run import spans
from agent_turn.extend import Listener
from combinators._engine.prefixes import Scanning
from combinators._engine.staged import reading_of
from combinators._engine.steps import MaybeAwaitable
from combinators._options import OnError, folding
from combinators._typed.combiner import Combiner

A = TypeVar("A")
T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)


class ScanOptions(TypedDict, total=False):
    audit: float
    keep: bool
    name: str | None
    on_event: Listener | None


@overload
def scan(
    items: Iterable[M | Mapping[str, Any]],
    combine: type[M] | Combiner[M],
    *,
    on_error: Literal["raise"] = ...,
    **options: Unpack[ScanOptions],
) -> Run[list[M]]: ...
@overload
def scan(
    items: Iterable[M | Mapping[str, Any]],
    combine: type[M] | Combiner[M],
    *,
    on_error: OnError,
    **options: Unpack[ScanOptions],
) -> Run[list[M | None]]: ...
@overload
def scan(
    items: Iterable[A],
    combine: type[M] | Combiner[M],
    *,
    leaf: Callable[[A], MaybeAwaitable[M | Mapping[str, Any]]],
    on_error: Literal["raise"] = ...,
    **options: Unpack[ScanOptions],
) -> Run[list[M]]: ...
@overload
def scan(
    items: Iterable[A],
    combine: type[M] | Combiner[M],
    *,
    leaf: Callable[[A], MaybeAwaitable[M | Mapping[str, Any]]],
    on_error: OnError,
    **options: Unpack[ScanOptions],
) -> Run[list[M | None]]: ...
@overload
def scan(
    items: Iterable[T],
    combine: Callable[[T, T], MaybeAwaitable[T]],
    *,
    on_error: Literal["raise"] = ...,
    **options: Unpack[ScanOptions],
) -> Run[list[T]]: ...
@overload
def scan(
    items: Iterable[T],
    combine: Callable[[T, T], MaybeAwaitable[T]],
    *,
    on_error: OnError,
    **options: Unpack[ScanOptions],
) -> Run[list[T | None]]: ...
@overload
def scan(
    items: Iterable[A],
    combine: Callable[[T, T], MaybeAwaitable[T]],
    *,
    leaf: Callable[[A], Awaitable[T]],
    on_error: Literal["raise"] = ...,
    **options: Unpack[ScanOptions],
) -> Run[list[T]]: ...
@overload
def scan(
    items: Iterable[A],
    combine: Callable[[T, T], MaybeAwaitable[T]],
    *,
    leaf: Callable[[A], Awaitable[T]],
    on_error: OnError,
    **options: Unpack[ScanOptions],
) -> Run[list[T | None]]: ...
@overload
def scan(
    items: Iterable[A],
    combine: Callable[[T, T], MaybeAwaitable[T]],
    *,
    leaf: Callable[[A], T],
    on_error: Literal["raise"] = ...,
    **options: Unpack[ScanOptions],
) -> Run[list[T]]: ...
@overload
def scan(
    items: Iterable[A],
    combine: Callable[[T, T], MaybeAwaitable[T]],
    *,
    leaf: Callable[[A], T],
    on_error: OnError,
    **options: Unpack[ScanOptions],
) -> Run[list[T | None]]: ...
def scan(
    items: Iterable[Any],
    combine: Any,
    *,
    leaf: Any = None,
    on_error: OnError = "raise",
    audit: float = 0.0,
    keep: bool = False,
    name: str | None = None,
    on_event: Listener | None = None,
) -> Run[list[Any]]:
    """For each item, the fold of that item and all before it.

        so_far = await scan(days, Report)

    It takes fewer than two merges for each item, in parallel, and each has two parts. A value goes
    into several merges, so `combine` must not change its arguments. No items give an empty list.
    The parameters that are not listed here are as for `fold`.

    Args:
        on_error: With "skip", an item whose leaf fails repeats the value before it, or gets None
            if there is none. `Result.missing` names it, and a bare `await` raises Incomplete.
        keep: Hold every node's value. `Result.tree` is that of the last prefix.
    """
    whole = folding(items, combine, leaf, on_error=on_error, audit=audit, keep=keep)
    if len(whole.items) > 1:
        whole.merge.prepare()
    job = Scanning(whole, reading=reading_of(whole, {}))
    return Run(spans.workflow(name or whole.merge.name), job, on_event)
