"""Does tune predict what a real fold keeps? The models are fakes that lose facts at known rates.

python benchmarks/tune.py [ITEMS] [SEEDS]

"covered" counts the seeds whose interval holds the real figure, and "tokens" is predicted / real.
"""

import sys
from pathlib import Path
from statistics import fmean

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from lossy_models import FAKES, HARD_FAKES, Lossy, Topic, labeller, notes, tickets

from agent_turn import scope
from combinators import extractor, fold
from combinators.laws import tune

SAMPLES = 200


def fan_ins(items, seeds):
    print(
        f"{'':32}{'fan_in':>7}{'real':>7}{'tune':>7}{'worst error':>13}{'covered':>9}{'tokens':>8}"
    )
    for name, (cls, keep) in (FAKES | HARD_FAKES).items():
        parts = notes(items, cls)
        with scope(model=Lossy(keep)):
            tables = [tune(cls, parts[:SAMPLES], items=items, seed=seed).wait() for seed in seeds]
            for rows in zip(*tables, strict=True):
                result = fold(parts, cls, fan_in=rows[0].fan_in).wait_result()
                real, usage = len(result.value.facts) / (2 * items), result.telemetry.usage
                mean = fmean(row.retention for row in rows)
                error = max(abs(row.retention - real) for row in rows)
                covered = sum(row.interval[0] <= real <= row.interval[1] for row in rows)
                tokens = rows[0].tokens / (usage.input_tokens + usage.output_tokens)
                figures = f"{real:7.3f}{mean:7.3f}{error:13.3f}{covered:9}{tokens:8.2f}"
                print(f"{name:32}{rows[0].fan_in:7}{figures}", flush=True)


def batches():
    print("\nA fake that mislabels every row after the 15th of a batch, and 3% of all at random:")
    print(tune(extractor(Topic, model=labeller(15, noise=0.03)), tickets(10_000)).wait())


if __name__ == "__main__":
    items, seeds = map(int, [*sys.argv[1:], *["4096", "3"][len(sys.argv) - 1 :]])
    fan_ins(items, range(seeds))
    batches()
