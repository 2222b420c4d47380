"""One role's position in a choreography: who it is, who is with it, and which step is next."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any, Self, TypeVar

from agent_turn import UsageError
from combinators.choreography._diagram import Diagram
from combinators.choreography._located import Located
from combinators.choreography._mailbox import Mailbox
from combinators.choreography._path import Path

T = TypeVar("T")

_innermost: ContextVar[object] = ContextVar("agent_turn.choreo", default=None)


class Endpoint:
    """One role as it runs one body: the whole choreography, a conclave or a branch of `each`.

    It knows roles only by name. Users see it as a `Choreo`, which adds their types.

    Args:
        mailbox: The role's connection to the journal.
        diagram: Where the steps are recorded for `sequence_diagram`.
        census: The names of the roles that run this body.
        path: The path of the step that holds this body, or () for the whole choreography.
    """

    def __init__(
        self, mailbox: Mailbox, diagram: Diagram, census: Sequence[str], path: Path
    ) -> None:
        self.mailbox, self.diagram, self.census = mailbox, diagram, census
        self.me = mailbox.me
        self._path = path
        self._numbers = itertools.count(1)
        self._task: object = None

    def step(self, *roles: str) -> Path:
        """The path of the next step, in which the named `roles` take part.

        This never waits, so timing cannot make two roles number a step differently.
        """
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

    def inner(self, census: Sequence[str], path: Path) -> Self:
        """This role's endpoint in a nested body, which `census` runs at the step `path`."""
        return type(self)(self.mailbox, self.diagram, census, path)

    async def enter(self, body: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Run `body(self, *args)`. Until it ends, only the calling task may take steps here."""
        self._task, token = asyncio.current_task(), _innermost.set(self)
        try:
            return await body(self, *args)
        finally:
            _innermost.reset(token)

    def count(self) -> int:
        """How many steps were taken here. Call it once, at the end."""
        return next(self._numbers) - 1

    def require_owners(self, located: object, roles: Sequence[str]) -> None:
        """Raise UsageError unless `located` is a located value that all of `roles` hold."""
        if not isinstance(located, Located):
            raise UsageError(
                f"Expected a located value, not {type(located).__name__}. Await the step that "
                "makes it, or place a value with role.has(...)."
            )
        for role in roles:
            # A role outside the conclave that made a value does not know its owners. It knows
            # only that it is not one of them.
            may_hold = role in located.owners if located.owners else role != self.me
            if not may_hold:
                raise UsageError(f"{role} does not hold {located!r}. Send it there first.")
