"""Does the time of a fold grow in line with its items?"""

import asyncio
import itertools
import statistics
import time

from combinators import fold, unfold


async def folded(count, shape):
    calls, tasks = itertools.count(), []

    def add(a, b):
        if next(calls) % 1000 == 0:
            tasks.append(len(asyncio.all_tasks()))
        return a + b

    assert await fold(range(count), add, shape=shape) == count * (count - 1) // 2
    return max(tasks)


async def unfolded(count, shape):
    tasks = []

    def next_link(n):
        if n % 1000 == 0:
            tasks.append(len(asyncio.all_tasks()))
        return [n - 1] if n else None

    assert await unfold(count - 1, next_link, max_nodes=count) == [0]
    return max(tasks)


def timed(work, count, shape):
    began = time.perf_counter()
    tasks = asyncio.run(work(count, shape))
    return time.perf_counter() - began, tasks


if __name__ == "__main__":
    print("shape     100,000 items  1,000,000 items  ratio  tasks at most (cap 16)")
    for work, shape in [(folded, "balanced"), (folded, "left"), (unfolded, "chain")]:
        # Short runs stand on both sides of the long one, since a machine's speed drifts.
        runs = [timed(work, count, shape) for count in [100_000] * 3 + [1_000_000] + [100_000] * 3]
        large, tasks = runs.pop(3)
        small = statistics.median(seconds for seconds, _ in runs)
        print(f"{shape:9} {small:11.2f} s {large:14.2f} s {large / small:6.1f} {tasks:6}")
