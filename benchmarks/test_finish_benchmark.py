"""The counts of finish.py, on a small text."""

import random

import finish
import pytest


@pytest.fixture(scope="module")
def text():
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnop", k=7)) for _ in range(2000)]
    return " ".join(f"The {' '.join(rng.choices(words, k=12))}." for _ in range(100))


def test_every_tree_agrees(text):
    found = [all(figures.values()) for _, figures in finish.shapes(text, 40)]
    assert found == [True] * len(finish.GROUPS)


def test_claims_that_do_not_fit_one_request_are_joined(text):
    _, found = next(finish.claims(text, tokens=4000))
    assert found["requests"]["same"] > 3
    assert (found["pairs joined wrongly"], found["ids and counts exact"]) == (0, True)
    assert float(found["true pairs joined"].rstrip("%")) > 90


@pytest.mark.parametrize("name", finish.GROUPS)
def test_the_job_that_is_timed_loses_no_entry(text, name):
    assert finish.cost(finish.real_sentences(text), name, 100)["ids and counts exact"]


def test_themes_are_scored_against_the_categories():
    messages = {name: [f"{name} {n}" for n in range(20)] for name in ("card", "refund", "limit")}
    _, found = next(finish.categories(messages, 50))
    assert (found["themes"], found["NMI"]) == (3, 1)
