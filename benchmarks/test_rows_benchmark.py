"""The counts of rows.py, on a small table with texts as short as BANKING77's."""

import random

import pytest
import rows

WORDS = [
    "card",
    "fee",
    "late",
    "lost",
    "pay",
    "top",
    "transfer",
    "cash",
    "refund",
    "stuck",
    "wrong",
    "my",
    "the",
    "is",
    "why",
]


@pytest.fixture(scope="module")
def table():
    rng, ticket = random.Random(0), rows.example["Ticket"]
    return [
        ticket(id=id, text=" ".join(rng.choices(WORDS, k=12)), category=rng.choice("abcde"))
        for id in range(625)
    ]


def test_ten_labels(table):
    found = rows.ten_labels([ticket.text for ticket in table])
    assert found["counts exact"]
    assert found["requests, planned"] == found["requests, made"] == 25
    assert found["characters for each of text"] <= 3


def test_refused_rows(table):
    found = rows.refused_rows([ticket.text for ticket in table])
    assert (found["kept"], found["named"], found["the right ones named"]) == (615, 10, True)
    assert found["requests beyond the plan"] <= 110


@pytest.mark.parametrize("wordings", [None, 5])
def test_the_tickets_example(table, wordings):
    found = rows.report_on(table, wordings)
    exact = ["total exact", "category counts exact", "each id in one theme", "theme counts exact"]
    assert all(found[name] for name in exact)
    assert found["requests, made"] <= len(table) / 10
    assert found["characters for each of text"] <= 9


@pytest.mark.parametrize("wordings", [None, 5])
def test_the_next_night(table, wordings):
    found = rows.next_night(table[:200], wordings, added=40, edited=10, removed=5)
    assert found["requests that read rows"] == 2
    assert found["ruled fields as with no cache"]
