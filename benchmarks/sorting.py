"""Calls, depth and accuracy of sort and top_k under synthetic judges, beside pairwise methods.

The items are their own true places. No model is involved, and a judge's errors are independent
from call to call, which a model's are not. With --plans, it times plans instead.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

from agent_turn.testing import RandomModel
from combinators.recipes import sort, top_k

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from known_judges import (
    METHODS,
    K,
    judges,
    trial,
)


def time_plans():
    """Processor time to plan 5,300 rows and ten times as many, for a fake model."""
    sort(["warm", "up"], "best", model=RandomModel()).plan()
    for name, recipe in {
        "sort": sort,
        "top_k": lambda rows, **more: top_k(rows, K, **more),
    }.items():
        seconds = []
        for count in (5_300, 53_000):
            rows = [{"id": str(n), "text": f"Ticket {n}: my payment failed."} for n in range(count)]
            start = time.process_time()
            plan = recipe(rows, by="most urgent", model=RandomModel()).plan()
            seconds.append(time.process_time() - start)
            print(f"{name:6}{count:7,} rows {plan.requests:7,} requests {seconds[-1]:6.2f} s")
        print(f"{name:6} ten times the rows take {seconds[1] / seconds[0]:.1f} times as long")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--plans", action="store_true")
    options = parser.parse_args()
    if options.plans:
        raise SystemExit(time_plans())
    seeds = range(options.seeds)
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
