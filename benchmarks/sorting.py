"""Calls, depth and accuracy of sort and top_k under synthetic judges, beside pairwise methods.

    python benchmarks/sorting.py [SEEDS]

The items are their own true places, the window is 20, and no model is involved. The noisy judge
adds Gaussian noise of 5% of the number of items to each place. It does so afresh in every call,
whereas a model tends to repeat its mistakes. The biased judge also favours the first item shown
over the last, by twice that noise. The echoing judge returns what it is given.
"""

import statistics
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from known_judges import METHODS, judges, trial

if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 20)
    print("Synthetic judges. Means, with the worst seed in brackets.")
    for method, (count, _, accuracy) in METHODS.items():
        for judge in judges(count, 0):
            calls, depth, score = zip(*(trial(method, judge, seed) for seed in seeds), strict=True)
            print(
                f"{method:12}{count:5} {judge:8}"
                f" calls {statistics.fmean(calls):8.1f} ({max(calls):6})"
                f" depth {statistics.fmean(depth):6.1f} ({max(depth):4})"
                f" {accuracy.__name__} {statistics.fmean(score):6.3f} ({min(score):6.3f})",
                flush=True,
            )
