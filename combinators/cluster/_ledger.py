"""A worker's side of limits: each request asks the coordinator, and reports what it used.

These calls block for one round trip each. That way a cancellation can never fall between a write
and its record.
"""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from functools import partial

from agent_turn import UsageError
from agent_turn._run.limits import Claim
from combinators.cluster._database import Database
from combinators.cluster._messages import ADMITTED, Failure, Job
from combinators.cluster._waiting import Poll

_POLL_SECONDS = 0.01
_LOST = "lost"

_ASK = """
INSERT INTO agent_turn.requests (id, run, worker, model, tokens, cost)
SELECT %(id)s, id, %(worker)s, %(model)s, %(tokens)s, %(cost)s
FROM agent_turn.runs WHERE id = %(run)s AND attempt = %(attempt)s
ON CONFLICT DO NOTHING
"""

_LOOK = """
SELECT alive_until > now() AS has_coordinator, (
    SELECT coalesce(json_object_agg(id, answer), '{}') FROM agent_turn.requests
    WHERE id = ANY(%(ids)s::text[]) AND worker IS NOT NULL
) AS answers
FROM agent_turn.runs WHERE id = %(run)s AND attempt = %(attempt)s
"""

# It locks the run before the request, as the coordinator's answer does.
_SETTLE = """
WITH settled AS (
    UPDATE agent_turn.requests
    SET worker = NULL, tokens = %(tokens)s, cost = %(charged)s, pause = %(pause)s
    WHERE id = %(id)s AND worker IS NOT NULL
        AND run = (SELECT id FROM agent_turn.runs WHERE id = %(run)s FOR NO KEY UPDATE)
    RETURNING run, reserved
)
UPDATE agent_turn.runs SET
    spent = spent - reserved + %(charged)s,
    input_tokens = input_tokens + %(input_tokens)s,
    output_tokens = output_tokens + %(output_tokens)s,
    cached_tokens = cached_tokens + %(cached_tokens)s,
    cache_write_tokens = cache_write_tokens + %(cache_write_tokens)s,
    reasoning_tokens = reasoning_tokens + %(reasoning_tokens)s,
    cost = cost + %(cost)s::float8
FROM settled WHERE id = run
"""


class UnitLedger:
    """`unsettled` is the worker's own list of its rows in `agent_turn.requests`."""

    def __init__(self, database: Database, job: Job, worker: str, unsettled: set[str]) -> None:
        self._query = partial(database.query, run=job.run, attempt=job.attempt, worker=worker)
        self._job, self._unsettled = job, unsettled
        self.counts_cost, self.counts_tokens = job.counts_cost, job.counts_tokens
        self.is_abandoned = False
        """The coordinator fell silent, so the unit gave way to those of other runs."""
        self._answers: dict[str, str | None] = {}
        self._pauses: dict[str, float] = {}
        self._poll = Poll(_POLL_SECONDS, self._look)

    @asynccontextmanager
    async def admit(self, claim: Claim) -> AsyncIterator[None]:
        id, used = uuid.uuid4().hex, Claim(claim.model)
        self._unsettled.add(id)
        try:
            await self._until_admitted(id, claim)
            used = claim
            yield
        finally:
            del self._answers[id]
            try:
                self._settle(id, used)
            finally:
                self._unsettled.remove(id)

    def pause(self, model: str, seconds: float) -> None:
        """It is reported together with the end of the request."""
        self._pauses[model] = max(seconds, self._pauses.get(model, 0))

    async def _until_admitted(self, id: str, claim: Claim) -> None:
        answer: str | None = _LOST
        while answer == _LOST:  # The coordinator drops the rows of a worker that seems dead.
            self._answers[id] = None
            self._query(_ASK, id=id, model=claim.model, tokens=claim.tokens, cost=claim.cost)
            await self._poll.until(lambda: self._answers[id])
            answer = self._answers[id]
        if answer and answer != ADMITTED:
            raise Failure.model_validate_json(answer).error()

    async def _look(self) -> None:
        if not self.is_abandoned:  # Else a request would go out just before its cancellation.
            self._read_answers()
        if self.is_abandoned:
            raise UsageError(f"Run {self._job.run} has no coordinator.")

    def _read_answers(self) -> None:
        waiting = [id for id, answer in self._answers.items() if not answer]
        if not (rows := self._query(_LOOK, ids=waiting)):
            raise UsageError(f"Run {self._job.run} was stopped.")
        self._answers |= {id: rows[0].answers.get(id, _LOST) for id in waiting}
        # Giving up would cancel any request that is in flight, and paid for.
        self.is_abandoned = not rows[0].has_coordinator and ADMITTED not in self._answers.values()

    def _settle(self, id: str, used: Claim) -> None:
        pause, usage = self._pauses.pop(used.model, 0), asdict(used.usage)
        self._query(_SETTLE, id=id, tokens=used.tokens, charged=used.cost, pause=pause, **usage)
