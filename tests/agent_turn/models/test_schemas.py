"""Output types on each protocol. The model is a stranger to them: it knows only the schema sent."""

import datetime
import enum
import json
from typing import Annotated, Any, Generic, Literal, TypeVar

import pytest
from dialects import PROTOCOLS, GeminiProtocol
from jsonschema import validate
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from servers import OpenAIProtocol, call, completion, script

from agent_turn import Turn
from agent_turn.testing import ScriptedModel

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Bird(BaseModel):
    kind: Literal["bird"]
    songs: dict[str, int]


class Fish(BaseModel):
    kind: Literal["fish"]
    songs: list[str]


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


class Page(BaseModel, Generic[T]):
    items: list[T]


class Keywords(BaseModel):
    title: str
    type: str
    properties: list[str]
    required: bool
    strict: bool
    odd: int = Field(alias="größe in cm")


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    colours: list[Colour]
    day: datetime.date


class Counts(BaseModel):
    counts: dict[str, int] = {}


def pairs(**entries):
    return [{"key": key, "value": value} for key, value in entries.items()]


def tree(depth):
    return {"name": str(depth), "children": [tree(depth - 1)] if depth else []}


def deep_tree():
    data = tree(5)
    children = data["children"][0]["children"][0]["children"]
    children[0] = json.dumps(children[0])
    return data


Animal = Annotated[Bird | Fish, Field(discriminator="kind")]
BIRD, FISH = {"kind": "bird", "songs": {"dawn": 2}}, {"kind": "fish", "songs": []}
CLOSED_BIRD = {"kind": "bird", "songs": pairs(dawn=2)}
WORDS = {"title": "t", "type": "y", "properties": ["p"], "required": True}
STRICT = {"colours": ["red"], "day": "2020-02-29"}

# The type, its value as JSON, and what Gemini has to write where that differs.
CASES = {
    "recursive": (Tree, tree(5), deep_tree()),
    "tagged union": (Animal, BIRD, CLOSED_BIRD),
    "root list": (list[Animal], [BIRD, FISH], [CLOSED_BIRD, FISH]),
    "generic": (Page[Bird], {"items": [BIRD]}, {"items": [CLOSED_BIRD]}),
    "strict": (Strict, STRICT, STRICT),
    "dict field": (Counts, {"counts": {"a": 1, "b": 2}}, {"counts": pairs(a=1, b=2)}),
    "empty dict": (dict[str, int] | None, {}, []),
    "nested dicts": (
        dict[Colour, dict[int, str]],
        {"red": {"1": "a"}},
        pairs(red=pairs(**{"1": "a"})),
    ),
    "any": (dict[str, Any], {"a": {"b": [1]}, "c": "1"}, pairs(a='{"b": [1]}', c='"1"')),
    "list or dict": (list[int] | dict[str, int], {}, "{}"),
    "tuple": (tuple[int, str], [1, "a"], '[1, "a"]'),
    "odd enum": (Literal["", "a"], "", ""),
    "true pairs": (list[dict[str, str]], [{"key": "k", "value": "v"}], [pairs(key="k", value="v")]),
}


def answer(arguments):
    return completion(call("answer", arguments))


def ask(output, model, **options):
    return Turn(str, output, instructions="Answer.", model=model, **options)("")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_the_value_comes_back(protocol, case):
    output, data, closed = CASES[case]

    def respond(body):
        schema = server.schema(body)
        written = closed if protocol is GeminiProtocol else data
        arguments = {"value": written} if list(schema["properties"]) == ["value"] else written
        validate(arguments, schema)
        return answer(arguments)

    with protocol(respond) as server:
        value = await ask(output, server.model(), reasks=0, retries=0)
    assert value == TypeAdapter(output).validate_json(json.dumps(data))


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_no_field_is_lost_to_its_name(protocol):
    def respond(body):
        names = server.schema(body)["properties"]
        return answer(dict(zip(names, [*WORDS.values(), True, 7], strict=True)))

    with protocol(respond) as server:
        value = await ask(Keywords, server.model(), reasks=0, retries=0)
    assert value.model_dump() == WORDS | {"strict": True, "odd": 7}


async def test_what_gemini_cannot_be_shown_it_is_told():
    with GeminiProtocol(script(answer(STRICT))) as server:
        await ask(Strict, server.model())
    assert (
        '"format": "date"' in server.schema(server.requests[0])["properties"]["day"]["description"]
    )


@pytest.mark.parametrize("stream", [False, True])
async def test_entries_go_back_as_written_and_none_is_lost(stream, tmp_path):
    attempts = [pairs(a=1) + pairs(a=2), pairs(a=-1), pairs(a=1, b=2)]

    def positive(_, value):
        if min(value.counts.values()) < 0:
            raise ValueError("a count is negative")

    options = {"validate": positive, "stream": stream, "cache": tmp_path / "cache.db"}
    with GeminiProtocol(script(*(answer({"counts": one}) for one in attempts))) as server:
        for _ in ("from the server", "from the cache"):
            assert (await ask(Counts, server.model(), **options)).counts == {"a": 1, "b": 2}
    parts = [part for content in server.requests[-1]["contents"] for part in content["parts"]]
    sent = [part["function_call"]["args"]["counts"] for part in parts if "function_call" in part]
    assert (sent, len(server.requests)) == (attempts[:2], 3)
    assert "counts: the key 'a' is given twice" in str(parts)


async def test_a_tool_gets_its_dict_from_gemini_and_may_have_no_parameters():
    got = []

    def record(counts: dict[str, int]) -> str:
        """Record counts."""
        got.append(counts)
        return "done"

    def today() -> str:
        """The date."""
        return "Monday"

    first = completion(call("record", {"counts": pairs(a=1)}), call("today", {}, "call_2"))
    with GeminiProtocol(script(first, answer({"value": True}))) as server:
        assert await ask(bool, server.model(), tools=[record, today])
    assert got == [{"a": 1}]
    assert "Monday" in str(server.requests[1])


async def test_strict_types_pass_after_a_repair_and_from_the_cache(tmp_path):
    twice = STRICT | {"colours": '["red"]'}
    expected = Strict(colours=[Colour.RED], day=datetime.date(2020, 2, 29))
    with OpenAIProtocol(script(answer(twice))) as server:
        for _ in range(2):
            assert await ask(Strict, server.model(), cache=tmp_path / "cache.db") == expected
    assert await ask(Strict, ScriptedModel(twice)) == expected


async def test_a_union_with_str_keeps_a_string():
    assert await ask(str | list[int], ScriptedModel("[1]")) == "[1]"


@pytest.mark.parametrize("name", ["gemini-2.5-flash", "gemini-3-flash-preview"])
async def test_gemini_is_told_of_an_enum_of_integers(name):
    with GeminiProtocol(script(answer({"value": 10}))) as server:
        assert await ask(Literal[5, 10], server.model(f"gemini/{name}")) == 10
    assert "[5, 10]" in server.schema(server.requests[0])["properties"]["value"]["description"]


async def test_what_is_too_large_for_gemini_is_said_in_words_and_still_validated():
    class Large(BaseModel):
        code: Literal[tuple(f"c{n}" for n in range(300))]
        colour: Colour
        many: list[int] = Field(max_length=2000)
        rows: list[Annotated[list[int], Field(max_length=40)]] = Field(max_length=40)

    good = {"code": "c299", "colour": "red", "many": [], "rows": []}
    with GeminiProtocol(script(answer(good | {"code": "c300"}), answer(good))) as server:
        assert (await ask(Large, server.model())).code == "c299"
    fields = server.schema(server.requests[0])["properties"]
    assert '"c299"' in fields["code"]["description"]
    assert fields["colour"]["enum"] == ["red", "blue"]
    assert '"maxItems": 2000' in fields["many"]["description"]
    assert (int(fields["rows"]["maxItems"]), "maxItems" in fields["rows"]["items"]) == (40, False)


async def test_geminis_limits_hold_over_all_tools_together():
    Code = Literal[tuple(f"c{n}" for n in range(70))]

    def find(code: Code) -> str:
        """Find a code."""

    with GeminiProtocol(script(answer({"value": "c1"}))) as server:
        assert await ask(Code, server.model(), tools=[find]) == "c1"
    assert len(server.schema(server.requests[0])["properties"]["value"]["enum"]) == 70
