"""The marks that say how a field merges. One without arguments may stand bare: `Sum`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agent_turn import UsageError
from agent_turn.extend import require_count


class Mark:
    """Something that a combiner reads from a field's annotation."""


class FieldRule(Mark):
    """A mark under which code merges the field. Every rule ignores None."""


@dataclass(frozen=True)
class Sum(FieldRule):
    """Adds numbers or durations, or a dict's values key by key.

    Floats add as the decimals that they print as, so 0.1 + 0.2 is 0.3. NaN is refused.
    """


@dataclass(frozen=True)
class Min(FieldRule):
    """Keeps the least. A Literal or an Enum with no order of its own goes by declaration."""


@dataclass(frozen=True)
class Max(FieldRule):
    """Keeps the greatest. A Literal or an Enum with no order of its own goes by declaration."""


@dataclass(frozen=True)
class First(FieldRule):
    """Keeps the earliest value."""


@dataclass(frozen=True)
class Last(FieldRule):
    """Keeps the latest value."""


@dataclass(frozen=True)
class Concat(FieldRule):
    """Joins lists, or strings with `separator` between those that are not empty."""

    separator: str = ""


@dataclass(frozen=True)
class Distinct(FieldRule):
    """Unites sets, or joins lists and keeps the first of equal elements."""


@dataclass(frozen=True)
class Top(FieldRule):
    """Keeps the `k` greatest elements, greatest first; of equals, the earliest.

    `by` is a field of the elements or a function of one. `smallest=True` reverses the order.
    """

    k: int
    by: str | Callable[[Any], Any] | None = None
    smallest: bool = False

    def __post_init__(self) -> None:
        require_count("Top's k", self.k, 1)


@dataclass(frozen=True)
class ByKey(FieldRule):
    """Joins lists of models, and merges the entries whose `field` is equal."""

    field: str


@dataclass(frozen=True)
class Count(FieldRule):
    """The length of the sibling `field`, worked out after that has merged."""

    field: str


@dataclass(frozen=True)
class Rule(FieldRule):
    """Merges with your own `function(a, b)`, which must be associative and change neither."""

    function: Callable[[Any, Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise UsageError(f"Rule takes a function of two values, not {self.function!r}.")


@dataclass(frozen=True)
class Group(FieldRule):
    """The model sorts the entries into at most `max` groups, and code merges each group."""

    max: int | None = None

    def __post_init__(self) -> None:
        if self.max is not None:
            require_count("Group's max", self.max, 1)


@dataclass(frozen=True)
class Judged(Mark):
    """Lets the model write a number, such as a score, that code cannot compute."""


@dataclass(frozen=True)
class Shown(Mark):
    """Puts a ruled collection in the prompt."""


@dataclass(frozen=True)
class Hidden(Mark):
    """Keeps a ruled field out of the prompt."""
