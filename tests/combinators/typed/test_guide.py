"""What a merge tells the model."""

from typing import Annotated

import pytest
from pydantic import BaseModel, Field, create_model

from agent_turn.testing import RandomModel
from combinators import Distinct, Group, Sum, combiner


class Risk(BaseModel):
    text: str


class Section(BaseModel):
    risks: Annotated[list[Risk], Group(max=7)]


RISKS = [{"text": f"late {n}"} for n in range(7)]
GROUPED = Annotated[list[Risk], Group]


async def told(part, other=None, **fields):
    model = RandomModel()
    await combiner(create_model("Part", **fields), instructions="Merge.", model=model)(
        part, other or part
    )
    return model.requests[0].messages[0]["content"]


async def test_a_merge_with_a_total_and_a_text_is_told_to_agree_with_the_total():
    assert (await told({"n": 1, "text": "a"}, n=Annotated[int, Sum], text=str)).startswith(
        "Merge.\n\nMerge the `parts`, which are in order, into one value that covers them all. "
        "Code has already computed what stands under `merged`: agree with it."
    )


async def test_merged_is_not_named_when_it_is_not_shown():
    assert "`merged`" not in await told({"text": "a"}, text=str)
    unshown = Annotated[list[str], Distinct]
    assert "`merged`" not in await told({"text": "a", "tags": ["b"]}, text=str, tags=unshown)


async def test_order_is_named_only_when_a_free_field_can_follow_it():
    assert "in order" not in await told({"risks": RISKS}, risks=GROUPED)
    assert "in order" in await told({"risks": RISKS, "text": "a"}, risks=GROUPED, text=str)


@pytest.mark.parametrize("free", [{}, {"text": (str, "")}], ids=["finish", "merge"])
@pytest.mark.parametrize(
    ("kind", "holding"),
    [
        (Annotated[list[Risk], Group(max=7)], lambda risks: risks),
        (Annotated[list[Risk], Group(max=9), Field(max_length=7)], lambda risks: risks),
        (Section, lambda risks: {"risks": risks}),
        (dict[str, Section], lambda risks: {"a": {"risks": risks}}),
    ],
)
async def test_the_most_groups_allowed_is_said_in_words(kind, holding, free):
    parts = ({"risks": holding(risks)} for risks in (RISKS, [{"text": "lost"}]))
    words = await told(*parts, risks=kind, **free)
    assert "`risks`" in words
    assert " 7 " in words
