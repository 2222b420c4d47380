"""How much of a cached run is repeated after one edit to its input?

    python benchmarks/edits.py [TEXT_FILE]

It compares the two shapes of tree by the merges that an edit changes, and then counts the requests
of a real cached fold. With a file, it also summarizes the text, inserts one sentence and summarizes
it again. The model is a fake that answers at random. It leaves many groups without wording, and
words every point anew, so a summary in prose makes many follow-up requests.
"""

import random
import re
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from agent_turn import scope
from agent_turn.testing import RandomModel
from combinators import fold
from combinators.recipes import summarize

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from faulty_folds import job

SENTENCE = "This sentence was added later, and it moves every offset that follows it. "


def merges(items, shape):
    """Every merge of a fold, as a cache would know it: by what it was given. Also the depth."""
    seen = set()

    def merge(*parts):
        seen.add(parts)
        return hash(parts)

    run = fold(items, merge, shape=shape, fan_in=8)
    run.wait()
    return seen, run.snapshot().depth


def compare_shapes(count=10_000, trials=100):
    rng = random.Random(0)
    items = [rng.random() for _ in range(count)]
    for shape in ("balanced", "stable"):
        before, depth = merges(items, shape)
        print(f"{shape}: {len(before)} calls, depth {depth}")
        for name, added, removed in [("insert", 1, 0), ("delete", 0, 1), ("edit", 1, 1)]:
            changed = []
            for at in (rng.randrange(count) for _ in range(trials)):
                edited = [*items[:at], *[rng.random()] * added, *items[at + removed :]]
                changed.append(len(merges(edited, shape)[0] - before))
            median, high = statistics.median(changed), statistics.quantiles(changed, n=20)[-1]
            print(f"  one {name} changes: median {median:g}, 95th percentile {high:g}")


def repeated(name, make_run, original, edits):
    """Print the requests of a first run, and of each edit on the cache as that run left it."""

    def requests(data, folder):
        with scope(model=RandomModel(), cache=folder / "cache.db"):
            run = make_run(data)
        run.wait()
        return run.snapshot().usage.requests

    with tempfile.TemporaryDirectory() as folder:
        (warm := Path(folder, "warm")).mkdir()
        first = requests(original, warm)
        again = [
            requests(edit, shutil.copytree(warm, Path(folder, str(number))))
            for number, edit in enumerate(edits)
        ]
    print(
        f"{name}: {first} requests, then median {statistics.median(again):g}, "
        f"mean {statistics.mean(again):.1f}, most {max(again)}",
        flush=True,
    )


def insert_an_item(count=1000):
    items = [f"item {n}" for n in range(count)]
    edits = ([*items[:at], f"new {at}", *items[at:]] for at in range(0, count, 10))
    repeated("a stable fold", job, items, edits)


def insert_a_sentence(text, places=8):
    ends = [match.end() for match in re.finditer(r"[.!?]\s+", text)]
    chosen = [random.Random(seed).choice(ends) for seed in range(places)]
    edits = [text[:at] + SENTENCE + text[at:] for at in chosen]
    repeated("a summary in prose", summarize, text, edits)
    repeated("a summary in quotes", lambda text: summarize(text, quotes=True), text, edits)


if __name__ == "__main__":
    compare_shapes()
    insert_an_item()
    if sys.argv[1:]:
        insert_a_sentence(Path(sys.argv[1]).read_text("utf-8"))
