"""A server that answers a forced call in text, as llama-server did with SmolLM3-3B."""

import json
from typing import Annotated

import pytest
from dialects import OPENAI
from pydantic import BaseModel, Field
from servers import call, completion, failure, script

from agent_turn import Cache, Fallback, OutputError, ProviderError, Turn, scope
from combinators import Sum, combiner, extractor, fold, pmap

NOTES = "Puffins are nesting. A storm kept most birds away."
# Recorded from build f5e6915, which said this under "required" and under a named tool alike.
AS_TEXT = f'\n<tool_call>\n{{"name": "answer", "arguments": {{"notes": "{NOTES}"}}}}\n</tool_call>'
TEXT, HELD = completion(content=AS_TEXT), completion(content=json.dumps({"notes": NOTES}))
CALLED = completion(call("answer", {"notes": NOTES}))

pytestmark = pytest.mark.parametrize("protocol", OPENAI)


class Notes(BaseModel):
    notes: Annotated[str, Field(max_length=200)]


class Survey(Notes):
    """Merge bird surveys from neighbouring days into one."""

    birds: Annotated[int, Sum]


def llama(body):
    return HELD if "response_format" in body else TEXT


def ask(model, **options):
    return Turn(str, Notes, instructions="Take notes.", model=model, **options)("birds")


def ways(server):
    return [body.get("tool_choice") or body["response_format"]["type"] for body in server.requests]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_fold_works_and_only_its_first_merge_is_asked_twice(protocol, stream):
    days = [Survey(birds=birds, notes=f"Day {birds}.") for birds in (12, 3, 27)]
    with protocol(llama) as server, scope(model=server.model()):
        survey = await fold(days, combiner(Survey, stream=stream), fan_in=2)
    assert survey == Survey(birds=42, notes=NOTES)
    assert ways(server) == ["required", "json_schema", "json_schema"]
    assert not any("tools" in body for body in server.requests[1:])


async def test_a_batch_is_asked_again_whole_and_later_ones_only_once(protocol):
    answers = {"answers": [{"item": n, "notes": NOTES} for n in (1, 2, 3, 4)]}
    held = completion(content=json.dumps(answers))
    with protocol(script(TEXT, held, held)) as server, scope(model=server.model(), concurrency=1):
        assert await pmap(list("abcdefgh"), extractor(Notes, batch=4)) == [Notes(notes=NOTES)] * 8
    assert ways(server) == ["required", "json_schema", "json_schema"]


async def test_both_requests_are_counted_and_replayed(protocol, tmp_path):
    with protocol(llama) as server:
        result = await ask(server.model(), cache=tmp_path / "cache.db").result()
        assert (
            await ask(server.model(), cache=Cache(tmp_path / "cache.db", "replay")) == result.value
        )
    assert (result.telemetry.usage.input_tokens, len(server.requests)) == (40, 2)


async def test_other_models_and_turns_with_tools_still_get_to_call(protocol):
    def look() -> str:
        """Look."""

    with protocol(script(TEXT, HELD, CALLED, CALLED)) as server:
        await ask(server.model())
        await ask(server.model("openai/other"))
        await ask(server.model(), tools=[look])
    assert ways(server) == ["required", "json_schema", "required", "required"]


async def test_a_turn_with_tools_goes_on_in_steps(protocol):
    def look() -> str:
        """Look."""
        return "Puffins."

    def step(name, **arguments):
        made = {"plan": "", "call": {"name": name, "arguments": arguments}}
        return completion(content=json.dumps(made))

    with protocol(script(TEXT, step("look"), step("answer", notes=NOTES))) as server:
        assert await ask(server.model(), tools=[look]) == Notes(notes=NOTES)
    assert ways(server) == ["required", "json_schema", "json_schema"]
    assert "Puffins." in server.requests[2]["messages"][-1]["content"]


async def test_a_server_that_refuses_the_schema_is_asked_for_a_call_again(protocol):
    refusal = failure(400, "response_format is not supported")
    with protocol(script(TEXT, refusal, CALLED, TEXT, CALLED)) as server:
        for _ in range(2):
            assert await ask(server.model(), reasks=1, retries=0) == Notes(notes=NOTES)
    assert ways(server) == ["required", "json_schema", "required", "required", "required"]


async def test_a_schema_that_the_server_ignores_is_not_kept(protocol):
    with protocol(script(TEXT, TEXT, CALLED)) as server:
        with pytest.raises(OutputError, match='mode="json_schema"'):
            await ask(server.model(), reasks=1)
        await ask(server.model())
    assert ways(server) == ["required", "json_schema", "required"]


async def test_claude_is_asked_for_the_call_again(protocol):
    with protocol(script(TEXT, CALLED)) as server:
        await ask(server.model("openai/claude-behind-a-gateway"))
    assert ways(server) == [{"type": "function", "function": {"name": "answer"}}] * 2


async def test_a_conversation_leaves_the_mode_alone(protocol):
    with protocol(lambda body: HELD if "response_format" in body else CALLED) as server:
        chat = Turn(str, Notes, instructions="Take notes.", model=server.model()).conversation()
        for said in ("puffins", "terns", "shags"):
            await chat(said)
        await ask(server.model())
    assert ways(server) == ["required"] * 4


@pytest.mark.parametrize("before", [completion(call("answer", {})), TEXT], ids=["call", "text"])
async def test_so_does_a_handover(protocol, before):
    with (
        protocol(script(before, failure(503, "overloaded"))) as first,
        protocol(lambda body: HELD if "response_format" in body else CALLED) as second,
    ):
        await ask(Fallback(first.model(), second.model()))
        await ask(second.model())
    assert ways(second) == ["required"] * 2


async def test_so_does_text_where_no_call_was_forced(protocol):
    refusal = failure(400, "tool_choice is not supported")
    with protocol(script(refusal, TEXT, CALLED)) as server:
        await ask(server.model())
    assert all("tools" in body for body in server.requests)


async def test_a_stored_reply_in_text_is_reasked_with_a_schema_and_its_mark_stays_here(
    protocol, tmp_path
):
    replies = script(TEXT, failure(503, "overloaded"), HELD)
    with protocol(replies) as server, scope(cache=tmp_path / "cache.db"):
        with pytest.raises(ProviderError):
            await ask(server.model(), retries=0)
        await ask(server.model())
    assert ways(server) == ["required", "json_schema", "json_schema"]
    assert "agent_turn" not in json.dumps(server.requests)
