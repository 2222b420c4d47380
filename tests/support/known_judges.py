"""Sorting under synthetic judges, whose errors are known."""

import asyncio
import bisect
import random

from combinators.recipes import sort, top_k

WINDOW, K, NOISE = 20, 10, 0.05


def judges(count, seed):
    """Noise is Gaussian, in places. The bias favours the first shown over the last by 2 sigma."""
    rng, sigma = random.Random(f"judge {seed}"), NOISE * count

    def noisy(items, bias=0.0):
        step = bias / max(len(items) - 1, 1)
        seen = {item: item + rng.gauss(0, sigma) + at * step for at, item in enumerate(items)}
        return sorted(items, key=seen.get)

    return {
        "perfect": sorted,
        "noisy": noisy,
        "biased": lambda items: noisy(items, 2 * sigma),
        "echoing": list,
        "random": lambda items: rng.sample(items, len(items)),
    }


def kendall_tau(order):
    seen, inversions = [], 0
    for item in order:
        inversions += len(seen) - bisect.bisect(seen, item)
        bisect.insort(seen, item)
    return 1 - 4 * inversions / (len(order) * (len(order) - 1))


def recall(best):
    return sum(item < K for item in best) / K


def mergesort(items, judge):
    """The order, the calls and the depth. The halves run at once, and a merge is sequential."""
    if len(items) < 2:
        return list(items), 0, 0
    a, calls_a, depth_a = mergesort(items[: len(items) // 2], judge)
    b, calls_b, depth_b = mergesort(items[len(items) // 2 :], judge)
    merged = []
    while a and b:
        merged.append((a if judge([a[0], b[0]])[0] == a[0] else b).pop(0))
    return merged + a + b, calls_a + calls_b + len(merged), max(depth_a, depth_b) + len(merged)


def quickselect(items, judge, k=K):
    """The best `k` in no order, the calls and the depth. Each partition runs at once."""
    best, calls, depth = [], 0, 0
    while 0 < k - len(best) < len(items):
        pivot, *rest = items
        wins = [judge([item, pivot])[0] == item for item in rest]
        above = [item for item, won in zip(rest, wins, strict=True) if won]
        calls, depth = calls + len(rest), depth + 1
        if len(best) + len(above) >= k:
            items = above
        else:
            best += [*above, pivot]
            items = [item for item, won in zip(rest, wins, strict=True) if not won]
    return (best + items)[:k], calls, depth


def listwise(recipe, *arguments):
    def method(items, judge, seed):
        calls = []

        async def run():
            counted = lambda window: calls.append(len(window)) or judge(window)  # noqa: E731
            return await recipe(items, *arguments, judge=counted, window=WINDOW, seed=seed).result()

        result = asyncio.run(run())
        return result.value, len(calls), result.telemetry.depth

    return method


METHODS = {
    "sort": (1000, listwise(sort), kendall_tau),
    "mergesort": (1000, lambda items, judge, seed: mergesort(items, judge), kendall_tau),
    "top_k": (500, listwise(top_k, K), recall),
    "quickselect": (500, lambda items, judge, seed: quickselect(items, judge), recall),
}


def trial(method, judge, seed):
    """The calls, the depth and the accuracy of one run."""
    count, rank, accuracy = METHODS[method]
    items = random.Random(f"items {seed}").sample(range(count), count)
    order, calls, depth = rank(items, judges(count, seed)[judge], seed)
    return calls, depth, accuracy(order)
