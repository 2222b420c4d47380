"""`themes` on samples of BANKING77, against the categories that people gave its messages.

Purity is the share of messages that are of their theme's commonest category, and splitting themes
raises it. Inverse purity is the share that are in their category's commonest theme, and joining
themes raises it. "other" counts as a theme. Chance is the same themes against shuffled categories.
The other baseline is as many Ward clusters as there may be themes.
"""

import csv
import random
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from scipy.cluster.hierarchy import cut_tree, ward
from scipy.spatial.distance import squareform
from sklearn.metrics import euclidean_distances

from combinators.recipes import themes

from .scoring import TIMEOUT, Score, Setting, measure, vectors

SAMPLES = 3
CATEGORIES = 5
MESSAGES = 12
"""Of each category."""
MOST_THEMES = 8
SHUFFLES = 200

Groups = Sequence[Sequence[int]]
"""The positions of each theme's messages."""


async def score(setting: Setting) -> list[Score]:
    messages = read(setting.file("banking77_train.csv"))
    numbers = range(setting.samples or (1 if setting.short else SAMPLES))
    samples = [sample(messages, random.Random(f"{setting.seed}/{number}")) for number in numbers]
    clustered = [(await clusters(texts, MOST_THEMES), labels) for texts, labels in samples]
    found: dict[int, tuple[Groups, list[str]]] = {}

    async def count_themes(number: int) -> float:
        texts, categories = samples[number]
        result = await themes(texts, max=MOST_THEMES, timeout=TIMEOUT)
        found[number] = [theme.ids for theme in result.themes], categories
        return len(result.themes)

    counted = await measure("number of themes", "themes", numbers, count_themes)
    cases = [found[number] for number in sorted(found)]
    scores = [counted, Score(counted.measure, "the labels", [CATEGORIES] * len(cases))]
    for name, share in (("purity", purity), ("inverse purity", inverse_purity)):
        by_chance = [
            statistics.fmean(share(groups, other) for other in shuffles(categories))
            for groups, categories in cases
        ]
        scores.append(Score(name, "themes", [share(*case) for case in cases]))
        scores.append(Score(name, "Ward clusters", [share(*case) for case in clustered]))
        scores.append(Score(name, "chance", by_chance))
    return scores


async def clusters(texts: Sequence[str], count: int) -> Groups:
    distances = squareform(euclidean_distances(await vectors(texts)), checks=False)
    labels = cut_tree(ward(distances), count).ravel()
    return [(labels == label).nonzero()[0].tolist() for label in range(count)]


def read(path: Path) -> dict[str, list[str]]:
    """The messages of each category."""
    messages: dict[str, list[str]] = {}
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            messages.setdefault(row["category"], []).append(row["text"])
    return messages


def sample(messages: dict[str, list[str]], draw: random.Random) -> tuple[list[str], list[str]]:
    """Random messages of random categories, shuffled, and the category of each."""
    rows = [
        (text, category)
        for category in draw.sample(sorted(messages), CATEGORIES)
        for text in draw.sample(messages[category], MESSAGES)
    ]
    draw.shuffle(rows)
    return [text for text, _ in rows], [category for _, category in rows]


def purity(groups: Groups, categories: Sequence[str]) -> float:
    """The share of messages that are of their theme's commonest category. Splitting raises it."""
    tallies = (Counter(categories[id] for id in group) for group in groups)
    return sum(max(tally.values()) for tally in tallies) / len(categories)


def inverse_purity(groups: Groups, categories: Sequence[str]) -> float:
    """The share of messages that are in their category's commonest theme. Joining raises it."""
    tallies = [Counter(categories[id] for id in group) for group in groups]
    return sum(max(tally[one] for tally in tallies) for one in set(categories)) / len(categories)


def shuffles(categories: Sequence[str]) -> list[list[str]]:
    """Scoring against these gives what themes of the same sizes would score by chance."""
    draw = random.Random(0)
    return [draw.sample(categories, len(categories)) for _ in range(SHUFFLES)]
