"""The marks that say how a field merges, as in `total: Annotated[int, Sum]`.

A mark that needs no arguments may be written without parentheses.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agent_turn import UsageError
from agent_turn.extend import require_count


class Mark:
    """Something that a combiner reads from a field's annotation."""


class FieldRule(Mark):
    """A mark that makes code, and not the model, merge the field. Every rule ignores None."""


@dataclass(frozen=True)
class Sum(FieldRule):
    """Adds numbers or durations, or a dict's values key by key.

    Floats add as the decimals that they print as, so 0.1 + 0.2 is 0.3. NaN is refused.
    """


@dataclass(frozen=True)
class Min(FieldRule):
    """Keeps the least of the parts' values.

    Fits numbers, strings, dates, durations and booleans, and refuses NaN. A Literal or an Enum
    with no order of its own is ordered as declared, least first. On a dict, it applies to the
    values of each key.
    """


@dataclass(frozen=True)
class Max(FieldRule):
    """Keeps the greatest of the parts' values.

    Fits numbers, strings, dates, durations and booleans, and refuses NaN. A Literal or an Enum
    with no order of its own is ordered as declared, least first. On a dict, it applies to the
    values of each key.
    """


@dataclass(frozen=True)
class First(FieldRule):
    """Keeps the value of the first part in which the field is not None."""


@dataclass(frozen=True)
class Last(FieldRule):
    """Keeps the value of the last part in which the field is not None."""


@dataclass(frozen=True)
class Concat(FieldRule):
    """Joins lists, tuples or strings in order, or a dict's values key by key.

    Args:
        separator: For strings, what to put between those that are not empty.
    """

    separator: str = ""


@dataclass(frozen=True)
class Distinct(FieldRule):
    """Collects every element once: unites sets, or joins lists and drops later repeats.

    On a dict, it applies to the values of each key.
    """


@dataclass(frozen=True)
class Top(FieldRule):
    """Keeps the `k` greatest elements of the parts' lists, greatest first.

    Of elements that rank alike, the earliest wins. Add `Distinct` to drop repeats.

        worst: Annotated[list[Incident], Top(10, by="minutes")]

    Args:
        k: How many elements to keep.
        by: What to rank by: the name of a field of the elements, or a function of one element.
            By default, the elements themselves. An element for which it is None ranks last.
        smallest: Keep the least elements instead, least first.
    """

    k: int
    by: str | Callable[[Any], Any] | None = None
    smallest: bool = False

    def __post_init__(self) -> None:
        require_count("Top's k", self.k, 1)


@dataclass(frozen=True)
class ByKey(FieldRule):
    """Joins lists of models into one entry for each key.

    Entries with equal keys merge field by field, under their own class's rules.

        products: Annotated[list[Product], ByKey("sku")]

    Args:
        field: The name of the entries' field that is the key.
    """

    field: str


@dataclass(frozen=True)
class Count(FieldRule):
    """Sets an int to the length of another field, after that field has merged.

        ids: Annotated[set[int], Distinct]
        count: Annotated[int, Count("ids")]

    Args:
        field: The name of a collection in the same class, which must have a rule of its own.
    """

    field: str


@dataclass(frozen=True)
class Rule(FieldRule):
    """Merges the field with a function of your own, where no built-in rule fits.

        flags: Annotated[int, Rule(operator.or_)]

    Args:
        function: Takes an earlier and a later value, and returns their merge. It must be
            associative, and must not change its arguments. `check_laws` tests the former.
    """

    function: Callable[[Any, Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise UsageError(f"Rule takes a function of two values, not {self.function!r}.")


@dataclass(frozen=True)
class Group(FieldRule):
    """Merges the entries of a list of models that are about the same thing.

    The model says which entries belong together, and writes the fields that have no rule. Code
    puts each entry in exactly one group and merges the other fields, so totals and ids are
    conserved whatever the model says.

        themes: Annotated[list[Theme], Group(max=30)]

    Args:
        max: The most groups that a merge may leave. Set it in a large fold, because one request
            must show all the entries of its parts.
        rest: The name of a list of the same model in the same class, which has no rule. The model
            may then set a minor entry aside: it moves there unchanged, and no later prompt shows
            it. Totals and ids are conserved over the two lists together.
    """

    max: int | None = None
    rest: str | None = None

    def __post_init__(self) -> None:
        if self.max is not None:
            require_count("Group's max", self.max, 1)
        if not isinstance(self.rest, str | None):
            raise UsageError(f"Group's rest is the name of a field, not {self.rest!r}.")


@dataclass(frozen=True)
class Grounded(Mark):
    """Keeps made-up figures out of a text that the model writes, or a collection of texts.

    Each figure must stand in what the model was shown: the parts, the merged fields, a hylo's
    subject or an extractor's item. For any other, the model is asked again.

        verdict: Annotated[str, Grounded]
    """


@dataclass(frozen=True)
class Judged(Mark):
    """Lets the model write a number that code cannot compute, such as a score.

    A combiner refuses a number that has neither a rule nor this mark.
    """


@dataclass(frozen=True)
class Shown(Mark):
    """Shows the model a collection or a `Concat` string that code merges.

    By default these stay out of the prompt, so that it does not grow with them.
    """


@dataclass(frozen=True)
class Hidden(Mark):
    """Keeps a field that has a rule out of the prompt. Code still merges it."""
