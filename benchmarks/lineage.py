"""Do `lost` and `why` find what a fake model drops and makes up?

    python benchmarks/lineage.py [FILE.csv]

Each of five folds has 1,000 facts, and the fake drops 5% of them at each merge. A find counts only
if it names the right merge. The facts share no words, or are the `text` column of the file. Many of
BANKING77's messages say nearly the same, so one can be taken for another that was dropped.
"""

import csv
import random
import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from planted import Planted, unrelated_facts


def shortened(fact, rng):
    """Without one word, if it has more than six. A negation stays, or the fact would change."""
    words = fact.split()
    at = rng.randrange(len(words))
    if len(words) > 6 and not re.search(r"(?i)\bno|n.t\b|never|without|cannot", words[at]):
        del words[at]
    return " ".join(words)


def score(name, texts, **options):
    counts = {"lost": [0, 0, 0], "why": [0, 0, 0]}
    for seed in range(5):
        facts = texts(1200, random.Random(seed))
        fold = Planted(facts[:1000], facts[1000:], seed, **options)
        pairs = {"lost": (fold.losses(), fold.true_losses)}
        pairs["why"] = fold.inventions(), fold.true_inventions
        for what, (found, true) in pairs.items():
            for place, count in enumerate([len(found & true), len(found), len(true)]):
                counts[what][place] += count
    for what, (right, found, true) in counts.items():
        print(
            f"{name:34}{what:6}precision {right / found:.2f}  recall {right / true:.2f}  of {true}"
        )


if __name__ == "__main__":
    score("unrelated facts, reordered", unrelated_facts)
    if sys.argv[1:]:
        with open(sys.argv[1], encoding="utf-8", newline="") as file:
            messages = sorted({" ".join(row["text"].split()) for row in csv.DictReader(file)})

        def sample(count, rng):
            return rng.sample(messages, count)

        score("messages, word for word", sample, reword=lambda fact, rng: fact)
        score("messages, shortened at each merge", sample, reword=shortened)
