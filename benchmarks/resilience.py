"""Folds through litellm against a loopback server that fails, with kills and cancellations."""

import asyncio
import statistics
import sys
import tempfile
from pathlib import Path

from agent_turn import scope
from agent_turn.testing import RandomModel

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from faulty_folds import CONCURRENCY, cancelled, job, killed_and_rerun, with_faults


def requests_after_an_insert(cache, at):
    items = [f"item {n}" for n in range(1000)]
    with scope(model=RandomModel(), cache=cache):
        job(items).wait()
        run = job([*items[:at], f"new {at}", *items[at:]])
    run.wait()
    return run.snapshot().usage.requests


def main(folder):
    same, faults = with_faults(1000)
    print(f"1,000 items, a fifth of requests failing: same value {same}; {dict(faults)}")
    runs = [killed_and_rerun(folder / f"{seed}.db", 200, seed) for seed in range(20)]
    print(
        f"SIGKILL and rerun, 20 times: same value {all(same for same, _ in runs)}; at most "
        f"{max(repeated for _, repeated in runs)} requests repeated, of {CONCURRENCY} in flight"
    )
    counts = [requests_after_an_insert(folder / "warm.db", at) for at in range(0, 1000, 10)]
    print(
        f"One insert at each of 100 places: median {statistics.median(counts)}, most {max(counts)}"
    )
    print(
        "Cancel, 500 in flight: {:.2f} s, {} tasks, {} connections".format(
            *asyncio.run(cancelled(500))
        )
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
