"""What a check found, as data and as text."""

import dataclasses
import itertools
import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from agent_turn import InputError
from agent_turn.extend import to_data
from combinators._typed.distance import WHOLE, shown
from combinators._typed.dumps import hidden_values

Verdict = Literal["holds", "violated", "inconclusive"]

_COLUMN = 44
_LONGEST_VALUE = 600
_ADVICE = {
    "associative": "a rule for {}, so that code merges it; a larger fan_in, for fewer merges; or "
    'shape="left", for one fixed grouping',
    "retains": "a rule for {} such as Distinct, Concat or Group; or instructions to keep it all",
    "commutative": "a rule for {} such as Sum, Max or Distinct; fold itself never needs this law",
    "identity": "another empty value, or a rule for {}",
    "idempotent": "a rule for {} such as Max or Distinct; fold itself never needs this law",
}


@dataclass(frozen=True)
class Counterexample:
    """Parts, by name, and two values that should have agreed.

    They stay out of the repr, which would show the fields that their dumps hide.
    """

    parts: Mapping[str, Any] = dataclasses.field(repr=False)
    left: Any = dataclasses.field(repr=False)
    right: Any = dataclasses.field(repr=False)
    labels: tuple[str, str]


@dataclass(frozen=True)
class LawResult:
    """One law's verdict, with the figures of its worst field."""

    law: str
    verdict: Verdict
    field: str | None = None
    drift: float = 0.0
    """The mean distance between different trees. For `retains`, see the manual."""
    noise: float = 0.0
    """The mean distance between reruns of one tree."""
    interval: tuple[float, float] | None = None
    """Confidence bounds on drift less noise, or None where reruns agreed exactly."""
    trials: int = 0
    calls: int = 0
    counterexample: Counterexample | None = None
    more_calls: int | None = None
    """About how many more calls would settle an inconclusive verdict, if any number would."""
    cause: str | None = None

    def __str__(self) -> str:
        field = "the value" if self.field in (None, WHOLE) else f"`{self.field}`"
        headline = f"{self.law}: {self.verdict} ({self.trials} trials, {self.calls} calls)"
        lines = [f"In {field}, {self.cause}."] if self.cause else [self._figures(field)]
        if self.counterexample:
            lines += ["", *_example(self.counterexample, self.field), ""]
        if self.verdict == "violated":
            lines += textwrap.wrap(f"Try {_ADVICE[self.law].format(field)}.", 2 * _COLUMN)
        elif self.more_calls is not None:
            lines.append(f"About {_roughly(self.more_calls)} more calls would settle it.")
        elif self.verdict == "inconclusive":
            lines.append("Reruns differ too much for more calls to help. Lower the temperature,")
            lines.append("give the field a rule, or use a distance that sees meaning.")
        return "\n".join([headline, *(f"  {line}".rstrip() for line in lines)])

    def _figures(self, field: str) -> str:
        if not self.trials:
            return "Nothing was measured."
        figures = f"In {field}, drift is {self.drift:.3f} beside noise of {self.noise:.3f}"
        if not self.interval:
            return f"{figures}."
        return f"{figures}; the excess lies in [{self.interval[0]:.3f}, {self.interval[1]:.3f}]."


@dataclass(frozen=True)
class LawReport(Mapping[str, LawResult]):
    """The result of each law, by name."""

    results: Sequence[LawResult]
    tolerance: float
    seed: int

    @property
    def holds(self) -> bool:
        return all(result.verdict == "holds" for result in self.results)

    @property
    def calls(self) -> int:
        return sum(result.calls for result in self.results)

    def __getitem__(self, law: str) -> LawResult:
        return {result.law: result for result in self.results}[law]

    def __iter__(self) -> Iterator[str]:
        return (result.law for result in self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __str__(self) -> str:
        footer = f"Tolerance {self.tolerance:g}, seed {self.seed}."
        return "\n\n".join([*map(str, self.results), footer])


def worst(results: Sequence[LawResult]) -> LawResult:
    """The gravest verdict; of those, the one furthest from being settled or from holding."""

    def gravity(result: LawResult) -> tuple[int, float, float]:
        rank = ("holds", "inconclusive", "violated").index(result.verdict)
        hopeless = result.verdict == "inconclusive" and result.more_calls is None
        return (
            rank,
            float("inf") if hopeless else result.more_calls or 0,
            result.drift - result.noise,
        )

    return max(results, key=gravity)


def show(value: object) -> str:
    """A value on one line, the same in every process, with control characters escaped."""
    try:
        text = json.dumps(to_data(value), ensure_ascii=False)
    except InputError:
        text = f"<{type(value).__name__}>" if _hides_something(value) else repr(value)
    return text if text.isprintable() else "".join(_escaped(character) for character in text)


def _hides_something(value: object) -> bool:
    try:
        return bool(hidden_values(value))
    except RecursionError:
        return True


def _escaped(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]


def _example(example: Counterexample, path: str | None) -> Iterator[str]:
    """Only the field at fault is shown; the Counterexample itself has the whole values."""

    def lines(value: Any, width: int) -> list[str]:
        text = show(shown(value, path or WHOLE))
        cut = text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]} ..."
        return textwrap.wrap(cut, width)

    for name, part in example.parts.items():
        first, *rest = lines(part, 2 * _COLUMN - 4)
        yield from (f"{name} = {first}", *(f"    {line}" for line in rest))
    yield ""
    sides = zip(example.labels, (example.left, example.right), strict=True)
    columns = [[label, *lines(value, _COLUMN)] for label, value in sides]
    width = max(map(len, columns[0]))
    for left, right in itertools.zip_longest(*columns, fillvalue=""):
        yield f"{left:{width}} | {right}"


def _roughly(count: int) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"
