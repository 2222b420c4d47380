"""fold: many values to one, in order."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from agent_turn import InputError, Run, workflow
from agent_turn.extend import Listener, concurrency, label_node, progress
from combinators import _tree
from combinators._items import listed
from combinators._schedule import Fork, evaluate
from combinators._steps import ABSENT, Merge, resolved


def fold(
    items: Iterable[Any],
    combine: Callable[..., Any],
    *,
    leaf: Callable[[Any], Any] | None = None,
    empty: Any = ABSENT,
    fan_in: int | None = None,
    shape: _tree.Shape = "balanced",
    name: str = "fold",
    on_event: Listener | None = None,
) -> Run[Any]:
    values = listed(items)
    merge = Merge(combine)
    if not values and empty is ABSENT:
        raise InputError("There are no items to fold. Pass empty= to give a result for none.")

    async def visit(tree: _tree.Tree) -> Any:
        if isinstance(tree, _tree.Node):
            return Fork([partial(visit, child) for child in tree.children], partial(join, tree))
        if not leaf:
            return values[tree]
        label_node(0, tree, tree + 1)
        value = await resolved(leaf(values[tree]))
        progress().advance(done=1, depth=1)
        return value

    async def join(node: _tree.Node, parts: list[Any]) -> Any:
        label_node(node.level, node.start, node.stop)
        value = await merge.merge(parts)
        progress().advance(done=1, depth=node.level + bool(leaf))
        return value

    async def body() -> Any:
        if not values:
            return empty
        tree = _tree.build(values, shape, merge.fan_in(fan_in))
        progress().advance(total=sum(1 for _ in _tree.merges(tree)) + len(values) * bool(leaf))
        return await evaluate(partial(visit, tree), concurrency())

    return workflow(name, body, on_event=on_event)
