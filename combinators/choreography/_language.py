"""Roles, and the operators that a role or a set of roles performs.

An operator numbers its step when it is called and does its work when it is awaited, so several
may be gathered.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import (
    Any,
    Generic,
    NoReturn,
    TypeAlias,
    TypeVar,
    TypeVarTuple,
    get_args,
    get_origin,
    overload,
)

from typing_extensions import TypeForm

from agent_turn import UsageError
from agent_turn._data import type_name
from combinators._crossing.values import name_of, require_safe, require_schema, result_type
from combinators._engine.scheduler import together
from combinators._engine.steps import ABSENT
from combinators.choreography._diagram import Steps
from combinators.choreography._located import Located, acting_role
from combinators.choreography._mailbox import Mailbox
from combinators.choreography._moves import compute, transmit
from combinators.choreography._path import Path

Census = TypeVar("Census", contravariant=True)
Others = TypeVar("Others", contravariant=True)
L = TypeVar("L")
R = TypeVar("R")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Ts = TypeVarTuple("Ts")

_innermost: ContextVar[object] = ContextVar("agent_turn.choreo", default=None)


@dataclass(frozen=True, eq=False)
class Faceted(Generic[T_co, L]):
    """One value for each of several roles, each held by that role."""

    facets: Mapping["Role[L]", Located[T_co, L]]

    @property
    def value(self) -> T_co:
        """This role's own facet. For a role that has none it raises."""
        me = acting_role.get()
        held = [facet for role, facet in self.facets.items() if me in (None, role.name)]
        held = [facet for facet in held if facet.is_held_by(me)]
        if len(held) != 1:
            raise UsageError("This role has no one facet of this value. Name one: faceted[role].")
        return held[0].value

    def __getitem__(self, role: "Role[L]") -> Located[T_co, L]:
        if role not in self.facets:
            raise UsageError(f"{role.name} has no facet of this value.")
        return self.facets[role]

    def __iter__(self) -> Iterator["Role[L]"]:
        return iter(self.facets)

    def __bool__(self) -> NoReturn:
        raise UsageError("Each role knows only its own facet. To branch, gather and broadcast.")


class Including(Generic[Census, Others]):
    """A Choreo whose census includes both sets of roles.

    `Choreo[L | R]` would say the same, but pyright pairs the members of two unions by position.
    """


class Choreo(Including[Census, Census]):
    """A piece of a protocol as one role runs it. `Census` is the roles that run this piece."""

    def __init__(self, mailbox: Mailbox, log: Steps, census: Sequence[str], path: Path) -> None:
        self.mailbox, self.log, self.census = mailbox, log, census
        self._path = path
        self._numbers = itertools.count(1)
        self._task: object = None

    def naked(self, located: Located[T, Census]) -> T:
        """A value that the whole census holds, as a plain one."""
        self.require_owners(located, self.census)
        return located.value

    def each(
        self,
        roles: Iterable["Role[L]"],
        body: Callable[["Choreo[Census]", "Role[L]"], Awaitable[Located[T, L]]],
    ) -> Coroutine[Any, Any, Faceted[T, L]]:
        """Run `body(c, role)` for all the roles at once. It gives a value that its role holds."""
        members = list(roles)
        if len(set(members)) < len(members):
            raise UsageError("each takes every role once.")
        path = self.step(*(role.name for role in members))

        async def branch(number: int, role: "Role[L]") -> Located[T, L]:
            facet = await self.inner(self.census, (*path, number)).enter(body, role)
            self.require_owners(facet, [role.name])
            return facet

        async def run() -> Faceted[T, L]:
            jobs = [partial(branch, number, role) for number, role in enumerate(members, 1)]
            return Faceted(dict(zip(members, await together(jobs, len(jobs) + 1), strict=True)))

        return run()

    # The rest serves the operators of Role.

    def step(self, *roles: str) -> Path:
        """Number the next step. This never waits, so every role numbers it the same."""
        if _innermost.get() is not self:
            raise UsageError("Use the Choreo that was passed to this body, not one from outside.")
        if asyncio.current_task() is not self._task:
            raise UsageError(
                "Two tasks that share a Choreo would number its steps differently at each role. "
                "Give each its own, with c.each or a conclave."
            )
        if outside := [role for role in roles if role not in self.census]:
            raise UsageError(f"{outside[0]} is not in this census: {', '.join(self.census)}.")
        return (*self._path, next(self._numbers))

    def inner(self, census: Sequence[str], path: Path) -> "Choreo[Any]":
        return Choreo(self.mailbox, self.log, census, path)

    async def enter(self, body: Callable[..., Awaitable[T]], *args: Any) -> T:
        self._task, token = asyncio.current_task(), _innermost.set(self)
        try:
            return await body(self, *args)
        finally:
            _innermost.reset(token)

    def count(self) -> int:
        """How many steps were taken here. Call it once, at the end."""
        return next(self._numbers) - 1

    def require_owners(self, located: object, roles: Sequence[str]) -> None:
        if not isinstance(located, Located):
            raise UsageError(
                f"Expected a located value, not {type(located).__name__}. Await the step that "
                "makes it, or place a value with role.has(...)."
            )
        for role in roles:
            # Outside the conclave that made a value, a role knows only that it has none itself.
            if role not in located.owners if located.owners else role == self.mailbox.me:
                raise UsageError(f"{role} does not hold {located!r}. Send it there first.")


Step: TypeAlias = Coroutine[Any, Any, T]
Held: TypeAlias = Located[Any, L] | Faceted[Any, L]


class Roles(Generic[L]):
    """An ordered set of roles: `a | b`, or `Roles(voters)`."""

    def __init__(self, roles: Iterable["Role[L]"]) -> None:
        self._roles = list(dict.fromkeys(roles))
        if not all(isinstance(role, Role) for role in self._roles):
            raise UsageError("Roles takes Role objects, such as Role(Buyer).")
        if len(set(self.names)) < len(self._roles):
            raise UsageError(f"Two of these roles share a name: {', '.join(self.names)}.")

    @property
    def names(self) -> Sequence[str]:
        return [role.name for role in self]

    def __iter__(self) -> Iterator["Role[L]"]:
        return iter(self._roles)

    def __len__(self) -> int:
        return len(self._roles)

    def __or__(self, other: "Roles[R]") -> "Roles[L | R]":
        both: list[Any] = [*self, *other]
        return Roles(both)

    def __repr__(self) -> str:
        return " | ".join(self.names)

    def has(self, value: T, schema: TypeForm[T] = ABSENT) -> Located[T, L]:
        """An argument that these roles start with. `schema` defaults to the value's class."""
        return Located(type(value) if schema is ABSENT else schema, frozenset(self.names), value)

    def elsewhere(self, schema: TypeForm[T]) -> Located[T, L]:
        """An argument that these roles start with, as another role's process passes it."""
        return Located(schema, frozenset(self.names))

    @overload
    def conclave(
        self,
        c: Choreo[L],
        body: Callable[[Choreo[L], *Ts], Awaitable[Located[T, R]]],
        *args: *Ts,
        returns: Any = ...,
    ) -> Step[Located[T, R]]: ...
    @overload
    def conclave(
        self,
        c: Choreo[L],
        body: Callable[[Choreo[L], *Ts], Awaitable[T]],
        *args: *Ts,
        returns: Any = ...,
    ) -> Step[Located[T, L]]: ...
    def conclave(self, c: Choreo[L], body: Any, *args: *Ts, returns: Any = ABSENT) -> Step[Any]:
        """Run `body(c, *args)` among these roles alone. The others skip it and learn nothing.

        A plain result is located at all of these roles; a located one stays where it is.
        """
        schema = result_type(body) if returns is ABSENT else returns
        is_located = get_origin(schema) is Located
        schema = get_args(schema)[0] if is_located else schema
        path = c.step(*self.names)
        c.log.note(path, self.names, f"conclave {name_of(body)}")

        async def run() -> Located[Any, Any]:
            if c.mailbox.me not in self.names:
                return Located(schema, None)
            result = await c.inner(self.names, path).enter(body, *args)
            if isinstance(result, Located):
                return result
            return Located(schema, frozenset(self.names), result)

        return run()


class Role(Roles[L]):
    """A participant. `kind` is a marker class, and names the role unless there are several."""

    def __init__(self, kind: type[L], name: str | None = None) -> None:
        if not isinstance(kind, type):
            raise UsageError(f"A role's kind is a marker class, as in Role(Buyer), not {kind!r}.")
        self.kind = kind
        self.name = kind.__name__ if name is None else name
        require_safe("role name", self.name)
        super().__init__([self])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Role) and (self.kind, self.name) == (other.kind, other.name)

    def __hash__(self) -> int:
        return hash(self.name)

    @overload
    def run(
        self, c: Choreo[L], f: Callable[[], Awaitable[T]], *, returns: Any = ...
    ) -> Step[Located[T, L]]: ...
    @overload
    def run(
        self, c: Choreo[L], f: Callable[[], T], *, returns: Any = ...
    ) -> Step[Located[T, L]]: ...
    @overload
    def run(
        self,
        c: Choreo[L],
        f: Callable[[R], Awaitable[T]],
        x: Located[R, L] | Faceted[R, L],
        /,
        *,
        returns: Any = ...,
    ) -> Step[Located[T, L]]: ...
    @overload
    def run(
        self,
        c: Choreo[L],
        f: Callable[[R], T],
        x: Located[R, L] | Faceted[R, L],
        /,
        *,
        returns: Any = ...,
    ) -> Step[Located[T, L]]: ...
    @overload
    def run(
        self,
        c: Choreo[L],
        f: Callable[..., Awaitable[T]],
        x: Held[L],
        y: Held[L],
        /,
        *more: Held[L],
        returns: Any = ...,
    ) -> Step[Located[T, L]]: ...
    @overload
    def run(
        self,
        c: Choreo[L],
        f: Callable[..., T],
        x: Held[L],
        y: Held[L],
        /,
        *more: Held[L],
        returns: Any = ...,
    ) -> Step[Located[T, L]]: ...
    def run(self, c: Choreo[L], f: Any, *held: Any, returns: Any = ABSENT) -> Step[Any]:
        """Call `f` at this role on values that it holds, and journal the result.

        `f` may be sync, async or a Turn. Its return annotation, or `returns`, is the result's type.
        """
        schema = result_type(f) if returns is ABSENT else returns
        require_schema(schema, f"what {name_of(f)} returns")
        args = [self._own(c, value) for value in held]
        path = c.step(self.name)
        c.log.note(path, [self.name], name_of(f))

        async def run() -> Located[Any, L]:
            if c.mailbox.me != self.name:
                return self.elsewhere(schema)
            value = await compute(c.mailbox, path, f, [arg.value for arg in args], schema)
            return Located(schema, frozenset(self.names), value)

        return run()

    def send(
        self, c: Including[L, R], x: Located[T, L] | Faceted[T, L], *, to: Roles[R]
    ) -> Step[Located[T, L | R]]:
        """Send `x`. The result is located at the receivers and the sender."""
        return self._send(c, x, to.names, "send")

    def broadcast(self, c: Choreo[L], x: Located[T, L] | Faceted[T, L]) -> Step[T]:
        """Send `x` to the whole census, which can then branch on the plain value."""
        sending: Step[Located[T, Any]] = self._send(c, x, c.census, "broadcast")

        async def run() -> T:
            return c.naked(await sending)

        return run()

    def _send(self, c: Any, x: Any, to: Sequence[str], operator: str) -> Step[Located[T, Any]]:
        located = self._own(c, x)
        require_schema(located.schema, f"what {self.name} sends")
        receivers = [name for name in to if name != self.name]
        path = c.step(self.name, *receivers)
        c.log.arrows(path, self.name, receivers, type_name(located.schema))
        return transmit(c.mailbox, path, operator, located, self.name, receivers)

    def _own(self, c: Choreo[Any], x: Any) -> Located[Any, Any]:
        located: Located[Any, Any] = x[self] if isinstance(x, Faceted) else x
        c.require_owners(located, [self.name])
        return located
