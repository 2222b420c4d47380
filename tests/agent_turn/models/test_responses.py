"""OpenAI's Responses API and its strict mode. `test_faults` covers what all protocols share."""

import json
from typing import Literal

import pytest
from dialects import OPENAI
from jsonschema import validate
from pydantic import BaseModel, Field, create_model
from responses_api import SEALED, ResponsesProtocol
from servers import OpenAIProtocol, call, completion, script

from agent_turn import OutputError, Turn

GOOD = completion(call("answer", {"value": 2}, "call_2"))

streams = pytest.mark.parametrize("stream", [False, True])


def look(where: str, times: int = 1) -> str:
    """Look for birds."""
    return f"Two wrens in the {where}." * times


def ask(model, output=int, **options):
    return Turn(str, output, instructions="Count.", model=model, retries=0, **options)("wrens")


@streams
async def test_a_refusal_is_not_reasked(stream):
    with (
        ResponsesProtocol(lambda body: completion(refusal="I will not count birds.")) as server,
        pytest.raises(OutputError, match="not count birds" if stream else "refused") as caught,
    ):
        await ask(server.model(), stream=stream)
    assert (caught.value.reason, len(server.requests)) == ("refused", 1)


@streams
@pytest.mark.parametrize("route", ["openai", "azure"])
async def test_empty_text_is_no_refusal(route, stream):
    class Server(ResponsesProtocol):
        ROUTE = "/{path:.*}"

        def authorize(self, request):
            return None

    with Server(script(completion(content=""), GOOD)) as server:
        assert await ask(server.model(f"{route}/responses/gpt-5.6"), stream=stream) == 2


@streams
async def test_a_reasoning_level_chooses_this_api_and_the_reasoning_goes_back(stream):
    looks = completion(call("look", {"where": "hedge"}), content="I will look.")
    with ResponsesProtocol(script(looks, GOOD)) as server:
        model = server.model("openai/gpt-5.6")
        assert await ask(model, reasoning="low", tools=[look], stream=stream) == 2
    items = server.requests[1]["input"]
    kinds = ["reasoning", "message", "function_call", "function_call_output"]
    assert [item["type"] for item in items[-4:]] == kinds
    assert items[-4]["encrypted_content"] == SEALED
    assert [tool["strict"] for tool in server.requests[0]["tools"]] == [False, False]


class Nest(BaseModel):
    eggs: dict[str, int]
    tree: str = Field("oak", max_length=20, pattern="^[a-z]+$")
    notes: list[str] = Field(default_factory=lambda: ["none"])
    height: int | None = 3


def held(body):
    return body["text"]["format"] if "input" in body else body["response_format"]["json_schema"]


def strict_model(server):
    name = None if isinstance(server, ResponsesProtocol) else "openai/gpt-4.1"
    return server.model(name, mode="json_schema")


@streams
@pytest.mark.parametrize("protocol", [*OPENAI, ResponsesProtocol])
async def test_json_schema_mode_is_strict_and_defaults_still_apply(protocol, stream):
    written = {"eggs": [{"key": "blue", "value": 2}], "tree": None, "notes": None, "height": None}
    with protocol(script(completion(content=json.dumps(written)))) as server:
        nest = await ask(strict_model(server), Nest, stream=stream)
    assert nest == Nest(eggs={"blue": 2}, height=None)
    assert held(server.requests[0])["strict"] is True
    validate(written, server.format(server.requests[0]))


@pytest.mark.parametrize("protocol", [*OPENAI, ResponsesProtocol])
async def test_steps_with_tools_are_strict_too(protocol):
    calls = [("look", {"where": "hedge", "times": None}), ("answer", {"value": 2})]
    steps = [{"plan": "", "call": {"name": name, "arguments": given}} for name, given in calls]
    with protocol(script(*(completion(content=json.dumps(step)) for step in steps))) as server:
        assert await ask(strict_model(server), tools=[look]) == 2
    assert "Two wrens in the hedge." in json.dumps(server.requests[1])
    for step, body in zip(steps, server.requests, strict=True):
        assert held(body)["strict"] is True
        validate(step, server.format(body))


async def test_a_schema_beyond_strict_modes_limits_still_works():
    deep, data = int, 1
    for level in range(11):
        deep, data = create_model(f"Level{level}", inner=(deep, ...)), {"inner": data}
    wide = Literal[tuple(f"v{n}" for n in range(1500))]
    replies = [completion(content=json.dumps(each)) for each in (data, {"value": "v7"})]
    with ResponsesProtocol(script(*replies)) as server:
        assert (await ask(strict_model(server), deep)).model_dump() == data
        assert await ask(strict_model(server), wide) == "v7"
    assert [held(body)["strict"] for body in server.requests] == [False, True]


@pytest.mark.parametrize("protocol", OPENAI)
async def test_another_server_gets_the_schema_as_it_is(protocol):
    with protocol(script(completion(content='{"eggs": {"blue": 2}}'))) as server:
        await ask(server.model(mode="json_schema"), Nest)
    assert "strict" not in held(server.requests[0])
    assert server.format(server.requests[0])["required"] == ["eggs"]


@streams
@pytest.mark.parametrize("name", ["responses/gpt-5.6", "gpt-5.6", "gpt-5.5-pro"])
@pytest.mark.parametrize(
    ("params", "stored"),
    [({}, False), ({"store": True}, True), ({"extra_body": {"store": True}}, True)],
)
async def test_a_prompt_is_stored_only_if_the_user_says_so(name, params, stored, stream):
    with ResponsesProtocol(script(GOOD)) as server:
        await ask(server.model(f"openai/{name}", **params), reasoning="high", stream=stream)
    assert server.requests[0]["store"] is stored


@pytest.mark.parametrize("protocol", OPENAI)
async def test_another_server_is_not_told_about_storing(protocol):
    with protocol(script(GOOD)) as server:
        await ask(server.model("openai/qwen3"))
    assert "store" not in server.requests[0]


@pytest.mark.parametrize(
    ("protocol", "name", "included"),
    [
        (ResponsesProtocol, "azure/gpt-5.6", ["reasoning.encrypted_content"]),
        (ResponsesProtocol, "azure/responses/mine", ["reasoning.encrypted_content"]),
        (OpenAIProtocol, "azure/gpt-5.2", None),
    ],
)
async def test_azure_is_asked_for_the_reasoning_that_it_does_not_store(protocol, name, included):
    class Server(protocol):
        ROUTE = "/{path:.*}"

        def authorize(self, request):
            return None

    with Server(script(GOOD)) as server:
        await ask(server.model(name))
    assert (server.requests[0]["store"], server.requests[0].get("include")) == (False, included)
