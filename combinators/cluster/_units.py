"""Cutting a fold's tree into the subtrees that workers take."""

from dataclasses import dataclass

from combinators._engine.tree import Branch, Tree, bottom_up, span


@dataclass(frozen=True, eq=False)
class Piece:
    """A subtree in postfix order: items, merges, and the pieces whose values it needs."""

    steps: list["Tree | Piece"]
    start: int
    stop: int


@dataclass(frozen=True)
class Pieces:
    """A fold as the coordinator sees it: a smaller tree, in which each branch is one piece."""

    tree: Branch
    by_span: dict[tuple[int, int], Piece]


def cut(tree: Tree, size: int) -> Pieces:
    """A piece is cut off as soon as it has `size` inputs."""
    steps: list[Tree | Piece] = []
    open_subtrees: list[tuple[int, int]] = []  # Where each begins in `steps`, and its inputs.
    pieces: dict[tuple[int, int], Piece] = {}
    unneeded: list[Branch] = []  # The pieces that no later one has taken as an input yet.
    for step in bottom_up(tree):
        begin, inputs = len(steps), 1
        if isinstance(step, Branch):
            children = [open_subtrees.pop() for _ in step.children]
            begin, inputs = children[-1][0], sum(count for _, count in children)
        steps.append(step)
        if inputs >= size or step is tree:
            pieces[span(step)] = piece = Piece(steps[begin:], *span(step))
            needs = [unneeded.pop() for one in piece.steps if isinstance(one, Piece)]
            unneeded.append(Branch(tuple(reversed(needs)), *span(step), level=0))
            steps[begin:], inputs = [piece], 1
        open_subtrees.append((begin, inputs))
    return Pieces(unneeded[0], pieces)
