"""The one evaluator: it turns a tree into a Node, for fold, hylo, unfold, pmap and the cluster."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from agent_turn import LimitExceeded, ProviderError, Run, UsageError
from agent_turn._run.journal import Position, current_position
from agent_turn._run.run import rest_of
from agent_turn.extend import progress
from combinators._engine import scheduler
from combinators._engine.audit import Audit
from combinators._engine.node import Node
from combinators._engine.scheduler import Fork
from combinators._engine.steps import ABSENT, Merge, Step, resolved
from combinators._engine.tree import Branch, Leaf, Seed, Tree
from combinators._engine.trial import Trial


@dataclass
class Evaluator:
    """Replaces each subtree by its Node as it finishes, so what is left is always a tree again."""

    merge: Merge | None
    """With None, a branch only gathers its children."""
    leaf: Step | None = None
    items: Sequence[Any] | Mapping[int, Any] = ()
    skip: bool = False
    keep: bool = False
    grow: Callable[[Seed], Awaitable[Tree]] | None = None
    audit: Audit | None = None
    trial: Trial | None = None

    async def evaluate(self, root: list[Tree], cap: int) -> Node[Any]:
        """The Node of `root[0]`. After a failure, `root[0]` is the tree of what is left to do."""
        node: Node[Any] = await scheduler.evaluate(partial(self._visit, root, 0, None), cap)
        return node

    def calls(self, subtrees: Iterable[object]) -> int:
        """How many of these are a call of the leaf or of the merge."""
        kinds = ((int, Leaf) if self.leaf else ()) + ((Branch,) if self.merge else ())
        return sum(isinstance(subtree, kinds) for subtree in subtrees)

    async def _visit(self, row: list[Tree], at: int, above: Position | None) -> Node[Any] | Fork:
        """Work on `row[at]`. It is copied first, so the tree that we were given never changes."""
        match tree := row[at]:
            case int() | Leaf():
                leaf = Leaf(self.items[tree], tree) if isinstance(tree, int) else tree.afresh()
                row[at] = leaf
                solve = self.trial.solve if self.trial else self.solve
                return _stored(row, at, await solve(leaf, Position(above, leaf.items, 0)))
            case Branch():
                children = list(tree.children)
                row[at] = tree._replace(children=children)
                position = Position(above, tree.items, tree.level)
                jobs = [partial(self._visit, children, n, position) for n in range(len(children))]
                return Fork(jobs, partial(self._finish, row, at, position))
            case Seed():
                assert self.grow
                current_position.set(position := Position(above, None, None))
                row[at] = await self.grow(tree)
                # A job of its own, so that a chain of only children never recurses.
                return Fork([partial(self._visit, row, at, position)], _only)
        return tree

    async def _finish(
        self, row: list[Any], at: int, position: Position, inputs: list[Node[Any]]
    ) -> Node[Any]:
        return _stored(row, at, await self.join(row[at], inputs, position))

    async def solve(self, leaf: Leaf, position: Position) -> Node[Any]:
        """The node of one item. It is empty if the item fails and may be skipped."""
        value, items = leaf.value, leaf.items or range(1)
        try:
            if self.leaf:
                current_position.set(position)
                value = await self._apply(self.leaf, leaf)
            if self.merge and (self.leaf or self.skip or leaf.seed):  # Else fold has checked it.
                what = "The leaf's value" if self.leaf else leaf.name.capitalize()
                value = self.merge.check(value, what)
        except Exception as error:
            error.add_note(leaf.doing)
            if not self.skip or affects_every_item(error):
                raise
            value, leaf.error = ABSENT, error
        depth = leaf.depth + bool(self.leaf)
        if self.leaf:
            progress().advance(done=1, depth=depth)
        gaps = ({items.start: leaf.error},) if leaf.error else ()
        return Node(value, items, (), 0, depth, gaps)

    async def _apply(self, step: Step, leaf: Leaf) -> Any:
        """A leaf can be a whole fold of its own, whose finished parts are worth keeping too."""
        outcome = (leaf.begun and rest_of(leaf.begun)) or step.apply(leaf.value)
        try:
            return await resolved(outcome)
        except BaseException:
            if isinstance(outcome, Run) and outcome.snapshot().status != "succeeded":
                leaf.begun = outcome
            raise

    async def join(self, branch: Branch, inputs: list[Node[Any]], position: Position) -> Node[Any]:
        """The node of a branch whose children have finished."""
        present = [node for node in inputs if node.value is not ABSENT]
        depth = max([node.depth for node in inputs])
        position.level = level = branch.level if branch.items else 1 + max(n.level for n in inputs)
        if not self.merge:
            value = None if present else ABSENT
        elif len(present) < 2:  # Skipped items have made the merge needless.
            value = present[0].value if present else ABSENT
            progress().advance(total=-1)
        else:
            current_position.set(position)
            depth += 1
            value = await self._merged(self.merge, branch, [node.value for node in present], depth)
        items = branch.items or range(sum([len(node.items) for node in inputs]))
        children = tuple(present) if self.keep or not self.merge else ()
        gaps = tuple([node.gaps for node in inputs if node.gaps])
        return Node(value, items, children, level, depth, gaps)

    async def _merged(self, merge: Merge, branch: Branch, parts: list[Any], depth: int) -> Any:
        audited = self.audit and self.audit.before(branch, parts)
        try:
            value = await merge.merge(parts, branch.seed.value if branch.seed else ABSENT)
        except Exception as error:
            error.add_note(branch.doing)
            raise
        progress().advance(done=1, depth=depth)
        if self.audit and audited:
            await self.audit.after(branch, audited, value, progress())
        return value


def _stored(row: list[Tree], at: int, node: Node[Any]) -> Node[Any]:
    """An empty node does not replace its subtree, so a resumed run tries those items again."""
    if node.value is not ABSENT:
        row[at] = node
    return node


async def _only(nodes: list[Node[Any]]) -> Node[Any]:
    return nodes[0]


def affects_every_item(error: BaseException) -> bool:
    """A limit, a bad key or a misuse, also when the leaf has wrapped it."""
    if isinstance(error, LimitExceeded | UsageError):
        return True
    if isinstance(error, ProviderError):
        return error.fatal or error.status in (401, 403)
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
    return any(affects_every_item(cause) for cause in inner if cause and cause is not error)
