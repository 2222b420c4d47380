"""One run's limits and replies, as every worker shares them.

These calls block for one round trip each. That way a cancellation can never fall between a write
and its record.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import asdict

from agent_turn import Cache, LimitExceeded, Reply, UsageError
from agent_turn.extend import Allowance, Claim, Store, decode_reply, encode_reply
from combinators.cluster._database import Database
from combinators.cluster._messages import Job

_POLL_SECONDS = 0.05

_SETTLE = """
WITH settled AS (
    UPDATE agent_turn.requests SET worker = NULL, tokens = %(tokens)s WHERE id = %(id)s
    RETURNING run, reserved
)
UPDATE agent_turn.runs SET
    spent = spent - reserved + %(charged)s,
    input_tokens = input_tokens + %(input_tokens)s,
    output_tokens = output_tokens + %(output_tokens)s,
    cached_tokens = cached_tokens + %(cached_tokens)s,
    reasoning_tokens = reasoning_tokens + %(reasoning_tokens)s,
    cost = cost + %(cost)s::float8
FROM settled WHERE id = run
"""


class RunLedger:
    def __init__(self, database: Database, job: Job, worker: str, flying: set[int]) -> None:
        self._database, self._job, self._worker, self._flying = database, job, worker, flying
        self._asking = asyncio.Lock()  # So that only the first in line polls.
        rows = database.query(
            "SELECT tpm, max_cost FROM agent_turn.runs WHERE id = %(run)s", run=job.run
        )
        self.allowance = Allowance(**rows[0]._asdict()) if rows else Allowance()

    @asynccontextmanager
    async def admit(self, claim: Claim) -> AsyncIterator[None]:
        async with self._asking:
            while (answer := self._ask(claim)) == "wait":
                await asyncio.sleep(_POLL_SECONDS)
        if answer == "stopped":
            raise UsageError(f"Run {self._job.run} was stopped.")
        if not answer.isdigit():
            message = f"The next request would pass {answer}, over all the workers. Raise it."
            raise LimitExceeded(message, limit=answer)
        self._flying.add(int(answer))
        try:
            yield
        finally:
            self._flying.remove(int(answer))
            used = {"tokens": claim.tokens, "charged": claim.cost, **asdict(claim.usage)}
            self._database.query(_SETTLE, id=int(answer), **used)

    def pause(self, seconds: float) -> None:
        self._database.query(
            "UPDATE agent_turn.runs SET paused_until = greatest(paused_until,"
            " clock_timestamp() + make_interval(secs => %(seconds)s)) WHERE id = %(run)s",
            seconds=seconds,
            run=self._job.run,
        )

    def _ask(self, claim: Claim) -> str:
        rows = self._database.query(
            "SELECT agent_turn.admit(%(run)s, %(attempt)s, %(worker)s, %(tokens)s, %(cost)s)",
            run=self._job.run,
            attempt=self._job.attempt,
            worker=self._worker,
            tokens=claim.tokens,
            cost=claim.cost,
        )
        return str(rows[0][0])


class RunReplies(Cache):
    """A cache that is its own store, so that no finished request is paid for again."""

    def __init__(self, database: Database, run: str) -> None:
        self.mode, self._database, self._run = "record", database, run
        self.in_flight: dict[bytes, Future[Reply | None]] = {}

    def __repr__(self) -> str:
        return f"RunReplies({self._run!r})"

    @property
    def store(self) -> Store:
        return self

    def held(self) -> AbstractContextManager[object]:
        return nullcontext()

    def get(self, key: bytes) -> Reply | None:
        rows = self._database.query(
            "SELECT reply FROM agent_turn.replies WHERE run = %(run)s AND key = %(key)s",
            run=self._run,
            key=key,
        )
        return decode_reply(rows[0].reply) if rows else None

    def put(self, replies: Mapping[bytes, Reply]) -> None:
        self._database.query(
            "INSERT INTO agent_turn.replies"
            " SELECT %(run)s, * FROM unnest(%(keys)s::bytea[], %(replies)s::text[])"
            " ON CONFLICT DO NOTHING",
            run=self._run,
            keys=list(replies),
            replies=list(map(encode_reply, replies.values())),
        )

    def forget(self, keys: Collection[bytes]) -> None:
        self._database.query(
            "DELETE FROM agent_turn.replies WHERE run = %(run)s AND key = ANY(%(keys)s)",
            run=self._run,
            keys=list(keys),
        )
