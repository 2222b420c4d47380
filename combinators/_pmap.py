"""pmap: one function over many items, bounded and in order."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, TypeVar, overload

from agent_turn import Plan, Run, workflow
from agent_turn._run.spans import label_node
from agent_turn.extend import Listener, concurrency, progress
from combinators._engine.items import listed
from combinators._engine.scheduler import together
from combinators._engine.steps import as_step

A = TypeVar("A")
T = TypeVar("T")


@overload
def pmap(
    items: Iterable[A],
    function: Callable[[A], Awaitable[T]],
    *,
    name: str = ...,
    on_event: Listener | None = ...,
) -> Run[list[T]]: ...
@overload
def pmap(
    items: Iterable[A],
    function: Callable[[A], T],
    *,
    name: str = ...,
    on_event: Listener | None = ...,
) -> Run[list[T]]: ...
def pmap(
    items: Iterable[Any],
    function: Callable[[Any], Any],
    *,
    name: str = "pmap",
    on_event: Listener | None = None,
) -> Run[list[Any]]:
    """`function` of each item, in the items' order. A failure cancels the rest and raises."""
    step, values = as_step("function", function), listed(items)

    async def apply(index: int) -> Any:
        label_node(0, index, index + 1)
        try:
            value = await step.apply(values[index])
        except Exception as error:
            error.add_note(f"While working on item {index}.")
            raise
        progress().advance(done=1, depth=1)
        return value

    async def run() -> list[Any]:
        progress().advance(total=len(values))
        return await together([partial(apply, i) for i in range(len(values))], concurrency())

    return workflow(name, run, plan=lambda: sum(map(step.plan, values), Plan()), on_event=on_event)
