"""Cutting a fold's tree into the subtrees that workers take."""

from collections.abc import Iterator
from dataclasses import dataclass

from combinators._engine import tree as _tree
from combinators._engine.tree import Node, Tree


@dataclass(frozen=True, eq=False)
class Piece:
    """A subtree in postfix order: items, merges, and the pieces whose values it needs."""

    steps: list["Tree | Piece"]
    start: int
    stop: int

    def needs(self) -> Iterator["Piece"]:
        return (step for step in self.steps if isinstance(step, Piece))


def cut(tree: Tree, size: int) -> Piece:
    """The root's piece. A piece is cut off as soon as it has `size` inputs."""
    steps: list[Tree | Piece] = []
    open_subtrees: list[tuple[int, int]] = []  # Where each begins in `steps`, and its inputs.
    for step in _tree.bottom_up(tree):
        begin, inputs = len(steps), 1
        if isinstance(step, Node):
            children = [open_subtrees.pop() for _ in step.children]
            begin, inputs = children[-1][0], sum(count for _, count in children)
        steps.append(step)
        if inputs >= size or step is tree:
            steps[begin:], inputs = [Piece(steps[begin:], *_tree.span(step))], 1
        open_subtrees.append((begin, inputs))
    (root,) = steps
    assert isinstance(root, Piece)
    return root
