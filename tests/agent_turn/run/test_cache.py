import asyncio
import random
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from clock import in_virtual_time
from paths import ROOT
from pydantic import BaseModel
from servers import KEY, OpenAIProtocol

from agent_turn import (
    Cache,
    LimitExceeded,
    LiteLLM,
    OutputError,
    ProviderError,
    Reply,
    ToolCall,
    Turn,
    UsageError,
    scope,
)
from agent_turn._run import cache as _cache
from agent_turn.testing import FunctionModel, RandomModel, ScriptedModel
from combinators import extractor, fold, pmap
from combinators.laws import check_laws

echo = Turn(str, str, instructions="Echo.")


class Note(BaseModel):
    """Merge the notes."""

    text: str


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "cache ?#.db"


async def test_a_hit_costs_nothing_and_emits_no_request_span(path, spans):
    with scope(model=ScriptedModel("first"), cache=path):
        assert await echo("a") == "first"
        result = await echo("a").result()
    assert (result.value, result.telemetry.cache_hits) == ("first", 1)
    assert result.telemetry.usage.requests == 0
    assert len(spans("chat")) == 1
    assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}


async def test_whatever_could_change_the_reply_misses(path):
    model = RandomModel()
    with scope(model=model, cache=path):
        runs = [
            echo("a"),
            echo("b"),
            Turn(str, str, instructions="Shout.")("a"),
            Turn(str, int, instructions="Echo.")("a"),
            Turn(str, str, instructions="Echo.", reasoning="high")("a"),
            Turn(str, str, instructions="Echo.", max_output_tokens=9)("a"),
            Turn(str, str, instructions="Echo.", model=RandomModel(1))("a"),
            Turn(str, str, instructions="Echo.", cache=False)("a"),
        ]
    assert [(await run.result()).telemetry.cache_hits for run in runs] == [0] * len(runs)


async def test_a_models_settings_are_in_the_key_and_its_secrets_are_not(path):
    with OpenAIProtocol() as server, scope(cache=path):
        models = server.model(), server.model(temperature=1), server.model(api_key="rotated")
        for model in models:
            with scope(model=model):
                await echo("a private prompt")
    assert len(server.requests) == 2
    stored = b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert KEY.encode() not in stored
    assert b"a private prompt" not in stored


async def test_two_models_of_your_own_do_not_share_answers(path):
    class Mine:
        def __init__(self, size):
            self.size = size

        def identity(self):
            return self.size

        async def request(self, request):
            return Reply((ToolCall("answer", f'{{"value": "{self.size}"}}'),))

    for model, answer in [(Mine("small"), "small"), (Mine("large"), "large")] + [
        (ScriptedModel(word), word) for word in ("one", "two")
    ]:
        with scope(model=model, cache=path):
            assert await echo("a") == answer


async def test_replies_that_make_a_turn_fail_are_not_kept(path):
    with scope(model=ScriptedModel(1, 2, 3, 4, "good"), cache=path):
        with pytest.raises(OutputError):
            await echo("a")
        runs = echo("a"), echo("a")
        assert [await run for run in runs] == ["good", "good"]
    assert [run.snapshot().cache_hits for run in runs] == [0, 2]


async def test_an_answer_that_a_new_validator_rejects_does_not_stick(path):
    def not_old(_, answer):
        if answer == "old":
            raise ValueError("stale")

    strict = Turn(str, str, instructions="Echo.", validate=not_old, reasks=0)
    with scope(model=ScriptedModel("old", "new"), cache=path):
        await echo("a")
        with pytest.raises(OutputError):
            await strict("a")
        assert await strict("a") == "new"


@pytest.fixture
def imported():
    """The first turn imports in a thread, which the virtual clock would not wait for."""
    with scope(model=RandomModel()):
        echo("").wait()


def test_identical_requests_in_flight_are_shared(path, imported):
    model = FunctionModel(lambda request: asyncio.sleep(1, request.input))
    with scope(model=model, cache=path):
        assert in_virtual_time(pmap(list("ab" * 20), echo)) == list("ab" * 20)
    assert len(model.requests) == 2


@pytest.mark.parametrize("cancel", [True, False])
def test_a_sharer_goes_on_when_the_sender_does_not(path, cancel, imported):
    sent, fail = asyncio.Event(), asyncio.Event()

    async def respond(request):
        if sent.is_set():
            return "second"
        sent.set()
        await fail.wait()
        raise ProviderError("no")

    async def main():
        first = echo("a").start()
        await sent.wait()
        second = echo("a").start()
        await asyncio.sleep(1)  # The virtual clock moves only once both turns are waiting.
        assert second.snapshot().status == "running"
        await first.cancel() if cancel else fail.set()
        return await asyncio.gather(first, second, return_exceptions=True)

    with scope(model=FunctionModel(respond), cache=path):
        assert in_virtual_time(main())[1] == "second"


async def test_one_insert_costs_few_requests_and_the_plan_knows(path):
    def run(items):
        with scope(model=RandomModel(), cache=path):
            return fold(items, Note, leaf=extractor(Note), shape="stable")

    items = [f"item {n}" for n in range(1000)]
    value = await run(items)
    again = run(items)
    plan = again.plan()
    assert (plan.cached_calls, plan.requests, plan.cost) == (plan.calls, 0, 0)
    assert await again == value
    edited = run([*items[:400], "new", *items[400:]])
    plan = edited.plan()
    seen = (await edited.result()).telemetry
    assert (plan.requests, plan.cached_calls) == (seen.usage.requests, seen.cache_hits)
    assert 2 <= seen.usage.requests <= 12


def test_a_law_check_replays_from_a_copy_with_its_noise(path):
    def check(cache, write):
        model = FunctionModel(lambda request: {"text": write(request)})
        model.identity = lambda: "the same model, whatever it writes"
        with scope(model=model, cache=cache):
            return check_laws(
                Note, [Note(text=f"w{n} x{n}") for n in range(9)], max_calls=150
            ).wait()

    def noisily(request):
        return " ".join(part["text"] for part in request.input["parts"]) + random.choice(".!")

    recorded = check(path, noisily)
    copy = shutil.copy(path, path.with_name("copy.db"))
    before = copy.read_bytes()
    assert check(Cache(copy, mode="replay"), pytest.fail) == recorded
    assert recorded["associative"].noise > 0
    with (
        scope(model=RandomModel(), cache=Cache(copy, "replay")),
        pytest.raises(UsageError, match="Record"),
    ):
        echo("never asked").wait()
    assert copy.read_bytes() == before


def sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def filled(path):
    with scope(model=RandomModel(), cache=path):
        pmap(list(map(str, range(200))), echo).wait()
    return path


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("my notes\n" * 200), "not a cache"),
        (lambda path: path.write_text("x"), "not a cache"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "damaged"),
        (lambda path: sql(path, "UPDATE replies SET reply = '{'"), "damaged"),
        (lambda path: sql(path, "PRAGMA user_version = 2"), "has format 2"),
        (lambda path: sql(path, "PRAGMA application_id = 0"), "not a cache"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_left_alone(path, spoil, message):
    spoil(filled(path))
    before = path.read_bytes()
    with pytest.raises(UsageError, match=message):
        filled(path)
    assert path.read_bytes() == before


def test_paths_that_cannot_be_caches(tmp_path):
    with pytest.raises(UsageError, match="cannot be"):
        Cache(tmp_path)
    with pytest.raises(UsageError, match="No such file"):
        Cache(tmp_path / "missing.db", mode="replay")


def test_several_processes_share_one_new_file(path):
    program = f"""
import sys
from agent_turn import Turn, scope
from agent_turn.testing import RandomModel
from combinators import pmap
with scope(model=RandomModel(), cache={str(path)!r}):
    echo = Turn(str, str, instructions="Echo.")
    pmap([f"{{sys.argv[1]}} {{n}}" for n in range(200)], echo).wait()
"""
    processes = [subprocess.Popen([sys.executable, "-c", program, name]) for name in "abc"]
    assert [process.wait() for process in processes] == [0, 0, 0]
    with scope(model=RandomModel(), cache=Cache(path, mode="replay")):
        run = pmap([f"{name} {n}" for name in "abc" for n in range(200)], echo)
    run.wait()
    assert run.snapshot().cache_hits == 600


def stored(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT count(*) FROM replies").fetchone()[0]


def until_written():
    for thread in threading.enumerate():
        if thread.name == "agent-turn-cache":
            thread.join(60)


@pytest.mark.parametrize("existing", [200, 0], ids=["in use", "at opening"])
async def test_a_run_goes_on_under_a_lock_and_its_replies_are_stored_later(path, existing, caplog):
    path.parent.mkdir()
    if existing:
        await asyncio.to_thread(filled, path)
    model, items = FunctionModel(lambda request: request.input), list("abcdefgh")
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        for _ in range(2):
            with scope(model=model, cache=path):
                assert await pmap(items, echo) == items
                assert pmap(items, echo).plan().requests == 0
    until_written()
    assert (len(model.requests), stored(path)) == (8, existing + 8)
    assert ["is locked" in message for message in caplog.messages] == [True]


async def test_a_run_goes_on_when_the_disk_is_full(path, caplog):
    model, items = FunctionModel(lambda request: request.input * 9000), list("abcdefgh")
    with scope(model=model, cache=(cache := Cache(path))):
        cache.store._db.execute("PRAGMA max_page_count = 1")
        assert await pmap(items, echo) == await pmap(items, echo)
        assert stored(path) == 0
    until_written()
    assert (len(model.requests), stored(path)) == (8, 8)
    assert ["is full" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("is_freed", [True, False])
def test_what_waited_is_written_at_exit_or_said_to_be_lost(path, is_freed):
    program = f"""
import sqlite3
from agent_turn import Turn, scope
from agent_turn._run import cache as _cache
from agent_turn.testing import RandomModel
_cache._RETRY_SECONDS = 1000
with scope(model=RandomModel(), cache={str(path)!r}):
    other = sqlite3.connect({str(path)!r}, isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    Turn(str, str, instructions="Echo.")("a").wait()
if {is_freed}:
    other.close()
"""
    ended = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    assert stored(path) == is_freed
    assert (b"never took 1 of this process's replies" in ended.stderr) != is_freed


def test_a_replay_that_cannot_read_says_so(path, monkeypatch):
    monkeypatch.setattr(_cache, "_BUSY_SECONDS", 0)
    with closing(sqlite3.connect(filled(path), isolation_level=None)) as other:
        other.execute("PRAGMA locking_mode = EXCLUSIVE")
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(UsageError, match="locked"):
            Cache(path, mode="replay")


async def test_the_steps_of_a_stopped_turn_are_not_paid_for_again(path):
    on_disk = []

    def step() -> str:
        """Take a step."""
        on_disk.append(stored(path))
        return "done"

    def respond(request):
        return Reply((ToolCall("step", "{}"),)) if len(request.messages) < 10 else "end"

    walk = Turn(str, str, instructions="Walk.", tools=[step])
    with scope(model=(model := FunctionModel(respond)), cache=path):
        with scope(max_requests=3), pytest.raises(LimitExceeded):
            await walk("a")
        assert on_disk == [0, 1, 2]  # What a process that was killed there would have left.
        assert await walk("a") == "end"
    assert len(model.requests) == 5


async def test_a_format_1_file_still_answers(tmp_path):
    """Fails if the table, the key or a plain turn's prompt changes: users' caches would miss."""
    with closing(sqlite3.connect(path := tmp_path / "stored.db")) as db:
        db.executescript((ROOT / "tests" / "formats" / "cache_1.sql").read_text())
    model = LiteLLM("openai/test-model", api_base="http://127.0.0.1:1/v1", temperature=0)
    with scope(model=model, cache=Cache(path, mode="replay")):
        assert await Turn(str, Note, instructions="Echo.")("stored") == Note(text="stored")
