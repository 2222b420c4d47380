"""Merges that take more than one request: faulty groups, and merges that are too wide."""

import json
from typing import Annotated

import pytest
from known_groups import knowing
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


class Judgement(Review):
    """Its free field makes each merge group."""

    verdict: str = "Yes"


def grouping(*groups, alone=()):
    listed = [{"entry_numbers": own, "best": {"text": text}} for own, text in groups]
    return {"groups": listed, "alone": list(alone)}


async def test_an_unlisted_entry_stands_alone_or_for_want_of_room_the_model_places_it():
    class Short(Judgement):
        risks: Annotated[list[Risk], Group(max=3)]

    def respond(request):
        return {"risks": {"groups": grouping(([1, 4], "Fees"))["groups"]}, "verdict": "No"}

    model = knowing(lambda text: text[:8], other=respond)
    parts = reviews(FEE, LIABILITY, TERM, "A fee", "The term renews")
    merged = await combiner(Short, model=model)(*(one.model_dump() for one in parts))
    assert [(risk.text, risk.files) for risk in merged.risks] == [
        ("Fees", ["0.pdf", "3.pdf"]),
        (LIABILITY, ["1.pdf"]),
        (TERM, ["2.pdf", "4.pdf"]),
    ]


async def test_an_entry_that_is_listed_twice_stays_in_its_first_group():
    model = ScriptedModel(grouping(([1, 2], "Both"), ([1, 3], "Two more"), alone=[4]))
    merged = await combiner(Review, model=model)(*reviews(FEE, LIABILITY, TERM, TERM, "Other"))
    assert [risk.text for risk in merged.risks] == ["Both", TERM, "Other"]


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
    for risk in risks:
        own = [texts[int(file.removesuffix(".pdf"))] for file in risk.files]
        assert risk.text in own or (risk.text not in texts and len(own) > 1)


async def test_each_answer_is_asked_again_for_its_own_faults():
    class Checked(Judgement):
        @field_validator("verdict")
        @classmethod
        def is_given(cls, verdict):
            assert verdict
            return verdict

        @model_validator(mode="after")
        def is_worded(self):
            assert all(risk.text for risk in self.risks)
            return self

    answers = [("Both", ""), ("", "No"), ("Both", "No")]
    model = ScriptedModel(*({"risks": grouping(([1, 2], a)), "verdict": b} for a, b in answers))
    merged = await combiner(Checked, model=model)(*map(dict, reviews(FEE, LIABILITY)))
    assert (merged.verdict, merged.risks[0].text) == ("No", "Both")


async def test_a_plan_says_that_it_leaves_omitted_entries_out_and_finds_them_cached(tmp_path):
    model = ScriptedModel(grouping(alone=[1]), grouping(([1, 2], "Both")))
    with scope(model=model, cache=tmp_path / "cache.db"):
        first, again = (fold(reviews(FEE, LIABILITY), Review) for _ in range(2))
    plan = first.plan()
    assert (plan.requests, plan.cost) == (1, 0)
    assert any("leaves out" in note for note in plan.unknown)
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


@pytest.mark.parametrize("cls", [Review, Judgement])
async def test_a_group_whose_answer_is_cut_off_is_grouped_in_pieces(cls):
    knower = knowing(lambda text: text[:-1])

    def respond(request):
        fields = request.output_schema["properties"]
        is_wide = "risks" in fields or len(request.input.get("entries", ())) > 20
        return Reply(finish="length") if is_wide else knower._respond(request)

    words = [letter * 8 for letter in "cdefghijklmnopqrstuv"]
    parts = [cls(risks=[Risk(text=word + s, files=[s]) for word in words]) for s in "ab"]
    merged = await combiner(cls, model=FunctionModel(respond))(*parts)
    assert merged.risks == [Risk(text=word + "a", files=["a", "b"]) for word in words]
