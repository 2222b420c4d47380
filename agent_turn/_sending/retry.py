"""Sending a request again after a transient error."""

import asyncio
import math
import random
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Generic

from agent_turn._errors import ProviderError
from agent_turn._run.outage import Health
from agent_turn._run.run import progress
from agent_turn._run.scope import current_scope
from agent_turn._sending import pauses
from agent_turn._sending.cached import Outcome, Sender
from agent_turn._sending.meter import Metered
from agent_turn.models._protocol import ForcingRefused, Model, ModelBase, Reply, Request

RETRIES = 4

_jitter = random.Random()  # Our own, so that a retry never advances the user's seeded generator.


def sending(model: ModelBase, timeout: float, retries: int | None) -> Model:
    """`model` with retries and limits. Unless `retries` is given, a job waits out an outage."""
    healths = current_scope.get().healths if retries is None else None
    health = healths.of((model.name, model.address, model.port), Health) if healths else None
    sender = Forcing(Metered(model, timeout, health))
    excuses = partial(_excuses, health) if health else None
    return Retrying(sender, model.name, excuses, RETRIES if retries is None else retries)


def _excuses(health: Health, error: ProviderError, first_failed: float, now: float) -> bool:
    health.failed(error, first_failed, now)
    return health.excuses(error, first_failed, now)


@dataclass(frozen=True)
class Retrying(Generic[Outcome]):
    """The one place where a failed request is sent again. No slot is held during the pause."""

    sender: Sender[Outcome]
    name: str
    """The name of the model, to show while the run waits for it."""
    excuses: Callable[[ProviderError, float, float], bool] | None
    """Is told each failure, when the request first failed, and the time. It says whether that is
    an outage, and so uses up no retry. With None, no failure is."""
    retries: int

    async def request(self, request: Request) -> Outcome:
        now = asyncio.get_running_loop().time
        retries, pause, first_failed, is_shown = self.retries, pauses.FIRST_PAUSE, math.inf, False
        with ExitStack() as notice:
            while True:  # Each failure uses up a retry, or some of the wait for an outage.
                try:
                    return await self.sender.request(request)
                except ProviderError as error:
                    asked, first_failed = error.retry_after or 0, min(first_failed, now())
                    if not error.transient:
                        raise
                    if not (self.excuses and self.excuses(error, first_failed, now())):
                        if not retries or asked > pauses.LONGEST_RETRY_AFTER:
                            raise
                        retries -= 1
                    elif not is_shown:
                        notice.enter_context(progress().waiting_for(self.name))
                        is_shown = True
                await asyncio.sleep(max(asked, pause * _jitter.uniform(0.5, 1)))
                pause = min(2 * pause, pauses.LONGEST_PAUSE)


@dataclass(frozen=True)
class Forcing:
    """Sends a request again at once if the server refuses the way in which it forced a call."""

    sender: Model

    async def request(self, request: Request) -> Reply:
        for _ in range(2):  # A server can refuse both ways of forcing: tool_choice, and a schema.
            with suppress(ForcingRefused):
                return await self.sender.request(request)
        return await self.sender.request(request)
