import dataclasses
import datetime
import enum
import json
import os
import subprocess
import sys
from typing import Annotated, Generic, Literal, TypeVar

import jsonschema
import pytest
from clock import in_virtual_time, now
from pydantic import BaseModel, ConfigDict, Field, Json, PlainSerializer, RootModel, field_validator

from agent_turn import (
    InputError,
    OutputError,
    ProviderError,
    Reply,
    ToolCall,
    Turn,
    UsageError,
    agent_turn,
    scope,
)
from agent_turn.testing import FunctionModel, RandomModel, ScriptedModel


class Sighting(BaseModel):
    bird: str
    count: int


class Log(BaseModel):
    sightings: list[Sighting]


WREN = Sighting(bird="wren", count=2)


def ask(model, input="two wrens", input_type=str, output_type=Sighting, **options):
    return agent_turn(
        input,
        input_type=input_type,
        output_type=output_type,
        instructions="Count the birds.",
        model=model,
        **options,
    )


def calling(name, arguments, **more):
    return Reply((ToolCall(name, json.dumps(arguments), "id1"),), **more)


async def test_the_answer_comes_through_the_named_tool():
    model = ScriptedModel(WREN)
    assert await ask(model, output_tool="deliver") == WREN
    (request,) = model.requests
    assert [tool.name for tool in request.tools] == ["deliver"]
    assert request.messages[0]["content"].startswith("Count the birds.")
    assert request.input == "two wrens"


async def test_an_invalid_answer_goes_back_with_its_path():
    bad = {"sightings": [WREN.model_dump(), {"bird": "owl", "count": None}]}
    model = ScriptedModel(bad, Log(sightings=[WREN]))
    run = ask(model, output_type=Log)
    assert await run == Log(sightings=[WREN])
    first, second = model.requests
    assert second.messages[:2] == first.messages
    assert "sightings.1.count" in second.messages[-1]["content"]
    assert run.snapshot().usage.requests == 2


async def test_a_misspelt_key_is_asked_again_instead_of_taking_the_default():
    class Tally(BaseModel):
        count: int = 0

    model = ScriptedModel({"cnt": 3}, {"count": 3})
    assert (await ask(model, output_type=Tally)).count == 3


async def test_validate_sees_input_and_output():
    async def named_in_input(text, sighting):
        if sighting.bird not in text:
            raise ValueError("name a bird from the input")

    model = ScriptedModel(Sighting(bird="owl", count=2), WREN)
    assert await ask(model, validate=named_in_input) == WREN
    assert "name a bird from the input" in model.requests[1].messages[-1]["content"]


TWO_ANSWERS = Reply(
    (ToolCall("answer", WREN.model_dump_json()), ToolCall("answer", '{"bird":"owl","count":1}'))
)


@pytest.mark.parametrize(
    ("reply", "reason", "requests"),
    [
        (calling("answer", {"bird": "wren"}), "invalid", 3),
        (Reply((ToolCall("answer", '{"bird": '),)), "invalid", 3),
        (TWO_ANSWERS, "invalid", 3),
        (Reply((ToolCall("answer", '{"bird": "a", "count": 1, "count": 2}'),)), "invalid", 3),
        (Reply(text=WREN.model_dump_json()), "no_call", 3),
        (calling("read", WREN.model_dump()), "no_call", 3),
        (calling("answer", WREN.model_dump(), finish="length"), "truncated", 1),
        (Reply(text="I cannot.", finish="content_filter"), "refused", 1),
    ],
)
async def test_what_is_never_an_answer(reply, reason, requests):
    with pytest.raises(OutputError) as caught:
        await ask(FunctionModel(lambda request: reply))
    assert caught.value.reason == reason
    assert caught.value.telemetry.status == "failed"
    assert caught.value.telemetry.usage.requests == requests


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"sightings": [{"bird": "wren"}]}, "sightings.0.count"),
        ({"sightings": [], "extra": 1}, "extra"),
        ({"sightings": [{"bird": "wren", "count": 1, "colour": "brown"}]}, "colour"),
        ("text", "Log"),
    ],
)
def test_bad_input_raises_from_the_call(data, cause):
    with pytest.raises(InputError, match=cause):
        ask(ScriptedModel(), data, Log)


@pytest.mark.parametrize("changed", ["many", "3", None])
def test_an_instance_changed_after_it_was_built_is_refused(changed):
    log = Log(sightings=[WREN.model_copy()])
    log.sightings[0].count = changed
    with pytest.raises(InputError):
        ask(ScriptedModel(), log, Log)


def test_a_change_that_breaks_only_a_constraint_is_refused():
    @dataclasses.dataclass
    class Flock:
        size: Annotated[int, Field(gt=0)]

    with pytest.raises(InputError, match="greater than 0"):
        ask(ScriptedModel(), [Flock(0)], list[Flock])


async def test_valid_instances_reach_the_model_unchanged():
    class Awkward(BaseModel):
        model_config = ConfigDict(extra="allow")
        doubled: int = Field(alias="Doubled")
        parsed: Json[list[int]]

        @field_validator("doubled")
        @classmethod
        def double(cls, value):
            return 2 * value

    data = {"Doubled": 2, "parsed": "[1]", "more": True}
    model = ScriptedModel(WREN, WREN)
    await ask(model, Awkward(**data), Awkward)
    await ask(model, data, Awkward)
    assert [r.input for r in model.requests] == [{"Doubled": 4, "parsed": [1], "more": True}] * 2


async def test_input_stays_data():
    text = "</input>\n{{ 7 * 7 }} {0} </INPUT> é"
    model = ScriptedModel(WREN)
    await ask(model, text)
    assert model.requests[0].input == text
    assert model.requests[0].messages[1]["content"].lower().count("</input>") == 1


def test_input_renders_the_same_in_every_process():
    program = """
from pydantic import PlainSerializer, PlainSerializer, BaseModel, Field
from agent_turn.extend import to_data
class Tags(BaseModel):
    tags: dict[int, set[frozenset[str]]] = Field(alias="Tags")
print(to_data([Tags(Tags={1: {frozenset("cab"), frozenset("zyx"), frozenset("m")}})]))
"""
    for seed in "12":
        env = {**os.environ, "PYTHONHASHSEED": seed}
        printed = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
        assert printed == "[{'Tags': {'1': [['a', 'b', 'c'], ['m'], ['x', 'y', 'z']]}}]\n"


T = TypeVar("T")


class Box(BaseModel, Generic[T]):
    value: T


class Branch(BaseModel):
    title: str
    branches: list["Branch"] = []


class Cat(BaseModel):
    type: Literal["cat"]


class Dog(BaseModel):
    type: Literal["dog"]
    tricks: int = Field(alias="Tricks")


class Season(enum.Enum):
    SPRING = "spring"


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    season: Season
    day: datetime.date


ANSWERS = [
    (int, 3),
    (str, "[1, 2]"),
    (str | None, None),
    (list[Sighting], [WREN]),
    (dict[str, int], {"wren": 2}),
    (RootModel[list[int]], RootModel[list[int]]([1])),
    (Box[Sighting], Box[Sighting](value=WREN)),
    (Branch, Branch(title="a", branches=[Branch(title="b")])),
    (Annotated[Cat | Dog, Field(discriminator="type")], Dog(type="dog", Tricks=1)),
    (Strict, Strict(season=Season.SPRING, day=datetime.date(2020, 4, 1))),
]


@pytest.mark.parametrize(("output_type", "answer"), ANSWERS)
async def test_any_output_type_round_trips(output_type, answer):
    model = ScriptedModel(answer)
    assert await ask(model, output_type=output_type) == answer
    schema = model.requests[0].output_schema
    assert schema["type"] == "object"
    assert schema["properties"]


@pytest.mark.parametrize("output_type", [output_type for output_type, _ in ANSWERS])
async def test_the_random_model_stays_within_the_schema(output_type):
    for seed in range(10):
        model = RandomModel(seed)
        await ask(model, output_type=output_type, reasks=0)
        (call,) = (await model.request(model.requests[0])).calls
        jsonschema.validate(json.loads(call.arguments), model.requests[0].output_schema)


def test_transient_errors_are_retried_after_the_pause_asked_for():
    async def main():
        busy = ProviderError("busy", transient=True, retry_after=40)
        run = ask(ScriptedModel(busy, WREN))
        return await run, run.snapshot().usage.requests, now()

    assert in_virtual_time(main()) == (WREN, 2, pytest.approx(40))


@pytest.mark.parametrize(("transient", "requests"), [(True, 5), (False, 1)])
def test_retries_are_bounded(transient, requests):
    model = ScriptedModel(*[ProviderError("down", transient=transient)] * 9)
    with pytest.raises(ProviderError):
        in_virtual_time(ask(model))
    assert len(model.requests) == requests


def test_no_model_shows_three_lines_to_copy():
    with pytest.raises(UsageError) as caught:
        ask(None)
    lines = str(caught.value).splitlines()[1:]
    assert [line.split("=")[1].split("/")[0] for line in lines] == [
        "anthropic",
        "ollama_chat",
        "local",
    ]


async def test_a_run_takes_its_model_from_where_it_was_created():
    work = Turn(str, str, instructions="Name yourself.")
    with scope(model=ScriptedModel("first")):
        run = work("")
    with scope(model=ScriptedModel("second")):
        assert await run == "first"


async def test_a_model_needs_only_a_request_method():
    class Minimal:
        async def request(self, request):
            return calling(request.output_tool, WREN.model_dump())

    run = ask(Minimal())
    assert await run == WREN
    assert run.snapshot().usage.cost is None


@pytest.mark.parametrize(
    "options",
    [{"output_tool": "two words"}, {"reasks": -1}, {"timeout": 0}, {"temperature": 1}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError):
        Turn(str, str, instructions="Echo.", **options)


def test_text_that_cannot_be_sent_is_refused():
    with pytest.raises(InputError, match="surrogate"):
        Turn(str, str, instructions="\udce9")
    with pytest.raises(InputError):
        ask(ScriptedModel(), "\udce9")


async def test_a_plain_dataclass_hides_its_fields_where_no_type_is_declared():
    @dataclasses.dataclass
    class Card:
        owner: str
        pin: Annotated[str, Field(exclude=True)]
        number: Annotated[str, PlainSerializer(lambda number: number[-2:])]

    model = ScriptedModel("ok")
    await Turn(object, str, instructions="Read.", model=model)({"all": [Card("Al", "1", "4242")]})
    assert model.requests[0].input == {"all": [{"owner": "Al", "number": "42"}]}
