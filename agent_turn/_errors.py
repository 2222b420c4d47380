"""Errors, split by who must act. A message names the cause and the fix."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import ValidationError

from agent_turn._snapshot import Snapshot

Reason = Literal["invalid", "no_call", "truncated", "refused"]

_MOST_PROBLEMS = 10


class AgentTurnError(Exception):
    """The base of every error raised here."""

    telemetry: Snapshot = Snapshot()
    """The last snapshot of the outermost run that this error ended."""


class UsageError(AgentTurnError):
    """The program uses the library in a way that cannot work."""


class InputError(AgentTurnError):
    """The data given to a turn or a combinator is not valid."""


class OutputError(AgentTurnError):
    """The model gave no acceptable answer."""

    def __init__(self, message: str, *, reason: Reason = "invalid") -> None:
        super().__init__(message)
        self.reason = reason


class ProviderError(AgentTurnError):
    """A request failed.

    `transient` means that the same request may succeed later, and `fatal` that no request
    will (a bad key, an unknown model, an empty account).
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        transient: bool = False,
        fatal: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.transient = transient
        self.fatal = fatal
        self.retry_after = retry_after


class ContextOverflow(ProviderError):
    """The prompt does not fit the model's context."""


class LimitExceeded(AgentTurnError):
    """Going on would pass a limit. `limit` is the name of the option that set it."""

    def __init__(self, message: str, *, limit: str = "") -> None:
        super().__init__(message)
        self.limit = limit


class Incomplete(AgentTurnError):
    """A fold skipped items. `value` covers the rest; `missing` maps each index to its error."""

    def __init__(
        self, message: str, *, value: Any = None, missing: Mapping[int, Exception] | None = None
    ) -> None:
        super().__init__(message)
        self.value = value
        self.missing = missing or {}


class RunCancelled(AgentTurnError):
    """The awaited run was cancelled."""


def require_count(name: str, value: object, least: int) -> None:
    """Refuse an option that is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def explain(error: ValueError) -> str:
    """One line that gives each problem with its path, and leaves out the rejected data."""
    if not isinstance(error, ValidationError):
        return str(error)
    problems = [
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors()
    ]
    if len(problems) > _MOST_PROBLEMS:
        problems[_MOST_PROBLEMS:] = [f"and {len(problems) - _MOST_PROBLEMS} more"]
    return "; ".join(problems)
