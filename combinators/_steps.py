"""Callbacks, as the walks over a tree see them."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from agent_turn import UsageError

T = TypeVar("T")

MaybeAwaitable: TypeAlias = Awaitable[T] | T


class _Absent:
    def __repr__(self) -> str:
        return "ABSENT"


ABSENT: Any = _Absent()
"""No value at all, where None is a value."""


async def resolved(value: MaybeAwaitable[T]) -> T:
    return await value if inspect.isawaitable(value) else value


def require_function(name: str, function: Any, arguments: int) -> None:
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except ValueError:  # Some built-ins have no signature.
        return
    except TypeError:
        plural = "one argument" if arguments == 1 else f"{arguments} arguments"
        raise UsageError(f"{name} must be a function of {plural}, not {function!r}.") from None


class Merge:
    """How neighbouring values become one. This base serves a plain function."""

    default_fan_in = 2

    def __init__(self, function: Callable[..., Any]) -> None:
        require_function("combine", function, 2)
        self._function = function

    def fan_in(self, asked: int | None) -> int:
        """A function of two arguments takes two, whatever was asked; one of `*parts` takes any."""
        try:
            parameters = inspect.signature(self._function).parameters.values()
        except ValueError:
            return 2
        variadic = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
        return asked if asked and variadic else 2

    def check(self, value: Any, what: str) -> Any:
        """`value` as a part that can be merged. Raises InputError."""
        return value

    async def merge(self, parts: Sequence[Any], subject: Any = ABSENT) -> Any:
        """Merge two or more parts. In a hylomorphism, they answer `subject`."""
        return await resolved(self._function(*parts))
