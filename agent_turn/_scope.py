"""The model and the limits that a block of code runs under."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from agent_turn._errors import require_count
from agent_turn._gate import Gate
from agent_turn.models._protocol import Model

DEFAULT_CONCURRENCY = 16


@dataclass(frozen=True)
class Scope:
    model: Model | str | None = None
    gates: frozenset[Gate] = frozenset()
    default_gate: Gate | None = None
    """Shared by one tree of runs, and used where no block sets a concurrency."""
    rerun: tuple[int, ...] = ()

    def started_in(self, other: "Scope") -> "Scope":
        """The scope of a run that was created here and starts in `other`."""
        default_gate = other.default_gate or Gate(DEFAULT_CONCURRENCY)
        return replace(self, gates=self.gates | other.gates, default_gate=default_gate)

    def gates_to_pass(self) -> list[Gate]:
        """Innermost first, so that a request held up there takes no slot from the outer block."""
        gates = sorted(self.gates, key=lambda gate: -gate.rank)
        return gates or [self.default_gate or Gate(DEFAULT_CONCURRENCY)]


current_scope: ContextVar[Scope] = ContextVar("agent_turn.scope", default=Scope())  # noqa: B039


def concurrency() -> int:
    """How many calls a combinator may have under way here."""
    return min(gate.size for gate in current_scope.get().gates_to_pass())


@contextmanager
def scope(*, model: Model | str | None = None, concurrency: int | None = None) -> Iterator[None]:
    """Set the model, and limits that everything inside the block shares.

    An inner block can change the model, but can only tighten a limit.
    """
    inner = current_scope.get()
    if model is not None:
        inner = replace(inner, model=model)
    if concurrency is not None:
        require_count("concurrency", concurrency, 1)
        inner = replace(inner, gates=inner.gates | {Gate(concurrency)})
    with entered(inner):
        yield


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
