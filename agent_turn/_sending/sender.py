"""What a turn sends its requests to: one model, or the models of a `Fallback`.

In a `Fallback`, each model has the limits, the span and the cache that it would have alone. Only
the retries stand above them all, so a request waits only after every model has failed it.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Generic, cast

from agent_turn._errors import ContextOverflow, ProviderError
from agent_turn._run import spans
from agent_turn._run.cache import Cache
from agent_turn._run.outage import Healths
from agent_turn._run.plan import require_sight
from agent_turn._run.scope import current_scope
from agent_turn._run.standing import Resting, Standing
from agent_turn._sending.cached import Cached, Outcome, Sender, request_key
from agent_turn._sending.meter import Metered, known_price
from agent_turn._sending.retry import Forcing, Retrying, is_to_blame, now, sending
from agent_turn.models._fallback.errors import all_failed, moves_on
from agent_turn.models._fallback.handover import shown_to, signed
from agent_turn.models._fallback.model import Fallback, models_of
from agent_turn.models._protocol import Model, ModelBase, Reply, Request

Wrap = Callable[[Model, ModelBase], AbstractContextManager[Sender[Outcome]]]


@contextmanager
def sender_for(
    model: ModelBase,
    timeout: float | None,
    retries: int | None,
    wrap: Wrap[Outcome],
    *,
    can_split: bool = False,
) -> Iterator[Sender[Outcome]]:
    """`model` with retries and limits, for the length of one turn.

    `wrap(sender, one)` adds what belongs to each single model, such as its cache. With
    `can_split`, a request that is too slow for a working model fails at once, as not transient.
    """
    with ExitStack() as stack:
        if not isinstance(model, Fallback):
            yield stack.enter_context(wrap(sending(model, timeout, retries, can_split), model))
            return
        healths, senders = current_scope.get().healths or Healths(), {}
        for label, one in model.models.items():
            standing = healths.of((label, one.address, one.port), Standing)
            choice = _Choice(label, Metered(one, timeout, standing, pauses_on_429=False), standing)
            senders[choice] = stack.enter_context(wrap(choice, one))
        yield _Switching(senders, model.name, retries, can_split)


async def _require_usable(model: ModelBase, request: Request) -> None:
    """Raise UsageError now, and not in the middle of the outage that this model is there for."""
    counts_cost = current_scope.get().limits().counts_cost
    if request.media or request.reasoning or counts_cost:
        await model.load_facts()
        require_sight(model, request.media)
    if request.reasoning:
        model.check_options(request)
    if counts_cost:
        known_price(model, 1, 1)


@dataclass(eq=False)
class _Choice:
    """Sends to one model of a `Fallback`, and tells its `Standing` how that went."""

    label: str
    metered: Metered
    standing: Standing
    first_failed: float = math.inf
    """When this model first failed the request that the turn is sending now."""
    error: ProviderError | None = None
    """Why it last gave no answer to that request."""

    async def request(self, request: Request) -> Reply:
        self.standing.wait(now())  # Before any queue. The limits ask again when its turn comes.
        try:
            return await Forcing(self.metered).request(request)
        except ProviderError as error:
            if error.transient or error.fatal:
                self.first_failed = min(self.first_failed, now())
                was_out = self.standing.is_out
                self.standing.failed(error, self.first_failed, now())
                is_newly_out = self.standing.is_out and not was_out
                if is_newly_out and error.transient and current_scope.get().healths:
                    await is_to_blame(self.metered, request, error)  # If not, it is back in.
            raise
        finally:
            self.standing.end_probe()

    def failure(self) -> ProviderError:
        """Its error, which asks the retry to wait until this model may be asked again."""
        error = self.error or self.standing.error
        self.standing.hurry()
        if not error.transient:
            return error
        rest = self.standing.rest(now()) or None
        return ProviderError(str(error), status=error.status, transient=True, retry_after=rest)


class _Switching(Generic[Outcome]):
    """Sends each request of a turn to the first model that answers it."""

    def __init__(
        self, senders: dict[_Choice, Sender[Outcome]], name: str, retries: int | None, split: bool
    ) -> None:
        self._senders = senders
        self._retrying = Retrying(self._offer, name, self._excuses, retries, split)
        self._answering = self._latest = next(iter(senders))
        """The turn stays with the model that last answered it, which knows its own thinking."""

    async def request(self, request: Request) -> Outcome:
        for choice in self._senders:
            choice.first_failed, choice.error = math.inf, None
            await _require_usable(choice.metered.model, request)
        outcome = await self._retrying.request(request)
        if not isinstance(outcome, Reply):
            return outcome
        self._latest = self._answering
        spans.answered_by(self._latest.metered.model)
        return cast(Outcome, signed(outcome, self._latest.label))

    async def _offer(self, request: Request) -> Outcome:
        """Ask each model once. What any of them has answered already is not paid for again."""
        order = sorted(self._senders, key=lambda choice: choice is not self._latest)
        for choice in sorted(order, key=lambda choice: not self._holds(choice, request)):
            if isinstance(choice.error, ContextOverflow):
                continue
            try:
                outcome = await self._senders[choice].request(shown_to(choice.label, request))
            except Resting:
                choice.error = choice.standing.error
            except ProviderError as error:
                if not moves_on(error):
                    raise
                choice.error = error
            else:
                self._answering = choice
                for failed in (each for each in order if each.error):
                    failed.standing.warn_once(failed.label)
                return outcome
        raise all_failed([choice.failure() for choice in order])

    def _holds(self, choice: _Choice, request: Request) -> bool:
        sender = self._senders[choice]
        return isinstance(sender, Cached) and sender.holds(shown_to(choice.label, request))

    async def _excuses(self, request: Request, error: ProviderError, first_failed: float) -> bool:
        """Whether the job would wait for one of the models, if that one stood alone."""
        for choice in self._senders if current_scope.get().healths else ():
            if (own := choice.error) and own.transient:
                may_wait = choice.standing.may_excuse(own, first_failed, now())
                if may_wait and await is_to_blame(choice.metered, request, own):
                    return True
        return False


@dataclass
class Recorded:
    """Finds the stored replies that a run would find, for plans. A miss raises LookupError."""

    model: ModelBase
    cache: Cache
    latest: str = ""

    async def request(self, request: Request) -> Reply:
        models, hands_over = models_of(self.model), isinstance(self.model, Fallback)
        for label in sorted(models, key=lambda label: label != self.latest):
            shown = shown_to(label, request) if hands_over else request
            if reply := self.cache.store.get(request_key(models[label], shown)):
                self.latest = label
                return signed(reply, label) if hands_over else reply
        raise LookupError
