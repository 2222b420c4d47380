"""Values that only some roles hold."""

from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Generic, NoReturn, TypeVar

from agent_turn import UsageError
from combinators._engine.steps import ABSENT

T_co = TypeVar("T_co", covariant=True)
Owners = TypeVar("Owners", contravariant=True)

acting_role: ContextVar[str | None] = ContextVar("agent_turn.role", default=None)
"""The name of the role whose code is running, or None outside a choreography."""


@dataclass(frozen=True, eq=False, repr=False)
class Located(Generic[T_co, Owners]):
    """A value that only some roles hold: `Located[str, Buyer]` is a string that the buyer knows.

    Every other role has only its type. Operators and `role.has` make one. To use it, pass it to
    an owner's `run`, `send` or `broadcast`; after the run, an owner reads `.value`.
    """

    schema: Any
    """The type under which it is sent, or ABSENT where that is not declared."""
    owners: frozenset[str] | None
    """The owners' names, or None for a role outside the conclave that made the value."""
    _value: Any = ABSENT

    @property
    def value(self) -> T_co:
        """The value, for an owner. For any other role it raises."""
        if not self.is_held_by(acting_role.get()):
            raise UsageError(f"This is {self!r}, so this role cannot read it. Send it here first.")
        value: T_co = self._value
        return value

    def is_held_by(self, role: str | None) -> bool:
        """Whether the role named `role` can read the value. None means code outside any role."""
        return self._value is not ABSENT and (role is None or role in (self.owners or ()))

    def seen_by(self, role: str) -> "Located[T_co, Owners]":
        """This value as the role named `role` may know it: only its type, unless it is an owner."""
        return self if self.is_held_by(role) else replace(self, _value=ABSENT)

    def __bool__(self) -> NoReturn:
        raise UsageError("Only its owners know a located value. To branch on it, broadcast it.")

    def __eq__(self, other: object) -> bool:
        return self is other or bool(self)

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"a value at {', '.join(sorted(self.owners or ['other roles']))}"
