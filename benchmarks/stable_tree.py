"""What does the stable shape cost, and how many merges does one edit change?"""

import random
import statistics

from combinators import fold

ITEMS, FAN_IN, TRIALS = 10_000, 8, 100


def merges(items, shape):
    """Every merge of a fold, as a cache would know it: by what it was given. Also the depth."""
    seen = set()

    def merge(*parts):
        seen.add(parts)
        return hash(parts)

    run = fold(items, merge, shape=shape, fan_in=FAN_IN)
    run.wait()
    return seen, run.snapshot().depth


if __name__ == "__main__":
    rng = random.Random(0)
    items = [rng.random() for _ in range(ITEMS)]
    for shape in ("balanced", "stable"):
        before, depth = merges(items, shape)
        print(f"{shape}: {len(before)} calls, depth {depth}")
        for name, added, removed in [("insert", 1, 0), ("delete", 0, 1), ("edit", 1, 1)]:
            changed = []
            for at in (rng.randrange(ITEMS) for _ in range(TRIALS)):
                edited = [*items[:at], *[rng.random()] * added, *items[at + removed :]]
                changed.append(len(merges(edited, shape)[0] - before))
            median, high = statistics.median(changed), statistics.quantiles(changed, n=20)[-1]
            print(f"  one {name} changes: median {median:g}, 95th percentile {high:g}")
