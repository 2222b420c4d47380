"""Roles, and the operators that a role or a set of roles performs.

An operator numbers its step when it is called and does its work when it is awaited, so several
may be gathered.
"""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import (
    Any,
    Generic,
    NoReturn,
    TypeAlias,
    TypeVar,
    TypeVarTuple,
    cast,
    get_args,
    get_origin,
    overload,
)

from typing_extensions import TypeForm

from agent_turn import UsageError
from agent_turn._data import type_name
from combinators._crossing.values import name_of, require_safe, require_schema, result_type
from combinators._engine.steps import ABSENT
from combinators.choreography import _projection as projection
from combinators.choreography._endpoint import Endpoint
from combinators.choreography._located import Located, acting_role
from combinators.choreography._path import Path

Census = TypeVar("Census", contravariant=True)
Others = TypeVar("Others", contravariant=True)
L = TypeVar("L")
R = TypeVar("R")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Ts = TypeVarTuple("Ts")

Pending: TypeAlias = Coroutine[Any, Any, T]
"""A step that has its number, and does its work when it is awaited."""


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


class Choreo(Endpoint, Including[Census, Census]):
    """A piece of a protocol as one role runs it. `Census` is the roles that run this piece."""

    def naked(self, located: Located[T, Census]) -> T:
        """A value that the whole census holds, as a plain one."""
        self.require_owners(located, self.census)
        return located.value

    def each(
        self,
        roles: Iterable["Role[L]"],
        body: Callable[["Choreo[Census]", "Role[L]"], Awaitable[Located[T, L]]],
    ) -> Pending[Faceted[T, L]]:
        """Run `body(c, role)` for all the roles at once. It gives a value that its role holds."""
        members = list(roles)
        if len(set(members)) < len(members):
            raise UsageError("each takes every role once.")
        path = self.step(*(role.name for role in members))

        async def branch(role: "Role[L]", c: "Choreo[Census]") -> Located[T, L]:
            facet = await body(c, role)
            self.require_owners(facet, [role.name])
            return facet

        async def run() -> Faceted[T, L]:
            facets = await projection.each(self, path, [partial(branch, role) for role in members])
            return Faceted(dict(zip(members, facets, strict=True)))

        return run()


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
    ) -> Pending[Located[T, R]]: ...
    @overload
    def conclave(
        self,
        c: Choreo[L],
        body: Callable[[Choreo[L], *Ts], Awaitable[T]],
        *args: *Ts,
        returns: Any = ...,
    ) -> Pending[Located[T, L]]: ...
    def conclave(self, c: Choreo[L], body: Any, *args: *Ts, returns: Any = ABSENT) -> Pending[Any]:
        """Run `body(c, *args)` among these roles alone. The others skip it and learn nothing.

        A plain result is located at all of these roles; a located one stays where it is.
        """
        schema = result_type(body) if returns is ABSENT else returns
        is_located = get_origin(schema) is Located
        schema = get_args(schema)[0] if is_located else schema
        path = c.step(*self.names)
        c.diagram.note(path, self.names, f"conclave {name_of(body)}")
        return projection.conclave(c, path, self.names, lambda inner: body(inner, *args), schema)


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
    ) -> Pending[Located[T, L]]: ...
    @overload
    def run(
        self, c: Choreo[L], f: Callable[[], T], *, returns: Any = ...
    ) -> Pending[Located[T, L]]: ...
    @overload
    def run(
        self,
        c: Choreo[L],
        f: Callable[[R], Awaitable[T]],
        x: Located[R, L] | Faceted[R, L],
        /,
        *,
        returns: Any = ...,
    ) -> Pending[Located[T, L]]: ...
    @overload
    def run(
        self,
        c: Choreo[L],
        f: Callable[[R], T],
        x: Located[R, L] | Faceted[R, L],
        /,
        *,
        returns: Any = ...,
    ) -> Pending[Located[T, L]]: ...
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
    ) -> Pending[Located[T, L]]: ...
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
    ) -> Pending[Located[T, L]]: ...
    def run(self, c: Choreo[L], f: Any, *held: Any, returns: Any = ABSENT) -> Pending[Any]:
        """Call `f` at this role on values that it holds, and journal the result.

        `f` may be sync, async or a Turn. Its return annotation, or `returns`, is the result's type.
        """
        schema = result_type(f) if returns is ABSENT else returns
        require_schema(schema, f"what {name_of(f)} returns")
        args = [self._own(c, value) for value in held]
        path = c.step(self.name)
        c.diagram.note(path, [self.name], name_of(f))
        return projection.locally(c, path, self.name, f, args, schema)

    def send(
        self, c: Including[L, R], x: Located[T, L] | Faceted[T, L], *, to: Roles[R]
    ) -> Pending[Located[T, L | R]]:
        """Send `x`. The result is located at the receivers and the sender."""
        here = cast(Endpoint, c)
        located = self._own(here, x)
        path = self._message_step(here, located.schema, to.names)
        return projection.send(here, path, self.name, to.names, located)

    def broadcast(self, c: Choreo[L], x: Located[T, L] | Faceted[T, L]) -> Pending[T]:
        """Send `x` to the whole census, which can then branch on the plain value."""
        located = self._own(c, x)
        path = self._message_step(c, located.schema, c.census)
        return projection.broadcast(c, path, self.name, located)

    def _message_step(self, c: Endpoint, schema: Any, to: Sequence[str]) -> Path:
        """Check, number and draw a step in which this role sends a value of the type `schema`."""
        require_schema(schema, f"what {self.name} sends")
        receivers = [name for name in to if name != self.name]
        path = c.step(self.name, *receivers)
        c.diagram.arrows(path, self.name, receivers, type_name(schema))
        return path

    def _own(self, c: Endpoint, x: Any) -> Located[Any, Any]:
        """`x`, or this role's facet of it. Raises UsageError if this role does not hold it."""
        located: Located[Any, Any] = x[self] if isinstance(x, Faceted) else x
        c.require_owners(located, [self.name])
        return located
