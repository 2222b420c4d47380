"""Folds on a real PostgreSQL, with two worker processes and a loopback model server."""

import asyncio
import hashlib
import json
import subprocess
import sys
import uuid
from pathlib import Path

import psycopg
import pytest
from cluster_jobs import Report, bracket, read, spell, tickets
from cluster_stage import INITDB, JOBS, Workers, postgres
from hypothesis import given
from hypothesis import strategies as st
from nats_stage import eventually
from servers import OpenAIProtocol, failure
from test_jaeger import jaeger, poll  # noqa: F401

from agent_turn import InputError, LimitExceeded, ProviderError, Turn, UsageError, scope
from agent_turn.testing import RandomModel
from combinators import _tree, cluster, fold
from combinators._folding import Folding
from combinators._steps import Merge
from combinators.cluster import Cluster, WorkerError
from combinators.cluster._messages import Outcome, Unit
from combinators.cluster._submission import Submission
from combinators.cluster._units import Piece, cut

sys.path.append(str(Path(__file__).parent.parent / "benchmarks"))
from resilience import faithful

pytestmark = pytest.mark.skipif(not INITDB, reason="PostgreSQL is not installed")
FLAGS = "--deadline", "3", "--concurrency", "4", "--prices", "1,1"


@pytest.fixture(scope="module")
def url():
    with postgres() as url:
        yield url


@pytest.fixture(scope="module")
def running(url):
    with OpenAIProtocol() as server, Workers(url, server.url, *FLAGS) as workers:
        workers.start(2)
        yield server, workers


@pytest.fixture
def server(running):
    server, _ = running
    server.requests.clear()
    server.inside, server.peak, server.pause = 0, 0, 0.01

    async def respond(body):
        server.inside += 1
        server.peak = max(server.peak, server.inside)
        try:
            return await asyncio.sleep(server.pause, faithful(body))
        finally:
            server.inside -= 1

    server.respond = respond
    return server


def on_cluster(url, count, run_id=None, **options):
    on = Cluster(url, run_id=run_id, unit=8)
    return fold(tickets(count), f"{JOBS}:Report", leaf=f"{JOBS}:read", on=on, **options)


def on_one_machine(server, count):
    with scope(model=server.model(prices=(1, 1))):
        return fold(tickets(count), Report, leaf=read)


def repeats(server):
    return len(server.requests) - len(set(map(json.dumps, server.requests)))


def sql(url, statement):
    with psycopg.connect(url) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@given(st.integers(1, 200), st.sampled_from(["balanced", "stable", "left"]), st.integers(2, 20))
def test_units_are_the_whole_tree_in_bounded_pieces(count, shape, size):
    def flattened(piece):
        assert sum(not isinstance(step, _tree.Node) for step in piece.steps) <= 3 * size
        return [
            s
            for step in piece.steps
            for s in (flattened(step) if isinstance(step, Piece) else [step])
        ]

    tree = _tree.build(range(count), shape, 3)
    assert flattened(cut(tree, size)) == list(_tree.bottom_up(tree))


async def test_the_value_and_the_usage_equal_those_of_one_machine(url, server):
    run = on_cluster(url, 70)
    there, here = await run.result(), await on_one_machine(server, 70).result()
    assert there.value == here.value
    for seen in (there.telemetry, here.telemetry):
        assert (seen.done, seen.total, seen.depth, seen.usage.requests) == (82, 82, 4, 82)
    assert there.telemetry.usage.input_tokens == here.telemetry.usage.input_tokens
    assert there.telemetry.usage.cost == pytest.approx(here.telemetry.usage.cost)
    assert sql(url, "SELECT count(*) FROM dbos.workflow_status") == [(0,)]


@pytest.mark.parametrize("shape", ["balanced", "stable", "left"])
async def test_the_tree_is_the_same_and_skipped_items_are_named(url, server, shape):
    options = {"shape": shape, "fan_in": 3, "on_error": "skip"}
    here = await fold(range(30), bracket, leaf=spell, **options).result()
    run = fold(
        range(30), f"{JOBS}:bracket", leaf=f"{JOBS}:spell", on=Cluster(url, unit=8), **options
    )
    there = await run.result()
    assert (there.value, list(there.missing)) == (here.value, [7, 17, 27])
    assert (there.telemetry.done, there.telemetry.total) == (here.telemetry.done,) * 2


async def test_items_that_are_no_parts_are_skipped_without_a_leaf(url, server):
    parts = [{"ids": [n], "total": 1, "text": ""} for n in range(2)]
    run = fold([parts[0], None, parts[1]], f"{JOBS}:Report", on=Cluster(url), on_error="skip")
    result = await run.result()
    assert (result.value.ids, list(result.missing)) == ([0, 1], [1])


async def test_a_run_outlasts_the_loss_of_every_connection(url, server):
    server.pause = 0.1
    run = on_cluster(url, 64).start()
    await asyncio.to_thread(eventually, lambda: len(server.requests) > 10)
    others = "pid <> pg_backend_pid() AND datname = current_database()"
    sql(url, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
    assert (await run).ids == list(range(64))


async def test_errors_come_back_with_their_class_and_notes(url, server):
    with pytest.raises(WorkerError, match=r"(?s)ZeroDivisionError.*item 7"):
        await fold(range(9), f"{JOBS}:bracket", leaf=f"{JOBS}:spell", on=Cluster(url))
    server.respond = lambda body: failure(401, "Bad key")
    with pytest.raises(ProviderError) as caught:
        await on_cluster(url, 9, on_error="skip")
    assert caught.value.status == 401


async def test_limits_hold_over_all_workers_and_a_larger_budget_resumes(url, server):
    run_id = uuid.uuid4().hex
    with scope(max_requests=30, concurrency=3):
        with pytest.raises(LimitExceeded, match="max_requests"):
            await on_cluster(url, 64, run_id)
        with pytest.raises(LimitExceeded):  # The block's own budget was charged too.
            await Turn(str, str, instructions="Echo.", model=RandomModel())("")
    assert len(server.requests) <= 30
    assert server.peak <= 3
    assert (await on_cluster(url, 64, run_id)).ids == list(range(64))
    assert repeats(server) == 0
    with pytest.raises(UsageError, match="other items"):
        await on_cluster(url, 65, run_id)
    assert sql(url, "SELECT DISTINCT serialization FROM dbos.workflow_status") == [
        ("agent_turn_json",)
    ]
    Cluster(url, run_id=run_id).purge()
    assert sql(url, "SELECT count(*) FROM agent_turn.replies") == [(0,)]


async def test_a_cost_budget_holds_over_all_workers(url, server):
    with scope(max_cost=0.012), pytest.raises(LimitExceeded, match="max_cost") as caught:
        await on_cluster(url, 200)
    assert 0 < caught.value.telemetry.usage.cost <= 0.012
    assert caught.value.telemetry.usage.requests == len(server.requests)


async def test_a_rate_holds_over_all_workers_and_cancel_reaches_them(url, server):
    server.pause = 600
    with scope(rpm=6):
        run = on_cluster(url, 200).start()
    await asyncio.to_thread(eventually, lambda: server.inside >= 6)
    await asyncio.sleep(0.5)
    await run.cancel()
    await asyncio.to_thread(eventually, lambda: not server.inside)
    assert len(server.requests) == run.snapshot().usage.requests == 6


@pytest.mark.parametrize("victims", [1, 2])
async def test_killed_workers_repeat_only_their_requests_in_flight(url, server, running, victims):
    _, workers = running
    server.pause = 0.1
    run = on_cluster(url, 100).start()
    await asyncio.to_thread(eventually, lambda: len(server.requests) > 30)
    for _ in range(victims):
        workers.kill()
    if victims == 1:
        await run  # The other one finishes it.
    await asyncio.to_thread(workers.start, victims)
    value = await run
    assert repeats(server) <= 4 * victims
    server.pause = 0
    assert value == await on_one_machine(server, 100)


def test_a_killed_coordinator_reattaches_and_nothing_repeats(url, server):
    server.pause = 0.05
    command = [sys.executable, JOBS, url, uuid.uuid4().hex, "100"]
    with subprocess.Popen(command) as first:
        eventually(lambda: len(server.requests) > 30)
        first.kill()
    value = Report.model_validate_json(subprocess.check_output(command, timeout=120))
    assert repeats(server) == 0
    assert value == on_one_machine(server, 100).wait()


async def test_workers_with_other_code_or_another_model_refuse(url, server, tmp_path):
    with scope(model="openai/other"), pytest.raises(UsageError, match="--model"):
        await on_cluster(url, 2)
    warm = server.model(temperature=0.25)
    with scope(model=warm), pytest.raises(UsageError, match="other settings"):
        await on_cluster(url, 2)
    with scope(cache=tmp_path / "cache.db"), pytest.raises(UsageError, match="cache"):
        on_cluster(url, 2)
    named = Cluster(url, run_id="edited")
    assert await fold(["a", "b"], f"{JOBS}:bracket", on=named) == "(a b)"
    edited = tmp_path / Path(JOBS).name
    edited.write_text(f"{Path(JOBS).read_text()}\n# edited\n")
    with pytest.raises(UsageError, match="same file"):
        await fold(["a", "b"], f"{edited}:bracket", on=named)  # And not the stored value.


async def test_what_cannot_run_is_refused(url, tmp_path):
    with pytest.raises(UsageError, match="by name"):
        fold(["a"], bracket, on=Cluster(url))
    with pytest.raises(UsageError, match="on="):
        fold(["a"], f"{JOBS}:bracket")
    with pytest.raises(UsageError, match="patience"):
        Cluster(url, patience=-1)
    with pytest.raises(InputError, match="Item 1"):
        fold([1, {2}], f"{JOBS}:bracket", leaf=f"{JOBS}:spell", on=Cluster(url))
    with pytest.raises(UsageError, match="postgresql://"):
        Cluster("sqlite:///runs.db")
    (unserved := tmp_path / "unserved.py").write_text("def add(a, b) -> int: return a + b")
    with pytest.raises(UsageError, match="No worker"):
        await fold([1, 2], f"{unserved}:add", on=Cluster(url, patience=0))
    with pytest.raises(UsageError, match="cannot be used"):
        await fold([1, 2], f"{unserved}:add", on=Cluster(f"{url}_missing"))
    sql(url, "UPDATE agent_turn.format SET version = 2")
    with pytest.raises(UsageError, match="format 2"):
        await fold([1, 2], f"{unserved}:add", on=Cluster(url))
    sql(url, "UPDATE agent_turn.format SET version = 1")


def test_the_run_is_one_trace(url, server, jaeger):  # noqa: F811
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE traced")
    traced = f"{url.rpartition('/')[0]}/traced"
    env = {
        "OTEL_TRACES_EXPORTER": "zipkin_json",
        "OTEL_EXPORTER_ZIPKIN_ENDPOINT": f"http://{jaeger['collector.zipkin.host-port']}/api/v2/spans",
        "OTEL_BSP_SCHEDULE_DELAY": "100",
    }
    with Workers(traced, server.url, **env) as workers:
        workers.start()
        subprocess.check_output(
            [sys.executable, JOBS, traced, "r", "16"], env=workers.env, timeout=120
        )
        (trace,) = poll(
            f"http://{jaeger['query.http-server.host-port']}/api/traces?service=agent-turn",
            lambda found: sum(len(trace["spans"]) for trace in found["data"]) >= 1 + 3 + 2 * 19,
        )["data"]
    ids = {span["spanID"] for span in trace["spans"]}
    orphans = [s for s in trace["spans"] if not ids & {r["spanID"] for r in s["references"]}]
    assert [span["operationName"] for span in orphans] == ["invoke_workflow Report"]


def test_format_1_is_unchanged():
    """Fails if the tables, the fingerprint or the messages change: stored runs would be lost."""
    stored = json.loads((Path(__file__).parent / "formats" / "cluster_1.json").read_text())
    schema = (Path(cluster.__file__).parent / "schema.sql").read_bytes()
    assert hashlib.sha256(schema).hexdigest() == stored["schema"]
    assert Unit.model_validate(stored["unit"]).model_dump() == stored["unit"]
    assert Outcome.model_validate(stored["outcome"]).model_dump(mode="json") == stored["outcome"]
    folding = Folding(["a", "b"], Merge(bracket), None)
    assert Submission(folding, f"{JOBS}:bracket", None, "", 64).fingerprint == stored["fingerprint"]
