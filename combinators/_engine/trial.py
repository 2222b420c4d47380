"""Stopping a fold that skips failed items once it is plain that every item will fail."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from agent_turn.extend import progress
from combinators._engine.steps import ABSENT
from combinators._engine.walk import Solved

SAMPLE = 20


def spread(indices: Sequence[int]) -> list[int]:
    """SAMPLE of the indices at even distances, from the first to the last; or all, if no more."""
    if len(indices) <= SAMPLE:
        return list(indices)
    return [indices[n * (len(indices) - 1) // (SAMPLE - 1)] for n in range(SAMPLE)]


def failures_cost_requests() -> bool:
    """Otherwise going on is free, and input that is mostly junk may still hold good items."""
    return progress().snapshot().usage.requests > 0


def doomed() -> Exception:
    """The first skipped item's error, to be raised."""
    missing = progress().missing
    error = missing[min(missing)]
    error.add_note(
        f"{len(missing)} items from across the input failed and none succeeded, so the rest were "
        "not tried."
    )
    return error


class Trial:
    """Solves a fold's items. While all so far have failed, a sample of the rest goes first.

    The first items may be bad by chance, as in a sorted file, so they alone prove nothing. What the
    sample gives is kept until the fold reaches it, so no item is solved twice.
    """

    def __init__(self, count: int, solve: Callable[[int], Awaitable[Solved]]) -> None:
        self._count, self._solve = count, solve
        self._has_succeeded = self._has_failed = False
        self._furthest = 0
        self._sample: list[int] | None = None
        """Those that nobody has begun yet."""
        self._early: dict[int, asyncio.Future[Solved]] = {}
        self._under_way: set[asyncio.Future[Solved]] = set()

    async def solve(self, index: int) -> Solved:
        while index not in self._early and self._is_in_doubt():
            if self._sample is None:
                self._sample = spread(range(self._furthest + 1, self._count))
            if index in self._sample:
                self._sample.remove(index)
                break
            if self._sample:
                other = self._sample.pop(0)
                self._early[other] = asyncio.Future()
                await self._try(other, self._early[other])
            elif self._under_way:
                await asyncio.wait(self._under_way, return_when=asyncio.FIRST_COMPLETED)
            else:
                raise doomed()
        if index in self._early:
            return await asyncio.shield(self._early.pop(index))
        if self._has_succeeded:
            return await self._solve(index)
        return await self._try(index, asyncio.Future())

    def _is_in_doubt(self) -> bool:
        return self._has_failed and not self._has_succeeded and failures_cost_requests()

    async def _try(self, index: int, outcome: asyncio.Future[Solved]) -> Solved:
        self._furthest = max(self._furthest, index)
        self._under_way.add(outcome)
        solved = await self._solve(index)  # An error that cannot be skipped ends the whole fold.
        self._has_failed |= solved.value is ABSENT
        self._has_succeeded |= solved.value is not ABSENT
        self._under_way.remove(outcome)
        outcome.set_result(solved)
        return solved
