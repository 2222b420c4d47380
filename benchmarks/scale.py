"""Does the time of a fold grow in line with its items?"""

import asyncio
import itertools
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
        small = sorted(timed(work, 100_000, shape)[0] for _ in range(3))[1]
        large, tasks = timed(work, 1_000_000, shape)
        print(f"{shape:9} {small:11.2f} s {large:14.2f} s {large / small:6.1f} {tasks:6}")
