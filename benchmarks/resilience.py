"""Folds through litellm against a loopback server that fails, with kills and cancellations.

The failures are 429s, 500s, reset connections, hangs and bad JSON. A killed fold is run again on
the same cache. Each value is compared with that of a run without faults.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from faulty_folds import CONCURRENCY, cancelled, killed_and_rerun, with_faults


def main(folder):
    same, faults = with_faults(1000)
    print(f"1,000 items, a fifth of requests failing: same value {same}; {dict(faults)}")
    runs = [killed_and_rerun(folder / f"{seed}.db", 200, seed) for seed in range(20)]
    print(
        f"SIGKILL and rerun, 20 times: same value {all(same for same, _ in runs)}; at most "
        f"{max(repeated for _, repeated in runs)} requests repeated, of {CONCURRENCY} in flight"
    )
    print(
        "Cancel, 500 in flight: {:.2f} s, {} tasks, {} connections".format(
            *asyncio.run(cancelled(500))
        )
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
