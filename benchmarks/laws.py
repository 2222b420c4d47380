"""How often does a check reach the right verdict on combiners whose truth is known?"""

import sys
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from known_combiners import CASES, check

if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 200)
    print(f"{'':24}{'associative alone':>20}{'with retains too':>30}")
    print(f"{'':24}{'holds':>10}{'violated':>10}{'holds':>10}{'violated':>10}{'both hold':>10}")
    for name in CASES:
        alone = Counter(check(name, s, laws=["associative"])["associative"].verdict for s in seeds)
        reports = [check(name, seed) for seed in seeds]
        both = Counter(report["associative"].verdict for report in reports)
        counts = [c[verdict] for c in (alone, both) for verdict in ("holds", "violated")]
        counts.append(sum(report.holds for report in reports))
        print(f"{name:24}", *(f"{count / len(seeds):10.1%}" for count in counts), sep="")
