"""pmap with on_error="skip"."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, RootModel

from agent_turn import Incomplete, LimitExceeded, ProviderError, Turn, UsageError, scope
from agent_turn.testing import FunctionModel
from combinators import fold, pmap, unfold


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 4)), max_size=30), st.integers(1, 5))
def test_each_item_keeps_its_place_whichever_fail(items, concurrency):
    async def read(index):
        is_bad, delay = items[index]
        for _ in range(delay):
            await asyncio.sleep(0)
        if is_bad:
            raise ValueError(index)
        return index

    with scope(concurrency=concurrency):
        result = pmap(range(len(items)), read, on_error="skip").wait_result()
    assert result.value == [None if is_bad else n for n, (is_bad, _) in enumerate(items)]
    bad = [n for n, (is_bad, _) in enumerate(items) if is_bad]
    assert [(n, error.args[0]) for n, error in result.missing.items()] == [(n, n) for n in bad]
    assert result.telemetry.done == result.telemetry.total == len(items)
    assert result.tree.missing == result.missing


async def test_a_bare_await_does_not_pass_over_a_gap():
    with pytest.raises(Incomplete, match="first item 1") as raised:
        await pmap(["1", "x"], int, on_error="skip")
    assert raised.value.value == [1, None]
    assert await pmap([1], lambda _: None, on_error="skip") == [None]


async def test_a_limit_is_not_skipped_and_a_resumed_run_tries_the_skipped_again():
    refused = {"b"}

    def respond(request):
        if request.input in refused:
            raise ProviderError("Refused.", status=400)
        return request.input.upper()

    model, shout = FunctionModel(respond), Turn(str, str, instructions="Shout.")
    with scope(model=model, concurrency=1, max_requests=3), pytest.raises(LimitExceeded):
        await (run := pmap(list("abcd"), shout, on_error="skip"))
    assert [part.value for part in run.parts] == ["A", "C"]
    refused.clear()
    assert await run.resume() == list("ABCD")
    assert [request.input for request in model.requests] == list("abcbd")


async def test_it_stops_early_when_every_request_fails():
    def refuse(request):
        raise ProviderError("Refused.", status=400)

    with scope(model=(model := FunctionModel(refuse))), pytest.raises(ProviderError):
        await pmap(range(1000), Turn(int, int, instructions="Count."), on_error="skip").result()
    assert len(model.requests) < 50


def test_an_unknown_on_error_is_refused():
    with pytest.raises(UsageError, match='"raise" or "skip"'):
        pmap([1], str, on_error="ignore")


def test_a_class_in_place_of_a_function_names_what_to_wrap_it_in():
    class Label(BaseModel):
        topic: str

    with pytest.raises(UsageError, match=r"extractor\(Label\)"):
        pmap(["Where is my card?"], Label)
    with pytest.raises(UsageError, match=r"extractor\(Label\)"):
        fold(["Where is my card?"], Label, leaf=Label)
    with pytest.raises(UsageError, match=r"expander\(Label\)"):
        unfold(Label(topic="cards"), Label)
    assert pmap([1], RootModel[int]).wait() == [RootModel[int](1)]  # This one takes an argument.


async def test_a_plan_holds_the_values_only_when_all_are_cached(tmp_path):
    shout = Turn(
        str, str, instructions="Shout.", model=FunctionModel(lambda _: "OI", identity="loud")
    )
    with scope(cache=tmp_path / "cache.db"):
        values = await pmap(["a", "b"], shout)
        assert pmap(["a", "b"], shout).plan().known == (values,)
        assert pmap(["a", "c"], shout).plan().known == ()
