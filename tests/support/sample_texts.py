"""Texts to cut into chunks and to cite."""

import random

from hypothesis import strategies as st

AWKWARD = [
    "Dr. ",
    "It ends. ",
    "word",
    " ",
    "\n",
    "\r\n",
    "\n\n",
    '"',
    "(",
    ")",
    "。",
    "😀",
    "\x1c",
]
texts = st.text() | st.lists(st.sampled_from(AWKWARD), max_size=80).map("".join)


def sentences(count, seed=0):
    """Distinct sentences, some of which end a paragraph."""
    rng = random.Random(seed)
    words = ["harbour", "tide", "keeper", "lamp", "lens", "stone", "fog", "bell", "chart", "reef"]
    gaps = [" "] * 5 + ["\n\n"]
    return [
        f"Entry {n} has {' '.join(rng.choices(words, k=rng.randint(6, 30)))}.{rng.choice(gaps)}"
        for n in range(count)
    ]
