import asyncio
import contextvars
import dataclasses
import datetime
import gc
import json
import threading
from typing import Annotated, Literal

import pytest
from dialects import PROTOCOLS, GeminiProtocol
from pydantic import BaseModel, Field, RootModel, field_validator
from servers import OpenAIProtocol, call, completion, script
from typing_extensions import TypedDict

from agent_turn import Turn
from agent_turn._turn import preview as _preview
from agent_turn.testing import RandomModel, ScriptedModel
from agent_turn.tools._output import output_tool


class Bird(BaseModel):
    kind: Literal["bird"]
    name: str = Field(min_length=12, alias="Name")
    seen: datetime.date


class Fish(BaseModel):
    kind: Literal["fish"]
    depths: dict[str, int]


Animal = Annotated[Bird | Fish, Field(discriminator="kind")]


class Survey(BaseModel):
    animals: list[Animal]
    next: "Survey | None" = None


@dataclasses.dataclass(frozen=True)
class Point:
    x: float
    tags: frozenset[str]


class Row(TypedDict):
    point: Point
    pair: tuple[int, Bird]


BIRD = {"kind": "bird", "Name": "a very small brown wren", "seen": "2020-02-29"}
FISH = {"kind": "fish", "depths": {"cod": 40}}


async def previews(output, model, **options):
    seen = []
    turn = Turn(str, output, instructions=".", model=model, on_event=seen.append, **options)
    value = await turn("")
    return value, [snapshot.partial for snapshot in seen if snapshot.partial is not None]


def plain(value):
    """For comparing: a preview is an instance of a subclass."""
    if isinstance(value, BaseModel):
        return {name: plain(member) for name, member in value}
    if isinstance(value, dict):
        return {key: plain(member) for key, member in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


async def test_previews_are_typed_and_grow():
    value, seen = await previews(Survey, ScriptedModel({"animals": [BIRD, FISH]}), stream=True)
    assert all(isinstance(preview, Survey) for preview in seen)
    birds = [preview.animals[0] for preview in seen if preview.animals]
    assert all(isinstance(bird, Bird) for bird in birds)
    names = [bird.name for bird in birds if bird.name]
    assert len(names[0]) < 12
    assert all(BIRD["Name"].startswith(name) for name in names)
    assert {bird.seen for bird in birds} == {None, datetime.date(2020, 2, 29)}
    assert isinstance(seen[-1].animals[1], Fish)
    assert (type(value), plain(seen[-1])) == (Survey, plain(value))


@pytest.mark.parametrize(
    "output",
    [
        str,
        list[int],
        Animal,
        dict[int, Animal],
        Survey,
        Point,
        Row,
        RootModel[list[Bird]],
        Bird | Fish,
    ],
    ids=str,
)
async def test_the_last_preview_is_the_answer(output):
    for seed in range(5):
        value, seen = await previews(output, RandomModel(seed), stream=True)
        assert plain(seen[-1]) == plain(value)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_each_protocol_streams_with_true_usage_and_cost(protocol):
    depths = [{"key": "cod", "value": 40}] if protocol is GeminiProtocol else FISH["depths"]
    reply = completion(call("answer", FISH | {"depths": depths}))
    with protocol(lambda body: reply) as server:
        model = server.model("openai/gpt-4o-mini" if protocol is OpenAIProtocol else None)
        result = await Turn(str, Fish, instructions=".", model=model, stream=True)("").result()
    usage = result.telemetry.usage
    assert result.telemetry.partial.depths == result.value.depths == {"cod": 40}
    assert (usage.input_tokens, usage.output_tokens) == (20, 5)
    assert usage.cost == pytest.approx(model.price(20, 5))


async def test_nothing_streams_unless_asked():
    with OpenAIProtocol() as server:
        _, seen = await previews(Bird, server.model())
    assert (seen, server.requests[0].get("stream")) == ([], None)


async def test_a_reask_starts_the_preview_again():
    _, seen = await previews(list[int], ScriptedModel([1, 1, "x"], [2, 2, 2]), stream=True)
    assert [1, 1] in seen
    assert seen[-1] == [2, 2, 2]


async def test_a_preview_runs_no_validator_and_never_breaks_a_turn():
    validated = []

    class Touchy(BaseModel):
        text: str

        @field_validator("text")
        @classmethod
        def note(cls, text):
            validated.append(text)
            return text

    class Final(BaseModel):
        text: str

        def __init_subclass__(cls):
            raise TypeError("no subclasses")

    _, seen = await previews(Touchy, ScriptedModel({"text": "some words"}), stream=True)
    assert (seen[-1].text, validated) == ("some words", ["some words"])
    value, seen = await previews(Final, ScriptedModel({"text": "some words"}), stream=True)
    assert (value.text, seen) == ("some words", [])


def test_the_text_parsed_is_linear_in_the_output(monkeypatch):
    parsed, parse = [], _preview.from_json
    monkeypatch.setattr(
        _preview, "from_json", lambda text, **kw: parsed.append(len(text)) or parse(text, **kw)
    )
    text = json.dumps({"value": "word " * 20_000})
    preview = _preview.Preview(output_tool("answer", str), lambda value: None)
    for character in text:
        preview.add(character)
    preview.end()
    assert len(text) < sum(parsed) < 13 * len(text)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_preview_comes_before_the_end_and_cancelling_closes_the_stream(protocol):
    shown, hanging, closed = threading.Event(), threading.Event(), threading.Event()

    async def hang():
        hanging.set()
        try:
            await asyncio.sleep(600)
        finally:
            closed.set()

    with protocol() as server:
        events = list(
            server.events(completion(call("answer", {"value": "ab" * 50})), {"model": "m"})
        )
        server.respond = script([*events[: len(events) // 2], hang])
        run = Turn(str, str, instructions=".", model=server.model(), stream=True)("").start()
        run.subscribe(lambda snapshot: snapshot.partial and shown.set())
        assert await asyncio.to_thread(lambda: shown.wait(60) and hanging.wait(60))
        await run.cancel()
        assert await asyncio.to_thread(closed.wait, 10)


async def test_a_stream_that_is_collected_leaves_context_variables_alone():
    gc.collect()
    gc.disable()
    try:
        with OpenAIProtocol() as server:
            await previews(Bird, server.model(), stream=True)
        context = contextvars.Context()
        context.run(gc.collect)
    finally:
        gc.enable()
    assert not list(context)
