"""Sending a request again after a transient error."""

import asyncio
import math
import random
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from agent_turn._errors import ProviderError
from agent_turn._run.outage import Health
from agent_turn._run.run import progress
from agent_turn._run.scope import current_scope
from agent_turn._sending import pauses
from agent_turn._sending.meter import Metered
from agent_turn.models._protocol import ForcingRefused, Model, ModelBase, Reply, Request

RETRIES = 4

_jitter = random.Random()  # Our own, so that a retry never advances the user's seeded generator.


def sending(model: ModelBase, timeout: float, retries: int | None) -> Model:
    """`model` with retries and limits. Unless `retries` is given, a job waits out an outage."""
    healths = current_scope.get().healths if retries is None else None
    health = healths.of((model.name, model.address, model.port)) if healths else None
    sender = Metered(model, timeout, health)
    return Retrying(sender, model.name, health, RETRIES if retries is None else retries)


@dataclass(frozen=True)
class Retrying:
    """The one place where a failed request is sent again. No slot is held during the pause."""

    sender: Model
    name: str
    """The name of the model, to show while the run waits for it."""
    health: Health | None
    """Says which failures are an outage, and so use up no retry. With None, none is."""
    retries: int

    async def request(self, request: Request) -> Reply:
        health, now = self.health, asyncio.get_running_loop().time
        retries, pause, first_failed, is_shown = self.retries, pauses.FIRST_PAUSE, math.inf, False
        with ExitStack() as notice:
            while True:  # Each failure uses up a retry, or some of the wait for an outage.
                try:
                    return await self._attempt(request)
                except ProviderError as error:
                    asked, first_failed = error.retry_after or 0, min(first_failed, now())
                    if not error.transient:
                        raise
                    if health:
                        health.failed(error, first_failed, now())
                    if not (health and health.excuses(error, first_failed, now())):
                        if not retries or asked > pauses.LONGEST_RETRY_AFTER:
                            raise
                        retries -= 1
                    elif not is_shown:
                        notice.enter_context(progress().waiting_for(self.name))
                        is_shown = True
                await asyncio.sleep(max(asked, pause * _jitter.uniform(0.5, 1)))
                pause = min(2 * pause, pauses.LONGEST_PAUSE)

    async def _attempt(self, request: Request) -> Reply:
        for _ in range(2):  # A server can refuse both ways of forcing: tool_choice, and a schema.
            with suppress(ForcingRefused):
                return await self.sender.request(request)
        return await self.sender.request(request)
