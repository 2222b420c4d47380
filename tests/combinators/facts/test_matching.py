"""The test of whether a text carries a fact, and what counts as a fact or a figure."""

import enum
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from combinators import Concat, Distinct, First, Group
from combinators._facts.figures import unsupported
from combinators._facts.matching import carriers
from combinators._facts.values import facts_of


def carries(text, fact):
    return fact in carriers([fact], facts_of(text))


@pytest.mark.parametrize(
    ("fact", "text"),
    [
        ("Puffins are nesting.", "Storms came, and the puffins nested on the cliff."),
        ("The fee is 1,200 euros.", "A fee of 1.2 thousand euros applies [3]."),
        ("No terns arrived.", "The terns did not arrive."),
        ("The terns didn't arrive.", "Puffins nest, but terns never arrived."),
        ("Puffins are nesting.", "Puffins nest but terns did not arrive."),
        ("Three puffins were seen.", "We have seen 3 puffins."),
        ("Die Möwen brüten auf dem Felsen.", "Auf dem Felsen brüten jetzt Möwen."),
        ("海鹦正在悬崖上筑巢。", "暴风雨过后海鹦在悬崖上筑巢。"),
        ("It is so.", "it is  so."),
    ],
)
def test_another_wording_carries_the_fact(fact, text):
    assert carries(text, fact)


@pytest.mark.parametrize(
    ("fact", "text"),
    [
        ("Puffins are nesting.", "A storm kept most birds away."),
        ("The fee is 1,200 euros.", "The fee is 1,300 euros."),
        ("Revenue in 2023 was 5 million.", "Revenue in 2023 was 9 million."),
        ("Der Hund ist in dem Garten.", "Der Chef ist in dem Gefängnis."),
        ("Le chien est dans le jardin.", "Le chef est dans la prison."),
        ("The terns arrived.", "The terns have not arrived."),
        ("Liability isn't limited.", "Liability is limited."),
        ("Die Klausel gilt nicht.", "Die Klausel gilt."),
        ("海鹦正在悬崖上筑巢。", "海鹦没有在悬崖上筑巢。"),
        ("海鹦正在悬崖上筑巢。", "暴风雨赶走了燕鸥。"),
        ("我们看到了3只海鹦。", "我们看到了5只海鹦。"),
        ("Puffins are nesting.", ""),
    ],
)
def test_other_words_figures_or_negations_do_not(fact, text):
    assert not carries(text, fact)


def test_facts_of_one_pattern_are_told_apart_by_what_they_do_not_share():
    facts = ["We saw birds on the cliff: fulmars.", "We saw birds on the cliff: puffins."]
    assert list(carriers(facts, facts[:1])) == facts[:1]
    assert list(carriers(facts, ["On the cliff we saw birds, puffins."])) == facts[1:]
    assert list(carriers(facts, ["We saw puffins and fulmars on the cliff."])) == facts


def test_a_total_carries_the_counts_that_add_up_to_it():
    facts = ["We saw 3 puffins.", "We saw 5 puffins."]
    assert list(carriers(facts, ["We saw 8 puffins."])) == facts
    assert not carriers(facts, ["We saw 9 puffins."])


@given(st.text(max_size=60) | st.text("0123456789.,' kmillion[]万", max_size=60))
def test_any_text_carries_its_own_facts_and_supports_its_own_figures(text):
    facts = facts_of(text)
    assert list(carriers(facts, facts)) == facts
    assert set(carriers(facts, [f"{fact} " for fact in facts[::2]])) <= set(facts)
    assert unsupported(text, [text]) == []


@pytest.mark.parametrize(
    ("written", "source"),
    [
        *[(form, "1200") for form in ("1,200", "1.2 thousand", "1.2k", "1 200", "1.200", "1200.0")],
        ("$1.2 million", "1,234,567"),
        ("1200", "1.2 thousand"),
        ("12", "twelve"),
        ("1.500.000", "1,5 Millionen"),
        ("25", "twenty-five"),
        ("5 June 2026", "2026-06-05"),
        ("24.12.2026", "2026-12-24"),
        ("1.2万", "12000"),
        ("5m", "5 metres"),
        ("3", "[3, 4]"),
    ],
)
def test_one_number_in_another_form_is_supported(written, source):
    assert unsupported(f"It is {written} here.", [source]) == []


@pytest.mark.parametrize(
    ("written", "source"),
    [
        ("1,300", "1200"),
        ("1.3 million", "1,234,567"),
        ("12", "120 and 1.2"),
        ("500", "$45,500"),
        ("5", "$5 million"),
    ],
)
def test_another_number_is_not(written, source):
    assert unsupported(f"It is {written} here.", [source]) == [written]


def test_half_of_an_emoji_is_no_obstacle():
    assert facts_of("It broke \ud83d. It is late.") == ["It broke ?.", "It is late."]


def test_facts_are_what_the_model_writes():
    class Level(enum.StrEnum):
        HIGH = "high"

    class Risk(BaseModel):
        text: str
        files: Annotated[list[str], Distinct]

    class Review(BaseModel):
        verdict: str
        tips: list[str]
        by_topic: dict[str, str]
        risks: Annotated[list[Risk], Group()]
        log: Annotated[str, Concat] = "Exact."
        card: Annotated[str, Field(exclude=True)] = "4111"
        owner: Annotated[str | None, First] = "Exact."
        kind: Literal["lease"] = "lease"
        level: Level = Level.HIGH

    review = Review(
        verdict="Sign it. The rent\nis fair.",
        tips=["Ask. Then wait."],
        by_topic={"pets": "No pets:\n- no dogs\n- no cats"},
        risks=[Risk(text="It is damp. It is cold.", files=["a.pdf"])],
    )
    assert facts_of(review) == [
        *["Sign it.", "The rent is fair.", "Ask. Then wait.", "No pets:", "- no dogs", "- no cats"],
        *["It is damp.", "It is cold."],
    ]
