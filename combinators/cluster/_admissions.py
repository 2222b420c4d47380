"""The coordinator's side of limits: each worker's request waits its turn like a local one."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from typing import NoReturn

from agent_turn import LimitExceeded
from agent_turn._run.limits import Claim, Limits
from agent_turn._threads import finish_in_thread
from combinators.cluster._messages import ADMITTED, Failure
from combinators.cluster._stored import StoredRun

_POLL_SECONDS = 0.01


@dataclass
class _Place:
    """Held in the limits for one request, or waited for, until `task` is cancelled."""

    claim: Claim
    task: asyncio.Task[None]
    is_held: bool = False


class Admissions:
    def __init__(self, stored: StoredRun, limits: Limits) -> None:
        self._stored, self._limits = stored, limits
        self._places: dict[str, _Place] = {}
        self._answers: dict[str, str] = {}  # Those that are not written yet.
        self.serving = asyncio.create_task(self._serve())

    async def admit_no_more(self) -> None:
        self.serving.cancel()
        await self._release([id for id, place in self._places.items() if not place.is_held])
        await asyncio.gather(self.serving, return_exceptions=True)

    async def close(self) -> None:
        """Give back every place. A request that was not settled is charged its whole claim."""
        try:
            await self.admit_no_more()
            await self._settle()
        finally:
            await self._release(list(self._places))

    async def _serve(self) -> NoReturn:
        try:
            while True:
                for id, claim in (await self._settle()).items():
                    self._places[id] = _Place(claim, asyncio.create_task(self._hold(id, claim)))
                await asyncio.sleep(_POLL_SECONDS)
                if answers := self._answers:
                    self._answers = {}
                    await finish_in_thread(self._stored.answer, answers)
        except Exception:  # Others in the block need not wait while the run gives up.
            await self._release(list(self._places))
            raise

    async def _settle(self) -> dict[str, Claim]:
        """Release the places of requests that have ended. Returns the claims of new ones."""
        rows = await finish_in_thread(self._stored.requests)
        ended, live = [row for row in rows if row.has_ended], [r for r in rows if not r.has_ended]
        for row in ended:
            if row.pause:  # Before its slot goes to the next in line.
                self._limits.pause(row.model, row.pause)
            if place := self._places.get(row.id):
                place.claim.tokens, place.claim.cost = row.tokens, row.cost
                place.claim.is_answered = not row.pause
        await self._release(self._places.keys() - {row.id for row in live})
        if ended:
            await finish_in_thread(self._stored.forget, [row.id for row in ended])
        new = (row for row in live if row.answer is None and row.id not in self._places)
        return {row.id: Claim(row.model, row.tokens, row.cost) for row in new}

    async def _hold(self, id: str, claim: Claim) -> None:
        try:
            async with self._limits.admit(claim):
                self._places[id].is_held, self._answers[id] = True, ADMITTED
                await asyncio.Future()
        except LimitExceeded as error:
            self._answers[id] = Failure.of(error).model_dump_json()

    async def _release(self, ids: Collection[str]) -> None:
        tasks = [self._places.pop(id).task for id in ids]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)
