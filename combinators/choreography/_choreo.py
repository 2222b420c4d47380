"""Endpoint projection: every role runs the same program, and skips what is not its part."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from agent_turn import UsageError
from combinators._engine.scheduler import together
from combinators.choreography._diagram import Path, Steps
from combinators.choreography._located import Faceted, Located
from combinators.choreography._mailbox import Mailbox

if TYPE_CHECKING:
    from combinators.choreography._roles import Role

Census = TypeVar("Census", contravariant=True)
Others = TypeVar("Others", contravariant=True)
L = TypeVar("L")
T = TypeVar("T")

_innermost: ContextVar[object] = ContextVar("agent_turn.choreo", default=None)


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
