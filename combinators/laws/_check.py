"""check_laws and assert_laws."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack

from agent_turn import Plan, Run, UsageError, workflow
from agent_turn.extend import Listener, progress, require_count
from combinators._engine.steps import ABSENT
from combinators._typed.combiner import as_merge
from combinators._typed.distance import ROUNDING
from combinators.laws._equations import Equation, Experiment
from combinators.laws._lab import Distance, Lab
from combinators.laws._report import LawReport, LawResult, worst
from combinators.laws._retains import retains
from combinators.laws._samples import pool

_SHARES = {"retains": 1, "identity": 2, "idempotent": 1, "commutative": 2, "associative": 4}
"""In the order checked. What a law leaves of its share of the calls goes to those after it."""


TOLERANCE = 0.02


class LawOptions(TypedDict, total=False):
    laws: Sequence[str]
    max_calls: int
    seed: int
    tolerance: float | None
    max_noise: float
    distance: Distance
    empty: Any
    on_event: Listener | None


def check_laws(
    combine: Any,
    samples: Any,
    *,
    laws: Sequence[str] = ("associative", "retains"),
    max_calls: int = 400,
    seed: int = 0,
    tolerance: float | None = None,
    max_noise: float = 0.5,
    distance: Distance = None,
    empty: Any = ABSENT,
    on_event: Listener | None = None,
) -> Run[LawReport]:
    """Test `combine`, anything that `fold` takes, on a list of samples or a Hypothesis strategy.

    A law is violated when drift between groupings exceeds the noise between reruns by more than
    `tolerance`: by default 0.02, and only rounding where reruns agree exactly. All laws together
    merge at most `max_calls` times. `distance` is a function of two values, or a dict of such
    functions by field, where None leaves a field out. `empty` is the value that `identity` tests.
    """
    require_count("max_calls", max_calls, 1)
    if isinstance(laws, str) or not laws or not set(laws) <= _SHARES.keys():
        raise UsageError(f"laws must list some of {', '.join(_SHARES)}, not {laws!r}.")
    if "identity" in laws and empty is ABSENT:
        raise UsageError("The identity law needs the value to test: pass empty=.")
    loose, exact = (
        (TOLERANCE, ROUNDING) if tolerance is None else (tolerance, max(tolerance, ROUNDING))
    )
    if not (0 <= loose < math.inf and max_noise >= 0):
        raise UsageError("tolerance and max_noise must be numbers, 0 or more.")
    merge = as_merge(combine)
    merge.prepare()
    unit = empty if empty is ABSENT else merge.check(empty, "empty")
    lab = Lab(
        merge, pool(samples, merge, seed), distance, loose, exact, max_noise, random.Random(seed)
    )

    async def run() -> LawReport:
        results, waiting = {}, [law for law in _SHARES if law in laws]
        progress().advance()
        while waiting:
            share = _SHARES[waiting[0]] / sum(_SHARES[law] for law in waiting)
            law, before = waiting.pop(0), lab.calls
            result = await _check(lab, law, unit, int((max_calls - before) * share))
            more_calls = result.more_calls and math.ceil(result.more_calls / share)
            results[law] = replace(result, calls=lab.calls - before, more_calls=more_calls)
        if associative := results.get("associative"):
            progress().measure(drift=associative.drift, noise=associative.noise)
        return LawReport([results[law] for law in dict.fromkeys(laws)], loose, seed)

    def plan() -> Plan:
        one = merge.plan([ABSENT, ABSENT], 2)
        return sum([one] * max_calls, Plan(unknown=("A check may stop before max_calls.",)))

    return workflow("check_laws", run, plan=plan, on_event=on_event)


def assert_laws(combine: Any, samples: Any, **options: Unpack[LawOptions]) -> LawReport:
    """`check_laws` for an ordinary test. Raises AssertionError unless every law holds."""
    __tracebackhide__ = True
    report = check_laws(combine, samples, **options).wait()
    if not report.holds:
        raise AssertionError(f"Not every law holds.\n\n{report}")
    return report


async def _check(lab: Lab, law: str, empty: Any, calls: int) -> LawResult:
    limit = lab.calls + calls
    if law == "retains":
        lab.limit = limit
        return await retains(lab)
    equations = {
        "associative": [Equation(law, "abc", (("a", "b"), "c"), ("a", ("b", "c")))],
        "commutative": [Equation(law, "ab", ("a", "b"), ("b", "a"))],
        "idempotent": [Equation(law, "a", ("a", "a"), "a")],
        "identity": [
            Equation(law, "a", ("empty", "a"), "a", {"empty": empty}),
            Equation(law, "a", ("a", "empty"), "a", {"empty": empty}),
        ],
    }[law]
    results = []
    for index, equation in enumerate(equations):
        lab.limit = lab.calls + (limit - lab.calls) // (len(equations) - index)
        results.append(await Experiment(lab, equation).result())
    return worst(results)
