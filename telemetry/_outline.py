"""A run's entries as the tree that a reader thinks in, and the critical path through it."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from agent_turn._run.journal import Entry, Label
from agent_turn.extend import Account


@dataclass(eq=False)
class _Node:
    """A node of a fold: the runs that it started, and the nearest nodes under it that did."""

    label: Label
    runs: list[Entry] = field(default_factory=list)
    inputs: list["_Node"] = field(default_factory=list)

    @property
    def ended(self) -> float:
        return max(run.ended for run in self.runs)


class Outline:
    """Nothing here recurses: a left fold is as deep as it is long."""

    def __init__(self, account: Account) -> None:
        self._children = account.children
        self._tops: dict[int, list[_Node]] = {}
        self._inputs: dict[int, list[_Node]] = {}
        self.rows: list[tuple[Entry, int]] = []
        """Each run and its depth, parents first. A merge's inputs stand under it."""
        self.not_folds: set[str] = set()
        """The names of runs whose children's labels make no tree."""
        stack = [(account.run, 0)]
        while stack:
            run, depth = stack.pop()
            self.rows.append((run, depth))
            stack.extend((child, depth + 1) for child in reversed(self._under(run)))
        self.omitted = account.run.total.runs - len(self.rows)
        self.inferred = False
        """Whether some link of the path rests on timing alone."""
        self.path = self._critical_path(account.run)
        """The runs that the end waited for, in the order they began."""

    def _under(self, run: Entry) -> list[Entry]:
        children = self._children.get(run.id, [])
        if tops := _as_fold(children):
            self._tops[run.id] = tops
            self._inputs.update((node.runs[0].id, node.inputs) for node in _all(tops))
            children = _runs(tops)
        elif any(child.label for child in children):
            self.not_folds.add(run.name)
        return children + _runs(self._inputs.get(run.id, []))

    def _critical_path(self, root: Entry) -> list[Entry]:
        path, stack = [], [root]
        while stack:
            path.append(run := stack.pop())
            if run.id in self._tops:
                tops = [node for node in self._tops[run.id] if _decided(run, node.runs[-1])]
                for node in self._last_inputs(tops):
                    stack.extend(_back_to_back(node.runs))
            else:
                children = self._children.get(run.id, [])
                chain = _back_to_back([child for child in children if _decided(run, child)])
                self.inferred |= len(chain) > 1
                stack.extend(chain)
        return sorted(path, key=lambda run: run.began)

    def _last_inputs(self, nodes: list[_Node]) -> Iterator[_Node]:
        """From the top down, the input that each node got last."""
        while nodes:
            yield (node := max(nodes, key=lambda node: node.ended))
            nodes = node.inputs
            covered = sum(below.label.stop - below.label.start for below in nodes)
            if self.omitted and covered < node.label.stop - node.label.start:
                return  # The last input may be one that was dropped.


def _as_fold(runs: Sequence[Entry]) -> list[_Node]:
    """The topmost nodes, or none unless the labels nest and no node began before its inputs ended.

    There are several where the upper merges started no run, and in a pmap.
    """
    nodes: dict[int, _Node] = {}
    for run in runs:
        if run.label is None:
            return []
        nodes.setdefault(id(run.label), _Node(run.label)).runs.append(run)
    tops: list[_Node] = []
    around: list[_Node] = []
    for node in sorted(nodes.values(), key=lambda node: (node.label.start, -node.label.level)):
        while around and around[-1].label.stop <= node.label.start:
            around.pop()
        if around and not _feeds(node, around[-1]):
            return []
        (around[-1].inputs if around else tops).append(node)
        around.append(node)
    return tops


def _feeds(node: _Node, merge: _Node) -> bool:
    nested = node.label.level < merge.label.level and node.label.stop <= merge.label.stop
    return nested and node.ended <= merge.runs[0].began


def _decided(run: Entry, child: Entry) -> bool:
    """A failure cancels the other children, which end later but did not cause the end."""
    return not (run.status == "failed" and child.status == "cancelled")


def _back_to_back(runs: Sequence[Entry]) -> list[Entry]:
    """The run that ended last, the last to end before that one began, and so on."""
    by_end = sorted(runs, key=lambda run: run.ended)
    chain, count = [], len(by_end)
    while count:
        chain.append(run := by_end[count - 1])
        count = bisect_right(by_end, run.began, hi=count - 1, key=lambda run: run.ended)
    return chain


def _all(tops: list[_Node]) -> Iterator[_Node]:
    stack = list(tops)
    while stack:
        yield (node := stack.pop())
        stack.extend(node.inputs)


def _runs(nodes: list[_Node]) -> list[Entry]:
    return [run for node in nodes for run in node.runs]
