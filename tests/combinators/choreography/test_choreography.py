"""Choreographies in one process."""

import asyncio
import json
import runpy
import threading
from datetime import date
from functools import partial

import pytest
from clock import in_virtual_time, now
from hypothesis import given, settings
from hypothesis import strategies as st
from paths import ROOT
from protocols import FOUR, KNOWN, Party, a, b, c_, d, folder, mergesort
from pydantic import BaseModel

from agent_turn import InputError, LimitExceeded, Turn, UsageError, scope
from agent_turn.testing import FunctionModel, RandomModel
from combinators.choreography import (
    MemoryTransport,
    PeerFailed,
    ProtocolError,
    Role,
    Roles,
    gather,
    parallel,
    project,
    scatter,
    sequence_diagram,
    simulate,
)

echo = Turn(str, str, instructions="Echo.")


def projections(choreography, census, *args, transport=None, **options):
    options = {"transport": transport or MemoryTransport(), "run_id": "r", **options}
    return {role: project(choreography, census, *args, me=role, **options) for role in census}


async def outcomes(runs):
    return await asyncio.gather(*runs, return_exceptions=True)


@pytest.mark.parametrize("name", KNOWN)
async def test_known_answers(name):
    case = KNOWN[name]
    results = await simulate(case.choreography, case.census, *case.args)
    assert results[case.owner].value == case.expected


async def test_each_function_runs_once_and_only_owners_can_read(tmp_path):
    folder.set(tmp_path)
    results = await simulate(KNOWN["relay"].choreography, FOUR, a.has(0))
    assert (tmp_path / "log").read_text() == "add 1\nadd 2\nadd 4\nadd 8\n"
    with pytest.raises(UsageError, match="a value at d"):
        results[a].value  # noqa: B018


@settings(max_examples=20)
@given(st.lists(st.integers(), max_size=8))
def test_mergesort(xs):
    assert simulate(mergesort, a | b | c_, a.has(xs, list[int])).wait()[a].value == sorted(xs)


@pytest.mark.parametrize("count", [0, 1, 40])
async def test_any_number_of_roles_work_at_once(count):
    roles = Roles(Role(Party, f"r{n}") for n in range(count))
    meeting = threading.Barrier(max(count, 1))

    def double(x: int) -> int:
        meeting.wait(30)
        return 2 * x

    async def spread(c):
        shares = await scatter(c, a, a.has(list(range(count)), list[int]), to=roles)
        return await gather(c, await parallel(c, roles, double, shares), to=a | b)

    assert (await simulate(spread, a | b | roles))[b].value == list(range(0, 2 * count, 2))


async def steal(c, x):
    return x.value


async def two_tasks(c, x):
    await asyncio.gather(*(mergesort(c, a.has([1], list[int])) for _ in range(2)))


async def branch(c, x):
    return 1 if x else 2


async def compare(c, x):
    return x == 1


class Base(BaseModel):
    pass


class Derived(Base):
    more: int


MISTAKES = [
    (steal, UsageError, "cannot read it"),
    (branch, UsageError, "broadcast it"),
    (compare, UsageError, "broadcast it"),
    (two_tasks, UsageError, "Two tasks"),
    (lambda c, x: b.run(c, int, x), UsageError, "b does not hold"),
    (lambda c, x: b.send(c, x, to=a), UsageError, "b does not hold"),
    (lambda c, x: a.send(c, 1, to=b), UsageError, "Expected a located value"),
    (lambda c, x: a.send(c, x, to=d), UsageError, "d is not in this census"),
    (lambda c, x: a.conclave(c, lambda inner: a.send(inner, x, to=b)), UsageError, "not in this"),
    (lambda c, x: a.conclave(c, lambda inner: a.send(c, x, to=b)), UsageError, "from outside"),
    (lambda c, x: asyncio.sleep(0, c.naked(x)), UsageError, "b does not hold"),
    (lambda c, x: c.each(a | b, lambda c, role: asyncio.sleep(0, x)), UsageError, "does not hold"),
    (lambda c, x: a.run(c, lambda: 1), UsageError, "returns="),
    (lambda c, x: a.run(c, list.clear, a.has([1]), returns=None), UsageError, "changed its"),
    (lambda c, x: a.run(c, str, returns=int), InputError, "not a valid int"),
    (lambda c, x: a.send(c, a.has([date.min]), to=b), InputError, "would not arrive as it is"),
    (lambda c, x: a.send(c, a.has(Derived(more=1), Base), to=b), InputError, "would not arrive"),
    (lambda c, x: scatter(c, a, a.has([1]), to=a | b), InputError, "1 values for 2 roles"),
]


@pytest.mark.parametrize(("choreography", "error", "message"), MISTAKES)
async def test_mistakes_are_also_caught_at_run_time(choreography, error, message):
    with pytest.raises(error, match=message):
        await simulate(choreography, a | b | c_, a.has(1))


@pytest.mark.parametrize("name", ["", "a.b", "*", ">", "a b", "_all", "é", "x" * 5000, "a\n"])
def test_unsafe_names_are_refused(name):
    with pytest.raises(UsageError, match="role name"):
        Role(Party, name)
    with pytest.raises(UsageError, match="run id"):
        projections(steal, a | b, run_id=name)


def test_a_role_needs_its_own_arguments_and_a_name_of_its_own():
    with pytest.raises(UsageError, match="has"):
        simulate(steal, a | b, a.elsewhere(int))
    with pytest.raises(UsageError, match="share a name"):
        a | Role(Base, "a")


async def test_runs_count_listen_cancel_and_keep_to_budgets():
    async def ask_all(c):
        return await parallel(c, FOUR, echo, FOUR.has("hello"))

    with scope(model=RandomModel()):
        seen = (await simulate(ask_all, FOUR).result()).telemetry
        with scope(max_requests=3), pytest.raises(LimitExceeded):
            await simulate(ask_all, FOUR)
    assert (seen.usage.requests, seen.done, seen.total) == (4, 4, 4)
    asked = asyncio.Event()
    with scope(model=FunctionModel(lambda request: asked.set() or asyncio.Event().wait())):
        run = simulate(ask_all, FOUR).start()
    await asked.wait()
    await run.cancel()
    assert asyncio.all_tasks() == {asyncio.current_task()}


def flaky(calls, fail):
    async def first() -> int:
        calls.append("first")
        return 1

    async def second(x: int) -> int:
        calls.append("second")
        await asyncio.sleep(500)  # Far past the deadline, and yet no dead peer.
        if fail:
            raise KeyError("private detail")
        return x + 1

    async def steps(c, _):
        x = await a.broadcast(c, await a.run(c, first))
        return await b.broadcast(c, await b.run(c, second, b.has(x)))

    return steps


def test_a_failure_names_its_role_and_the_same_id_resumes():
    calls, transport = [], MemoryTransport()

    async def attempt(fail, argument=0):
        runs = projections(flaky(calls, fail), a | b | c_, a.has(argument), transport=transport)
        first = runs[a].start()
        await asyncio.sleep(5)  # By hand, roles restart one after another.
        return await outcomes([first, runs[b], runs[c_]])

    at_a, at_b, at_c = in_virtual_time(attempt(fail=True))
    assert isinstance(at_b, KeyError)
    for error in (at_a, at_c):
        assert (type(error), error.role) == (PeerFailed, "b")
        assert "b raised KeyError" in str(error)
        assert "private" not in str(error)
    assert in_virtual_time(attempt(fail=False)) == in_virtual_time(attempt(fail=True)) == [2, 2, 2]
    assert calls == ["first", "second", "second"]
    assert "another choreography, census or arguments" in str(in_virtual_time(attempt(False, 1))[0])
    with pytest.raises(KeyError):
        in_virtual_time(simulate(flaky(calls, fail=True), a | b | c_, 0))


def test_a_role_that_never_starts_is_named_within_the_deadline():
    async def main():
        runs = projections(flaky([], False), a | b | c_, 0, deadline=20)
        await runs.pop(b).cancel()
        return await outcomes(runs.values()), now()

    errors, waited = in_virtual_time(main())
    assert [(error.role, "never started" in str(error)) for error in errors] == [("b", True)] * 2
    assert waited <= 20


def test_a_short_deadline_allows_for_a_peer_that_beats_slowly():
    options = {"transport": MemoryTransport(), "run_id": "r"}
    program = flaky([], fail=False)
    runs = [project(program, a | b, 0, me=me, deadline=d, **options) for me, d in ((a, 1), (b, 60))]
    assert in_virtual_time(outcomes(runs)) == [2, 2]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (a.has(b"\xff"), a.has(b"\xfe")),
        ([a.has(7)], [a.has(8)]),
        (partial(pow, 2), partial(pow, 3)),
        (echo, Turn(str, str, instructions="Shout.")),
    ],
)
async def test_other_arguments_never_get_the_old_answer(first, second):
    async def program(c, argument):
        pass

    transport = MemoryTransport()
    for argument in (first, first):
        await projections(program, a, argument, transport=transport)[a]
    with pytest.raises(UsageError, match="arguments"):
        await projections(program, a, second, transport=transport)[a]


async def test_a_replay_cannot_send_something_else():
    async def program(c):
        return await a.broadcast(c, a.has(setting))

    transport, setting = MemoryTransport(), True
    await outcomes(projections(program, a | b, transport=transport).values())
    setting = False
    at_a, _ = await outcomes(projections(program, a | b, transport=transport).values())
    assert isinstance(at_a, ProtocolError)


async def test_bytes_infinity_and_unset_fields_arrive():
    class Patch(BaseModel):
        name: str | None = None
        email: str | None = None

    async def program(c):
        values = b"\x89\xff", float("inf"), Patch(name="x")
        return [await a.broadcast(c, a.has(value)) for value in values]

    data, number, patch = (await simulate(program, a | b))[b]
    assert (data, number, patch.model_fields_set) == (b"\x89\xff", float("inf"), {"name"})


async def sends(c):
    await a.send(c, a.has("text"), to=b)


@pytest.mark.parametrize(
    ("at_a", "at_b", "message"),
    [
        (sends, lambda c: a.send(c, a.elsewhere(int), to=b), "not a valid int"),
        (sends, lambda c: a.broadcast(c, a.elsewhere(str)), "holds 'send' by 'a'"),
        (sends, lambda c: asyncio.sleep(0), "different numbers of steps"),
        (lambda c: b.send(c, b.elsewhere(str), to=a), sends, "Every role is waiting"),
    ],
)
def test_roles_on_different_code_fail_clearly(at_a, at_b, message):
    def program(c):
        return (at_a if c.mailbox.me == "a" else at_b)(c)

    errors = in_virtual_time(outcomes(projections(program, a | b).values()))
    assert {type(error) for error in errors} <= {ProtocolError, PeerFailed}
    assert any(message in str(error) for error in errors)


async def test_a_format_1_journal_replays(tmp_path):
    """Fails if keys or envelopes change: users' unfinished runs would start again or break."""
    folder.set(tmp_path)
    transport, case = MemoryTransport(), KNOWN["relay"]
    for box, path, data in json.loads((ROOT / "tests" / "formats" / "journal_1.json").read_text()):
        await transport.put("r", box, path, data.encode())
    runs = projections(case.choreography, case.census, *case.args, transport=transport)
    assert (await asyncio.gather(*runs.values()))[-1].value == 15
    assert not (tmp_path / "log").exists()


async def test_a_newer_journal_is_refused():
    transport = MemoryTransport()
    await transport.put("r", "_all", "trace", b'{"format": 2}\n')
    with pytest.raises(ProtocolError, match="format 2"):
        await projections(sends, a, transport=transport)[a]


async def test_the_ralph_loop_makes_one_fresh_turn_each_round(capsys):
    def respond(request):
        files = request.input["state"]["files"]
        return {"files": {**files, f"{len(files)}.py": ["pass"]}}

    with scope(model=(model := FunctionModel(respond))):
        await runpy.run_path(ROOT / "examples" / "ralph.py")["main"]()
    assert json.loads(capsys.readouterr().out) == {"files": {"0.py": ["pass"], "1.py": ["pass"]}}
    shapes = [(len(request.messages), request.output_tool) for request in model.requests]
    assert shapes == [(2, "deliver_work_state")] * 2


def test_the_panel_counts_every_vote_and_the_manual_shows_its_diagram(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["panel.py", "2"])
    with scope(model=RandomModel()):
        runpy.run_path(str(ROOT / "examples" / "panel.py"), run_name="__main__")
    verdict, title, diagram = capsys.readouterr().out.partition("sequenceDiagram")
    assert sum(json.loads(verdict)["votes"].values()) == 2
    assert title + diagram.rstrip() in (ROOT / "docs" / "choreographies.md").read_text()


async def test_a_label_stays_text_in_a_diagram():
    def step() -> int:
        return 1

    step.__name__ = "x;\nend <b>%%"
    run = simulate(lambda c: a.run(c, step), a)
    await run
    assert sequence_diagram(run).splitlines()[2:] == [
        "    Note over r1: x#59;#10;end #60;b#62;#37;#37;"
    ]
