"""Two sorts as hylomorphisms: mergesort works on the way up, quicksort on the way down."""

import heapq
import operator

from agent_turn import Run
from combinators import hylo


def halve(xs: list[int]) -> list[list[int]] | None:
    middle = len(xs) // 2
    return [xs[:middle], xs[middle:]] if middle else None


def merge(a: list[int], b: list[int]) -> list[int]:
    return list(heapq.merge(a, b))


def mergesort(xs: list[int]) -> Run[list[int]]:
    return hylo(xs, halve, merge, max_nodes=2 * len(xs) + 1)


def partition(xs: list[int]) -> list[list[int]] | None:
    if len(set(xs)) <= 1:
        return None
    pivot = xs[len(xs) // 2]
    return [[x for x in xs if test(x, pivot)] for test in (operator.lt, operator.eq, operator.gt)]


def quicksort(xs: list[int]) -> Run[list[int]]:
    return hylo(xs, partition, operator.add, max_nodes=3 * len(xs) + 1)


if __name__ == "__main__":
    for sort in (mergesort, quicksort):
        run = sort([5, 3, 8, 1, 9, 2, 8, 4])
        print(sort.__name__, run.wait(), "depth", run.snapshot().depth)
