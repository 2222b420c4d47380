import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_turn import OutputError, Turn, UsageError, scope, set_default_model, workflow
from agent_turn.extend import resolve_model
from agent_turn.testing import FunctionModel
from combinators import pmap

ask = Turn(str, str, instructions="Say your name.", reasks=0)


def saying(answer):
    return FunctionModel(lambda request: answer)


@pytest.fixture(autouse=True)
def _no_default():
    yield
    set_default_model(None)


def test_it_comes_after_a_turn_and_a_scope_and_before_the_variable(monkeypatch):
    monkeypatch.setenv("AGENT_TURN_MODEL", "named@http://127.0.0.1:9/v1")
    set_default_model(saying("default"))
    with scope(max_requests=1):
        assert ask("").wait() == "default"
    with scope(model=saying("scope")):
        assert ask("").wait() == "scope"
    assert Turn(str, str, instructions="Say.", model=saying("own"))("").wait() == "own"
    set_default_model(None)
    assert resolve_model().name == "named"


def test_it_outlasts_the_task_that_set_it_and_reaches_other_threads():
    async def cell():
        set_default_model(saying("default"))

    asyncio.run(cell())
    with ThreadPoolExecutor() as pool:
        assert pool.submit(lambda: pmap(["a"], ask).wait()).result() == ["default"]


async def test_a_run_does_not_change_models_midway():
    async def body():
        before = await ask("")
        set_default_model(saying("third"))
        return before, await ask("")

    set_default_model(saying("first"))
    run = workflow("both", body)
    set_default_model(saying("second"))
    assert await run == ("first", "first")
    assert await ask("") == "third"


async def test_a_run_that_was_created_without_a_model_takes_the_default_when_it_starts():
    run = workflow("late", lambda: ask(""))
    set_default_model(saying("late"))
    assert await run == "late"


async def test_a_resumed_run_takes_the_new_default_unless_its_scope_named_a_model():
    set_default_model(broken := saying([]))
    by_default = pmap(["a"], ask)
    with scope(model=FunctionModel(lambda request: answers.pop())):
        by_scope, answers = pmap(["a"], ask), ["scope", []]
    for run in (by_default, by_scope):
        with pytest.raises(OutputError):
            await run
    set_default_model(saying("mended"))
    assert await by_default.resume() == ["mended"]
    assert await by_scope.resume() == ["scope"]
    assert len(broken.requests) == 1


@pytest.mark.parametrize("wrong", [42, FunctionModel, "", "a,,b"])
def test_what_is_no_model_is_refused_at_once(wrong):
    set_default_model(model := saying("kept"))
    with pytest.raises(UsageError, match="model"):
        set_default_model(wrong)
    assert resolve_model() is model
