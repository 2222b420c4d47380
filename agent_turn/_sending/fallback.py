"""Sending one turn's requests to the models of a `Fallback`.

Each model has the limits, the span and the cache that it would have alone. Only the retries stand
above them all, so a request waits only after every model has failed it.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Generic, cast

from agent_turn._errors import ContextOverflow, ProviderError
from agent_turn._run import spans
from agent_turn._run.cache import Cache
from agent_turn._run.outage import Healths
from agent_turn._run.plan import require_sight
from agent_turn._run.scope import current_scope
from agent_turn._run.standing import Resting, Standing
from agent_turn._sending.cached import Cached, Outcome, Recorded, Sender
from agent_turn._sending.meter import Metered, known_price
from agent_turn._sending.retry import RETRIES, Forcing, Retrying, is_to_blame, now
from agent_turn.models._fallback.errors import all_failed, moves_on
from agent_turn.models._fallback.handover import shown_to, signed
from agent_turn.models._fallback.model import Fallback
from agent_turn.models._http.remote import Remote
from agent_turn.models._protocol import Model, ModelBase, Reply, Request


@contextmanager
def falling_back(
    fallback: Fallback,
    timeout: float | None,
    retries: int | None,
    wrap: Callable[[Model, ModelBase], AbstractContextManager[Sender[Outcome]]],
    can_split: bool,
) -> Iterator[Sender[Outcome]]:
    """The sender for one turn. Unless `retries` is given, a job waits while all are down."""
    scope = current_scope.get()
    healths = scope.healths or Healths()
    with ExitStack() as stack:
        choices = []
        for label, model in fallback.models.items():
            standing = healths.of((label, model.address, model.port), Standing)
            watched = _Watched(Metered(model, timeout, standing, pauses_on_429=False), standing)
            choices.append(_Choice(label, watched, stack.enter_context(wrap(watched, model))))
        waits = scope.healths is not None and retries is None
        most = RETRIES if retries is None else retries
        yield _Switching(choices, fallback.name, waits, most, can_split)


async def _require_usable(model: ModelBase, request: Request) -> None:
    """Raise UsageError now, and not in the middle of the outage that this model is there for."""
    if request.media:
        await model.load_facts()
        require_sight(model, request.media)
    if request.reasoning and isinstance(model, Remote):
        await model.load_facts()
        model.check_options(request)
    if current_scope.get().limits().counts_cost:
        await model.load_facts()
        known_price(model, 1, 1)


@dataclass
class _Watched:
    """Sends to one model, and tells its `Standing` how that went."""

    sender: Metered
    standing: Standing
    first_failed: float = math.inf
    """When this model first failed the request that the turn is sending now."""

    async def request(self, request: Request) -> Reply:
        self.standing.wait(now())  # Before any queue. The limits ask again when its turn comes.
        try:
            return await Forcing(self.sender).request(request)
        except ProviderError as error:
            if error.transient or error.fatal:
                self.first_failed = min(self.first_failed, now())
                was_out = self.standing.is_out
                self.standing.failed(error, self.first_failed, now())
                is_newly_out = self.standing.is_out and not was_out
                if is_newly_out and error.transient and current_scope.get().healths:
                    await is_to_blame(self.sender, request, error)  # If not, it is back in.
            raise
        finally:
            self.standing.end_probe()


@dataclass(frozen=True, eq=False)
class _Choice(Generic[Outcome]):
    label: str
    watched: _Watched
    sender: Sender[Outcome]

    def holds(self, request: Request) -> bool:
        return isinstance(self.sender, Cached) and self.sender.holds(shown_to(self.label, request))


class _Switching(Generic[Outcome]):
    """Sends each request of a turn to the first model that answers it."""

    def __init__(
        self, choices: list[_Choice[Outcome]], name: str, waits: bool, retries: int, can_split: bool
    ) -> None:
        self._choices, self._name, self._waits, self._retries = choices, name, waits, retries
        self._can_split = can_split
        self._latest = choices[0]
        """The turn stays with the model that last answered it, which knows its own thinking."""

    async def request(self, request: Request) -> Outcome:
        for choice in self._choices:
            choice.watched.first_failed = math.inf
            await _require_usable(choice.watched.sender.model, request)
        order = sorted(self._choices, key=lambda choice: choice is not self._latest)
        round = _Round(order)
        excuses = round.excuses if self._waits else None
        retrying = Retrying(round, self._name, excuses, self._retries, self._can_split)
        outcome = await retrying.request(request)
        if not isinstance(outcome, Reply):
            return outcome
        self._latest = round.latest
        spans.answered_by(round.latest.watched.sender.model)
        return cast(Outcome, signed(outcome, round.latest.label))


class _Round(Generic[Outcome]):
    """Offers one request to each model in turn, as often as it is retried."""

    def __init__(self, choices: list[_Choice[Outcome]]) -> None:
        self._choices = choices
        self._errors: dict[_Choice[Outcome], ProviderError] = {}
        self.latest = choices[0]

    async def request(self, request: Request) -> Outcome:
        # What any model has answered already is not paid for again.
        for choice in sorted(self._choices, key=lambda choice: not choice.holds(request)):
            if (outcome := await self._ask(choice, request)) is not None:
                self.latest = choice
                self._warn()
                return outcome
        raise all_failed([self._failure(choice) for choice in self._choices])

    async def excuses(self, request: Request, error: ProviderError, first_failed: float) -> bool:
        """Whether the job would wait for one of the models, if that one stood alone."""
        for choice, own in self._errors.items():
            watched = choice.watched
            may_wait = own.transient and watched.standing.may_excuse(own, first_failed, now())
            if may_wait and await is_to_blame(watched.sender, request, own):
                return True
        return False

    async def _ask(self, choice: _Choice[Outcome], request: Request) -> Outcome | None:
        if isinstance(self._errors.get(choice), ContextOverflow):
            return None
        try:
            return await choice.sender.request(shown_to(choice.label, request))
        except Resting:
            self._errors[choice] = choice.watched.standing.error
        except ProviderError as error:
            if not moves_on(error):
                raise
            self._errors[choice] = error
        return None

    def _warn(self) -> None:
        for choice in self._errors:
            choice.watched.standing.warn_once(choice.label)

    def _failure(self, choice: _Choice[Outcome]) -> ProviderError:
        """A model's error, which asks the retry to wait until that model may be asked again."""
        error, standing = self._errors[choice], choice.watched.standing
        standing.hurry()
        if not error.transient:
            return error
        rest = standing.rest(now()) or None
        return ProviderError(str(error), status=error.status, transient=True, retry_after=rest)


class RecordedByAny:
    """As `Recorded`, for a `Fallback`. It finds the replies that a run would find."""

    def __init__(self, fallback: Fallback, cache: Cache) -> None:
        self._recorded = {label: Recorded(one, cache) for label, one in fallback.models.items()}
        self._latest = ""

    async def request(self, request: Request) -> Reply:
        for label in sorted(self._recorded, key=lambda label: label != self._latest):
            with suppress(LookupError):
                reply = await self._recorded[label].request(shown_to(label, request))
                self._latest = label
                return signed(reply, label)
        raise LookupError
