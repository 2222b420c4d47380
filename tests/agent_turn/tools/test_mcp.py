"""The tools of a real MCP server, which runs in a child process."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

import anyio
import mcp
import mcp_server
import pytest
import pytest_asyncio
import servers
from dialects import PROTOCOLS, GeminiProtocol
from mcp.server.lowlevel import Server
from mcp_server import GIF, ODD_NAMES, TOOLS, encoded
from tool_calls import ask, call, outcome, results

from agent_turn import Image, ProviderError, Reply, Turn, UsageError
from agent_turn._data import everything
from agent_turn.testing import ScriptedModel
from agent_turn.tools import Tool, mcp_tools

pytestmark = pytest.mark.asyncio(loop_scope="module")


@asynccontextmanager
async def on_stdio():
    child = mcp.StdioServerParameters(command=sys.executable, args=[mcp_server.__file__])
    async with mcp.Client(child) as client:
        yield client


@asynccontextmanager
async def on_http():
    command = [sys.executable, mcp_server.__file__, "http"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        try:
            async with mcp.Client(f"http://127.0.0.1:{int(child.stdout.readline())}/mcp") as client:
                yield client
        finally:
            child.kill()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def client():
    """A client must be opened and closed by one task, which a fixture's two halves are not."""
    opened, finished = asyncio.Queue(), asyncio.Event()

    async def hold():
        async with on_stdio() as client:
            opened.put_nowait(client)
            await finished.wait()

    holder = asyncio.create_task(hold())
    yield await asyncio.wait_for(opened.get(), 120)
    finished.set()
    await holder


def text(words):
    return {"type": "text", "text": words}


async def test_every_page_is_read_and_each_odd_name_reaches_its_own_tool(client):
    tools = await mcp_tools(client)
    assert len(tools) == len(TOOLS)
    names = [tool.name for tool in tools[-len(ODD_NAMES) :]]
    assert (names[1], names[3], names[4]) == ("files_read", "_3d-view", "gr__e")
    said = await outcome(map(call, names), *tools)
    assert [json.loads(result)[0] for result in said] == ODD_NAMES


async def test_a_prefix_tells_two_servers_apart(client):
    first = await mcp_tools(client)
    with pytest.raises(UsageError, match="prefix="):
        ask(ScriptedModel(), *first, *first)
    second = await mcp_tools(client, prefix="b_")
    assert await outcome([call("b_3d-view")], *first, *second) == ['["3d-view", {}]']
    with pytest.raises(UsageError, match="tool name"):
        await mcp_tools(client, prefix="b.")


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_each_provider_takes_the_schemas_and_nested_arguments_arrive(client, protocol):
    arguments = {"tree": {"label": "é", "children": [{"label": "b"}]}, "to": {"x": 1}}
    replies = servers.script(
        servers.completion(servers.call("nested", arguments)),
        servers.completion(servers.call("answer", {"value": "done"})),
    )
    with protocol(replies) as provider:
        assert await ask(provider.model(), *await mcp_tools(client), retries=0) == "done"
    assert "children" in json.dumps(provider.requests[0]["tools"])
    sent = json.dumps(provider.requests[1], ensure_ascii=False).replace("\\", "")
    assert json.dumps(["nested", arguments], ensure_ascii=False) in sent


@pytest.mark.parametrize(
    ("result", "read"),
    [
        ({"content": [text("a"), text("b")]}, "a\n\nb"),
        ({"content": []}, '""'),
        ({"content": [], "structuredContent": {"n": 1}}, '{"n": 1}'),
        (
            {"content": [text("Found 2 boats.")], "structuredContent": {"boats": ["Ada", "Bo"]}},
            'Found 2 boats.\n\n{"boats": ["Ada", "Bo"]}',
        ),
        ({"content": [text('{ "n":1 }')], "structuredContent": {"n": 1}}, '{ "n":1 }'),
        ({"content": [text("12")], "structuredContent": {"result": "12"}}, "12"),
        ({"content": [text("1"), text("2")], "structuredContent": {"result": [1, 2]}}, "1\n\n2"),
        ({"content": [], "structuredContent": {"result": []}}, '{"result": []}'),
        ({"content": [text("Too steep.")], "isError": True}, "Error: Too steep."),
        ({"content": [], "isError": True}, "Error: The tool failed, and gave no reason."),
        (
            {"content": [{"type": "resource", "resource": {"uri": "note://a", "text": "Hi."}}]},
            "note://a:\nHi.",
        ),
        (
            {"content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}]},
            "[The result holds audio/wav data, which cannot be shown: only images and PDFs can.]",
        ),
    ],
)
async def test_what_the_model_reads_of_a_result(client, result, read):
    assert await outcome([call("give", **result)], *await mcp_tools(client)) == [read]


async def test_a_link_is_passed_on_and_a_long_result_is_cut(client):
    link = {"type": "resource_link", "uri": "note://a", "name": "a"}
    calls = [call("give", content=[link]), call("give", content=[text("x" * 60_000)])]
    linked, long = await outcome(calls, *await mcp_tools(client))
    assert json.loads(linked) == link
    assert long.endswith("[Cut after 51200 of 60000 bytes.]")


async def test_images_reach_the_model_and_a_broken_one_costs_no_other_part(client):
    image = {"type": "image", "data": encoded(GIF), "mimeType": "image/gif"}
    file = {"uri": "note://a", "blob": encoded(GIF), "mimeType": "image/gif"}
    contents = [
        [image],
        [text("The cliff."), {"type": "resource", "resource": file}],
        [text("A drawing."), image | {"data": encoded(b"<svg/>"), "mimeType": "image/svg+xml"}],
    ]
    model = ScriptedModel(Reply(tuple(call("give", content=one) for one in contents)), "done")
    await ask(model, *await mcp_tools(client))
    assert model.requests[1].media == [Image(data=GIF)] * 2
    _, cliff, drawing = (said.text for said in model.requests[1].prompt.history[1:])
    assert "The cliff." in cliff
    assert drawing.startswith("A drawing.\n\n[The result holds image/svg+xml data, which cannot")


async def test_the_model_reads_a_protocol_error(client):
    (said,) = await outcome([call("refuse")], *await mcp_tools(client))
    assert said == "Error: MCPError: No such cliff."


async def test_a_call_that_times_out_is_cancelled_and_the_server_still_serves(client):
    tools = await mcp_tools(client)
    model = ScriptedModel(Reply((call("hang"),)), "done")
    await ask(model, *tools, timeout=0.5)
    assert results(model.requests[1]) == ["Error: hang did not finish within 0.5 s."]
    said = await outcome([call("hung"), call("cancelled")], *tools, timeout=60)
    assert said == ['["hung", {}]', '["cancelled", {}]']


async def test_cancelling_the_turn_cancels_the_call_on_the_server(client):
    run = ask(ScriptedModel(Reply((call("hang"),))), *await mcp_tools(client)).start()
    await client.call_tool("hung", read_timeout_seconds=60)
    await run.cancel()
    assert not (await client.call_tool("cancelled", read_timeout_seconds=60)).is_error


async def test_over_http_the_sdk_ends_the_whole_block_and_the_turn_with_it():
    model, said = ScriptedModel(Reply((call("die"),)), "a guess"), []

    async def use():
        async with on_http() as client:
            tools = await mcp_tools(client)
            said.extend(await outcome([call("files_read", a=1)], *tools))
            await ask(model, *tools, timeout=60)

    with pytest.raises(ExceptionGroup):
        await use()
    assert said == ['["files_read", {"a": 1}]']
    assert len(model.requests) == 1


async def test_a_server_that_dies_ends_the_turn_and_every_later_one():
    async with on_stdio() as client:
        tools = await mcp_tools(client)
        assert await outcome([call("files_read", a=1)], *tools) == ['["files_read", {"a": 1}]']
        for name in ("die", "files_read"):
            model = ScriptedModel(Reply((call(name),)), "a guess")
            with pytest.raises(ProviderError, match=f"MCP server is lost.*'{name}'") as caught:
                await ask(model, *tools, timeout=60)
            assert caught.value.fatal
            assert len(model.requests) == 1
        with pytest.raises(ProviderError, match="did not list its tools"):
            await mcp_tools(client)


async def test_a_client_that_is_closed_or_on_another_loop_is_a_usage_error():
    def turn():
        return ask(ScriptedModel(Reply((call("files_read"),)), "a guess"), *tools)

    with pytest.raises(UsageError, match="not open"):
        await mcp_tools(mcp.Client(mcp_server.server))
    with pytest.raises(UsageError, match=r"takes an mcp\.Client"):
        await mcp_tools("server.py")
    async with mcp.Client(mcp_server.server) as client:
        tools = await mcp_tools(client)
        with pytest.raises(UsageError, match="event loop that opened"):
            turn().wait()
    with pytest.raises(UsageError, match="not open"):
        await turn()


@pytest.mark.parametrize("cursors", ["aaa", "aba"])
async def test_a_cursor_that_repeats_ends_the_list_once_it_brings_nothing_new(cursors):
    asked = []

    async def circling(context, params):
        name, cursor = ["first", "second", "first"][len(asked)], cursors[len(asked)]
        asked.append(cursor)
        tool = mcp.types.Tool(name=name, input_schema={"type": "object"})
        return mcp.types.ListToolsResult(tools=[tool], next_cursor=cursor)

    async with mcp.Client(Server("test", on_list_tools=circling)) as client:
        assert [tool.name for tool in await mcp_tools(client)] == ["first", "second"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("keyword", ["oneOf", "anyOf", "allOf"])
async def test_the_fields_of_branches_at_the_root_are_shown(protocol, keyword):
    def by(field, kind):
        fields = {"by": {"type": "string", "const": field}, field: {"type": kind}}
        return {"type": "object", "properties": fields, "required": ["by", field]}

    branches = [by("hull", "integer"), {"$ref": "#/$defs/named"}, {"$ref": "#"}]
    schema = {"type": "object", keyword: branches, "$defs": {"named": by("name", "string")}}
    tool = Tool("find", "Find a boat.", schema, dict, check=False)
    done = servers.completion(servers.call("answer", {"value": "done"}))
    with protocol(servers.script(done)) as provider:
        await ask(provider.model(), tool, retries=0)
    shown = next(
        part
        for part in everything(provider.requests[0]["tools"])
        if isinstance(part, dict) and "name" in part.get("properties", ())
    )
    assert shown["properties"].keys() == {"by", "hull", "name"}
    assert len(shown["properties"]["by"]["anyOf"]) >= 2
    assert '"required": ["by", "name"]' in json.dumps(provider.requests[0]).replace("\\", "")


async def test_gemini_can_give_parameters_that_have_no_names():
    schema, got = {"type": "object", "additionalProperties": {"type": "integer"}}, []
    replies = servers.script(
        servers.completion(servers.call("tally", {"other_fields": [{"key": "Ada", "value": 2}]})),
        servers.completion(servers.call("answer", {"value": "done"})),
    )
    with GeminiProtocol(replies) as provider:
        await ask(provider.model(), Tool("tally", "Tally.", schema, got.append), retries=0)
    assert got == [{"Ada": 2}]


async def test_a_list_that_never_ends_or_never_comes_is_an_error(monkeypatch):
    async def endless(context, params):
        return mcp.types.ListToolsResult(tools=[], next_cursor=f"{params and params.cursor}+")

    async def silent(context, params):
        await anyio.sleep_forever()

    monkeypatch.setattr("agent_turn.tools._mcp.MOST_PAGES", 5)
    for list_tools, timeout, message in [(endless, 60, "in 5 pages"), (silent, 0.01, "in 0.01 s")]:
        async with mcp.Client(Server("test", on_list_tools=list_tools)) as client:
            with pytest.raises(ProviderError, match=message):
                await mcp_tools(client, timeout=timeout)


async def test_a_forgotten_await_and_a_missing_extra_are_named(client, monkeypatch):
    listing = mcp_tools(client)
    with pytest.raises(UsageError, match="Await it"):
        Turn(str, str, instructions="Work.", tools=listing)
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(UsageError, match=r"agent-turn\[mcp\]"):
        await listing


async def test_a_client_given_as_a_tool_is_refused_without_showing_its_secrets():
    client = mcp.Client(mcp.StdioServerParameters(command="server", env={"TOKEN": "hunter2"}))
    for tools in (client, [client]):
        with pytest.raises(UsageError, match="not a Client") as caught:
            Turn(str, str, instructions="Work.", tools=tools)
        assert "hunter2" not in str(caught.value)
