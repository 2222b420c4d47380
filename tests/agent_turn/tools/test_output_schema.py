"""Stored cache keys hold the schemas that instructor made, so ours match to the byte."""

import json
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal

import instructor
import pytest
from pydantic import BaseModel, Field

from agent_turn.tools._output import OutputTool


class Answer(BaseModel):
    """It has the envelope's name.

    Args:
        value: Is described only here.
    """

    value: int = Field(alias="The value")
    seen: list[date] = Field(default_factory=list)


class Tree(BaseModel):
    children: list["Tree"]
    answer: Answer | None = None


@dataclass
class Point:
    x: float = 0


@pytest.mark.parametrize(
    "form",
    [
        str,
        Any,
        Literal["a", 1],
        list[Answer],
        dict[str, Tree],
        Point | Tree,
        tuple[int, Point],
        Annotated[list[int], Field(default_factory=list, description="Counts.")],
    ],
)
def test_the_schema_is_the_one_that_instructor_makes(form):
    tool = OutputTool("answer", form)
    theirs = instructor.openai_schema(tool.envelope).openai_schema["parameters"]
    assert json.dumps(tool.spec.parameters) == json.dumps(theirs)


@pytest.mark.parametrize("field", [Field(alias="z"), Field(validation_alias="z")])
def test_an_alias_on_the_whole_output_names_nothing(field):
    tool = OutputTool("answer", Annotated[str, field])
    assert tool.spec == OutputTool("answer", str).spec
    assert tool.parse('{"value": "tern"}') == "tern"
