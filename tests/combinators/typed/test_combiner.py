import html
import json
from collections import Counter
from datetime import date
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known_groups import kind_of, knowing
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    create_model,
    field_validator,
    model_validator,
)

from agent_turn import ContextOverflow, InputError, Reply, UsageError, scope
from agent_turn.testing import FunctionModel, RandomModel, ScriptedModel
from combinators import (
    ByKey,
    Concat,
    Count,
    Distinct,
    Group,
    Hidden,
    Judged,
    Max,
    Shown,
    Sum,
    combiner,
    extractor,
    fold,
)


class Theme(BaseModel):
    name: str
    ids: Annotated[set[int], Distinct]
    count: Annotated[int, Count("ids")]


class Report(BaseModel):
    """Merge reports on support tickets."""

    total: Annotated[int, Sum]
    by_category: Annotated[dict[str, int], Sum]
    themes: Annotated[list[Theme], Group(max=5)]
    overview: Annotated[str, Field(max_length=80)]


class Ticket(BaseModel):
    id: int
    category: str


class Note(BaseModel):
    """Join the notes."""

    text: str


def known(ticket):
    return {"total": 1, "by_category": {ticket.category: 1}, "themes.ids": {ticket.id}}


def report(id, name):
    themes = [Theme(name=name, ids={id}, count=1)]
    return Report(total=1, by_category={"card": 1}, themes=themes, overview=f"about {name}")


def join_notes(request):
    return {"text": "".join(part["text"] for part in request.input["parts"])}


async def test_the_docstring_is_the_instructions_and_eight_parts_share_a_request():
    model = FunctionModel(join_notes)
    with scope(model=model):
        merged = await fold([Note(text=letter) for letter in "abcdefghijklmnop"], Note)
    assert merged == Note(text="abcdefghijklmnop")
    assert [len(request.input["parts"]) for request in model.requests] == [8, 8, 2]
    assert model.requests[0].messages[0]["content"].startswith("Join the notes.")


async def test_the_model_sees_no_ruled_collection_and_writes_only_the_rest():
    themes = {"groups": [{"entry_numbers": [1, 3], "best": {"name": "cards"}}], "alone": [2]}
    model = ScriptedModel({"themes": themes, "overview": "Three."})
    parts = report(701, "lost card"), report(702, "fees"), report(703, "stolen card")
    assert await combiner(Report, model=model)(*parts) == Report(
        total=3,
        by_category={"card": 3},
        themes=[Theme(name="cards", ids={701, 703}, count=2), parts[1].themes[0]],
        overview="Three.",
    )
    (request,) = model.requests
    assert request.input["merged"] == {"total": 3}
    assert request.input["parts"][1] == {
        "total": 1,
        "themes": {"e2": "fees"},
        "overview": "about fees",
    }
    assert list(request.output_schema["properties"]) == ["themes", "overview"]


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from("abc"), min_size=1, max_size=40),
    st.sampled_from(["balanced", "stable", "left"]),
    st.integers(2, 8),
    st.integers(),
)
def test_everything_is_conserved_whatever_the_model_says(categories, shape, fan_in, seed):
    tickets = [Ticket(id=id, category=category) for id, category in enumerate(categories)]
    with scope(model=(model := RandomModel(seed))):
        run = fold(tickets, Report, leaf=extractor(Report, given=known), shape=shape, fan_in=fan_in)
    plan = run.plan()
    merged, seen = run.wait(), run.snapshot()
    assert (merged.total, merged.by_category) == (len(tickets), Counter(categories))
    assert sorted(id for theme in merged.themes for id in theme.ids) == list(range(len(tickets)))
    assert all(theme.count == len(theme.ids) for theme in merged.themes)
    assert len(merged.themes) <= 5
    planned = seen.usage.requests - sum(kind_of(request) is not None for request in model.requests)
    assert (plan.calls, plan.requests, plan.depth) == (seen.done, planned, seen.depth)


async def test_shown_hidden_and_judged():
    class Review(BaseModel):
        files: Annotated[list[str], Concat, Shown]
        salary: Annotated[int, Sum, Hidden]
        score: Annotated[int, Judged, Field(le=5)]

    model = ScriptedModel({"score": 9}, {"score": 4})
    parts = [Review(files=[name], salary=31337, score=3) for name in "ab"]
    merged = await combiner(Review, model=model)(*parts)
    assert merged == Review(files=["a", "b"], salary=62674, score=4)
    assert model.requests[0].input["merged"] == {"files": ["a", "b"]}
    assert "31337" not in json.dumps(model.requests[0].messages)


async def test_the_model_is_asked_only_about_keys_that_meet():
    class File(BaseModel):
        path: str
        lines: Annotated[int, Sum]
        remark: str

    class Review(BaseModel):
        files: Annotated[list[File], ByKey("path")]
        owners: dict[str, File] = {}

    def review(*paths):
        return Review(files=[File(path=path, lines=1, remark=f"on {path}") for path in paths])

    model = ScriptedModel({"files": {"k1": {"remark": "both"}}})
    merge = combiner(Review, model=model)
    assert await merge(review("a"), review("b")) == review("a", "b")
    merged = await merge(review("a", "b c"), review("b c"))
    assert merged.files == [*review("a").files, File(path="b c", lines=2, remark="both")]
    assert "on a" not in json.dumps(model.requests[0].input)


async def test_the_users_validators_run_once_and_reask_for_free_fields():
    class Inner(BaseModel):
        n: Annotated[int, Sum] = Field(alias="N")
        text: str

        @model_validator(mode="after")
        def agrees(self):
            if str(self.n) not in self.text:
                raise ValueError("the text must give the number")
            return self

    class Outer(BaseModel):
        inner: Inner | None

    model = ScriptedModel({"inner": {"text": "many"}}, {"inner": {"text": "2 in all"}})
    parts = [{"inner": {"N": 1, "text": "1"}}, {"inner": None}, {"inner": {"N": 1, "text": "1"}}]
    assert (await fold(parts, combiner(Outer, model=model))).inner == Inner(N=2, text="2 in all")
    assert "must give the number" in model.requests[1].messages[-1]["content"]


@pytest.mark.parametrize("mode", ["before", "after"])
async def test_a_validator_that_alters_a_ruled_field_raises(mode):
    class Capped(BaseModel):
        ids: Annotated[list[int], Concat]

        @field_validator("ids", mode=mode)
        @classmethod
        def cut(cls, ids):
            del ids[2:]
            return ids

    with pytest.raises(UsageError, match=r"changed Capped\.ids"):
        await fold([Capped(ids=[n]) for n in range(3)], Capped)


@pytest.mark.parametrize("rule", [Distinct, Concat])
@pytest.mark.parametrize("shape", ["balanced", "left", "stable"])
async def test_a_validator_may_sort_a_ruled_list_but_not_reverse_it(rule, shape):
    def tagged(arrange):
        inner = create_model("Tags", tags=Annotated[list[str], rule, AfterValidator(arrange)])
        parts = [{"inner": {"tags": [tag]}, "text": "a"} for tag in "dbeac"]
        merge = combiner(create_model("Tagged", inner=inner, text=str), model=RandomModel())
        return fold(parts, merge, fan_in=2, shape=shape)

    assert (await tagged(sorted)).inner.tags == list("abcde")
    with pytest.raises(UsageError, match=r"changed Tags\.tags"):
        await tagged(lambda tags: tags[::-1])


class Stay(BaseModel):
    arrived: Annotated[date | None, Max] = None
    left: Annotated[date | None, Max] = None
    note: str = ""

    @model_validator(mode="after")
    def is_noted(self):
        assert self.note != "?"
        return self

    @property
    def is_backwards(self):
        return self.arrived and self.left and self.arrived > self.left


class CheckedAfter(Stay):
    @model_validator(mode="after")
    def in_order(self, info):
        assert not self.is_backwards, "left too early"
        return self


class CheckedBefore(Stay):
    @model_validator(mode="before")
    @classmethod
    def in_order(cls, data):
        if data["arrived"] and data["left"] and data["arrived"] > data["left"]:
            raise ValueError("left too early")
        return data


@pytest.mark.parametrize("cls", [CheckedAfter, CheckedBefore])
async def test_a_validator_that_refuses_only_ruled_fields_is_named_and_costs_no_reask(cls):
    model = ScriptedModel({"note": "Both"})
    parts = cls(arrived=date(2024, 3, 9), left=None), cls(arrived=None, left=date(2024, 3, 2))
    with pytest.raises(UsageError, match=r"in_order refuses arrived and left.*left too early"):
        await combiner(cls, model=model)(*parts)
    assert len(model.requests) == 1


async def test_a_fault_in_a_ruled_field_is_not_sent_back_to_the_model():
    class Balance(BaseModel):
        total: Annotated[int, Sum, Field(ge=-1)]
        text: str

    model = RandomModel()
    with pytest.raises(UsageError, match="total"):
        await fold([Balance(total=-1, text="")] * 2, combiner(Balance, model=model))
    assert len(model.requests) == 1


def test_bad_parts_are_refused_before_any_request():
    class Longer(Note):
        author: str

    class Open(BaseModel):
        model_config = ConfigDict(extra="allow")

    with scope(model=ScriptedModel()):
        with pytest.raises(InputError, match="Item 1"):
            fold([Note(text="a"), 7], Note)
        with pytest.raises(InputError, match="would lose author"):
            fold([Note(text="a"), Longer(text="b", author="c")], Note)
        with pytest.raises(InputError, match="would lose more"):
            fold([Open(), Open(more=1)], Open)
        with pytest.raises(InputError, match="Put the values in a list"):
            fold(Note(text="a"), Note)
    with pytest.raises(UsageError, match="No model"):
        fold(["a", "b"], Note, leaf=lambda text: Note(text=text))


async def test_a_leaf_of_the_wrong_type_is_named():
    with scope(model=ScriptedModel()), pytest.raises(InputError, match="item 0"):
        await fold(["a"], Note, leaf=str)


@pytest.mark.parametrize("too_much", [ContextOverflow("too long"), Reply(finish="length")])
async def test_a_node_that_outgrows_the_context_splits_itself(too_much):
    def respond(request):
        if len(request.input["parts"]) <= 2:
            return join_notes(request)
        if isinstance(too_much, Exception):
            raise too_much
        return too_much

    notes = [Note(text=letter) for letter in "abcdefg"]
    assert (await fold(notes, combiner(Note, model=FunctionModel(respond)))).text == "abcdefg"


async def test_parts_that_never_shrink_end_with_the_cause():
    def respond(request):
        if len(join_notes(request)["text"]) > 20:
            raise ContextOverflow("too long")
        return join_notes(request)

    model = FunctionModel(respond)
    with pytest.raises(ContextOverflow, match="Even two Note parts"):
        await fold([Note(text="x" * 10)] * 8, combiner(Note, model=model))
    assert len(model.requests) <= 2 * 8


async def test_an_extractor_asks_only_for_what_code_does_not_give():
    model = ScriptedModel({"themes": {"name": "fees"}, "overview": "about fees"})
    read = extractor(Report, given=known, model=model)
    assert await read(Ticket(id=5, category="card")) == report(5, "fees")
    assert model.requests[0].input == {"id": 5, "category": "card"}


async def test_an_extractor_counts_in_code_even_where_nothing_is_given():
    answer = {
        "total": 1,
        "by_category": {},
        "overview": "",
        "themes": [{"name": "a", "ids": [1, 2]}],
    }
    read = extractor(Report, model=ScriptedModel(answer))
    assert (await read("text")).themes == [Theme(name="a", ids={1, 2}, count=2)]


async def test_an_extractor_that_is_given_everything_needs_no_model():
    read = extractor(Theme, given=lambda id: {"name": "n", "ids": [id, id]})
    assert await read(3) == Theme(name="n", ids={3}, count=1)


@pytest.mark.parametrize(
    "fields",
    [{"totl": 1}, {"themes.id": 1}, {"themes.count": 1}, {"by_category.a": 1}, {"total.a": 1}, [1]],
)
def test_an_extractor_refuses_paths_that_lead_nowhere(fields):
    with pytest.raises(UsageError, match="given"):
        extractor(Report, given=lambda _: fields, model=ScriptedModel())("text")


async def test_a_bad_given_value_is_refused_before_any_request():
    model = RandomModel()
    with pytest.raises(InputError, match="total"):
        await extractor(Report, given=lambda _: {"total": "many"}, model=model)("text")
    assert not model.requests


async def test_an_extractor_counts_what_validation_leaves():
    class Tagged(BaseModel):
        tags: Annotated[list[str], BeforeValidator(str.split), Concat]
        n: Annotated[int, Count("tags")]

    assert (await extractor(Tagged, given=lambda text: {"tags": text})("red green")).n == 2


async def test_a_validator_that_alters_a_nested_ruled_field_raises():
    class Inner(BaseModel):
        n: Annotated[int, Sum]

    class Outer(BaseModel):
        inner: Inner

        @model_validator(mode="after")
        def cap(self):
            self.inner.n = min(self.inner.n, 10)
            return self

    with pytest.raises(UsageError, match=r"changed Outer\.inner"):
        await fold([{"inner": {"n": 8}}] * 2, Outer)


async def test_a_validator_may_sort_groups_but_not_drop_one():
    def board(arrange):
        themes = Annotated[list[Theme], Group, AfterValidator(arrange)]
        merge = combiner(create_model("Board", themes=themes), model=knowing(str))
        return merge(*({"themes": report(id, f"a{id}").themes} for id in (1, 2)))

    assert [theme.ids for theme in (await board(lambda ts: ts[::-1])).themes] == [{2}, {1}]
    with pytest.raises(UsageError, match=r"changed Board\.themes"):
        await board(lambda themes: themes[:1])


async def test_a_nested_validator_of_a_free_field_runs_once():
    class Page(BaseModel):
        lines: list[Annotated[str, AfterValidator(html.escape)]] | None

    merge = combiner(Page, model=ScriptedModel({"lines": ["a&b"]}))
    assert (await merge(Page(lines=None), Page(lines=[]))).lines == ["a&amp;b"]
