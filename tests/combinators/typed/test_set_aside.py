"""Group(rest=): entries that the model sets aside are kept, and never shown again."""

import json
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, create_model

from agent_turn import ContextOverflow, UsageError
from agent_turn.testing import FunctionModel, RandomModel, ScriptedModel
from combinators import Cited, Concat, Count, Group, Shown, Sum, combiner, extractor, fold


class Risk(BaseModel):
    text: str
    cost: Annotated[int, Sum] = 1
    evidence: Cited = []


Risks = Annotated[list[Risk], Group(max=3, rest="minor")]


class Review(BaseModel):
    minor: list[Risk] = []
    risks: Risks
    kept: Annotated[int, Count("risks")] = 0
    aside: Annotated[int, Count("minor")] = 0
    verdict: str = ""


def review(*texts):
    return Review(risks=[Risk(text=text) for text in texts])


def grouping(*, joined=(), trivia=()):
    groups = [{"entry_numbers": joined, "best": {"text": "fees"}}] if joined else []
    return {
        "groups": groups,
        "alone": [n for n in trivia if n not in joined],
        "trivia": list(trivia),
    }


def merging(**numbers):
    return {"risks": grouping(**numbers), "verdict": ""}


@pytest.mark.parametrize("shape", ["balanced", "left"])
async def test_totals_and_citations_are_conserved_whatever_the_model_says(shape):
    items = [f"Clause {n} is odd." for n in range(14)]
    reader = FunctionModel(
        lambda request: {"risks": {"text": str(request.input), "evidence": [1]}, "verdict": ""}
    )
    read = extractor(Review, given=lambda item: {"risks.cost": len(item)}, model=reader)
    parts = [await read(item) for item in items]
    set_aside = 0
    for seed in range(15):
        merge = combiner(Review, model=RandomModel(seed=seed), fan_in=2 + seed % 3)
        result = await fold(parts, merge, shape=shape)
        both = result.risks + result.minor
        assert sum(risk.cost for risk in both) == sum(map(len, items))
        assert sorted(c.quote for risk in both for c in risk.evidence) == sorted(items)
        assert (result.kept, result.aside) == (len(result.risks), len(result.minor))
        assert result.kept <= 3
        set_aside += result.aside
    assert set_aside


async def test_no_later_prompt_shows_what_was_set_aside_nor_a_count_that_is_not_known_yet():
    model = ScriptedModel(merging(joined=[1, 3], trivia=[2]), merging(trivia=[2]))
    merge = combiner(Review, model=model)
    first = await merge(review("fee", "typo"), review("charge"))
    last = await merge(first, review("font"))
    assert last.risks == [Risk(text="fees", cost=2)]
    assert last.minor == [Risk(text="typo"), Risk(text="font")]
    assert "typo" not in json.dumps([request.messages for request in model.requests[1:]])
    assert "merged" not in model.requests[1].input
    assert [part["aside"] for part in model.requests[1].input["parts"]] == [1, 0]


async def test_a_group_is_set_aside_only_if_all_of_its_entries_are():
    model = ScriptedModel(merging(joined=[1, 2], trivia=[1, 3]))
    merged = await combiner(Review, model=model)(review("fee", "charge"), review("typo"))
    assert (merged.risks, merged.minor) == ([Risk(text="fees", cost=2)], [Risk(text="typo")])


async def test_a_split_merge_sets_aside_too_and_shows_no_count_that_is_not_known_yet():
    seen = []

    def answer(request):
        seen.append(request.input)
        if len(seen) == 1:
            raise ContextOverflow("Too long.")
        return grouping(trivia=[1, 2]) if "entries" in request.input else {"verdict": ""}

    merged = await combiner(Review, model=FunctionModel(answer))(review("a"), review("b"))
    assert (merged.risks, merged.aside) == ([], 2)
    assert [data.get("merged") for data in seen] == [None] * 3


async def test_an_extractor_does_not_ask_for_the_rest_at_any_depth():
    inner = create_model(
        "Inner", risks=Annotated[list[Risk], Group(rest="minor")], minor=list[Risk]
    )
    plain = create_model("Plain", text=str)
    other = create_model("Other", x=Annotated[list[plain], Group(rest="minor")], minor=list[plain])
    cls = create_model("Outer", inner=inner, other=other)
    value = await extractor(cls, model=(model := RandomModel()))("A fee.")
    assert value.inner.minor == value.other.minor == []
    assert "minor" not in json.dumps(model.requests[0].tools[-1].parameters)


async def test_without_rest_no_entry_can_be_set_aside():
    cls = create_model("Plain", risks=Annotated[list[Risk], Group], verdict=(str, ""))
    model, part = RandomModel(), {"risks": [{"text": "a"}, {"text": "b"}]}
    await combiner(cls, model=model)(part, part)
    assert "trivia" not in json.dumps(model.requests[0].tools[-1].parameters)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({}, "not a field beside it"),
        ({"minor": list[str]}, "not a list of the same"),
        ({"minor": Risk}, "not a list of the same"),
        ({"minor": list[Risk] | None}, "may be None"),
        ({"minor": Annotated[list[Risk], Concat]}, "has a rule"),
        ({"minor": Annotated[list[Risk], Shown]}, "is Shown"),
        ({"minor": list[Risk], "more": Risks}, "another Group uses"),
        ({"minor": Annotated[list[Risk], Field(max_length=5)]}, "only grows"),
        ({"minor": list[Risk], "more": dict[str, Risks]}, "needs a field of a model"),
    ],
)
def test_a_wrong_sibling_is_refused(fields, problem):
    with pytest.raises(UsageError, match=problem):
        combiner(create_model("Wrong", risks=Risks, **fields))
