"""The model, the cache and the limits that a block of code runs under."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace

from agent_turn._errors import UsageError
from agent_turn._run.cache import Cache, CacheOption, as_cache
from agent_turn._run.limits import Budget, Ledger, Limiter, Limits
from agent_turn._run.outage import Health, Healths
from agent_turn._threads import running_loop
from agent_turn.models._embedders import EmbedderOption, EmbeddingModel, as_embedder
from agent_turn.models._protocol import Model, ModelBase, Reasoning
from agent_turn.models._resolve import as_model

DEFAULT_CONCURRENCY = 16


@dataclass(frozen=True)
class Scope:
    """All that the enclosing `scope` blocks and runs have set."""

    model: Model | str | None = None
    cache: Cache | None = None
    limiters: frozenset[Limiter] = frozenset()
    budgets: frozenset[Budget] = frozenset()
    default_limiter: Limiter | None = None
    """Shared by one tree of runs, and used where no block sets a concurrency."""
    rerun: tuple[int, ...] = ()
    """The numbers of the enclosing `rerun` blocks, which are part of each cache key."""
    ledger: Ledger | None = None
    healths: Healths | None = None
    """Shared by everything under the outermost workflow. A lone turn has none."""
    reasoning: Reasoning | None = None
    max_output_tokens: int | None = None
    timeout: float | None = None
    """These three are for turns that set none of their own."""
    default_model: Model | str | None = None
    """What `set_default_model` had set when the outermost run was created."""
    embedder: EmbedderOption = None

    def limited_by(self, other: "Scope") -> "Scope":
        return replace(
            self, limiters=self.limiters | other.limiters, budgets=self.budgets | other.budgets
        )

    def started_in(self, other: "Scope") -> "Scope":
        """The scope of a run that was created here and starts in `other`."""
        return replace(
            self,
            limiters=self.limiters | other.limiters,
            budgets=self.budgets | other.budgets,
            default_limiter=other.default_limiter or Limiter(concurrency=DEFAULT_CONCURRENCY),
            healths=other.healths,
            default_model=_first(self.default_model, other.default_model),
        )

    def limits(self, health: Health | None = None) -> Limits:
        limiters = list(self.limiters)
        if self.default_limiter and not any(limiter.concurrency for limiter in limiters):
            limiters.append(self.default_limiter)
        return Limits(limiters, list(self.budgets), self.ledger, health)


current_scope: ContextVar[Scope] = ContextVar("agent_turn.scope", default=Scope())  # noqa: B039

_script_blocks: dict[object, Scope] = {}
"""The blocks that are open on the main thread, outside any event loop."""

_default_model: Model | str | None = None
"""No context variable: a notebook need not run two of its cells in one context."""


def scope_here() -> Scope:
    """The current scope. Outside any run, the script's limits and default model are added to it."""
    here = current_scope.get()
    if here.default_limiter is None:  # Inside a run, they are those that it started with.
        for block in _script_blocks.copy().values():
            here = here.limited_by(block)
        if here.default_model is None and _default_model is not None:
            here = replace(here, default_model=_default_model)
    return here


def set_default_model(model: Model | str | None) -> None:
    """Set the model for all later runs of this process, such as those in a notebook's later cells.

        set_default_model("anthropic/claude-haiku-4-5")

    It takes the place of $AGENT_TURN_MODEL. A turn's own `model=` and `scope(model=)` still come
    first. A run that was created under another default keeps that one, until it is resumed.

    Args:
        model: A model or its name, or None to go back to $AGENT_TURN_MODEL.

    Raises:
        UsageError: If `model` is none of these. The default then stays as it was.
    """
    global _default_model
    if model is not None:
        as_model(model)
    _default_model = model


def concurrency() -> int:
    """How many calls a combinator may have under way here."""
    caps = (limiter.concurrency for limiter in current_scope.get().limiters)
    return min(filter(None, caps), default=DEFAULT_CONCURRENCY)


@contextmanager
def scope(
    *,
    model: Model | str | None = None,
    embedder: EmbedderOption = None,
    concurrency: int | None = None,
    rpm: int | None = None,
    tpm: int | None = None,
    limiter: Limiter | None = None,
    max_requests: int | None = None,
    max_cost: float | None = None,
    cache: CacheOption = None,
) -> Iterator[None]:
    """Set the model, the cache, and limits that everything inside the block shares.

        with scope(model="anthropic/claude-haiku-4-5", max_cost=2, cache="runs.db"):
            report = await fold(tickets, Report)

    A run takes its model, embedder and cache from where it was created. It obeys the limits both of
    that place and of where it starts, so an inner block can only tighten a limit.

    Tasks and `asyncio.to_thread` inherit the whole scope. Other threads obey the limits of each
    block that is open on the main thread outside any event loop, so a block around a thread pool
    or a web server bounds all of it. A block in a coroutine or in another thread binds no other
    thread. To give a thread the model and the cache too, create its runs in the block, or run it
    with `contextvars.copy_context().run`.

    A 429 pauses every request to that model, in each block that the request was in, for as long as
    the server asks. In a `Fallback`, requests go to the next model meanwhile.

    Args:
        model: A model or its name, for the runs created here that name none.
        embedder: What tells which texts are near each other: an `Embedder`, a name, or a `LiteLLM`
            or `OpenAIServer` of an embedding model. "" stands for none. By default that of the
            outer block, and then $AGENT_TURN_EMBEDDER.
        concurrency: The most requests in flight and, separately, the most calls that each
            combinator has under way, so a parent that waits never blocks its children. Where no
            block sets it, each tree of runs gets 16.
        rpm: The most requests in any minute.
        tpm: The most tokens in any minute. `Limiter` says how they are estimated.
        limiter: The same three limits, shared with every other block that has this `Limiter`.
        max_requests: The most requests in all, with re-asks and retries.
        max_cost: The most US dollars in all. Before it goes out, a request reserves the most that
            it could cost: a token for each byte of its prompt, 1,000 more for what a provider adds,
            and its whole output limit. A turn with no `max_output_tokens` is given 8,192, or 32,768
            if its model thinks, adjusted to the model's own limits. Requests wait while others hold
            the rest of the budget. One that times out, breaks off, is cancelled or reports no usage
            is charged its whole reservation, and one whose connection is refused is free.
        cache: A `Cache` or its path, False for none, or None to keep that of the outer block.

    Raises:
        LimitExceeded: From a run, when its next request does not fit a budget and the requests in
            flight have ended.
        UsageError: From a run under `max_cost`, if the price of its model is not known.
    """
    if not isinstance(limiter, Limiter | None):
        raise UsageError(f"limiter must be a Limiter, not {limiter!r}.")
    outer = current_scope.get()
    # Even a block with no rate has a limiter, through which a 429 slows all of it.
    own = Limiter(rpm=rpm, tpm=tpm, concurrency=concurrency)
    unbudgeted = max_requests is None and max_cost is None
    inner = replace(
        outer,
        model=outer.model if model is None else model,
        embedder=outer.embedder if embedder is None else embedder,
        cache=as_cache(cache, outer.cache),
        limiters=outer.limiters | {own, limiter or own},
        budgets=outer.budgets if unbudgeted else outer.budgets | {Budget(max_requests, max_cost)},
    )
    with entered(inner), inner.cache.store.held() if inner.cache else nullcontext():
        if threading.current_thread() is threading.main_thread() and not running_loop():
            _script_blocks[own] = inner
        try:
            yield
        finally:
            _script_blocks.pop(own, None)


def resolve_model(model: Model | str | None = None) -> ModelBase:
    """The model that a turn would use here.

    That is `model`, else the scope's, else that of `set_default_model`, else $AGENT_TURN_MODEL.
    Raises UsageError if there is none, so call it early to fail before anything is paid for.
    """
    return as_model(scope_choices()[0] if model is None else model)


def resolve_embedder() -> EmbeddingModel | None:
    """The embedder of this scope, else that of $AGENT_TURN_EMBEDDER, or None if none is named.

    Raises UsageError for a bad name or a missing extra, so call it before anything is paid for.
    """
    return as_embedder(current_scope.get().embedder)


def scope_choices() -> tuple[Model | str | None, Cache | None]:
    """The model and the cache that the program has named for this place."""
    here = scope_here()
    return _first(here.model, here.default_model), here.cache


def _first(model: Model | str | None, other: Model | str | None) -> Model | str | None:
    return other if model is None else model


def scope_limits() -> Limits:
    """The limits that the enclosing blocks set, with no default concurrency."""
    return replace(current_scope.get(), default_limiter=Limiter()).limits()


def under_ledger(ledger: Ledger, healths: Healths) -> AbstractContextManager[None]:
    """For one part of a larger job: `ledger` admits each request, and `healths` outlasts it."""
    return entered(replace(current_scope.get(), ledger=ledger, healths=healths))


def turn_defaults(
    reasoning: Reasoning | None, max_output_tokens: int | None, timeout: float | None
) -> AbstractContextManager[None]:
    """For the command, whose flags must also reach the turns in its user's own files."""
    inner = replace(current_scope.get(), reasoning=reasoning, max_output_tokens=max_output_tokens)
    return entered(replace(inner, timeout=timeout))


def rerun(number: int) -> AbstractContextManager[None]:
    """Inside this block, a request is a new draw that no other number shares in the cache."""
    outer = current_scope.get()
    return entered(replace(outer, rerun=(*outer.rerun, number)))


@contextmanager
def entered(inner: Scope) -> Iterator[None]:
    token = current_scope.set(inner)
    try:
        yield
    finally:
        current_scope.reset(token)
