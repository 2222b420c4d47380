"""Choreographies on a real nats-server, most with a process for each role."""

import asyncio
import json
import signal
import socket
import sys
from pathlib import Path

import nats
import pytest
from nats_stage import BINARY, Performance, Stage, eventually, with_a_kill
from protocols import KNOWN, a, b
from servers import KEY, OpenAIProtocol
from test_jaeger import jaeger, poll  # noqa: F401

from agent_turn.extend import to_data
from combinators.choreography import MemoryTransport, NatsTransport, TransportError, project
from combinators.choreography.testing import CONFORMANCE

pytestmark = pytest.mark.skipif(not BINARY, reason="nats-server is not installed")


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("nats")) as stage:
        yield stage


@pytest.mark.parametrize("check", CONFORMANCE)
async def test_both_transports_conform(check, stage):
    await check(MemoryTransport())
    async with NatsTransport(stage.url) as transport:
        await check(transport)


@pytest.mark.parametrize("name", KNOWN)
def test_known_answers(name, stage):
    case, run = KNOWN[name], Performance(stage, name)
    others = {role: {} for role in case.census.names}
    assert run.outcomes() == {**others, case.owner.name: {"value": to_data(case.expected)}}
    assert set(run.effects().values()) <= {1}


@pytest.mark.parametrize(("seed", "victim"), [(0, "a"), (1, "b"), (2, "server")])
def test_a_kill_and_restart_repeats_at_most_one_step(stage, seed, victim):
    outcomes, repeated = with_a_kill(stage, seed, victim)
    assert outcomes == {"a": {"value": 30}, "b": {}}
    assert 0 <= repeated <= (victim != "server")


def test_every_peer_names_a_failed_role_and_none_a_slow_one(stage):
    def begun(name):
        run = Performance(stage, name, deadline=5)
        eventually(run.effects)
        return run

    slow, raises, cancelled, killed = map(begun, ["slow", "raises", "hangs", "hangs"])
    cancelled.roles["b"].send_signal(signal.SIGINT)
    killed.roles["b"].kill()
    causes = {raises: "b raised KeyError", cancelled: "b was cancelled", killed: "b fell silent"}
    for run, cause in causes.items():
        for outcome in map(run.outcome, "acd"):
            assert (outcome["error"], outcome["role"]) == ("PeerFailed", "b")
            assert cause in outcome["message"]
    assert slow.outcomes() == {"a": {"value": 1}, "b": {}, "c": {}, "d": {}}


async def there_and_back(c, x):
    return await b.broadcast(c, await a.send(c, x, to=b))


def pair(transport, run_id, value):
    options = {"transport": transport, "run_id": run_id}
    return [project(there_and_back, a | b, a.has(value), me=me, **options) for me in (a, b)]


async def test_a_hundred_runs_share_one_client(stage):
    client = await nats.connect(stage.url)
    async with NatsTransport(client) as transport:
        runs = [run for n in range(100) for run in pair(transport, f"many-{n}", n)]
        assert await asyncio.gather(*runs) == [n // 2 for n in range(200)]
    assert client.is_connected
    await client.close()


async def test_finished_runs_are_purged_and_unfinished_ones_kept(stage):
    for run_id in ("old", "new"):
        async with NatsTransport(stage.url, stream="brief", keep_finished=0) as transport:
            await transport.put("unfinished", "a", "1", b"mail")
            await asyncio.gather(*pair(transport, run_id, 1))
            kept = [bool(await transport.status(run, "a")) for run in ("old", "new")]
            assert await transport.get("unfinished", "a", "1") == b"mail"
    assert kept == [False, True]


async def test_format_1_subjects_are_still_read(stage):
    client = await nats.connect(stage.url)
    async with NatsTransport(client) as transport:
        sha256_of_1 = "6b86b273ff34fce19d6b804eff5a3f5747ada4eaa22f1d49c01e52ddb7875b4b"
        await client.jetstream().publish(f"agent_turn.stored.a.{sha256_of_1}", b"mail")
        assert await transport.get("stored", "a", "1") == b"mail"
    await client.close()


async def test_a_server_that_cannot_serve_is_named(tmp_path):
    with Stage(tmp_path, jetstream=False) as plain, pytest.raises(TransportError, match="-js"):
        await NatsTransport(plain.url).__aenter__()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(TransportError, match=f"NATS at {address} ") as caught:
            await NatsTransport(f"nats://me:secret@{address}", patience=0.3).__aenter__()
    assert "secret" not in str(caught.value)


def test_ralph_in_two_terminals_is_one_trace_with_a_service_for_each_role(stage, jaeger):  # noqa: F811
    example = Path(__file__).parent.parent / "examples" / "11_ralph.py"
    with OpenAIProtocol() as server:
        env = {
            "NATS_URL": stage.url,
            "AGENT_TURN_MODEL": "openai/test-model",
            "OPENAI_API_BASE": server.url,
            "OPENAI_API_KEY": KEY,
            "OTEL_TRACES_EXPORTER": "zipkin_json",
            "OTEL_EXPORTER_ZIPKIN_ENDPOINT": f"http://{jaeger['collector.zipkin.host-port']}/api/v2/spans",
        }
        roles = [
            stage.spawn(sys.executable, example, role, "r1", **env)
            for role in ("manager", "worker")
        ]
        printed = [role.communicate(timeout=120)[0] for role in roles]
    assert (list(json.loads(printed[0])), printed[1], len(server.requests)) == (["files"], "", 2)
    for service in ("manager", "worker"):
        url = f"http://{jaeger['query.http-server.host-port']}/api/traces?service={service}"
        (trace,) = poll(url, lambda found: found["data"] and len(found["data"][0]["spans"]) >= 11)[
            "data"
        ]
    assert {process["serviceName"] for process in trace["processes"].values()} == {
        "manager",
        "worker",
    }
    ids = {span["spanID"] for span in trace["spans"]}
    orphans = [s for s in trace["spans"] if not ids & {r["spanID"] for r in s["references"]}]
    assert [span["operationName"] for span in orphans] == ["invoke_workflow ralph"]
