"""How often does a check reach the right verdict on combiners whose truth is known?

python benchmarks/laws.py [SEEDS] [numbers | prose]
"""

import sys
from collections import Counter
from pathlib import Path
from statistics import fmean, median

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from known_combiners import CASES, PROSE, check, check_prose


def numbers(seeds):
    print(f"{'':24}{'associative alone':>20}{'with retains too':>30}")
    print(f"{'':24}{'holds':>10}{'violated':>10}{'holds':>10}{'violated':>10}{'both hold':>10}")
    for name in CASES:
        alone = Counter(check(name, s, laws=["associative"])["associative"].verdict for s in seeds)
        reports = [check(name, seed) for seed in seeds]
        both = Counter(report["associative"].verdict for report in reports)
        counts = [c[verdict] for c in (alone, both) for verdict in ("holds", "violated")]
        counts.append(sum(report.holds for report in reports))
        print(f"{name:24}", *(f"{count / len(seeds):10.1%}" for count in counts), sep="")


def prose(seeds):
    print(f"{'':32}{'passes':>10}{'violated':>10}{'retention':>10}{'median calls':>14}")
    for name in PROSE:
        reports = [check_prose(name, seed) for seed in seeds]
        passes = fmean(report.holds for report in reports)
        violated = fmean(any(r.verdict == "violated" for r in one.results) for one in reports)
        kept = fmean(report["retains"].retention for report in reports)
        calls = median(report.calls for report in reports)
        print(f"{name:32}{passes:10.1%}{violated:10.1%}{kept:10.0%}{calls:14.0f}")


if __name__ == "__main__":
    for table in (numbers, prose):
        if sys.argv[2:] in ([], [table.__name__]):
            table(range(int(sys.argv[1]) if sys.argv[1:] else 200))
