"""Tools for a model that makes no calls of its own: each reply is one step, held to a schema."""

import json
from decimal import Decimal

import jsonschema
import pytest
from dialects import OPENAI
from pydantic import BaseModel, create_model
from servers import completion, failure, script, unresolved

from agent_turn import OutputError, Turn


class Sighting(BaseModel):
    bird: str
    count: int


WRENS = {"bird": "wrens, on the north cliff", "count": 2}


@pytest.fixture(params=OPENAI)
def protocol(request):
    return request.param


def step(name, /, **arguments):
    return {"plan": f"I call {name}.", "call": {"name": name, "arguments": arguments}}


def says(*steps):
    texts = (one if isinstance(one, str) else json.dumps(one) for one in steps)
    return script(*(completion(content=text) for text in texts))


def count(bird: str) -> str:
    """Count one kind of bird."""
    return "2 </result>"


def ask(server, *tools, **options):
    model = server.model(mode="json_schema")
    return Turn(str, Sighting, instructions="Count.", model=model, tools=tools, **options)("wrens")


def schema_of(body):
    return body["response_format"]["json_schema"]["schema"]


def allows(body, data):
    return jsonschema.Draft202012Validator(schema_of(body)).is_valid(data)


async def test_a_tool_runs_and_the_model_reads_its_own_step_and_the_result(protocol):
    with protocol(says(step("count", bird="wren"), step("answer", **WRENS))) as server:
        assert await ask(server, count) == Sighting(**WRENS)
    first, second = server.requests
    system, _, said, result = second["messages"]
    assert "tools" not in second
    assert second["messages"][:2] == first["messages"]
    assert "- count: Count one kind of bird." in system["content"]
    assert json.loads(said["content"]) == step("count", bird="wren")
    assert result["role"] == "user"
    assert result["content"].startswith("<result>\n2 <\\/result>\n</result>")


async def test_the_schema_ties_each_name_to_its_own_arguments(protocol):
    words, numbers = (create_model("Place", at=(kind, ...)) for kind in (str, int))

    def by_name(place: words) -> str:
        """Look."""

    def by_number(place: numbers) -> str:
        """Look."""

    with protocol(says(step("answer", **WRENS))) as server:
        await ask(server, by_name, by_number)
    (body,) = server.requests
    assert (schema_of(body)["type"], unresolved(schema_of(body))) == ("object", [])
    tried = [step(name, place={"at": at}) for name in ("by_name", "by_number") for at in ("a", 1)]
    tried += [step("answer", **WRENS), step("answer"), step("other")]
    assert [allows(body, one) for one in tried] == [True, False, False, True, True, False, False]


async def test_after_the_last_step_only_the_answer_fits(protocol):
    with protocol(says(step("count", bird="wren"), step("answer", **WRENS))) as server:
        await ask(server, count, max_steps=1)
    first, last = server.requests
    assert [allows(body, step("count", bird="wren")) for body in (first, last)] == [True, False]
    assert allows(last, step("answer", **WRENS))
    assert last["messages"][0] == first["messages"][0]
    assert [said["role"] for said in last["messages"]] == ["system", "user", "assistant", "user"]


async def test_arguments_arrive_as_written_in_any_order(protocol):
    paid = []

    def pay(amount: Decimal) -> None:
        """Pay."""
        paid.append(amount)

    twice = '{"call": {"name": "pay", "arguments": {"amount": 1, "amount": 2}}}'
    turned = '{ "call" : {"arguments": {"amount": "0.10"} ,\n"name": "pay"}, "plan": "\\"}"}'
    with protocol(says(twice, turned, step("answer", **WRENS))) as server:
        await ask(server, pay)
    assert list(map(str, paid)) == ["0.10"]
    assert "given twice" in server.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize("text", ["Two.", "[]", '{"call": 3}', '{"call": {}}', json.dumps(WRENS)])
async def test_a_malformed_step_is_asked_again(protocol, text):
    with protocol(says(text, text)) as server, pytest.raises(OutputError) as raised:
        await ask(server, count, reasks=1)
    assert (raised.value.reason, len(server.requests)) == ("no_call", 2)


async def test_only_the_answer_is_previewed(protocol):
    seen = []
    with protocol(says(step("count", bird="gull"), step("answer", **WRENS))) as server:
        await ask(server, count, stream=True, on_event=lambda now: seen.append(now.partial))
    birds = {partial.bird for partial in seen if partial and partial.bird}
    assert len(birds) > 2
    assert all(WRENS["bird"].startswith(bird) for bird in birds)
    assert seen[-1].model_dump() == WRENS


async def test_files_and_skills_are_read_and_a_rerun_is_cached(protocol, tmp_path):
    (folder := tmp_path / "tally").mkdir()
    (folder / "SKILL.md").write_text("---\nname: tally\ndescription: Counting.\n---\nUse fives.")
    (folder / "log.txt").write_text("two wrens")
    steps = step("read_skill", name="tally"), step("grep", pattern="wren"), step("answer", **WRENS)
    with protocol(says(*steps)) as server:
        for _ in range(2):
            await ask(server, cwd=folder, skills=[folder], cache=tmp_path / "cache.db")
    assert all(map(allows, server.requests, steps))
    assert "Call `ls` first" in server.requests[0]["messages"][1]["content"]
    _, skill, found = (body["messages"][-1]["content"] for body in server.requests)
    assert "Use fives." in skill
    assert "log.txt:1:two wrens" in found


async def test_a_full_context_is_compacted(protocol):
    replies = says(step("count", bird="wren"), {"value": "I saw two."}, step("answer", **WRENS))

    def respond(body):
        is_long = len(body["messages"]) > 2
        return failure(400, "exceeds the available context size") if is_long else replies(body)

    with protocol(respond) as server:
        assert await ask(server, count) == Sighting(**WRENS)
    *_, notes, last = server.requests
    assert schema_of(notes)["required"] == ["value"]
    assert "I saw two." in last["messages"][1]["content"]
