"""The law that content survives a merge. Without it, a constant would pass as associative.

The elements of a collection must come through. Prose and numbers cannot be followed in that way,
so they must at least depend on each of the two parts. A field under a built-in rule does just
what its author declared, and is left out.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from combinators._fields import rules
from combinators._fields.annotations import Typed, everything_in
from combinators._fields.dumps import HIDDEN
from combinators._typed.combiner import Combiner
from combinators._typed.distance import ROUNDING, WHOLE, FieldValue, distance, fields, shown
from combinators._typed.exact import identity
from combinators.laws._lab import Lab, Parts, Term, cost, spell
from combinators.laws._report import Counterexample, LawResult, show, worst
from combinators.laws._statistics import FEWEST_TRIALS, bounds, more_trials
from combinators.laws._survival import lost

BATCH = 3

_BASE: Term = ("a", "b")
_CHANGED: dict[str, Term] = {"first": ("c", "b"), "second": ("a", "d")}
_TERMS = (_BASE, _BASE, *_CHANGED.values())
_COST = cost(*_TERMS)


@dataclass(frozen=True)
class _Replacement:
    """One trial: a merge of two parts, a rerun of it, and a merge with each part replaced."""

    parts: Parts
    merged: Any
    changed: Mapping[str, Any]
    """The result with the first part replaced, and with the second."""
    noise: Mapping[str, float]
    moved: Mapping[str, Mapping[str, float]]
    lost: Mapping[str, float]


async def retains(lab: Lab) -> LawResult:
    paths = _unruled_fields(lab)
    worded = {path for sample in lab.samples for path, _, _ in _wording(lab, sample)}
    if not paths and not worded:
        return LawResult("retains", "holds", cause="every field that varies has a built-in rule")
    trials: list[_Replacement] = []
    result = LawResult("retains", "inconclusive", more_calls=2 * FEWEST_TRIALS * _COST - lab.left)
    while count := min(BATCH, lab.left // _COST):
        trials += await _trials(lab, count)
        last = lab.left < _COST
        losses = [_loss(lab, trials, path) for path in paths if any(path in t.lost for t in trials)]
        influences = [_influence(lab, trials, p, side, last) for p in paths for side in _CHANGED]
        wordings = [_varies(lab, trials, path, last) for path in sorted(worded)]
        result = worst(losses + influences + wordings)
        # A rare loss shows only in many trials, so with collections all of the calls are used.
        if result.verdict == "violated" or (result.verdict == "holds" and not losses):
            break
    return result


def _unruled_fields(lab: Lab) -> list[str]:
    """The fields to check: those that differ between samples and have no built-in rule."""
    if callable(lab.distance):
        return list(dict.fromkeys([WHOLE, *fields(lab.samples[-1])]))
    first: dict[str, FieldValue] = {}
    varied = []
    for sample in lab.samples:
        for path, member in fields(sample).items():
            if first.setdefault(path, member).value != member.value and path not in varied:
                varied.append(path)

    def is_declared(path: str) -> bool:
        found = _rules_in(first[path].typed)
        built_in = found and not any(isinstance(rule, rules.Rule) for rule in found)
        return bool(built_in) and isinstance(lab.merge, Combiner)

    return [p for p in varied if lab.overrides.get(p, True) is not None and not is_declared(p)]


async def _trials(lab: Lab, count: int) -> list[_Replacement]:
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
        shares = lost(parts["a"], parts["b"], merged)
        shares = {path: share for path, share in shares.items() if path not in lab.overrides}
        trials.append(_Replacement(parts, merged, changed, noise, moved, shares))
    return trials


def _unlike(lab: Lab, part: Any) -> Any:
    return max(lab.draw("abc").values(), key=lambda sample: distance(part, sample))


def _influence(lab: Lab, trials: list[_Replacement], path: str, side: str, last: bool) -> LawResult:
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


def _wording(lab: Lab, value: Any) -> Iterator[tuple[str, Any, Any]]:
    """What the model may write inside keyed or grouped entries: each path, entry and value."""
    for path, (entries, typed) in fields(value).items():
        if isinstance(entries, Mapping) and not typed.rules and _rules_in(typed):
            entries = entries.values()
        elif not (typed.has(rules.Group) or typed.has(rules.ByKey)):
            continue
        if shown(value, path) is HIDDEN:  # No model writes what is in it.
            continue
        keys = [rule.field for rule in typed.marked(rules.ByKey)]
        for entry in (lab.overrides.get(path, True) and entries) or ():
            for name, (_, kind) in fields(entry).items():
                if name not in (WHOLE, *keys) and not _rules_in(kind):
                    yield f"{path}.{name}", entry, shown(entry, name)


def _rules_in(typed: Typed) -> list[rules.FieldRule]:
    return typed.rules or [rule for part in everything_in(typed) for rule in part.rules]


def _varies(lab: Lab, trials: list[_Replacement], path: str, last: bool) -> LawResult:
    """Whether the model's wording of merged entries ever changes, given that the samples' does."""

    def wording(values: Iterable[Any]) -> list[tuple[Any, Any]]:
        return [(e, text) for value in values for p, e, text in _wording(lab, value) if p == path]

    written = []
    for trial in trials:
        untouched = [entry for entry, _ in wording(trial.parts.values())]
        results = wording([trial.merged, *trial.changed.values()])
        written += [text for entry, text in results if entry not in untouched]
    result = LawResult("retains", "holds", path, trials=len(trials))
    given = {identity(text) for _, text in wording(lab.samples)}
    if len(set(map(identity, written))) > 1 or len(given) < 2 or (last and not written):
        return result
    if not last or len(written) < FEWEST_TRIALS:
        return replace(result, verdict="inconclusive", more_calls=2 * FEWEST_TRIALS * _COST)
    return replace(result, verdict="violated", cause=f"every merge writes {show(written[0])[:80]}")


def _loss(lab: Lab, trials: list[_Replacement], path: str) -> LawResult:
    """Whether the share of a collection's elements that a merge drops is within the tolerance."""
    trials = [trial for trial in trials if path in trial.lost]
    shares = [trial.lost[path] for trial in trials]
    result = LawResult("retains", "holds", path, fmean(shares), trials=len(trials))
    exact = len(trials) >= FEWEST_TRIALS and all(t.noise.get(path, 0) <= ROUNDING for t in trials)
    low, high = (max(shares),) * 2 if exact else bounds(shares)
    tolerance = lab.exact_tolerance if exact else lab.tolerance
    if high <= tolerance:
        return result
    if low <= tolerance:
        needed = more_trials(shares, lab.tolerance) * _COST
        return replace(result, verdict="inconclusive", more_calls=needed)
    trial = max(trials, key=lambda trial: trial.lost[path])
    parts = {name: trial.parts[name] for name in "ab"}
    given = [shown(part, path) if path in fields(part) else None for part in parts.values()]
    return replace(
        result,
        verdict="violated",
        interval=None if exact else (low, high),
        cause=f"a merge drops {result.drift:.0%} of its elements",
        counterexample=Counterexample(parts, given, trial.merged, ("a and b", spell(_BASE))),
    )
