"""Merges that take more than one request: groups without wording, and merges that are too wide."""

import json
from typing import Annotated

import pytest
from pydantic import BaseModel, field_validator, model_validator

from agent_turn import ContextOverflow, OutputError, Reply, scope
from agent_turn.testing import FunctionModel, RandomModel, ScriptedModel
from combinators import ByKey, Count, Distinct, Group, Sum, combiner, fold


class Risk(BaseModel):
    text: str
    files: Annotated[list[str], Distinct]


class Review(BaseModel):
    """Merge the reviews."""

    risks: Annotated[list[Risk], Group]


FEE, LIABILITY, TERM = "Late fee is 1%", "Liability is unlimited", "The term is a year"


def reviews(*texts):
    return [Review(risks=[Risk(text=text, files=[f"{n}.pdf"])]) for n, text in enumerate(texts)]


def grouping(*groups):
    return {"risks": {"groups": [{"entry_numbers": own, "text": text} for own, text in groups]}}


UNWORDED = grouping(([1, 2], "Fee"), ([1, 2], "Liability"))
BOTH = {"risks": {"g1": {"text": "Both"}}}


@pytest.mark.parametrize(
    "answer",
    [UNWORDED, grouping(([3], "Term"), ([1, 2, 3], "All three")), grouping(([1, 2], TERM))],
    ids=["worded twice", "worded with an entry of another group", "worded as another entry"],
)
async def test_a_group_without_clear_wording_is_asked_about_alone(answer):
    model = ScriptedModel(answer, BOTH)
    merged = await combiner(Review, model=model)(*reviews(FEE, LIABILITY, TERM))
    assert merged.risks == [
        Risk(text="Both", files=["0.pdf", "1.pdf"]),
        Risk(text=TERM, files=["2.pdf"]),
    ]
    parts = [{"text": FEE}, {"text": LIABILITY}]
    assert model.requests[1].input["groups"] == {"risks": {"g1": {"parts": parts}}}


async def test_an_unlisted_entry_stands_alone_or_for_want_of_room_joins_the_likest_group():
    class Short(Review):
        risks: Annotated[list[Risk], Group(max=3)]

    model = ScriptedModel(grouping(([1, 4], "Fees")), {"risks": {"g1": {"text": "The term"}}})
    parts = reviews(FEE, LIABILITY, TERM, "A fee", "The term renews")
    merged = await combiner(Short, model=model)(*(one.model_dump() for one in parts))
    assert [(risk.text, risk.files) for risk in merged.risks] == [
        ("Fees", ["0.pdf", "3.pdf"]),
        (LIABILITY, ["1.pdf"]),
        ("The term", ["2.pdf", "4.pdf"]),
    ]


async def test_groups_that_are_worded_or_say_one_thing_need_no_follow_up():
    model = ScriptedModel(grouping(([1, 2], "Both"), ([1, 3, 4], "Three")))
    merged = await combiner(Review, model=model)(*reviews(FEE, LIABILITY, TERM, TERM))
    assert [risk.text for risk in merged.risks] == ["Both", TERM]


class Matter(BaseModel):
    name: str
    review: Review | None


class Docket(BaseModel):
    matters: Annotated[list[Matter], ByKey("name")]


@pytest.mark.parametrize("seed", range(10))
async def test_on_a_random_model_an_entrys_wording_never_stands_for_another(seed):
    texts = [f"Claim {n}" for n in range(20)]
    parts = [Docket(matters=[Matter(name="a", review=one)]) for one in [None, *reviews(*texts)]]
    merged = await fold(parts, combiner(Docket, model=RandomModel(seed), reasks=0), fan_in=4)
    risks = merged.matters[0].review.risks
    assert sorted(f for risk in risks for f in risk.files) == sorted(f"{n}.pdf" for n in range(20))
    assert all((risk.text in texts) == (len(risk.files) == 1) for risk in risks)


async def test_each_answer_is_asked_again_for_its_own_faults():
    class Judgement(Review):
        verdict: str

        @field_validator("verdict")
        @classmethod
        def is_given(cls, verdict):
            assert verdict
            return verdict

        @model_validator(mode="after")
        def is_worded(self):
            assert all(risk.text for risk in self.risks)
            return self

    first = [UNWORDED | {"verdict": verdict} for verdict in ("", "No")]
    model = ScriptedModel(*first, {"risks": {"g1": {"text": ""}}}, BOTH)
    parts = [{"risks": one.risks, "verdict": "Yes"} for one in reviews(FEE, LIABILITY)]
    merged = await combiner(Judgement, model=model)(*parts)
    assert (merged.verdict, merged.risks[0].text) == ("No", "Both")


async def test_a_plan_says_that_it_leaves_follow_ups_out_and_finds_them_in_the_cache(tmp_path):
    with scope(model=ScriptedModel(UNWORDED, BOTH), cache=tmp_path / "cache.db"):
        first, again = (fold(reviews(FEE, LIABILITY), Review) for _ in range(2))
    plan = first.plan()
    assert (plan.requests, plan.cost) == (1, 0)
    assert any("without wording" in note for note in plan.unknown)
    merged = await first
    assert (again.plan().requests, again.plan().known) == (0, (merged,))


class File(BaseModel):
    path: str
    lines: Annotated[int, Sum]
    remark: str


class Tree(BaseModel):
    files: Annotated[list[File], ByKey("path")]
    count: Annotated[int, Count("files")]
    overview: str


class Forest(BaseModel):
    trees: dict[str, Tree | None]


def tree(size, side):
    files = [File(path=f"f{n}", lines=n, remark=f"{side}{n}") for n in range(size)]
    return Tree(files=files, count=size, overview=side)


def joined(views):
    """Joins each text of the parts, whatever they are nested in."""
    if isinstance(views[0], str):
        return "".join(views)
    if isinstance(views[0], list):
        views = [{entry["label"]: entry["value"] for entry in view} for view in views]
    names = [name for name in views[0] if name not in ("path", "lines", "count")]
    return {name: joined([view[name] for view in views if name in view]) for name in names}


def cut_off(request):
    answer = joined(request.input["parts"])
    return Reply(finish="length") if len(json.dumps(answer)) > 1500 else answer


def overflowing(request):
    if len(json.dumps(request.input)) > 6000:
        raise ContextOverflow("too long")
    return joined(request.input["parts"])


@pytest.mark.parametrize("respond", [cut_off, overflowing])
@pytest.mark.parametrize("nested", [False, True])
async def test_a_wide_merge_splits_by_keys(respond, nested):
    model, parts = FunctionModel(respond), [tree(150, "a"), tree(150, "b")]
    if nested:
        forests = [Forest(trees={"x": part}) for part in (parts[0], None, parts[1])]
        merged = (await combiner(Forest, model=model)(*forests)).trees["x"]
    else:
        merged = await combiner(Tree, model=model)(*parts)
    files = [File(path=f"f{n}", lines=2 * n, remark=f"a{n}b{n}") for n in range(150)]
    assert merged == Tree(files=files, count=150, overview="ab")
    assert len(model.requests) <= 16


async def test_a_merge_that_no_split_can_fit_ends_after_few_requests():
    model = FunctionModel(lambda _: Reply(finish="length"))
    with scope(concurrency=1), pytest.raises(OutputError, match="cut off"):
        await combiner(Tree, model=model)(tree(64, "a"), tree(64, "b"))
    assert len(model.requests) == 7


async def test_a_wide_group_is_assigned_first_and_worded_in_pieces():
    def respond(request):
        schema = request.output_schema
        if "groups" in request.input:
            groups = request.input["groups"]["risks"]
            worded = {label: joined(group["parts"]) for label, group in groups.items()}
            return {"risks": worded} if len(worded) <= 5 else Reply(finish="length")
        if '"text"' in json.dumps(schema):
            return Reply(finish="length")
        return {"risks": {"groups": [{"entry_numbers": [n, n + 20]} for n in range(1, 21)]}}

    parts = [Review(risks=[Risk(text=f"{s}{n}", files=[s]) for n in range(20)]) for s in "ab"]
    merged = await combiner(Review, model=FunctionModel(respond))(*parts)
    assert merged.risks == [Risk(text=f"a{n}b{n}", files=["a", "b"]) for n in range(20)]
