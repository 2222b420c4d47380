"""The laws on prose."""

import itertools
import operator
import random
from statistics import median
from typing import Annotated

import known_combiners as known
import pytest
from hypothesis import strategies as st
from pydantic import BaseModel, Field, create_model

from agent_turn import UsageError
from agent_turn.testing import FunctionModel
from combinators import Group, Sum, combiner
from combinators.laws import assert_laws, check_laws, distance

NOTES = known.notes(None)
CHINESE = [
    "海鹦正在悬崖筑巢。",
    "渡轮今天没有开航。",
    "志愿者标记了48只雏鸟。",
    "浓雾遮住灯塔。",
    "守卫修好东边围栏。",
]


def retains(combine, samples, **options):
    return check_laws(combine, samples, laws=["retains"], max_calls=100, **options).wait()[
        "retains"
    ]


def shuffling(spoil=str):
    return known.shuffling_and(spoil)(random.Random(0))


def test_rewording_passes_and_stops_early():
    reports = [known.check_prose("rewords and reorders", seed) for seed in range(5)]
    assert all(report.holds for report in reports)
    assert median(report.calls for report in reports) < 200
    assert 0.8 < reports[0]["retains"].retention < 1
    assert "% of the facts survive" in str(reports[0])


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("keeps the first and last word", "0% of the facts survive"),
        ("lumps a Group into one entry", "lumps unrelated entries"),
        ("flips a not", "flips a negation"),
        ("changes a figure", "makes up a figure"),
        ("rewords, and flips a not", "flips a negation"),
        ("rewords, and changes a figure", "makes up a figure"),
    ],
)
def test_what_loses_or_falsifies_facts_is_violated(name, says):
    for seed in range(3):
        law = known.check_prose(name, seed, laws=["retains"], max_calls=109)["retains"]
        assert law.verdict == "violated"
        assert says in str(law)


@pytest.mark.parametrize("words", [1, 2, 20])
def test_a_loss_that_begins_only_as_parts_grow(words):
    unlike = map("".join, itertools.product("bcfhjkmpqv", repeat=4))
    samples = [" ".join(itertools.islice(unlike, words)) for _ in range(30)]
    assert retains(known.ends, samples).verdict == "violated"


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda text: text.replace("没有", ""), '"渡轮今天没有开航。" became "渡轮今天开航。"'),
        (lambda text: text.replace("48", "84"), "makes up a figure: 84"),
        (lambda text: text[:3] + text[-3:], "Lost: "),
    ],
)
def test_text_without_spaces(spoil, says):
    assert assert_laws(shuffling(), CHINESE)["retains"].retention == 1
    assert says in str(retains(shuffling(spoil), CHINESE))


def test_a_deterministic_check_hunts_with_its_whole_budget():
    assert assert_laws("{} {}".format, NOTES).calls > 380

    def rarely_drops(a, b):
        return b if a == NOTES[0] and b.count(".") > 1 else f"{a} {b}"

    law = check_laws(rarely_drops, NOTES[:8], laws=["associative"]).wait()["associative"]
    assert (law.verdict, law.counterexample.lost) == ("violated", [NOTES[0]])


def test_deterministic_rewording_is_judged_by_its_mean():
    report = known.check_prose("rewords, deterministically", 0)
    assert report.holds
    assert report["associative"].drift > 0.01  # The word test missed some facts.

    def forgets(a, b):
        return known.rewording(random.Random(a + b))(a, "" if len(a) > 1.5 * len(b) else b)

    assert check_laws(forgets, NOTES).wait()["associative"].verdict == "violated"


def test_noisy_prose_that_loses_facts_in_one_grouping_is_violated():
    merge = known.rewording(random.Random(0))

    def forgets(a, b):  # Loses a short part that follows a long one.
        return merge(a, "" if len(a) > 1.5 * len(b) else b)

    assert check_laws(forgets, NOTES).wait()["associative"].verdict == "violated"


def test_a_noisy_number_stops_when_it_is_settled():
    rng = random.Random(0)
    report = assert_laws(lambda a, b: a + b + rng.gauss(0, 0.005), known.floats(rng))
    assert report.calls < 250


def test_joined_texts_and_chosen_labels_lose_nothing():
    assert assert_laws(operator.add, st.text("ab 12.", max_size=12)).holds
    assert assert_laws(max, ["low", "medium", "high", "very high"]).holds


def test_min_retention():
    def first_three(a, b):
        return " ".join(f"{fact.strip()}." for fact in f"{a} {b}".split(".")[:3] if fact)

    assert retains(first_three, NOTES).retention == 0.75
    assert retains(first_three, NOTES).verdict == "holds"
    assert retains(first_three, NOTES, min_retention=0.8).verdict == "violated"
    assert retains("{} {}".format, NOTES, min_retention=1).verdict == "holds"
    for wrong in ({"min_retention": 50}, {"judge": "gpt"}):
        with pytest.raises(UsageError, match=next(iter(wrong))):
            check_laws(first_three, NOTES, **wrong)


@pytest.mark.parametrize(("limit", "verdict"), [(25, "holds"), (500, "violated")])
def test_a_full_text_is_excused(limit, verdict):
    class Note(BaseModel):
        text: Annotated[str, Field(max_length=limit)]

    def ends(a, b):
        return Note(text=f"{a.text[:11]} {b.text[-11:]}")

    samples = [Note(text=f"{c * 3} {c * 3}x {c}y.") for c in "bcdfghjklm"]
    law = retains(ends, samples)
    assert (law.verdict, law.retention) == (verdict, 0.5)


def test_totals_and_numbering_are_not_made_up():
    class Count(BaseModel):
        nests: Annotated[int, Sum]
        text: str

    def merge(a, b):
        birds = sum(int(part.text.split()[3]) for part in (a, b))
        nests = a.nests + b.nests
        return Count(nests=nests, text=f"1. We counted {birds} birds.\n2. {nests} nests.")

    samples = [Count(nests=n**3, text=f"Today we counted {100 + n * n} birds.") for n in range(9)]
    assert "figure" not in str(retains(merge, samples))


def grouping(assign, *, has_free_field=False, **options):
    """A combiner whose model puts the nth entry in the group `assign(n)`, and its samples.

    An entry with the number 0 is set aside.
    """
    entries = list[known.Topic]
    more = {"minor": (entries, [])} if "rest" in options else {}
    more |= {"verdict": (str, "")} if has_free_field else {}
    cls = create_model("Topics", topics=Annotated[entries, Group(**options)], **more)

    def grouped(labels, fields):
        groups = {}
        for number in range(1, len(labels) + 1):
            groups.setdefault(assign(number), []).append(number)
        trivia, least = groups.pop(0, []), 2 if "alone" in fields else 1
        answer = {
            "groups": [
                {"entry_numbers": g, "best": g[-1]} for g in groups.values() if len(g) >= least
            ],
            "alone": [*trivia, *(own[0] for own in groups.values() if len(own) == 1)],
            "trivia": trivia,
        }
        return {name: answer[name] for name in fields}

    def answer(request):
        schema = request.output_schema
        if not has_free_field:
            return grouped(request.input["entries"], schema["properties"])
        labels = [label for part in request.input["parts"] for label in part.get("topics", ())]
        if "topics" not in schema["properties"]:
            return {"verdict": ""}
        return {"topics": grouped(labels, schema["$defs"]["Grouping"]["properties"]), "verdict": ""}

    samples = [cls(topics=one.topics) for one in known.topics(None)]
    return combiner(cls, model=FunctionModel(answer)), samples


@pytest.mark.parametrize(
    ("assign", "options", "verdict", "retention"),
    [
        (lambda n: n, {"max": 10}, "holds", 1),
        (lambda n: 1, {"max": 10}, "violated", 0.25),
        (lambda n: 1, {"max": 1}, "holds", 0.25),
        (lambda n: min(n, 2), {"max": 2}, "holds", 0.5),
        (lambda n: min(n, 2), {"max": 10}, "violated", 0.5),
        (lambda n: int(n == 1), {"max": 10, "rest": "minor"}, "holds", 1),
        (lambda n: 1, {"max": 1, "rest": "minor"}, "violated", 0.25),
    ],
)
@pytest.mark.parametrize("has_free_field", [False, True])
def test_a_group_may_be_full_or_set_entries_aside_but_not_lump(
    assign, options, verdict, retention, has_free_field
):
    law = retains(*grouping(assign, has_free_field=has_free_field, **options))
    assert (law.verdict, law.retention) == (verdict, pytest.approx(retention, abs=0.02))


def test_the_order_of_entries_set_aside_is_not_drift():
    merge, (first, *others) = grouping(lambda n: int(n == 1), rest="minor")
    assert assert_laws(merge, [first, *others]).holds
    value = merge(first, *others[:3]).wait()
    assert len(value.minor) == 3
    assert distance(value, value.model_copy(update={"minor": value.minor[::-1]})) == 0


def test_a_list_of_sentences_may_be_reworded_but_not_thinned():
    rng = random.Random(0)

    def reword(a, b):
        kept = [
            rng.choice(ways[:3]) + "."
            for ways in known.WORDINGS
            if {w + "." for w in ways} & {*a, *b}
        ]
        return rng.sample(kept, len(kept))

    samples = [NOTES[n : n + 2] for n in range(0, 24, 2)]
    assert assert_laws(reword, samples).holds
    assert retains(lambda a, b: reword(a, b)[1:], samples).verdict == "violated"


def test_a_judge_replaces_the_word_test():
    asked = []

    async def judge(question):
        asked.append(question)
        ways = next(ways for ways in known.WORDINGS if question["fact"] == f"{ways[0]}.")
        return any(way in question["text"] for way in ways)

    def merge():
        return known.rewording(random.Random(0), freely=1)

    assert retains(merge(), NOTES).verdict == "violated"
    assert assert_laws(merge(), NOTES, judge=judge)["retains"].retention == 1
    assert asked


@pytest.mark.parametrize("spoil", [known.flip, known.miscount, lambda text: text[:9]])
def test_hidden_prose_is_checked_and_neither_shown_nor_judged(spoil):
    class Diary(BaseModel):
        text: str = Field(exclude=True)

    samples = [Diary(text=text) for text in NOTES]
    report = check_laws(
        lambda a, b: Diary(text=spoil(f"{a.text} {b.text}")), samples, judge=pytest.fail
    ).wait()
    assert report["retains"].verdict == "violated"
    words = set(itertools.chain.from_iterable(note.rstrip(".").split() for note in NOTES))
    told = f"{report} {report!r}"
    assert not [word for word in words if len(word) > 6 and word in told]
    assert "951" not in told


@pytest.mark.parametrize(("second", "verdict"), [(2, "holds"), (7, "violated")])
def test_numbering_the_parts_makes_up_no_figure(second, verdict):
    def merge(a, b):
        return f"{a} {b}" if "Day" in a + b else f"Day 1: {a} Day {second}: {b}"

    days = ["Puffins are nesting here.", "A storm kept birds away.", "The first terns arrived."]
    assert retains(merge, days).verdict == verdict
