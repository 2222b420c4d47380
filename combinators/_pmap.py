"""pmap: one function over many items, bounded and in order."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from agent_turn import Plan, Run
from agent_turn._run import spans
from agent_turn._run.job import Outcome
from agent_turn.extend import Listener
from combinators._engine.evaluator import Evaluator
from combinators._engine.job import TreeJob, gathered
from combinators._engine.node import Node
from combinators._engine.steps import ABSENT, Step, as_step
from combinators._engine.tree import Branch, Tree
from combinators._items.listing import listed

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
    """`function` of each item, in the items' order, with the scope's concurrency.

    A failure cancels the rest and raises. `run.parts` then holds a node for each finished item,
    and `run.resume()` does only the others.

    Args:
        items: Any ordered iterable. A data frame is its rows, and a column is its values.
        function: Takes one item. It may be async, a `Turn` or an `extractor`.
        name: Of the run and its span.
        on_event: Called with each new `Snapshot`.
    """
    step = as_step("function", function)
    return Run(spans.workflow(name), _Mapping(listed(items), step), on_event)


@dataclass
class _Mapping(TreeJob):
    items: list[Any]
    step: Step

    def build(self) -> Tree:
        count = len(self.items)
        return Branch(range(count), 0, count, 1) if count else Node(ABSENT, range(0))

    def evaluator(self) -> Evaluator:
        return Evaluator(None, self.step, self.items)

    def plan(self) -> Plan:
        return super().plan() if self.items else Plan()

    def conclude(self, root: Node[Any]) -> Outcome[Any]:
        return Outcome((whole := gathered(root)).value, tree=whole)
