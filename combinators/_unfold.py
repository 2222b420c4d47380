"""unfold and hylo: one value to many, and back to one."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Never, TypeAlias, TypedDict, Unpack, overload

from pydantic import BaseModel
from typing_extensions import TypeVar

from agent_turn import InputError, LimitExceeded, Plan, Run, workflow
from agent_turn.extend import Listener, concurrency, progress, require_count
from combinators._engine import tree as _tree
from combinators._engine.items import take
from combinators._engine.scheduler import Fork, evaluate
from combinators._engine.steps import ABSENT, MaybeAwaitable, Merge, Step, as_step, resolved
from combinators._engine.walk import Solved, Walk
from combinators._typed.combiner import Combiner, as_merge
from combinators._typed.expander import Expander

A = TypeVar("A")
T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
E = TypeVar("E", default=Never)

Decompose: TypeAlias = Callable[[A], MaybeAwaitable[Iterable[A] | None]]

MAX_NODES = 10_000


class HyloOptions(TypedDict, total=False):
    fan_in: int | None
    max_depth: int | None
    max_nodes: int
    name: str
    on_event: Listener | None


def unfold(
    seed: A,
    decompose: Decompose[A],
    *,
    max_depth: int | None = None,
    max_nodes: int = MAX_NODES,
    name: str = "unfold",
    on_event: Listener | None = None,
) -> Run[list[A]]:
    """The leaves under `seed`, left to right.

    `decompose(x)` gives the children of `x`, or None for a leaf. Nodes at `max_depth` are leaves,
    which `Result.truncated` counts. A tree of more than `max_nodes` raises LimitExceeded.
    """
    growth = _Growth.of(seed, decompose, max_depth, max_nodes)

    async def grow(node: _Node) -> Any:
        children = await growth.children(node)
        return node if children is None else Fork([partial(grow, c) for c in children], resolved)

    async def run() -> list[A]:
        return list(_leaves(await evaluate(partial(grow, growth.begin()), concurrency())))

    return workflow(name, run, plan=growth.plan, on_event=on_event)


@overload
def hylo(
    seed: A,
    decompose: Decompose[A],
    combine: type[M] | Combiner[M],
    *,
    leaf: Callable[[A], MaybeAwaitable[M]] | None = ...,
    empty: M | E = ...,
    **options: Unpack[HyloOptions],
) -> Run[M | E]: ...
@overload
def hylo(
    seed: A,
    decompose: Decompose[A],
    combine: Callable[[A, A], MaybeAwaitable[A]],
    *,
    empty: A | E = ...,
    **options: Unpack[HyloOptions],
) -> Run[A | E]: ...
@overload
def hylo(
    seed: A,
    decompose: Decompose[A],
    combine: Callable[[T, T], MaybeAwaitable[T]],
    *,
    leaf: Callable[[A], Awaitable[T]],
    empty: T | E = ...,
    **options: Unpack[HyloOptions],
) -> Run[T | E]: ...
@overload
def hylo(
    seed: A,
    decompose: Decompose[A],
    combine: Callable[[T, T], MaybeAwaitable[T]],
    *,
    leaf: Callable[[A], T],
    empty: T | E = ...,
    **options: Unpack[HyloOptions],
) -> Run[T | E]: ...
def hylo(
    seed: Any,
    decompose: Any,
    combine: Any,
    *,
    leaf: Callable[[Any], Any] | None = None,
    empty: Any = ABSENT,
    fan_in: int | None = None,
    max_depth: int | None = None,
    max_nodes: int = MAX_NODES,
    name: str = "hylo",
    on_event: Listener | None = None,
) -> Run[Any]:
    """Unfold `seed`, solve each leaf, and fold each subtree as soon as it is solved.

    A typed combiner also sees the node whose children it merges. The options are those of
    `unfold` and `fold`.
    """
    if fan_in is not None:
        require_count("fan_in", fan_in, 2)
    merge: Merge = as_merge(combine)
    step = None if leaf is None else as_step("leaf", leaf)
    growth = _Growth.of(seed, decompose, max_depth, max_nodes)
    width = merge.fan_in(fan_in)
    merge.prepare()

    async def grow(node: _Node) -> Solved | Fork:
        children = await growth.children(node)
        depth = node.depth + (node.depth != growth.max_depth)
        if children is None:
            return await solve(node, depth)
        if not children:
            return Solved(ABSENT, depth)
        tree = _tree.balanced(len(children), width)
        progress().advance(total=sum(1 for _ in _tree.merges(tree)))
        what = f"the children of {node.place()}, numbers"
        walk = Walk(lambda index: grow(children[index]), merge, progress(), what, node.value)
        return Fork([partial(walk.visit, tree)], _only)  # A job, so that a chain never recurses.

    async def solve(node: _Node, depth: int) -> Solved:
        try:
            if not step:
                return Solved(merge.check(node.value, "A leaf"), depth)
            progress().advance(total=1)
            value = merge.check(await step.apply(node.value), "The leaf's value")
        except Exception as error:
            error.add_note(f"While solving {node.place()}.")
            raise
        progress().advance(done=1, depth=depth + 1)
        return Solved(value, depth + 1)

    async def run() -> Any:
        value, _ = await evaluate(partial(grow, growth.begin()), concurrency())
        if value is ABSENT and empty is ABSENT:
            raise InputError("The tree has no leaves. Pass empty= to give a result for none.")
        return empty if value is ABSENT else value

    return workflow(name, run, plan=growth.plan, on_event=on_event)


class _Node(NamedTuple):
    value: Any
    depth: int = 0
    position: int = 0
    parent: "_Node | None" = None

    def lineage(self) -> Iterator["_Node"]:
        """This node, then each one above it."""
        node: _Node | None = self
        while node:
            yield node
            node = node.parent

    def place(self) -> str:
        if self.depth > 12:
            return f"a node at depth {self.depth}"
        path = "".join(f"[{node.position}]" for node in list(self.lineage())[-2::-1])
        return f"seed{path}"


@dataclass
class _Growth:
    """Discovers a tree, within its bounds."""

    seed: Any
    decompose: Step | Expander[Any]
    max_depth: int | None
    max_nodes: int
    nodes: int = field(default=1, init=False)

    @classmethod
    def of(cls, seed: Any, decompose: Any, max_depth: int | None, max_nodes: int) -> "_Growth":
        require_count("max_nodes", max_nodes, 1)
        if max_depth is not None:
            require_count("max_depth", max_depth, 0)
        if not isinstance(decompose, Expander):
            return cls(seed, as_step("decompose", decompose), max_depth, max_nodes)
        depth = decompose.max_depth if max_depth is None else min(max_depth, decompose.max_depth)
        return cls(decompose.check(seed), decompose, depth, max_nodes)

    def begin(self) -> _Node:
        progress().advance()
        return _Node(self.seed)

    async def children(self, node: _Node) -> Sequence[_Node] | None:
        if node.depth == self.max_depth:
            progress().truncated += 1
            return None
        progress().advance(total=1)
        try:
            found = await self._decompose(node)
            values = [] if found is None else take(found, self.max_nodes, "children")
        except Exception as error:
            error.add_note(f"While decomposing {node.place()}.")
            raise
        self.nodes += len(values)
        if self.nodes > self.max_nodes:
            raise LimitExceeded(
                f"The tree has more than {self.max_nodes:,} nodes. Check that decompose makes "
                "smaller parts and returns None for a leaf, or set max_depth= or max_nodes=.",
                limit="max_nodes",
            )
        progress().advance(done=1, depth=node.depth + 1)
        if found is None or (not values and inspect.isgenerator(found)):  # It cannot give None.
            return None
        return [_Node(value, node.depth + 1, index, node) for index, value in enumerate(values)]

    def plan(self) -> Plan:
        most = self.max_nodes
        if isinstance(self.decompose, Expander):
            levels = range(min((self.max_depth or 0) + 1, most))
            most = min(most, sum(self.decompose.max_children**level for level in levels))
        return Plan.unseen(f"The tree, of at most {most:,} nodes, is found only by running")

    async def _decompose(self, node: _Node) -> Any:
        if isinstance(self.decompose, Step):
            return await self.decompose.apply(node.value)
        _, *ancestors = (above.value for above in node.lineage())
        return await self.decompose.ask(node.value, ancestors[::-1]).answer()


async def _only(values: list[Solved]) -> Solved:
    return values[0]


def _leaves(nested: _Node | list[Any]) -> Iterator[Any]:
    """Flattened once at the end: joining lists at every node would be quadratic on a chain."""
    stack = [nested]
    while stack:
        if isinstance(top := stack.pop(), _Node):
            yield top.value
        else:
            stack.extend(reversed(top))
