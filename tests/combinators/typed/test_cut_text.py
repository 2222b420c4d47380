"""A server that decodes under the schema stops a text at its max_length, where it validates."""

from typing import Annotated

import pytest
from pydantic import BaseModel, StringConstraints

from agent_turn import Turn, scope
from agent_turn.testing import ScriptedModel
from combinators import combiner, extractor, fold

CUT = "The dock would not release the bike, and the brake "
SHORT = "Dock and brake failed."


class Note(BaseModel):
    """Merge the notes."""

    text: Annotated[str, StringConstraints(strip_whitespace=True, max_length=len(CUT))]


PARTS = [Note(text="The dock jammed."), Note(text="The brake failed.")]


def saying(*texts):
    return ScriptedModel(*({"text": text} for text in texts))


async def test_a_merge_asks_for_a_shorter_text_and_the_cache_keeps_both_replies(tmp_path):
    model = saying(CUT, SHORT)
    with scope(model=model, cache=tmp_path / "cache.db"):
        assert await fold(PARTS, Note) == Note(text=SHORT)
        assert f"cut off at its limit of {len(CUT)}" in model.requests[1].messages[-1]["content"]
        again = fold(PARTS, Note)
        assert again.plan().requests == 0
        assert await again == Note(text=SHORT)
    assert len(model.requests) == 2


async def test_an_extractor_does_too():
    assert await extractor(Note, model=saying(CUT, SHORT))("A ticket.") == Note(text=SHORT)


@pytest.mark.parametrize("later", [[CUT], [None, None, None]], ids=["cut again", "invalid"])
async def test_a_model_that_does_no_better_does_not_fail_the_fold(later):
    model = saying(CUT, *later)
    assert await fold(PARTS, combiner(Note, model=model)) == Note(text=CUT)
    assert len(model.requests) == 1 + len(later)


@pytest.mark.parametrize("text", [CUT[:-1], CUT[:-1] + ".", "f" * len(CUT)])
async def test_a_text_that_is_shorter_or_ends_or_is_a_code_stands(text):
    model = saying(text)
    assert await fold(PARTS, combiner(Note, model=model)) == Note(text=text)
    assert len(model.requests) == 1


async def test_a_plain_turn_and_a_merge_without_reasks_make_one_request():
    model = saying(CUT, CUT)
    await Turn(str, Note, instructions="Take a note.", model=model)("A ticket.")
    await fold(PARTS, combiner(Note, model=model, reasks=0))
    assert len(model.requests) == 2
