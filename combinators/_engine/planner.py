"""What the evaluator would spend on a tree, worked out without spending."""

from dataclasses import replace
from typing import Any

from agent_turn import Plan
from agent_turn._run.run import rest_of
from combinators._engine.evaluator import Evaluator, affects_every_item
from combinators._engine.node import Node
from combinators._engine.steps import ABSENT
from combinators._engine.tree import Branch, Leaf, Tree, bottom_up


def plan(evaluator: Evaluator, tree: Tree) -> Plan:
    """Values that the cache holds are passed upwards, so that their merges are looked up too."""
    total = found = Plan()
    waiting: list[tuple[Any, int]] = []  # Each subtree's value, or ABSENT, and its depth.
    for subtree in bottom_up(tree):
        if isinstance(subtree, Node):
            found, depth = Plan(known=(subtree.value,)), subtree.depth
        elif isinstance(subtree, Branch):
            inputs = [waiting.pop() for _ in subtree.children][::-1]
            parts, merge = [value for value, _ in inputs], evaluator.merge
            found = merge.plan(parts, subtree.stop - subtree.start) if merge else Plan()
            depth = max(depth for _, depth in inputs) + bool(merge)
        else:
            found, depth = _plan_leaf(evaluator, subtree), int(bool(evaluator.leaf))
        total += found
        waiting.append((found.known[0] if found.known else ABSENT, depth))
    return replace(total, depth=depth, known=found.known)


def _plan_leaf(evaluator: Evaluator, leaf: Any) -> Plan:
    step, merge = evaluator.leaf, evaluator.merge
    leaf = Leaf(evaluator.items[leaf], range(leaf, leaf + 1)) if isinstance(leaf, int) else leaf
    if rest := leaf.begun and rest_of(leaf.begun):
        return replace(rest.plan(), calls=1, cached_calls=0, known=())
    try:
        found = step.plan(leaf.value) if step else Plan(known=(leaf.value,))
        if not merge:
            return found
        what = leaf.name.capitalize()
        return replace(found, known=tuple(merge.check(value, what) for value in found.known))
    except Exception as error:
        if not evaluator.skip or affects_every_item(error):
            raise
        return Plan(calls=bool(step), unknown=("Some items are not valid, and will be skipped.",))
