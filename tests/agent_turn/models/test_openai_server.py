"""What is particular to OpenAIServer. The tests of the wire take it as `DirectProtocol`."""

import json
import os
import socket
import subprocess
import sys

import pytest
from aiohttp import web
from dialects import DirectProtocol
from servers import KEY, call, chunk, completion, script

from agent_turn import OpenAIServer, ProviderError, Turn, UsageError

GOOD = completion(call("answer", {"value": 2}))

PROGRAM = """
import asyncio, sys
from agent_turn import OpenAIServer, Turn, scope

def ask(**options):
    model = OpenAIServer("claude-haiku-4-5", base_url=sys.argv[1], prices=(1, 1))
    return Turn(str, int, instructions="Count.", model=model, **options)("wrens")

def look() -> str:
    "Look."

with scope(max_cost=1):
    ask().plan()
    print(asyncio.run(ask(reasoning="high")), ask(stream=True).wait(), ask(tools=[look]).wait())
print("litellm" in sys.modules)
"""


class Open(DirectProtocol):
    """Wants no key, and keeps what came beside each body."""

    def __init__(self, respond=lambda body: GOOD):
        super().__init__(respond)
        self.headers, self.queries, self.peers = [], [], set()

    def authorize(self, request):
        self.headers.append(request.headers)
        self.queries.append(request.query_string)
        self.peers.add(request.transport.get_extra_info("peername"))


def ask(model, **options):
    return Turn(str, int, instructions="Count.", model=model, **options)("wrens")


def test_a_program_needs_no_litellm_and_one_connection_and_leaks_nothing_of_the_environment():
    names = ["API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"]
    environment = {f"OPENAI_{name}": "hush-0123456789" for name in names}
    environment["OPENAI_CUSTOM_HEADERS"] = "Authorization: Bearer hush\nX-Gateway: hush"
    with Open() as server, Open() as other:
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM, server.url],
            env=os.environ | environment | {"OPENAI_BASE_URL": other.url},
            capture_output=True,
            text=True,
            timeout=90,
        )
    assert (done.stdout.split(), done.stderr) == (["2", "2", "2", "False"], "")
    assert (len(server.headers), len(server.peers), other.requests) == (3, 1, [])
    assert not any("Authorization" in headers for headers in server.headers)
    assert "hush" not in str([list(headers.items()) for headers in server.headers])


async def test_each_model_sends_only_its_own_key_and_headers():
    with Open() as server:
        await ask(server.model(extra_headers={"X-Team": "birds"}))
        await ask(server.model(api_key=None))
        await ask(server.model(extra_headers={"authorization": "Token other"}))
    sent = [(h.getall("Authorization", []), h.get("X-Team")) for h in server.headers]
    assert sent == [([f"Bearer {KEY}"], "birds"), ([], None), (["Token other"], None)]


async def test_parameters_go_into_the_body_and_a_query_is_kept():
    params = {"top_k": 5, "extra_body": {"min_p": 0.1}, "extra_headers": {"X-Team": "birds"}}
    with Open() as server:
        model = server.model("qwen", base_url=f"{server.url}/?version=1", **params)
        await ask(model, max_output_tokens=99, reasoning="off")
    (body,) = server.requests
    del body["messages"], body["tools"]
    assert server.queries == ["version=1"]
    assert body == {
        "model": "qwen",
        "top_k": 5,
        "min_p": 0.1,
        "max_tokens": 99,
        "reasoning_effort": "none",
        "tool_choice": "required",
    }


@pytest.mark.parametrize("stream", [False, True])
async def test_a_reply_of_another_shape_or_an_aborted_one_is_retried(stream):
    odd = [{"choices": [{"message": {"tool_calls": [3]}, "delta": []}]}, {"choices": "none"}]
    replies = [[one] if stream else web.json_response(one) for one in odd]
    aborted = completion(call("answer", {"value": 9}), finish="abort")
    with Open(script(*replies, aborted)) as server:
        for _ in range(3):
            with pytest.raises(ProviderError) as caught:
                await ask(server.model(), stream=stream, retries=0)
            assert caught.value.transient


async def test_an_error_inside_a_stream_names_its_cause():
    events = [chunk({"role": "assistant"}), {"error": {"message": "Pay first.", "code": 402}}]
    with Open(script(events)) as server, pytest.raises(ProviderError, match=r"no credit.*Pay"):
        await ask(server.model(), stream=True)


async def test_an_unreachable_server_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ProviderError, match=f"cannot reach {address}") as caught:
            await ask(OpenAIServer("m", base_url=f"http://{address}/v1"), retries=0)
    assert (caught.value.transient, caught.value.status) == (True, None)


def test_identity_holds_the_server_and_no_secret():
    def identity(secret, port=9):
        url = f"http://me:{secret}@127.0.0.1:{port}/v1"
        model = OpenAIServer("m", base_url=url, api_key=secret, extra_headers={"X-Auth": secret})
        return json.dumps(model.identity())

    assert identity("hush-1") == identity("hush-2") != identity("hush-1", port=10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base_url": "127.0.0.1:9"}, "base_url"),
        ({"api_base": "http://127.0.0.1:9"}, "base_url"),
        ({"max_retries": 3}, "max_retries.*OpenAIServer"),
        ({"extra_body": {"stream": True}}, "stream"),
        ({"stop": {"a"}}, "JSON"),
    ],
)
def test_bad_options_raise_at_once(options, message):
    with pytest.raises(UsageError, match=message):
        OpenAIServer("m", **{"base_url": "http://127.0.0.1:9", **options})
