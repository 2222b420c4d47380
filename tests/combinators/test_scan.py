"""scan, against itertools.accumulate."""

import math
import operator
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from schedules import Joining

import telemetry
from agent_turn import UsageError, scope
from agent_turn.testing import FunctionModel, RandomModel
from combinators import extractor, scan

SEEDS = st.integers(0, 1000)


class Note(BaseModel):
    """Merge the notes."""

    text: str


def prefixes(count, without=()):
    parts = (() if n in without else (n,) for n in range(count))
    return [prefix or None for prefix in accumulate(parts)]


@given(st.integers(0, 70), st.integers(1, 6), SEEDS)
def test_it_gives_the_sequential_prefixes_as_planned(count, concurrency, seed):
    joining = Joining(seed)
    with scope(concurrency=concurrency):
        run = scan(range(count), joining.merge, leaf=joining.leaf)
    plan = run.plan()
    assert run.wait() == prefixes(count)
    now = run.snapshot()
    assert plan.calls == now.done == now.total == joining.finished.total()
    assert plan.depth == now.depth
    assert joining.most_at_once <= concurrency


@pytest.mark.parametrize("count", [*range(1, 34), 255, 256, 257, 1023, 1536])
async def test_the_merges_and_the_depth_are_bounded(count):
    merges = []

    def deeper(left, right):
        merges.append(1)
        return max(left, right) + 1

    depths = await scan([0] * count, deeper)
    assert len(merges) <= 2 * count
    assert max(depths) <= math.ceil(2 * math.log2(count))


@given(st.integers(0, 40), st.sets(st.integers(0, 39)), SEEDS)
def test_a_skipped_item_repeats_the_value_before_it(count, bad, seed):
    joining = Joining(seed, bad)
    result = scan(range(count), joining.merge, leaf=joining.leaf, on_error="skip").wait_result()
    assert result.value == prefixes(count, bad)
    assert list(result.missing) == sorted(n for n in bad if n < count)
    assert result.telemetry.done == result.telemetry.total


@given(st.integers(2, 40), st.data(), st.booleans(), SEEDS)
def test_a_resumed_run_repeats_nothing(count, data, in_a_leaf, seed):
    bad = {data.draw(st.integers(1, count - 1))}
    joining = Joining(seed, bad if in_a_leaf else (), lambda joined: joined[-1] in bad)
    run = scan(range(count), joining.merge, leaf=joining.leaf)
    calls = run.plan().calls
    with pytest.raises(KeyError if in_a_leaf else ValueError):
        run.wait()
    assert [tuple(part.items) for part in run.parts] == [part.value for part in run.parts]
    covered = [index for part in run.parts for index in part.items]
    assert covered == sorted(value[0] for value in joining.finished if len(value) == 1)
    bad.clear()
    assert (rest := run.resume()).plan().calls == calls - joining.finished.total()
    assert rest.wait() == prefixes(count)
    assert joining.finished.total() == len(joining.finished) == calls


async def test_a_failed_merge_is_not_skipped():
    with pytest.raises(TypeError, match="While merging items 0 to 2"):
        await scan([1, 2, "3"], operator.add, on_error="skip").result()


async def test_one_more_item_leaves_the_earlier_prefixes_in_the_cache(tmp_path):
    days = [f"day {n}" for n in range(12)]
    with scope(model=(model := RandomModel()), cache=tmp_path / "cache.db"):
        before = await scan(days[:-1], Note, leaf=extractor(Note))
        sent, run = len(model.requests), scan(days, Note, leaf=extractor(Note))
        plan = run.plan()
        assert (await run)[:-1] == before
    assert plan.requests == len(model.requests) - sent == 1 + 3
    assert plan.cached_calls == sent


async def test_the_kept_tree_is_that_of_the_last_prefix(tmp_path):
    def join(request):
        return {"text": " ".join(part["text"] for part in request.input["parts"])}

    texts = ["Terns nest.", "Bolts rust.", "Shags dive.", "Ropes fray.", "Skuas steal."]
    with scope(model=(model := FunctionModel(join))):
        run = scan([Note(text=text) for text in texts], Note, keep=True, audit=1)
        plan = run.plan()
        result = await run.result()
    assert result.tree.value is result.value[-1]
    assert [one.items for one in result.tree.why()] == [[n] for n in range(5)]
    assert (plan.requests, result.telemetry.drift) == (len(model.requests), 0)
    telemetry.report(run, page := tmp_path / "page.html", content=True)
    assert "Ropes fray." in page.read_text()


class Purse:
    def __init__(self, coins):
        self.coins = coins


def pour(into, other):
    into.coins += other.coins
    return into


def extend_ids(left, right):
    left["ids"].extend(right["ids"])
    return {**left}


@pytest.mark.parametrize(
    ("leaf", "combine"),
    [(lambda n: [n], operator.iadd), (Purse, pour), (lambda n: {"ids": [n]}, extend_ids)],
)
async def test_a_combine_that_changes_its_arguments_is_refused(leaf, combine):
    with pytest.raises(UsageError, match="combine changed one of its arguments"):
        await scan(range(4), combine, leaf=leaf)


async def test_a_combine_may_return_an_argument_as_it_is():
    purses = [Purse(1), Purse(3), Purse(2)]
    richest = await scan(purses, lambda a, b: max(a, b, key=lambda purse: purse.coins))
    assert richest == [purses[0], purses[1], purses[1]]
