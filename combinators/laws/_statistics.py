"""Confidence bounds on a mean, from one number for each independent trial."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev

FEWEST_TRIALS = 6
RISK = 0.05
"""The chance that a bound is wrong, at the last look."""
EARLY_RISK = 0.002
"""The same at each look before the last. It is small, because the risks of all looks add up."""


def bounds(numbers: Sequence[float], risk: float = RISK) -> tuple[float, float]:
    """Student's bounds on the mean. Each is wrong with probability `risk`."""
    if len(numbers) < FEWEST_TRIALS:
        return -math.inf, math.inf
    margin = student(1 - risk, len(numbers) - 1) * stdev(numbers) / math.sqrt(len(numbers))
    return fmean(numbers) - margin, fmean(numbers) + margin


def more_trials(numbers: Sequence[float], threshold: float) -> int:
    """About how many more trials would put the mean clearly on one side of `threshold`."""
    count = len(numbers)
    if count < FEWEST_TRIALS:
        return 2 * FEWEST_TRIALS - count
    gap = max(abs(fmean(numbers) - threshold), 1e-6)
    # 2.5 standard errors: 1.65 for a one-sided 95% bound, and 0.85 for an 80% chance to clear it.
    needed = (2.5 * stdev(numbers) / gap) ** 2
    return max(math.ceil(needed) - count, count // 2)


def student(probability: float, freedom: int) -> float:
    """The quantile of Student's t, by its Cornish-Fisher series."""
    z = NormalDist().inv_cdf(probability)
    return (
        z
        + (z**3 + z) / (4 * freedom)
        + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
        + (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / (384 * freedom**3)
    )
