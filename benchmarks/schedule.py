"""How close is a fold to the best possible time? Every call sleeps for a log-normal time.

The fold is binary, and is compared with one that waits for each whole level. The best possible
time is the critical path, or the sum of all the calls divided by the cap if that is longer.
"""

import asyncio
import itertools
import random
import statistics
import time
import weakref

from agent_turn import scope
from combinators import fold

MEDIAN_SECONDS = 0.05
SIGMA = 0.6
SEEDS = range(5)


class Value:
    def __init__(self, start, stop, path):
        self.start, self.stop, self.path = start, stop, path


class Calls:
    """Leaves and merges whose times depend only on the seed and on the items that they cover."""

    def __init__(self, seed):
        self.seed, self.work, self.alive, self.most_alive = seed, 0.0, weakref.WeakSet(), 0

    async def leaf(self, index):
        return await self._call(index, index + 1, 0.0)

    async def merge(self, a, b):
        return await self._call(a.start, b.stop, max(a.path, b.path))

    async def _call(self, start, stop, path):
        rng = random.Random(f"{self.seed} {start} {stop}")
        seconds = MEDIAN_SECONDS * rng.lognormvariate(0, SIGMA)
        self.work += seconds
        await asyncio.sleep(seconds)
        self.alive.add(value := Value(start, stop, path + seconds))
        self.most_alive = max(self.most_alive, len(self.alive))
        return value


async def with_fold(calls, leaves, cap):
    with scope(concurrency=cap):
        return await fold(range(leaves), calls.merge, leaf=calls.leaf)


async def with_barriers(calls, leaves, cap):
    slots = asyncio.Semaphore(cap)

    async def bounded(function, *arguments):
        async with slots:
            return await function(*arguments)

    row = await asyncio.gather(*(bounded(calls.leaf, index) for index in range(leaves)))
    while len(row) > 1:
        pairs = zip(row[::2], row[1::2], strict=True)
        row = await asyncio.gather(*(bounded(calls.merge, *pair) for pair in pairs))
    return row[0]


async def measure(scheduler, leaves, cap, seed):
    calls, began = Calls(seed), time.perf_counter()
    root = await scheduler(calls, leaves, cap)
    return (time.perf_counter() - began) / max(root.path, calls.work / cap), calls.most_alive


async def main():
    print("leaves   cap  scheduler      time / bound (worst)  values alive, at most")
    cases = [(256, 256), (1024, 16), (1024, 64)]
    for (leaves, cap), scheduler in itertools.product(cases, (with_fold, with_barriers)):
        runs = [await measure(scheduler, leaves, cap, seed) for seed in SEEDS]
        ratios, alive = zip(*runs, strict=True)
        print(
            f"{leaves:6} {cap if cap < leaves else 'none':>5}  {scheduler.__name__:14}"
            f"{statistics.mean(ratios):13.2f} ({max(ratios):.2f}) {max(alive):23}"
        )


if __name__ == "__main__":
    asyncio.run(main())
