"""Choreographies on a real nats-server, most with a process for each role."""

import json
import socket
import sys

import nats
import pytest
from jaeger_stage import (
    jaeger,  # noqa: F401
    poll,
)
from nats_stage import BINARY, Performance, Stage, with_a_kill
from paths import ROOT
from protocols import KNOWN, a, outcome
from servers import KEY, OpenAIProtocol, call, completion, script

from combinators.choreography import (
    MemoryTransport,
    NatsTransport,
    TransportError,
    project,
    simulate,
)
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
def test_known_answers_and_simulate_agrees(name, stage):
    case, outcomes = KNOWN[name], Performance(stage, name).outcomes()
    assert outcomes[case.owner.name] == {"value": repr(case.expected)}
    simulated = simulate(case.choreography, case.census, *case.args).wait()
    assert outcomes == {role.name: outcome(result, role.name) for role, result in simulated.items()}


def test_each_function_runs_once_though_the_run_is_replayed(stage):
    run = Performance(stage, "relay")
    first = run.outcomes()
    run.start("d")
    assert run.outcomes() == first
    assert run.effects() == {"add 1": 1, "add 2": 1, "add 4": 1, "add 8": 1}


async def test_the_second_buyer_is_sent_the_price_and_never_the_decision(stage):
    run = Performance(stage, "two buyers")
    assert run.outcomes()["c"] == {}
    async with await nats.connect(stage.url) as client:
        js = client.jetstream()
        stream = await js.stream_info("agent_turn", subjects_filter=f"agent_turn.{run.id}.>")
        messages = [await js.get_last_msg("agent_turn", each) for each in stream.state.subjects]
    mail = [(message.subject.split(".")[2], message.data) for message in messages]
    assert sorted(box for box, data in mail if data.endswith(b"\ntrue")) == ["a", "b"]
    sent = [data for box, data in mail if box == "c" and b'"send"' in data]
    assert [data.partition(b"\n")[2] for data in sent] == [b"120"]


def test_each_has_every_process_at_work_at_once(stage):
    run = Performance(stage, "all hold")
    run.await_holding(4)
    run.cue()
    assert run.outcome("a") == {"value": repr([player.pid for player in stage.players(*"abcd")])}


def test_a_hundred_runs_at_once_share_each_role_s_connection(stage):
    runs = [Performance(stage, f"echo {n}") for n in range(100)]
    for run in runs:
        run.await_holding()
    for run in reversed(runs):
        run.cue()
    for n, run in enumerate(runs):
        assert run.outcomes() == {role: {"value": repr(n)} for role in "ab"}


def test_a_message_written_twice_arrives_once(stage):
    """Two processes play `a`. Each makes a value of its own, and each writes every message."""
    run = Performance(stage, "two messages")
    run.start("a", player="c")
    run.await_holding(2)
    run.cue()
    assert run.outcome("a") == run.outcome("b") == run.outcome("c")
    assert run.outcome("b")["value"] in [repr((p.pid, "second")) for p in stage.players("a", "c")]


def assert_peers_blame_b(run, cause):
    for ending in map(run.outcome, "acd"):
        assert ending["error"].startswith(f"PeerFailed: b {cause}")
        assert ending["role"] == "b"


def test_a_message_that_fails_its_schema_is_named(stage):
    run = Performance(stage, "misread")
    assert run.outcome("b")["error"].startswith(
        "ProtocolError: What a sends at step 4 is not a valid int"
    )
    assert_peers_blame_b(run, "raised ProtocolError")


def test_peers_name_a_role_that_raises_and_the_same_id_resumes(stage):
    run = Performance(stage, "b raises")
    assert_peers_blame_b(run, "raised KeyError")
    assert run.outcome("b")["error"] == "KeyError: 'private detail'"
    run.start("b", name="b holds")
    assert "another choreography, census or arguments" in run.outcome("b")["error"]
    run.cue()
    for role in "abcd":
        run.start(role)
    assert run.outcomes() == {role: {"value": "'done'"} for role in "abcd"}


def test_peers_name_a_cancelled_role(stage):
    run = Performance(stage, "b holds")
    run.await_holding()
    stage.cancel("b")
    assert_peers_blame_b(run, "was cancelled")


def test_peers_wait_for_a_slow_role_and_name_a_dead_one(stage):
    dead = Performance(stage, "b holds", deadline=5, b="doomed")
    slow = Performance(stage, "b holds", deadline=5)
    dead.await_holding()
    slow.await_holding()
    stage.kill("doomed")
    slow.await_deadline("a")
    slow.cue()
    assert slow.outcomes() == {role: {"value": "'done'"} for role in "abcd"}
    assert_peers_blame_b(dead, "fell silent")


@pytest.mark.parametrize(("seed", "victim"), [(0, "a"), (1, "b"), (2, "server")])
def test_a_kill_and_restart_repeats_at_most_one_step(stage, seed, victim):
    outcomes, repeated = with_a_kill(stage, seed, victim)
    assert outcomes == {role: {"value": "30"} for role in "ab"}
    assert repeated <= (victim != "server")


async def test_finished_runs_are_purged_and_unfinished_ones_kept(stage):
    for run_id in ("old", "new"):
        async with NatsTransport(stage.url, stream="brief", keep_finished=0) as transport:
            await transport.put("unfinished", "a", "1", b"mail")
            await project(lambda c: a.run(c, int), a, me=a, transport=transport, run_id=run_id)
            kept = [bool(await transport.status(run, "a")) for run in ("old", "new")]
            assert await transport.get("unfinished", "a", "1") == b"mail"
    assert kept == [False, True]


async def test_format_1_subjects_are_read_on_a_client_that_stays_open(stage):
    async with await nats.connect(stage.url) as client:
        async with NatsTransport(client) as transport:
            sha256_of_1 = "6b86b273ff34fce19d6b804eff5a3f5747ada4eaa22f1d49c01e52ddb7875b4b"
            await client.jetstream().publish(f"agent_turn.stored.a.{sha256_of_1}", b"mail")
            assert await transport.get("stored", "a", "1") == b"mail"
        assert client.is_connected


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
    example = ROOT / "examples" / "ralph.py"
    states = [{"files": {"add.py": [line]}} for line in ("first draft", "second draft")]
    replies = (completion(call("deliver_work_state", state)) for state in states)
    with OpenAIProtocol(script(*replies)) as server:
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
    assert (json.loads(printed[0]), printed[1]) == (states[-1], "")
    first, second = (request["messages"] for request in server.requests)
    assert [message["role"] for message in first + second] == ["system", "user"] * 2
    assert "first draft" in second[-1]["content"]

    def is_one_whole_trace(found):
        """Jaeger stores spans one by one, so an early answer may lack some."""
        spans = [span for trace in found["data"] for span in trace["spans"]]
        ids = {span["spanID"] for span in spans}
        roots = [s for s in spans if not ids & {r["spanID"] for r in s["references"]}]
        return len(spans) >= 11 and [s["operationName"] for s in roots] == ["invoke_workflow ralph"]

    url = f"http://{jaeger['query.http-server.host-port']}/api/traces?service=worker"
    (trace,) = poll(url, is_one_whole_trace)["data"]
    services = {process["serviceName"] for process in trace["processes"].values()}
    assert services == {"manager", "worker"}


async def test_runs_finish_and_are_purged_on_a_stream_of_the_users_own(stage):
    async with await nats.connect(stage.url) as client:
        await client.jetstream().add_stream(name="own", subjects=["own.>"], allow_direct=False)
        for run_id in ("old", "new"):
            async with NatsTransport(client, stream="own", keep_finished=0, patience=0) as mail:
                await mail.put(run_id, "a", "1", b"mail")
                await mail.finish(run_id)
                kept = [await mail.get(run, "a", "1") for run in ("old", "new")]
    assert kept == [None, b"mail"]


@pytest.mark.parametrize("rival", [b"theirs", None], ids=["it wins", "it fails"])
async def test_a_write_waits_for_a_rival_that_a_replicated_stream_has_not_settled(stage, rival):
    async with NatsTransport(stage.url) as transport:
        publish = transport._js.publish

        async def contended(subject, data, headers):
            transport._js.publish = publish
            if rival:
                await publish(subject, rival)
            raise nats.js.errors.BadRequestError(code=400, err_code=10164)

        transport._js.publish = contended
        assert await transport.put(f"race-{bool(rival)}", "a", "1", b"ours") == (rival or b"ours")
