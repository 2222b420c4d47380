"""The law that content survives a merge. Without it, a constant would pass as associative.

The elements of a collection must come through. Prose and numbers cannot be followed in that way,
so they must at least depend on each of the two parts. A field under a built-in rule does just
what its author declared, and is left out.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from combinators._distance import ROUNDING, WHOLE, Field, between, distance, fields
from combinators._typed import rules
from combinators._typed.annotations import everything_in
from combinators._typed.combiner import Combiner
from combinators._typed.exact import identity
from combinators.laws._lab import Lab, Parts, Term, cost, spell
from combinators.laws._report import Counterexample, LawResult, worst
from combinators.laws._statistics import FEWEST_TRIALS, bounds, more_trials

BATCH = 3
SAME_ELEMENT = 0.5
"""A reworded element within this distance counts as kept."""

_BASE: Term = ("a", "b")
_CHANGED: dict[str, Term] = {"first": ("c", "b"), "second": ("a", "d")}
_TERMS = (_BASE, _BASE, *_CHANGED.values())
_COST = cost(*_TERMS)


@dataclass(frozen=True)
class _Trial:
    parts: Parts
    merged: Any
    changed: Mapping[str, Any]
    """The result with the first part replaced, and with the second."""
    noise: Mapping[str, float]
    moved: Mapping[str, Mapping[str, float]]
    lost: Mapping[str, float]


async def retains(lab: Lab) -> LawResult:
    paths = _unruled_fields(lab)
    if not paths:
        return LawResult("retains", "holds")
    trials: list[_Trial] = []
    result = LawResult("retains", "inconclusive", more_calls=2 * FEWEST_TRIALS * _COST - lab.left)
    while count := min(BATCH, lab.left // _COST):
        trials += await _trials(lab, count)
        last = lab.left < _COST
        losses = [_loss(lab, trials, path) for path in paths if any(path in t.lost for t in trials)]
        influences = [_influence(lab, trials, p, side, last) for p in paths for side in _CHANGED]
        result = worst(losses + influences)
        # A rare loss shows only in many trials, so with collections all of the calls are used.
        if result.verdict == "violated" or (result.verdict == "holds" and not losses):
            break
    return result


def _unruled_fields(lab: Lab) -> list[str]:
    """The fields that the law is about. Those that are the same in every sample carry nothing."""
    if callable(lab.distance):
        return list(dict.fromkeys([WHOLE, *fields(lab.samples[-1])]))
    first: dict[str, Field] = {}
    varied = []
    for sample in lab.samples:
        for path, member in fields(sample).items():
            if first.setdefault(path, member).value != member.value and path not in varied:
                varied.append(path)

    def is_declared(path: str) -> bool:
        typed = first[path].typed
        found = typed.rules or [rule for part in everything_in(typed) for rule in part.rules]
        built_in = found and not any(isinstance(rule, rules.Rule) for rule in found)
        return bool(built_in) and isinstance(lab.merge, Combiner)

    return [p for p in varied if lab.overrides.get(p, True) is not None and not is_declared(p)]


async def _trials(lab: Lab, count: int) -> list[_Trial]:
    draws = [lab.draw("ab") for _ in range(count)]
    draws = [{**d, "c": _unlike(lab, d["a"]), "d": _unlike(lab, d["b"])} for d in draws]
    values = iter(await lab.run([(term, parts) for parts in draws for term in _TERMS]))
    trials = []
    for parts in draws:
        merged, again = next(values), next(values)
        changed = {side: next(values) for side in _CHANGED}
        moved = {
            side: await lab.apart([(merged, value), (again, value)], parts)
            for side, value in changed.items()
        }
        noise = await lab.apart([(merged, again)], parts)
        trials.append(_Trial(parts, merged, changed, noise, moved, _lost(lab, parts, merged)))
    return trials


def _unlike(lab: Lab, part: Any) -> Any:
    return max(lab.draw("abc").values(), key=lambda sample: distance(part, sample))


def _influence(lab: Lab, trials: list[_Trial], path: str, side: str, last: bool) -> LawResult:
    """Whether replacing one part moves the field further than a rerun does."""
    if callable(lab.distance):
        path = WHOLE
    moved = [trial.moved[side].get(path, 0) for trial in trials]
    noise = [trial.noise.get(path, 0) for trial in trials]
    excess = [far - near for far, near in zip(moved, noise, strict=True)]
    result = LawResult("retains", "holds", path, fmean(moved), fmean(noise), trials=len(trials))
    if len(trials) >= FEWEST_TRIALS and max(noise) <= ROUNDING:
        depends, ignores = max(moved) > ROUNDING, last
    else:
        low, high = bounds(excess, risk=0.01)
        depends, ignores = low > lab.tolerance, last and high < lab.tolerance
        result = replace(result, interval=(low, high) if len(trials) >= FEWEST_TRIALS else None)
    if depends:
        return result
    if not ignores:
        needed = more_trials(excess, lab.tolerance) * _COST
        return replace(result, verdict="inconclusive", more_calls=needed)
    trial, term = trials[0], _CHANGED[side]
    parts = {name: part for name, part in trial.parts.items() if name in (*_BASE, *term)}
    example = Counterexample(parts, trial.merged, trial.changed[side], (spell(_BASE), spell(term)))
    cause = f"replacing the {side} part does not change it"
    return replace(result, verdict="violated", cause=cause, counterexample=example)


def _loss(lab: Lab, trials: list[_Trial], path: str) -> LawResult:
    """Whether the share of a collection's elements that a merge drops is within the tolerance."""
    trials = [trial for trial in trials if path in trial.lost]
    shares = [trial.lost[path] for trial in trials]
    result = LawResult("retains", "holds", path, fmean(shares), trials=len(trials))
    exact = len(trials) >= FEWEST_TRIALS and all(t.noise.get(path, 0) <= ROUNDING for t in trials)
    low, high = (max(shares),) * 2 if exact else bounds(shares)
    if high <= lab.tolerance:
        return result
    if low <= lab.tolerance:
        needed = more_trials(shares, lab.tolerance) * _COST
        return replace(result, verdict="inconclusive", more_calls=needed)
    trial = max(trials, key=lambda trial: trial.lost[path])
    parts = {name: trial.parts[name] for name in "ab"}
    given = [fields(part).get(path, Field(None)).value for part in parts.values()]
    return replace(
        result,
        verdict="violated",
        interval=None if exact else (low, high),
        cause=f"a merge drops {result.drift:.0%} of its elements",
        counterexample=Counterexample(parts, given, trial.merged, ("a and b", spell(_BASE))),
    )


def _lost(lab: Lab, parts: Parts, merged: Any) -> dict[str, float]:
    """For each collection, the share of its elements in `a` and `b` that `merged` lacks."""
    shares, inputs = {}, [fields(parts[name]) for name in "ab"]
    for path, (value, typed) in fields(merged).items():
        given = [found[path].value for found in inputs if path in found]
        is_full = isinstance(value, list | Set) and len(value) == typed.bound("max_length")
        if path in lab.overrides or is_full or _is_positional(value, given):
            continue
        if survivals := [kept for part in given for kept in _survivals(part, value)]:
            shares[path] = 1 - fmean(survivals)
    return shares


def _is_positional(merged: Any, given: list[Any]) -> bool:
    """A pair such as (sum, count), or a vector: its places hold numbers, not elements."""
    return (
        all(isinstance(x, list | tuple) and len(x) == len(merged) for x in (merged, *given))
        and any(isinstance(x, int | float) for x in merged)
        and (isinstance(merged, tuple) or any(isinstance(x, float) for x in merged))
    )


def _survivals(part: Any, merged: Any) -> list[bool]:
    """Whether each element of `part` is in `merged`."""
    if isinstance(part, Mapping):
        merged = merged if isinstance(merged, Mapping) else {}
        inner = [
            kept for key in part if key in merged for kept in _survivals(part[key], merged[key])
        ]
        return [key in merged for key in part] + inner
    if not isinstance(part, Set | list | tuple):
        return []
    elements = list(merged) if isinstance(merged, Set | list | tuple) else []
    present, original = set(map(identity, elements)), set(map(identity, part))
    new = [] if isinstance(part, Set) else [x for x in elements if identity(x) not in original]
    return [identity(x) in present or _is_reworded(x, new) for x in part]


def _is_reworded(element: Any, candidates: list[Any]) -> bool:
    if isinstance(element, int | float):
        return False
    return any(between(element, other) <= SAME_ELEMENT for other in candidates)
