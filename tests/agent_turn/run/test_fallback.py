"""Models that stand in for each other. Outages run on a virtual clock."""

import asyncio
import json
import math

import pytest
from batch_models import Words, answer_each, items_in, rows, shout, shouted
from clock import in_virtual_time, now
from tool_calls import ask, call

from agent_turn import (
    Cache,
    ContextOverflow,
    Fallback,
    LimitExceeded,
    ProviderError,
    Reply,
    Turn,
    UsageError,
    scope,
)
from agent_turn._run.outage import LONGEST_REST, PATIENCE
from agent_turn.extend import resolve_model
from agent_turn.testing import FunctionModel
from combinators import extractor, fold, pmap

echo = Turn(str, str, instructions="Echo.")
join = Turn(tuple[str, str], str, instructions="Join.")
ALWAYS = (0, math.inf)


def outage(status=503, **more):
    return lambda: ProviderError("down", status=status, transient=True, **more)


def spent():
    return ProviderError("no credit", status=402, fatal=True)


def overflow():
    return ContextOverflow("too long")


def joined(request):
    return "".join(request.input)


class Server(FunctionModel):
    """Answers in a second, but between the two times of `down` it raises `error()`."""

    def __init__(self, name, down=(0, 0), error=None, *, answer=joined, dollars=0.0, hangs=False):
        super().__init__(self.respond)
        self.name, self.down, self.error = name, down, error or outage()
        self.answer, self.dollars, self.hangs = answer, dollars, hangs
        self.answered, self.refused = [], []

    def identity(self):
        return self.name

    def price(self, input_tokens, output_tokens):
        return self.dollars

    async def respond(self, request):
        if self.down[0] <= now() < self.down[1]:
            self.refused.append(now())
            await asyncio.sleep(10**6 if self.hangs else 0.05)
            raise self.error()
        answer = self.answer(request)
        self.answered.append(now())
        return await asyncio.sleep(1, answer)


def spelled(words):
    return fold(words, lambda a, b: join((a, b)), leaf=echo)


def finished(run):
    """The last snapshot of a run that never showed a wait."""
    shown = set()
    run.subscribe(lambda snapshot: shown.update(snapshot.waiting_for))
    in_virtual_time(run)
    assert not shown
    return run.snapshot()


def test_the_second_model_gets_nothing_while_the_first_answers():
    a, b = Server("a"), Server("b")
    with scope(model=Fallback(a, b)):
        assert in_virtual_time(spelled(list("abcd"))) == "abcd"
    assert (len(a.answered), b.requests) == (7, [])


@pytest.mark.parametrize("error", [outage(), outage(None), outage(429, retry_after=2), spent])
@pytest.mark.parametrize("begins", [0, 10])
def test_a_model_that_is_down_is_left_alone_and_the_run_does_not_wait(error, begins, caplog):
    words = [f"{n} " for n in range(500)]
    a, b = Server("a", (begins, math.inf), error), Server("b")
    with scope(model=Fallback(a, b)):
        run = spelled(words)
    finished(run)
    assert run.wait() == "".join(words)
    assert len(a.answered) + len(b.answered) == 999
    assert len(a.refused) < 30
    assert b.answered[-1] < 999 / 16 + 12
    assert [record.args[0] for record in caplog.records] == ["a"]


@pytest.mark.parametrize("error", [outage(), spent])
def test_the_first_model_takes_over_again_when_it_is_back(error):
    a, b = Server("a", (5, 30), error), Server("b")
    with scope(model=Fallback(a, b), concurrency=2):
        finished(pmap(["x"] * 400, echo))
    assert 30 < b.answered[-1] < 30 + LONGEST_REST < a.answered[-1]


def test_a_long_retry_after_is_obeyed_and_holds_up_nobody():
    a, b = Server("a", (0, 1), outage(429, retry_after=60)), Server("b")
    with scope(model=Fallback(a, b), concurrency=1):
        finished(pmap(["x"] * 100, echo))
    assert (len(a.refused), len(b.answered)) == (1, 60)
    assert 60 <= a.answered[0] < 62


def test_a_server_that_hangs_gets_one_probe_at_a_time():
    a, b = Server("a", ALWAYS, hangs=True), Server("b")
    with scope(model=Fallback(a, b), concurrency=5):
        finished(pmap(["x"] * 1000, echo))
    first, second = (time for time in a.refused if time > 300.5)
    assert second - first >= 300


def test_requests_that_were_queued_for_a_slot_move_on_unsent():
    a, b = Server("a", (3, math.inf)), Server("b")
    with scope(model=Fallback(a, b)):
        finished(pmap([["a"] * 16] * 16, spelled))
    assert len(a.refused) < 30


@pytest.mark.parametrize("status", [500, 503])
@pytest.mark.parametrize("both", [False, True])
def test_a_run_of_bad_items_takes_no_model_out(status, both, caplog):
    def picky(request):
        if request.input == "bad":
            raise outage(status)()
        return request.input

    a, b = Server("a", answer=picky), Server("b", answer=picky if both else joined)
    with scope(model=Fallback(a, b)):
        run = pmap(["x"] * 40 + ["bad"] * 20 + ["x"] * 5, echo, on_error="skip")

    async def timed():
        return await run.result(), now()

    result, seconds = in_virtual_time(timed())
    assert list(result.missing) == (list(range(40, 60)) if both else [])
    assert seconds < 60
    assert not caplog.records


def test_two_accounts_for_one_model_are_told_apart():
    a, b = Server("same", ALWAYS, spent), Server("same")
    with scope(model=Fallback(a, b), concurrency=1):
        finished(pmap(["x"] * 10, echo))
    assert (len(a.refused), len(b.answered)) == (1, 10)


@pytest.mark.parametrize("first", [outage(), outage(None), spent, overflow])
@pytest.mark.parametrize("status", [503, None])
def test_the_run_waits_when_no_model_can_answer(first, status):
    a, b = Server("a", ALWAYS, first), Server("b", (5, 305), outage(status))
    shown = set()
    with scope(model=Fallback(a, b)):
        run = spelled(["x"] * 100)
    run.subscribe(lambda snapshot: shown.update(snapshot.waiting_for))
    assert in_virtual_time(run) == "x" * 100
    assert shown == {"a,b"}
    assert len(b.refused) < 80
    assert min(time for time in b.answered if time >= 305) < 305 + 45


def test_the_last_merge_waits_alone():
    a, b = Server("a", (2, 200), outage(500)), Server("b", ALWAYS, outage(500))
    with scope(model=Fallback(a, b)):
        assert in_virtual_time(spelled(list("abcd"))) == "abcd"


def test_a_prompt_that_only_the_model_that_is_down_can_hold_waits_for_it():
    def short_only(request):
        if len(request.input) > 1:
            raise overflow()
        return request.input

    a, b = Server("a", (3, 100), outage(None)), Server("b", answer=short_only)
    items = ["x"] * 100 + ["long"] + ["x"] * 2000
    with scope(model=Fallback(a, b)):
        assert in_virtual_time(pmap(items, echo)) == items
    assert [request.input for request in b.requests].count("long") == 1


def test_the_wait_has_an_end_and_the_error_gives_each_cause():
    a, b = Server("a", ALWAYS, spent), Server("b", (3, math.inf))
    with scope(model=Fallback(a, b)), pytest.raises(ProviderError) as raised:
        in_virtual_time(spelled(["a"] * 100))
    assert str(raised.value) == "No model answered. (1) no credit (2) down"
    assert raised.value.transient
    assert PATIENCE - 45 <= b.refused[-1] < PATIENCE + 180


@pytest.mark.parametrize(("retries", "each"), [(None, 5), (0, 1), (8, 9)])
def test_a_lone_turn_tries_every_model_in_each_retry(retries, each):
    a, b = Server("a", ALWAYS), Server("b", ALWAYS)
    with pytest.raises(ProviderError, match="No model answered"):
        in_virtual_time(ask(Fallback(a, b), retries=retries))
    assert (len(a.refused), len(b.refused)) == (each, each)


def test_a_job_does_not_wait_for_models_that_never_answered():
    a, b = Server("a", ALWAYS), Server("b", ALWAYS)
    with scope(model=Fallback(a, b)), pytest.raises(ProviderError):
        in_virtual_time(spelled(["a"] * 100))
    assert b.refused[-1] < 60


def test_spent_accounts_stop_even_a_job_that_skips():
    a, b = Server("a", ALWAYS, spent), Server("b", (3, math.inf), spent)
    with scope(model=Fallback(a, b)), pytest.raises(ProviderError) as raised:
        in_virtual_time(pmap(["x"] * 100, echo, on_error="skip"))
    assert raised.value.fatal


def test_an_overflow_moves_on_but_is_no_outage():
    def short_only(request):
        if len(request.input) > 1:
            raise overflow()
        return "a"

    a, b = Server("a", answer=short_only), Server("b", answer=lambda request: "b")
    with scope(model=Fallback(a, b), concurrency=1):
        assert in_virtual_time(pmap(["long"] * 9 + ["x"], echo)) == ["b"] * 9 + ["a"]


def test_a_prompt_that_fits_no_model_is_an_overflow():
    with pytest.raises(ContextOverflow, match=r"no credit.*too long"):
        in_virtual_time(ask(Fallback(Server("a", ALWAYS, spent), Server("b", ALWAYS, overflow))))


def test_a_rejected_request_does_not_move_on():
    a, b = Server("a", ALWAYS, lambda: ProviderError("rejected", status=400)), Server("b")
    with pytest.raises(ProviderError, match=r"^rejected$"):
        in_virtual_time(ask(Fallback(a, b)))
    assert not b.requests


def test_price_and_spans_are_those_of_the_model_that_answered(spans):
    model = Fallback(Server("a", ALWAYS, dollars=1), Server("b", dollars=3))
    assert ask(model).plan().cost == 1
    usage = finished(ask(model)).usage
    assert (usage.requests, usage.cost) == (2, 3)
    named = [(span.name, span.attributes["gen_ai.request.model"]) for span in spans()]
    assert named == [("chat a", "a"), ("chat b", "b"), ("invoke_agent str", "b")]


def test_a_budget_reserves_the_price_of_the_model_that_is_asked():
    a, b = Server("a", (4, math.inf), dollars=1), Server("b", dollars=3)
    with scope(model=Fallback(a, b), max_cost=12, concurrency=1), pytest.raises(LimitExceeded):
        in_virtual_time(pmap(["x"] * 10, echo))
    assert (len(a.answered), len(b.answered)) == (4, 2)


def test_a_budget_refuses_an_unpriced_model_before_it_is_needed():
    a, b = Server("a"), Server("b", dollars=None)
    with scope(max_cost=1), pytest.raises(UsageError, match="the price of b"):
        in_virtual_time(ask(Fallback(a, b)))
    assert not a.requests


def test_a_reply_is_stored_under_the_model_that_gave_it(tmp_path):
    def answers(model, cache=tmp_path / "c.db"):
        with scope(model=model, cache=cache, concurrency=1):
            return in_virtual_time(pmap(list("wxyz"), echo))

    def server(name, *down):
        return Server(name, *down, answer=lambda request: name)

    assert answers(Fallback(server("a", (2, math.inf)), server("b"))) == list("aabb")
    a, b = server("a"), server("b")
    assert answers(Fallback(a, b)) == list("aabb")
    assert answers(Fallback(a, b), Cache(tmp_path / "c.db", mode="replay")) == list("aabb")
    with scope(model=Fallback(a, b), cache=tmp_path / "c.db"):
        assert pmap(list("wxyz"), echo).plan().cached_calls == 4
    assert a.requests == b.requests == []
    assert answers(b) == list("bbbb")
    assert [request.input for request in b.requests] == ["w", "x"]


def test_a_replay_that_misses_asks_no_model(tmp_path):
    a, b = Server("a"), Server("b")
    in_virtual_time(ask(Server("c"), cache=tmp_path / "c.db"))
    with pytest.raises(UsageError, match="Record it again"):
        in_virtual_time(ask(Fallback(a, b), cache=Cache(tmp_path / "c.db", mode="replay")))
    assert a.requests == b.requests == []


def test_equal_requests_in_flight_share_one_reply(tmp_path):
    a, b = Server("a", ALWAYS), Server("b")
    with scope(model=Fallback(a, b), cache=tmp_path / "c.db"):
        assert in_virtual_time(pmap(["x"] * 16, echo)) == ["x"] * 16
    assert len(b.requests) == 1


def test_a_plan_follows_a_re_ask_that_changed_models(tmp_path):
    model = Fallback(Server("a", (1, math.inf), answer=lambda request: 42), Server("b"))
    with scope(cache=tmp_path / "c.db"):
        assert in_virtual_time(ask(model)) == "task"
        assert ask(model).plan().known == ("task",)


def stepping(name, steps):
    """Calls `note` with its own signature until the prompt has so many results."""

    def answer(request):
        if json.dumps(request.messages).count("noted") >= steps:
            return name
        return Reply((call("note", text=name),), replay={"signature": f"signed by {name}"})

    return answer


def test_a_turn_changes_models_between_steps_and_repeats_no_tool(tmp_path):
    notes = []

    def note(text: str) -> str:
        """Note this."""
        notes.append(text)
        return "noted"

    a, b = Server("a", (2, 2.5), answer=stepping("a", 4)), Server("b", answer=stepping("b", 4))
    assert in_virtual_time(ask(Fallback(a, b), note, cache=tmp_path / "c.db")) == "b"
    assert notes == list("aabb")  # It stays with b, although a is back.
    assert json.dumps(a.requests[-1].messages).count("signed by a") == 2
    last = json.dumps(b.requests[-1].messages)
    assert (last.count("signed by a"), last.count("signed by b")) == (0, 2)
    assert "author" not in last
    assert b.requests[-1].messages[:6] == b.requests[0].messages  # It is only ever appended to.
    replay = Cache(tmp_path / "c.db", mode="replay")
    assert in_virtual_time(ask(Fallback(Server("a"), Server("b")), note, cache=replay)) == "b"


async def test_steps_that_overflow_the_next_model_are_compacted_for_it():
    def note(text: str) -> str:
        """Note this."""
        return "noted " + "x" * 3000

    def first(request):
        if len(request.messages) > 4:
            raise spent()
        return Reply((call("note", text="a"),))

    def second(request):
        if request.characters() > 5000:
            raise overflow()
        return "the notes" if request.output_tool != "answer" else request.messages[-1]["content"]

    assert "the notes" in await ask(Fallback(FunctionModel(first), FunctionModel(second)), note)


async def test_a_preview_starts_again_with_the_next_model():
    def breaks(request):
        request.stream.restart()
        request.stream.add('{"value": "first ha')
        raise outage()()

    shown = []
    model = Fallback(FunctionModel(breaks), FunctionModel(lambda request: "second"))
    run = ask(model, stream=True, on_event=lambda snapshot: shown.append(snapshot.partial))
    assert await run == "second"
    previews = list(dict.fromkeys(filter(None, shown)))
    assert (previews[0], previews[-1]) == ("first ha", "second")
    assert all("second".startswith(preview) for preview in previews[1:])


async def test_a_batch_moves_on_whole_and_its_answers_are_the_second_models(tmp_path):
    def reads(request):
        return answer_each(request, shout)

    def fails_later(request):
        if "row 0" not in items_in(request):
            raise outage()()
        return reads(request)

    a, b = FunctionModel(fails_later), FunctionModel(reads)
    read, items = extractor(Words, batch=5), rows(15)
    with scope(model=Fallback(a, b), cache=tmp_path / "c.db"):
        assert await pmap(items, read) == shouted(items)
        assert sorted(map(items_in, b.requests)) == [items[10:], items[5:10]]
        assert pmap(items, read).plan().requests == 0
        assert await (again := pmap(items, read)) == shouted(items)
        assert again.snapshot().usage.requests == 0
        for model, cached in ((a, 5), (b, 10)):
            with scope(model=model):
                assert pmap(items, read).plan().cached_calls == cached


async def test_a_batch_is_sized_to_fit_every_model():
    a, b = Server("a"), Server("b")
    b.context_window = lambda: 1000
    read, items = extractor(Words, batch=50), rows(50)
    plans = []
    for model in (a, b, Fallback(a, b)):
        with scope(model=model):
            plans.append(pmap(items, read).plan().requests)
    assert plans[0] < plans[1] == plans[2]


def test_a_model_of_your_own_can_wrap_a_fallback():
    class Wrapper:
        async def request(self, request):
            return await Fallback(Server("a", ALWAYS), Server("b")).request(request)

    assert in_virtual_time(ask(Wrapper())) == "task"


def test_names_with_commas_are_a_fallback(monkeypatch):
    assert list(resolve_model("openai/a, openai/b").models) == ["openai/a", "openai/b"]
    assert list(Fallback("openai/a", Fallback("openai/b", "openai/a")).models) == [
        *("openai/a", "openai/b", "openai/a #2")
    ]
    monkeypatch.setenv("AGENT_TURN_MODEL", "Qwen/q@http://127.0.0.1:1/v1,openai/b")
    assert repr(resolve_model()) == "Fallback(OpenAIServer('Qwen/q'), LiteLLM('openai/b'))"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Fallback, "needs models"),
        (lambda: Fallback(["openai/a", "openai/b"]), "A model is a name or an object"),
        (lambda: Fallback("openai/a", None), "A model is a name or an object"),
        (lambda: Fallback("openai/a,openai/b", "openai/c"), "an argument of its own"),
        (lambda: resolve_model("openai/a,"), "name is empty"),
        (lambda: resolve_model("q@http://127.0.0.1:1/v1"), "give OpenAIServer"),
    ],
)
def test_what_is_no_list_of_models_is_refused(make, message):
    with pytest.raises(UsageError, match=message):
        make()
