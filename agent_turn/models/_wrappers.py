"""Retries, limits and accounting. Each wraps a model, so the turn loop knows none of them."""

import asyncio
import random
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace

from agent_turn import _spans
from agent_turn._errors import ProviderError
from agent_turn._run import progress
from agent_turn._scope import current_scope
from agent_turn._snapshot import Usage
from agent_turn.models._protocol import ForcingRefused, Model, ModelBase, Reply, Request

FIRST_PAUSE = 0.5
LONGEST_PAUSE = 30.0
LONGEST_RETRY_AFTER = 300.0

_jitter = random.Random()  # Our own, so that a retry never advances the user's seeded generator.


@dataclass(frozen=True)
class Retrying:
    """The one place where a failed request is sent again. No slot is held during the pause."""

    model: Model
    retries: int

    async def request(self, request: Request) -> Reply:
        pause = FIRST_PAUSE
        for _ in range(self.retries):
            try:
                return await self._attempt(request)
            except ProviderError as error:
                asked = error.retry_after or 0
                if not error.transient or asked > LONGEST_RETRY_AFTER:
                    raise
            await asyncio.sleep(max(asked, pause * _jitter.uniform(0.5, 1)))
            pause = min(2 * pause, LONGEST_PAUSE)
        return await self._attempt(request)

    async def _attempt(self, request: Request) -> Reply:
        try:
            return await self.model.request(request)
        except ForcingRefused:
            return await self.model.request(request)


@dataclass(frozen=True)
class Metered:
    """Sends a request once the scope admits it, and traces and counts it however it ends."""

    model: ModelBase
    timeout: float

    async def request(self, request: Request) -> Reply:
        async with AsyncExitStack() as slots:
            for gate in current_scope.get().gates_to_pass():
                await slots.enter_async_context(gate)
            await slots.enter_async_context(self.model.ready())
            usage = Usage()
            try:
                with _spans.of_request(self.model, request) as record:
                    reply = await self._in_time(request)
                    usage = reply.usage or Usage(cost=None)
                    record(reply)
                    return reply
            finally:
                progress().spend(replace(usage, requests=1))

    async def _in_time(self, request: Request) -> Reply:
        try:
            async with asyncio.timeout(self.timeout):
                return await self.model.request(request)
        except TimeoutError:
            raise ProviderError(
                f"{self.model.name} did not answer within {self.timeout:g} s. "
                "Raise timeout=, or lower the concurrency.",
                transient=True,
            ) from None
