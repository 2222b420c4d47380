"""Functions as tools, and the loop that runs them."""

import asyncio
import datetime
import functools
import json
import runpy
import sys
import threading
from collections.abc import Callable
from typing import Annotated

import pytest
from clock import in_virtual_time
from opentelemetry import trace
from opentelemetry.trace import StatusCode
from paths import ROOT
from pydantic import BaseModel, Field
from tool_calls import ask, call, outcome, results

from agent_turn import (
    LimitExceeded,
    OutputError,
    ProviderError,
    Reply,
    ToolCall,
    Turn,
    UsageError,
    scope,
)
from agent_turn.testing import FunctionModel, ScriptedModel


def add(a: int, b: Annotated[int, Field(description="The other.")] = 1) -> int:
    """Add two numbers."""
    return a + b


async def test_a_function_is_described_and_called():
    model = ScriptedModel(Reply((call("add", a=2),)), "three")
    assert await ask(model, add) == "three"
    first, second = model.requests
    spec = first.tools[0]
    assert (spec.name, spec.description) == ("add", "Add two numbers.")
    assert spec.parameters["required"] == ["a"]
    assert spec.parameters["properties"]["b"]["description"] == "The other."
    assert first.may_use_tools
    assert (second.tools, second.messages[:2]) == (first.tools, first.messages)
    assert results(second) == ["3"]


class Visit(BaseModel):
    day: datetime.date


class Diary:
    def year(self, visit: "Visit") -> "NotDefined":  # noqa: F821
        return {visit.day.year}

    async def __call__(self) -> None:
        pass


async def test_every_kind_of_callable():
    def awkward(schema: int, /, _x: int, *, model_config: int = Field(4, gt=0)):
        return [schema, _x, model_config]

    double = Turn(int, int, instructions="Double.", name="double", model=ScriptedModel(8))
    calls = [
        call("year", visit={"day": "2020-04-01"}),
        ToolCall("Diary", ""),
        call("awkward", schema=1, _x=2),
        call("double", input=4),
        call("Visit", day="2020-04-01"),
    ]
    assert await outcome(calls, Diary().year, Diary(), awkward, double, Visit) == [
        "[2020]",
        "null",
        "[1, 2, 4]",
        "8",
        '{"day": "2020-04-01"}',
    ]


async def test_the_model_cannot_override_what_a_partial_bound():
    def orders(db, status: str, user):
        return f"{db} {status} {user}"

    calls = [call("orders", status="open"), call("orders", status="open", user="other")]
    mine, theirs = await outcome(calls, functools.partial(orders, "db", user="me"))
    assert mine == "db open me"
    assert theirs.startswith("Error: The arguments are not valid: user")


async def test_failures_go_back_in_order_under_unique_ids():
    def fail(how: str):
        return {"key": lambda: {}["k"], "stop": lambda: next(iter(())), "exit": sys.exit}[how]()

    def opaque():
        return object()

    calls = [
        ToolCall("nothing", "{}", "call_2_1"),
        ToolCall("add", '{"a": "x"}', "call_2_1"),
        ToolCall("add", '{"a": '),
        *(call("fail", how=how) for how in ("key", "stop", "exit")),
        call("opaque"),
    ]
    model = ScriptedModel(Reply(tuple(calls)), Reply(tuple(calls)), "done")
    await ask(model, add, fail, opaque)
    causes = ["no tool 'nothing'", "a: Input", "JSON", "KeyError", "StopIter", "SystemExit", "JSON"]
    for result, cause in zip(results(model.requests[1]), causes, strict=True):
        assert result.startswith("Error: ")
        assert cause in result
    messages = model.requests[2].messages
    sent = [call for message in messages for call in message.get("tool_calls", ())]
    ids = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    assert [call["id"] for call in sent] == ids
    assert len(set(ids)) == 14
    assert all(isinstance(json.loads(call["function"]["arguments"]), dict) for call in sent)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(
    "error", [LimitExceeded("spent"), UsageError("bug"), ProviderError("no key", fatal=True)]
)
async def test_some_errors_end_the_turn_and_the_other_calls(error, grouped):
    ended = []

    async def slow():
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(True)

    async def fail():
        raise ExceptionGroup("", [KeyError(), error]) if grouped else error

    with pytest.raises(type(error)):
        await outcome([call("slow"), call("fail")], slow, fail)
    assert ended


async def test_calls_run_side_by_side_within_a_bound():
    barrier, running, counts = threading.Barrier(8, timeout=10), set(), []

    def meet(n: int):
        running.add(n)
        barrier.wait()
        counts.append(len(running))
        running.remove(n)
        assert threading.current_thread().name.startswith("agent-turn-tool")
        return n

    found = await outcome([call("meet", n=n) for n in range(24)], meet)
    assert found == [str(n) for n in range(24)]
    assert max(counts) == 8


async def test_a_result_is_bounded_and_valid_text():
    def say(times: int):
        return "\ud800é" * times

    long, empty = await outcome([call("say", times=10**5), call("say", times=0)], say)
    assert len(long.encode()) < 52_000
    assert long.endswith("[Cut after 51200 of 300000 bytes.]")
    assert empty == '""'


def test_a_call_that_hangs_times_out():
    async def hang():
        await asyncio.Event().wait()

    async def late():
        raise TimeoutError("its own")

    found = in_virtual_time(outcome([call("hang"), call("late")], hang, late, timeout=5))
    assert found == ["Error: hang did not finish within 5 s.", "Error: TimeoutError: its own"]


def test_a_returned_run_keeps_its_own_timeout():
    model = FunctionModel(lambda request: asyncio.sleep(50, "late"))

    async def delegate():
        return ask(model)

    assert in_virtual_time(outcome([call("delegate")], delegate, timeout=5)) == ["late"]


async def test_cancel_stops_async_calls_and_does_not_wait_for_threads():
    began, release, started = asyncio.Event(), threading.Event(), []

    def blocked():
        release.wait(10)

    async def slow():
        started.append(asyncio.current_task())
        began.set()
        await asyncio.Event().wait()

    run = ask(ScriptedModel(Reply((call("blocked"), *[call("slow")] * 20))), blocked, slow).start()
    await began.wait()
    await run.cancel()
    assert [task.cancelled() for task in started] == [True] * 7
    release.set()


async def test_an_answer_beside_other_calls_waits_for_their_results():
    early, sum_ = await outcome([call("answer", value="guess"), call("add", a=1)], add)
    assert "not taken" in early
    assert sum_ == "2"


async def test_the_calls_of_a_cut_reply_never_run():
    ran = []

    def act():
        ran.append(True)

    with pytest.raises(OutputError, match="cut off"):
        await ask(ScriptedModel(Reply((call("act"),), finish="length")), act)
    assert not ran


async def test_at_max_steps_the_model_is_asked_for_its_answer():
    model = FunctionModel(lambda r: Reply((call("add", a=1),)) if r.may_use_tools else "enough")
    assert await ask(model, add, max_steps=3) == "enough"
    assert [request.may_use_tools for request in model.requests] == [True, True, True, False]
    assert "No steps are left" in model.requests[-1].messages[-1]["content"]
    assert len({len(request.tools) for request in model.requests}) == 1


async def test_a_model_that_never_stops_calling_ends_in_an_error():
    model = FunctionModel(lambda _: Reply((call("add", a=1), call("answer", value="added"))))
    with pytest.raises(OutputError, match="max_steps"):
        await ask(model, add, max_steps=3)
    assert len(model.requests) == 3 + 1 + 2
    assert results(model.requests[-1]).count("2") == 3


def untyped(x): ...
def starred(*xs: int): ...
def unresolved(x: "Missing"): ...  # noqa: F821
def arbitrary(x: threading.Thread): ...
def schemaless(x: Callable[[], int]): ...
def answer(): ...
def generator():
    yield


@pytest.mark.parametrize(
    "tools",
    [
        [untyped],
        [starred],
        [unresolved],
        [arbitrary],
        [schemaless],
        [generator],
        [lambda: 1],
        [answer],
        [add, add],
        ["add"],
        add,
    ],
)
async def test_unusable_tools_are_refused_before_any_request(tools):
    model = ScriptedModel("done")
    with pytest.raises(UsageError):
        await Turn(str, str, instructions="Work.", model=model, tools=tools)("task")
    assert not model.requests


async def test_spans_nest_across_threads_and_hold_no_content(spans):
    inner = Turn(str, str, instructions="Echo.", name="inner", model=ScriptedModel("SECRET"))

    def look(word: str):
        with trace.get_tracer("test").start_as_current_span("own"):
            pass
        raise KeyError(inner(word).wait())

    await outcome([ToolCall("look", '{"word": "SECRET"}', "id7")], look, name="outer")
    (tool,), (outer,) = spans("execute_tool look"), spans("invoke_agent outer")
    assert tool.parent.span_id == outer.context.span_id
    for child in (*spans("own"), *spans("invoke_agent inner")):
        assert child.parent.span_id == tool.context.span_id
    assert tool.attributes["gen_ai.tool.call.id"] == "id7"
    assert (tool.status.status_code, tool.attributes["error.type"]) == (
        StatusCode.ERROR,
        "KeyError",
    )
    assert outer.attributes["agent_turn.requests"] == 3
    assert not any("SECRET" in span.to_json() for span in spans())


async def test_spans_hold_content_on_request(spans, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    await outcome([call("add", a=2)], add)
    (span,) = spans("execute_tool")
    assert span.attributes["gen_ai.tool.call.arguments"] == '{"a": 2}'
    assert span.attributes["gen_ai.tool.call.result"] == "3"


async def test_tools_run_on_a_replay_and_a_changed_result_misses_the_cache(tmp_path):
    stock = iter(["5", "5", "6"])

    def count():
        return next(stock)

    model = FunctionModel(lambda r: results(r)[0] if results(r) else Reply((call("count"),)))
    with scope(cache=tmp_path / "cache.db"):
        seen = [(await ask(model, count), len(model.requests)) for _ in range(2)]
        plan = ask(model, count).plan()  # Had it run the tool, the stock would run out below.
        seen.append((await ask(model, count), len(model.requests)))
    assert seen == [("5", 2), ("5", 2), ("6", 3)]
    assert (plan.requests, plan.cached_calls) == (1, 0)
    assert any("tools" in sentence for sentence in plan.unknown)


def test_the_example(tmp_path, capsys):
    example = runpy.run_path(ROOT / "examples" / "tools.py")
    (tmp_path / "log.txt").write_text("Lamp lit.\nLens cleaned on 2024-03-01.\n")
    steps = call("grep", pattern="Lens"), call("days_between", start="2024-03-01", end="2024-03-11")
    made_up, real = ({"answer": "10", "path": path} for path in ("no.txt", "log.txt"))
    model = ScriptedModel(Reply(steps), made_up, real)
    with scope(model=model):
        example["main"](tmp_path, "How long had the lens been clean on 11 March?")
    assert results(model.requests[1]) == ["log.txt:2:Lens cleaned on 2024-03-01.", "10"]
    assert capsys.readouterr().out == "10 (log.txt)\n"


async def test_a_tool_s_validation_error_does_not_quote_the_data():
    class Customer(BaseModel):
        name: str
        card: Annotated[str, Field(exclude=True)]

    def look_up() -> Customer:
        return Customer(card="4111")

    said = await outcome([call("look_up")], look_up)
    assert said == ["Error: ValidationError: name: Field required"]
