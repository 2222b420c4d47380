"""A Grounded text holds only figures that the model was shown."""

from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model
from typing_extensions import TypedDict

from agent_turn import ContextOverflow, OutputError, UsageError
from agent_turn.testing import FunctionModel, ScriptedModel
from combinators import (
    ByKey,
    Cited,
    Concat,
    Count,
    First,
    Grounded,
    Group,
    Hidden,
    Sum,
    combiner,
    extractor,
    hylo,
)

Text = Annotated[str, Grounded]


class Note(BaseModel):
    total: Annotated[int, Sum] = 20
    text: Text = "It is late."


class Row(TypedDict):
    text: Text


def holder(annotation, **more):
    return create_model("Holder", x=annotation, **more)


def complaint(model, request=1):
    return model.requests[request].messages[-1]["content"]


async def test_a_made_up_figure_is_a_reask_that_names_it():
    model = ScriptedModel({"text": "40 in all, 7 late, 95% paid."}, {"text": "40 in all, 7 late."})
    merged = await combiner(Note, model=model)(Note(text="7 are late."), Note())
    assert merged.text == "40 in all, 7 late."
    assert "you wrote 95, which" in complaint(model)
    assert "In `text`, use only figures" in model.requests[0].messages[0]["content"]


async def test_a_model_that_insists_gives_no_value():
    with pytest.raises(OutputError, match="95"):
        await combiner(Note, model=FunctionModel(lambda _: {"text": "95"}))(Note(), Note())


@pytest.mark.parametrize(
    ("held", "written"),
    [
        (1200, "1,200, or 1.2 thousand, or 1.2k"),
        ("1,200 euros", "1200"),
        ("twelve days", "12 days"),
        (-3.5, "down 3.50"),
        (1e-07, "0.0000001"),
        (Decimal("0.25"), "25%"),
        (1234567, "1.2 million"),
        (date(2024, 5, 6), "6 May 2024"),
        ("none", "1. Pay.\n2. Leave."),
    ],
)
async def test_another_way_to_write_a_number_is_no_alarm(held, written):
    cls = holder(Annotated[type(held), First], text=(Text, ""))
    merge = combiner(cls, model=ScriptedModel({"text": written}))
    assert (await merge(cls(x=held), cls(x=held))).text == written


@pytest.mark.parametrize(
    ("annotation", "shape"),
    [
        (Text | None, lambda text: text),
        (list[Text], lambda text: ["a", text]),
        (Annotated[list[str], Grounded], lambda text: [text]),
        (dict[str, Text], lambda text: {"a": text}),
        (tuple[str, Text], lambda text: ("77", text)),
        (Text | list[str], lambda text: text),
        (list[Row], lambda text: [{"text": text}]),
        (list[holder(Text, free=str)], lambda text: [{"x": text, "free": "77"}]),
        (Note, lambda text: {"text": text}),
    ],
)
async def test_it_holds_at_any_depth_in_merges_and_extractors(annotation, shape):
    cls = holder(annotation)
    answers = [{"x": shape("95")}, {"x": shape("7")}]
    part = cls(x=shape("7"))
    await combiner(cls, model=(merging := ScriptedModel(*answers)))(part, part)
    given = (lambda _: {"x.total": 1}) if annotation is Note else None
    await extractor(cls, given=given, model=(reading := ScriptedModel(*answers)))("7 are late")
    assert all("you wrote 95, which" in complaint(model) for model in (merging, reading))


async def test_a_group_may_quote_its_own_total_and_the_count_of_groups_but_no_label():
    cls = holder(Annotated[list[Note], Group], n=(Annotated[int, Count("x")], 0), text=(Text, ""))

    def answer(wording):
        groups = [{"entry_numbers": [1, 2, 3, 4], "best": {"text": wording}}]
        return {"x": {"groups": groups, "alone": [5, 6]}, "text": "3 themes"}

    model = ScriptedModel(answer("80 in 5 towns"), answer("80 in all"))
    parts = (cls(x=[Note(text=text) for text in texts]) for texts in ("abcd", "ef"))
    merged = await combiner(cls, model=model)(*parts)
    assert (merged.x[0].text, merged.text) == ("80 in all", "3 themes")
    assert "you wrote 5, which" in complaint(model)


async def test_a_wording_of_the_finish_is_checked():
    cls = holder(Annotated[list[Note], Group])
    groups = ({"entry_numbers": [1, 2], "best": {"text": text}} for text in ("1", "40"))
    model = ScriptedModel(*({"groups": [group], "alone": []} for group in groups))
    merged = await combiner(cls, model=model)(cls(x=[Note(text="a")]), cls(x=[Note()]))
    assert merged.x == [Note(total=40, text="40")]
    assert "you wrote 1, which" in complaint(model)


async def test_each_piece_of_a_split_merge_is_checked():
    entry = create_model("Entry", __base__=Note, key=str)
    cls = holder(Annotated[list[entry], ByKey("key")])

    def answer(request):
        if len(request.input["merged"]["x"]) > 1:
            raise ContextOverflow("Too long.")
        return {"x": {"k1": {"text": "40" if "you wrote 95" in str(request.messages) else "95"}}}

    part = cls(x=[entry(key="a"), entry(key="b")])
    merged = await combiner(cls, model=FunctionModel(answer))(part, part)
    assert [each.text for each in merged.x] == ["40", "40"]


async def test_a_hylos_subject_counts():
    merge = combiner(Note, model=ScriptedModel({"text": "In 1987."}))
    split = {"What happened in 1987?": ["a", "b"]}.get
    merged = await hylo(
        "What happened in 1987?", lambda question: split(question), merge, leaf=lambda _: Note()
    )
    assert merged.text == "In 1987."


@pytest.mark.parametrize("hiding", [Hidden, Field(exclude=True)])
async def test_a_right_guess_at_a_hidden_figure_is_treated_as_a_wrong_one(hiding):
    cls = holder(Annotated[int, First, hiding], text=(Text, ""))
    seen = []
    for pin in (4711, 1234):
        model = ScriptedModel({"text": "4711"}, {"text": ""})
        await combiner(cls, model=model)(cls(x=pin), cls(x=pin))
        seen.append(complaint(model))
    assert seen[0] == seen[1]
    assert "4711" in seen[0]


async def test_the_number_of_a_cited_sentence_is_no_figure_of_the_item():
    model = ScriptedModel({"x": [1], "text": "2 fees"}, {"x": [1], "text": "9 fees"})
    await extractor(holder(Cited, text=Text), model=model)("There are 9 fees. Pay them.")
    assert "you wrote 2, which" in complaint(model)


@pytest.mark.parametrize("make", [combiner, extractor])
@pytest.mark.parametrize(
    ("annotation", "problem"),
    [
        (Annotated[Text, First], "has a rule"),
        (Annotated[list[Text], Concat], "has a rule"),
        (Annotated[int, Grounded], "only a str"),
        (Annotated[Literal["a"], Grounded], "only a str"),
        (Annotated[list[Note], Grounded], "only a str"),
        (list[holder(Annotated[bool, Grounded])], "only a str"),
    ],
)
def test_a_misuse_is_refused(make, annotation, problem):
    with pytest.raises(UsageError, match=rf"Holder\.x is Grounded.*{problem}"):
        make(holder(annotation))
