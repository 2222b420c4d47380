"""Sending a request again after a transient error."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Generic

from agent_turn._errors import LimitExceeded, ProviderError
from agent_turn._run.outage import PATIENCE, Health
from agent_turn._run.run import progress
from agent_turn._run.scope import current_scope
from agent_turn._sending import pauses
from agent_turn._sending.cached import Outcome
from agent_turn._sending.meter import Metered
from agent_turn.models._prompt import Prompt, input_parts
from agent_turn.models._protocol import ForcingRefused, Model, ModelBase, Reply, Request, ToolSpec

RETRIES = 4

_UNANSWERED = (None, 408, 504, 524)
"""The statuses of a request that may just have taken too long."""
_TRIVIAL = Prompt("Call the `answer` tool with ok set to true.", input_parts("ping"))
_OK = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}

_jitter = random.Random()  # Our own, so that a retry never advances the user's seeded generator.


def sending(
    model: ModelBase, timeout: float | None, retries: int | None, can_split: bool = False
) -> Model:
    """`model` with retries and limits. Unless `retries` is given, a job waits out an outage."""
    healths = current_scope.get().healths if retries is None else None
    health = healths.of((model.name, model.address, model.port), Health) if healths else None
    metered = Metered(model, timeout, health)

    async def excuses(request: Request, error: ProviderError, first_failed: float) -> bool:
        # Flex is often full, even for a lone turn or a job's first request.
        if model.is_flex() and error.status in (429, 503):
            return now() + (error.retry_after or 0) < first_failed + PATIENCE
        if not health:
            return False
        health.failed(error, first_failed, now())
        may_wait = health.may_excuse(error, first_failed, now())
        return may_wait and await is_to_blame(metered, request, error)

    return Retrying(Forcing(metered).request, model.name, excuses, retries, can_split)


async def is_to_blame(metered: Metered, request: Request, error: ProviderError) -> bool:
    """Whether the model is at fault for `error`, and not the request that met it."""
    assert metered.health
    direct = Forcing(replace(metered, health=None))  # Not held back with the others.
    return await metered.health.confirms(error, lambda: is_up(direct.request, request))


async def is_up(send: Callable[[Request], Awaitable[object]], failed: Request) -> bool:
    """Whether a trivial request gets through, which has none of the content of `failed`."""
    trivial = Request(
        prompt=_TRIVIAL,
        tools=(ToolSpec("answer", "Say that you are there.", _OK),),
        max_output_tokens=failed.max_output_tokens,
        reasoning=failed.reasoning,
    )
    try:
        await send(trivial)
    except ProviderError as error:
        return not (error.transient or error.fatal)
    except LimitExceeded:
        raise
    except Exception:  # A model that is written for one task may not understand it, but is there.
        return True
    return True


def now() -> float:
    return asyncio.get_running_loop().time()


@dataclass(frozen=True)
class Retrying(Generic[Outcome]):
    """The one place where a failed request is sent again. No slot is held during the pause."""

    send: Callable[[Request], Awaitable[Outcome]]
    name: str
    """The name of the model, to show while the run waits for it."""
    excuses: Callable[[Request, ProviderError, float], Awaitable[bool]]
    """Is told each failure, and when the request first failed. It says whether that is an outage,
    and so uses up no retry."""
    retries: int | None
    """If the user has given a number, no failure is excused."""
    can_split: bool
    """Whether the caller can send the request in parts, which is better than timing out again."""

    async def request(self, request: Request) -> Outcome:
        retries = RETRIES if self.retries is None else self.retries
        pause, first_failed, is_shown = pauses.FIRST_PAUSE, math.inf, False
        with ExitStack() as notice:
            while True:  # Each failure uses up a retry, or some of the wait for an outage.
                try:
                    return await self.send(request)
                except ProviderError as error:
                    asked, first_failed = error.retry_after or 0, min(first_failed, now())
                    if not error.transient:
                        raise
                    may_be_too_slow = self.can_split and error.status in _UNANSWERED
                    if self.retries is None and await self.excuses(request, error, first_failed):
                        retries = retries or 1  # The outage may end just after the next failure.
                        if not is_shown:
                            notice.enter_context(progress().waiting_for(self.name))
                            is_shown = True
                    elif not retries or asked > pauses.LONGEST_RETRY_AFTER:
                        raise
                    elif may_be_too_slow and await is_up(self.send, request):
                        raise ProviderError(str(error), status=error.status) from error
                    else:
                        retries -= 1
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
