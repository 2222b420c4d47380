import asyncio
import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from clock import in_virtual_time

from agent_turn import ProviderError, RunCancelled, Turn, UsageError, scope, workflow
from agent_turn.testing import FunctionModel
from combinators import fold

echo = Turn(str, str, instructions="Echo.")


class Crowd(FunctionModel):
    """Echoes after a pause, and remembers how many requests were in flight at most."""

    def __init__(self, pause=0.001):
        super().__init__(self.respond)
        self.pause, self.inside, self.peak = pause, set(), 0

    async def respond(self, request):
        self.inside.add(id(request))
        self.peak = max(self.peak, len(self.inside))
        try:
            await asyncio.sleep(self.pause)
        finally:
            self.inside.remove(id(request))
        return request.input


def answer(value=42):
    return workflow("answer", lambda: asyncio.sleep(0, value))


def forever(log):
    async def body():
        try:
            log.append("began")
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.001)
            log.append("ended")

    return workflow("forever", body)


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.001)


async def test_every_way_to_await_shares_one_execution():
    model = Crowd()
    with scope(model=model):
        run = echo("hi")
    with scope(model=Crowd()):
        await echo("made later, and run to its end")
    assert run.snapshot().status == "pending"
    tasks = [asyncio.create_task(run), asyncio.create_task(run), asyncio.wait_for(run, 30), run]
    assert await asyncio.gather(*tasks) == ["hi"] * 4
    assert await run == run.wait() == (await run.result()).value == "hi"
    assert len(model.requests) == 1


def test_from_synchronous_code():
    assert asyncio.run(answer()) == answer().wait() == answer().start().wait() == 42


async def test_wait_works_under_a_running_loop_as_in_a_notebook():
    assert answer().wait() == 42


async def test_wait_raises_where_it_would_deadlock():
    run = answer().start()
    with pytest.raises(UsageError, match="await it"):
        run.wait()
    assert await run == 42
    with pytest.raises(UsageError, match="await it"):
        await fold([1, 2], lambda a, b: answer().wait())


@pytest.mark.parametrize("interrupts", [True, False], ids=["as usual", "as Polars sets it"])
def test_ctrl_c_during_wait_cancels_the_run(interrupts, request):
    signal.siginterrupt(signal.SIGINT, interrupts)
    request.addfinalizer(lambda: signal.siginterrupt(signal.SIGINT, True))
    log = []

    async def body():
        child = forever(log).start()
        await until(lambda: log)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await child

    run = workflow("parent", body)
    with pytest.raises(KeyboardInterrupt):
        run.wait()
    assert (log, run.snapshot().status) == (["began", "ended"], "cancelled")


def test_system_exit_reaches_the_caller_and_spares_the_background_loop():
    def leave(a, b):
        raise SystemExit(3)

    with pytest.raises(SystemExit):
        fold([1, 2], leave).wait()
    assert answer().wait() == 42


async def test_cancel_returns_once_everything_has_ended():
    log = []
    run = fold([1, 2], max, leaf=lambda _: forever(log)).start()
    await until(lambda: len(log) == 2)
    await run.cancel()
    assert log.count("ended") == 2
    assert asyncio.all_tasks() == {asyncio.current_task()}
    result = await run.result()
    assert (result.value, result.telemetry.status) == (None, "cancelled")
    with pytest.raises(RunCancelled):
        await run


@pytest.mark.parametrize("steps", range(6))
async def test_cancelling_an_awaiter_at_any_step_cancels_the_run(steps):
    log = []
    run = forever(log)
    task = asyncio.create_task(run)
    for _ in range(steps):
        await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert run.snapshot().status == "cancelled"
    assert log in ([], ["began", "ended"])


async def test_a_child_never_outlives_its_parent():
    log, late = [], []

    async def stray():
        await until(lambda: "ended" in log)
        await answer()

    async def body():
        forever(log).start()
        late.append(asyncio.create_task(stray()))
        await until(lambda: log)

    await workflow("parent", body)
    assert log == ["began", "ended"]
    with pytest.raises(UsageError, match="outlive"):
        await late[0]


async def test_usage_and_progress_roll_up():
    async def recipe():
        return await fold(list("abc"), lambda a, b: echo(a + b), leaf=echo)

    with scope(model=Crowd()):
        result = await workflow("recipe", recipe).result()
    seen = result.telemetry
    assert (result.value, seen.usage.requests) == ("abc", 5)
    assert (seen.done, seen.total, seen.depth) == (5, 5, 3)
    assert seen.usage.input_tokens > 0


async def test_depth_adds_up_children_in_sequence_and_not_those_side_by_side():
    async def inner():
        await echo(await echo("a"))

    async def steps():
        await echo("a")
        await asyncio.gather(echo("b"), workflow("inner", inner), echo("c"))
        await fold(list("abcd"), max)

    with scope(model=Crowd()):
        assert (await workflow("steps", steps).result()).telemetry.depth == 1 + 2 + 2


async def test_listeners_get_a_replay_then_every_snapshot_in_order(caplog):
    seen, early, events = [], [], []
    with scope(model=Crowd()):
        run = fold(list("abc"), max, leaf=echo, on_event=events.append)
    run.subscribe(lambda snapshot: 1 / 0)
    run.subscribe(seen.append)
    run.subscribe(early.append)()
    assert await run == "c"
    assert [snapshot.seq for snapshot in seen] == list(range(len(seen)))
    assert (seen[0].status, seen[-1].status) == ("pending", "succeeded")
    assert seen[-1] == run.snapshot()
    assert (events, early) == (seen, seen[:1])
    assert "ZeroDivisionError" in caplog.text


def test_a_run_that_is_never_started_warns():
    with pytest.warns(RuntimeWarning, match="never started"):
        answer()


async def test_a_failure_that_nobody_awaits_is_logged(caplog):
    run = fold([1, 0], divmod).start()
    await until(lambda: run.snapshot().status == "failed")  # noqa: F821
    del run
    await asyncio.sleep(0)
    gc.collect()
    assert "never awaited" in caplog.text


@pytest.mark.parametrize(
    ("outer", "inner", "peak"), [(None, None, 16), (3, 50, 3), (50, 3, 3), (None, 40, 40)]
)
def test_concurrency_bounds_the_whole_tree_and_only_tightens(outer, inner, peak):
    model = Crowd(pause=1)

    def row(letters):
        return fold(list(letters), max, leaf=echo)

    in_virtual_time(Turn(str, str, instructions="Warm up.", model=model)(""))
    with scope(model=model, concurrency=outer), scope(concurrency=inner):
        assert in_virtual_time(fold(["abcdefgh"] * 8, max, leaf=row)) == "h"
    assert model.peak == peak


def test_limits_hold_across_threads_and_loops():
    model = Crowd()
    with scope(model=model, concurrency=2):
        runs = [fold(list("abcdef"), max, leaf=echo) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(asyncio.run, runs)) == ["f"] * 4
    assert model.peak == 2


async def test_a_run_also_obeys_the_limits_of_where_it_starts():
    model = Crowd()
    with scope(model=model):
        runs = [echo("a") for _ in range(5)]
    with scope(concurrency=1):
        await asyncio.gather(*runs)
    assert model.peak == 1


def test_the_timeout_starts_when_a_slot_is_won():
    hasty = Turn(str, str, instructions="Echo.", timeout=1.5, retries=0)

    def row(letters):
        return fold(list(letters), max, leaf=hasty)

    with scope(model=Crowd(pause=1), concurrency=2):
        assert in_virtual_time(fold(["abcd"] * 4, max, leaf=row)) == "d"
    with scope(model=Crowd(pause=2)), pytest.raises(ProviderError, match=r"within 1\.5 s"):
        in_virtual_time(hasty("a"))
