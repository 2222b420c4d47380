"""What a turn sends its requests to, for one model or for a `Fallback`."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from agent_turn._run.cache import Cache
from agent_turn._sending.cached import Outcome, Recorded, Sender
from agent_turn._sending.retry import sending
from agent_turn.models._fallback.model import Fallback
from agent_turn.models._protocol import Model, ModelBase


def sender_for(
    model: ModelBase,
    timeout: float | None,
    retries: int | None,
    wrap: Callable[[Model, ModelBase], AbstractContextManager[Sender[Outcome]]],
    *,
    can_split: bool = False,
) -> AbstractContextManager[Sender[Outcome]]:
    """`model` with retries and limits, for the length of one turn.

    `wrap(sender, one)` adds what belongs to each single model, such as its cache. With
    `can_split`, a request that is too slow for a working model fails at once, as not transient.
    """
    if not isinstance(model, Fallback):
        return wrap(sending(model, timeout, retries, can_split), model)
    from agent_turn._sending.fallback import falling_back

    return falling_back(model, timeout, retries, wrap, can_split)


def recorded(model: ModelBase, cache: Cache) -> Model:
    """What the cache alone can answer for `model`. A miss raises LookupError."""
    if not isinstance(model, Fallback):
        return Recorded(model, cache)
    from agent_turn._sending.fallback import RecordedByAny

    return RecordedByAny(model, cache)
