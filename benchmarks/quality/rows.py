"""Labelling BANKING77 messages with given categories, each alone and in batches.

The baseline knows what the model knows, which is the categories' names, and takes the nearest.
"""

import random
from typing import Literal

from pydantic import create_model
from sklearn.metrics import pairwise_distances_argmin

from combinators import extractor, pmap

from .scoring import TIMEOUT, Score, Setting, vectors
from .themes import read

CATEGORIES = 10
MESSAGES = 10
"""Of each category."""
BATCHES = (1, 10, 25)
ACCURACY = "rows labelled right"


async def score(setting: Setting) -> list[Score]:
    messages, draw = read(setting.file("banking77_train.csv")), random.Random(setting.seed)
    names = draw.sample(sorted(messages), CATEGORIES)
    each = 3 if setting.short else MESSAGES
    rows = [(text, name) for name in names for text in draw.sample(messages[name], each)]
    draw.shuffle(rows)
    label = extractor(
        create_model("Label", category=Literal[*sorted(names)]),
        instructions="Give the category of this message from a bank's customer.",
        timeout=TIMEOUT,
    )
    scores = []
    for size in BATCHES:
        result = await pmap([text for text, _ in rows], label.with_batch(size)).result()
        right = [one.category == name for one, (_, name) in zip(result.value, rows, strict=True)]
        scores.append(Score(ACCURACY, f"batch={size}", right, result.telemetry.usage))
    found = await vectors([name.replace("_", " ") for name in names] + [text for text, _ in rows])
    nearest = pairwise_distances_argmin(found[CATEGORIES:], found[:CATEGORIES])
    right = [names[index] == name for index, (_, name) in zip(nearest, rows, strict=True)]
    return [
        *scores,
        Score(ACCURACY, "nearest name", right),
        Score(ACCURACY, "chance", [1 / CATEGORIES] * len(rows)),
    ]
