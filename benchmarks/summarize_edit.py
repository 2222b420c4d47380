"""How many requests does a summary take again, after one sentence is inserted?

    python benchmarks/summarize_edit.py FILE [PLACES]

The model is a fake that draws each answer at random from its prompt. The cache is real.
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
from combinators.recipes import summarize

SENTENCE = "This sentence was added later, and it moves every offset that follows it. "


def requests(text, quotes, cache):
    with scope(model=RandomModel(), cache=cache):
        run = summarize(text, quotes=quotes)
    run.wait()
    return run.snapshot().usage.requests


def edited(text, seed):
    at = random.Random(seed).choice([match.end() for match in re.finditer(r"[.!?]\s+", text)])
    return text[:at] + SENTENCE + text[at:]


def measure(text, quotes, places, folder):
    first = requests(text, quotes, folder / "first" / "cache.db")
    again = []
    for seed in range(places):  # Each edit meets the cache as the first run left it.
        copy = shutil.copytree(folder / "first", folder / str(seed))
        again.append(requests(edited(text, seed), quotes, copy / "cache.db"))
    return first, again


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    text = Path(sys.argv[1]).read_text("utf-8")
    places = int(sys.argv[2]) if len(sys.argv) > 2 else 20
    for style in ("prose", "quotes"):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "first").mkdir()
            first, again = measure(text, style == "quotes", places, Path(folder))
        mean = statistics.mean(again)
        print(
            f"{style}: {first} requests, then mean {mean:.1f}, most {max(again)}: {again}",
            flush=True,
        )
