"""Functions that take a random number of turns of the event loop, and fail on demand."""

import asyncio
import random
from collections import Counter


class Joining:
    """A leaf from `n` to `(n,)`, and a merge that joins such tuples. They note what finished."""

    def __init__(self, seed, bad_items=(), is_bad_merge=lambda joined: False):
        self.bad_items, self.is_bad_merge = bad_items, is_bad_merge
        self.finished, self.most_at_once = Counter(), 0
        self._rng, self._under_way = random.Random(seed), 0

    async def leaf(self, n):
        return await self._give((n,), n in self.bad_items, KeyError)

    async def merge(self, *parts):
        joined = sum(parts, ())
        return await self._give(joined, self.is_bad_merge(joined), ValueError)

    async def _give(self, value, is_bad, error):
        self._under_way += 1
        self.most_at_once = max(self.most_at_once, self._under_way)
        try:
            for _ in range(self._rng.randrange(5)):
                await asyncio.sleep(0)
        finally:
            self._under_way -= 1
        if is_bad:
            raise error(value)
        self.finished[value] += 1
        return value
