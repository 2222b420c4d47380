"""A model that goes away in the middle of a job, on a virtual clock."""

import asyncio
import random
import signal
import threading

import pytest
from clock import in_virtual_time, now
from servers import KEY, OpenAIProtocol

from agent_turn import OpenAIServer, ProviderError, Turn, scope, workflow
from agent_turn._run import outage
from agent_turn._run.outage import PATIENCE
from agent_turn.testing import FunctionModel
from combinators import fold, pmap

echo = Turn(str, str, instructions="Echo.")
join = Turn(tuple[str, str], str, instructions="Join.")


class Failing(FunctionModel):
    """Joins its input in a second. After `after` answers, it fails for `seconds`."""

    def __init__(self, after, seconds, status=503, retry_after=None):
        super().__init__(self.respond)
        self.after, self.seconds, self.status, self.retry_after = (
            after,
            seconds,
            status,
            retry_after,
        )
        self.answers, self.began, self.refused = 0, None, []

    async def respond(self, request):
        if self.began is None and self.answers >= self.after:
            self.began = now()
        if self.began is not None and now() < self.began + self.seconds:
            self.refused.append(now())
            await asyncio.sleep(0.05)
            raise ProviderError(
                "down", status=self.status, transient=True, retry_after=self.retry_after
            )
        self.answers += 1
        return await asyncio.sleep(1, "".join(request.input))


def spelled(words):
    return fold(words, lambda a, b: join((a, b)), leaf=echo)


@pytest.fixture(autouse=True, scope="module")
def _imports_are_done():
    """An import runs in a thread, which the virtual clock would not wait for."""
    Turn(str, str, instructions="Warm up.", model=FunctionModel(lambda request: ""))("").wait()


@pytest.mark.parametrize(("status", "retry_after"), [(503, None), (429, 2), (None, None)])
def test_a_two_minute_outage_is_waited_out_with_few_requests(status, retry_after):
    words, model = [f"{n} " for n in range(1001)], Failing(1000, 120, status, retry_after)
    with scope(model=model):
        assert in_virtual_time(spelled(words)) == "".join(words)
    assert model.answers == 2001
    assert 16 < len(model.refused) < 100


def test_requests_that_were_queued_for_a_slot_are_held_back_too():
    model = Failing(100, 120)
    with scope(model=model):
        rows = in_virtual_time(pmap([["a"] * 16] * 16, spelled))
    assert rows == ["a" * 16] * 16
    assert len(model.refused) < 100


def test_the_last_merge_waits_alone_and_the_snapshot_says_so():
    shown = []
    with scope(model=Failing(6, 300, status=500)):
        run = spelled(list("abcd"))
    run.subscribe(lambda snapshot: shown.append(snapshot.waiting_for))
    assert in_virtual_time(run) == "abcd"
    assert (set(shown), shown[-1]) == ({(), ("function",)}, ())


@pytest.mark.parametrize("status", [500, 503])
def test_the_wait_has_an_end(status):
    model = Failing(20, 10**6, status)
    with scope(model=model), pytest.raises(ProviderError, match="down"):
        in_virtual_time(spelled(["a"] * 100))
    assert PATIENCE <= model.refused[-1] - model.began < PATIENCE + 120


def test_a_lone_turn_a_wrong_address_and_given_retries_do_not_wait():
    def check(text, answer):
        raise ValueError("again")

    hasty = Turn(str, str, instructions="Echo.", retries=4)
    for after, start in [
        (1, lambda: Turn(str, str, instructions="Echo.", validate=check)("a")),
        (0, lambda: pmap(["a"], echo)),
        (1, lambda: pmap(["a", "b"], hasty)),
    ]:
        model = Failing(after, 120)
        with scope(model=model), pytest.raises(ProviderError):
            in_virtual_time(start())
        assert len(model.refused) == 5


@pytest.mark.parametrize("after", [300, 0])
def test_one_item_that_breaks_the_server_is_no_outage(after):
    tries = []

    async def respond(request):
        if request.input == "bad":
            tries.append(now())
            raise ProviderError("crashed", status=500, transient=True)
        return await asyncio.sleep(1, request.input)

    with scope(model=FunctionModel(respond)):
        run = fold(["a"] * 20 + ["bad"] + ["a"] * after, max, leaf=echo, on_error="skip")
    assert list(in_virtual_time(run.result()).missing) == [20]
    assert len(tries) == 5


def test_a_trivial_request_is_counted_and_holds_nothing_of_the_turn(tmp_path):
    def respond(request):
        if request.input == "bad":
            raise ProviderError("crashed", status=500, transient=True)
        return {"a": "A"}[request.input]

    with scope(model=(model := FunctionModel(respond)), cache=tmp_path / "c.db", concurrency=1):
        result = in_virtual_time(pmap(["a", "bad"], echo, on_error="skip").result())
    assert str(result.missing[1]) == "crashed"
    assert [request.input for request in model.requests] == ["a", *["bad"] * 5, "ping"]
    assert "Echo" not in str(model.requests[-1].messages)
    assert result.telemetry.usage.requests == 7


@pytest.mark.parametrize("status", [429, 503, 529])
def test_a_busy_server_that_refuses_half_of_all_requests_loses_nothing(status):
    rng = random.Random(0)

    async def respond(request):
        if rng.random() < 0.5 and now() > 2:
            raise ProviderError("slow down", status=status, transient=True)
        return await asyncio.sleep(1, request.input)

    with scope(model=FunctionModel(respond)):
        assert in_virtual_time(pmap(["a"] * 500, echo)) == ["a"] * 500


def test_another_model_goes_on_meanwhile():
    down, up = Failing(1, 120), Failing(10**6, 0)
    up.name = "other"

    async def both(model):
        await pmap(["a"] * 40, Turn(str, str, instructions="Echo.", model=model))
        return now()

    slow, quick = in_virtual_time(pmap([down, up], both))
    assert quick < 10 < 120 < slow


def test_an_answer_from_one_port_does_not_excuse_a_wrong_one(monkeypatch):
    monkeypatch.setattr(outage, "FIRST_PAUSE", 0)

    async def both():
        for each in (server, closed):
            model = OpenAIServer("model", base_url=each.url, api_key=KEY)
            await Turn(str, str, instructions="Echo.", model=model)("a")

    with OpenAIProtocol() as server:
        with OpenAIProtocol() as closed:
            pass
        with pytest.raises(ProviderError, match="cannot reach") as caught:
            workflow("both", both).wait()
    assert caught.value.telemetry.usage.requests == 1 + 5


def test_ctrl_c_ends_the_wait():
    interrupted = []

    def respond(request):
        if request.input == "b":
            raise ProviderError("down", status=503, transient=True, retry_after=200)
        return ""

    def interrupt(snapshot):
        if snapshot.waiting_for and not interrupted:
            interrupted.append(True)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with scope(model=FunctionModel(respond), concurrency=1):
        run = pmap(["a", "b"], echo, on_event=interrupt)
    with pytest.raises(KeyboardInterrupt):
        run.wait()
    assert (run.snapshot().status, run.snapshot().usage.requests) == ("cancelled", 2)


def test_answers_that_were_under_way_when_an_outage_began_do_not_hide_it():
    async def respond(request):
        if 0.5 < now() < 100:
            raise ProviderError("down", status=500, transient=True)
        return await asyncio.sleep(1.1 if request.input == "slow" else 1, request.input)

    items = ["slow"] + ["quick"] * 8
    with scope(model=FunctionModel(respond), concurrency=5):
        assert in_virtual_time(pmap(items, echo)) == items
