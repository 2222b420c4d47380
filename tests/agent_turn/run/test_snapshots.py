"""`run.snapshots()`, read directly and as server-sent events behind a real server."""

import asyncio
import dataclasses
import gc
import json
import math
import socket
import threading

import aiohttp
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from agent_turn import Snapshot, Turn, Usage, workflow
from agent_turn.extend import progress
from agent_turn.testing import FunctionModel
from combinators import fold


def gated(calls=1):
    """A run that counts one call, waits until the gate is set, and then counts `calls` more."""
    gate = threading.Event()

    async def body():
        progress().advance(done=1, total=1 + calls)
        try:
            await asyncio.to_thread(gate.wait)
        finally:
            gate.set()
        for _ in range(calls):
            progress().advance(done=1)
        return "value"

    return workflow("gated", body), gate


def listeners(run):
    return len(run._progress._listeners)


async def test_it_starts_the_run_and_ends_with_its_final_state():
    async def join(a, b):
        await asyncio.sleep(0)
        return a + b

    run = fold(list("abcdefgh"), join)
    seen = [snapshot async for snapshot in run.snapshots()]
    numbers = [snapshot.seq for snapshot in seen]
    assert numbers == sorted(set(numbers))
    assert any(0 < snapshot.done < 7 for snapshot in seen)
    assert (seen[-1].status, seen[-1].done) == ("succeeded", 7)
    assert await run == "abcdefgh"
    assert [snapshot async for snapshot in run.snapshots()] == [seen[-1]]


async def test_a_slow_reader_gets_only_the_latest_and_is_not_listening_meanwhile():
    run, gate = gated(calls=1000)
    reader = run.snapshots()
    while not (await anext(reader)).done:
        pass
    assert listeners(run) == 0
    gate.set()
    await run
    assert [(snapshot.status, snapshot.done) async for snapshot in reader] == [("succeeded", 1001)]


async def test_a_failure_is_a_status_and_is_raised_by_the_run_or_else_logged(caplog):
    async def fail():
        raise ValueError("no")

    run = workflow("awaited", fail)
    assert [snapshot.status async for snapshot in run.snapshots()][-1] == "failed"
    with pytest.raises(ValueError, match="no"):
        await run
    async for _ in workflow("forgotten", fail).snapshots():
        pass
    await asyncio.sleep(0)
    gc.collect()
    assert "<Run forgotten failed> was never awaited." in caplog.messages


async def test_a_cancellation_ends_the_snapshots():
    run, _ = gated()
    async for snapshot in run.snapshots():
        if snapshot.done:
            await run.cancel()
    assert snapshot.status == "cancelled"


async def test_a_reader_that_is_cancelled_leaves_no_listener_and_the_run_goes_on():
    run, gate = gated()
    reader = run.snapshots()
    while not (await anext(reader)).done:
        pass
    waiting = asyncio.ensure_future(anext(reader))
    await asyncio.sleep(0)
    assert listeners(run) == 1
    waiting.cancel()
    await asyncio.wait([waiting])
    assert listeners(run) == 0
    gate.set()
    assert await run == "value"


async def test_readers_on_other_loops_follow_one_run():
    run, gate = gated(calls=1000)
    all_reading = threading.Barrier(3, action=gate.set)

    async def read():
        reader = run.snapshots()
        await anext(reader)
        all_reading.wait()
        return [snapshot async for snapshot in reader][-1]

    run.start()
    last = await asyncio.gather(*(asyncio.to_thread(asyncio.run, read()) for _ in range(3)))
    assert last == [run.snapshot()] * 3
    assert (last[0].status, listeners(run)) == ("succeeded", 0)


async def test_a_streamed_answer_shows_in_the_snapshots_and_stays_out_of_their_json():
    model = FunctionModel(lambda request: "a private answer, in many pieces")
    run = Turn(str, str, instructions="Answer.", model=model, stream=True)("a")
    seen = [snapshot async for snapshot in run.snapshots()]
    assert len({snapshot.partial for snapshot in seen}) > 2
    assert not any("private" in snapshot.to_json() for snapshot in seen)


def test_the_json_is_one_valid_line_with_every_other_field():
    snapshot = Snapshot(usage=Usage(2, cost=math.nan), waiting_for=("a\r\n\nb",), partial=object())
    data = json.loads(text := snapshot.to_json())
    assert text.splitlines() == [text]
    assert data.keys() == {field.name for field in dataclasses.fields(Snapshot)} - {"partial"}
    assert data["usage"] == dataclasses.asdict(Usage(2, cost=None))
    assert data["waiting_for"] == ["a\r\n\nb"]


@pytest.fixture
async def events():
    """`await events(body)` is the response of a server that streams what `body` yields."""
    bodies = []

    async def handler(request):
        return StreamingResponse(bodies.pop(), media_type="text/event-stream")

    app = Starlette(routes=[Route("/", handler)])
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/"
        serving = asyncio.create_task(asyncio.to_thread(server.run, [listening]))
        async with aiohttp.ClientSession() as client:
            yield lambda body: bodies.append(body) or client.get(url)
        server.should_exit = True
        await serving


async def next_event(response):
    return json.loads((await response.content.readuntil(b"\n\n")).removeprefix(b"data: "))


async def test_a_client_gets_events_while_the_run_goes_on_and_then_the_final_state(events):
    run, gate = gated()
    response = await events(f"data: {now.to_json()}\n\n" async for now in run.snapshots())
    while not (event := await next_event(response))["done"]:
        pass
    assert event["status"] == "running"
    gate.set()
    while (event := await next_event(response))["status"] == "running":
        pass
    assert (event["status"], event["done"], event["total"]) == ("succeeded", 2, 2)
    assert await response.read() == b""


@pytest.mark.parametrize("status", ["succeeded", "cancelled"])
async def test_a_client_that_disconnects_stops_the_run_only_if_the_handler_says_so(events, status):
    (run, gate), left = gated(), threading.Event()

    async def body():
        try:
            async for snapshot in run.snapshots():
                yield f"data: {snapshot.to_json()}\n\n"
        finally:
            left.set()
            if status == "cancelled":
                await run.cancel()

    response = await events(body())
    while not (await next_event(response))["done"]:
        pass
    response.close()
    assert await asyncio.to_thread(left.wait, 30)
    assert listeners(run) == 0
    if status == "succeeded":
        gate.set()
    assert (await run.result()).telemetry.status == status
