"""What a failed run keeps, and that resuming it does only the rest."""

import asyncio
import gc
import operator
import random
import weakref
from collections import Counter

import pytest
from clock import in_virtual_time
from hypothesis import given
from hypothesis import strategies as st

from agent_turn import (
    Incomplete,
    LimitExceeded,
    ProviderError,
    Turn,
    UsageError,
    scope,
    workflow,
)
from agent_turn.testing import FunctionModel, RandomModel
from combinators import Node, fold, hylo, pmap, unfold
from combinators.recipes import KeywordIndex, research, search, sort, summarize, themes

shapes = st.sampled_from(["balanced", "stable", "left"])
nests = st.recursive(st.text("abc", min_size=1, max_size=1), lambda inner: st.lists(inner))
echo = Turn(str, str, instructions="Echo.")
TEXT = " ".join(f"Sentence {n} tells of puffin number {n * 7}." for n in range(900))


class Flaky:
    """Makes slow functions that fail now and then, and counts the calls that finished."""

    def __init__(self, seed, rate=0.2):
        self.rng, self.rate, self.finished = random.Random(seed), rate, 0

    def __call__(self, function):
        async def call(*args):
            await asyncio.sleep(self.rng.random())
            if self.rng.random() < self.rate:
                raise KeyError
            self.finished += 1
            return function(*args)

        return call


def to_the_end(run, look=lambda run: None):
    while True:
        try:
            return in_virtual_time(run), run
        except KeyError:
            look(run)
            run = run.resume()


def bracket(*parts):
    return f"({' '.join(parts)})"


@given(st.integers(1, 40), shapes, st.integers(2, 5), st.integers())
def test_a_fold_ends_with_the_clean_value_and_repeats_no_finished_call(count, shape, fan_in, seed):
    flaky, options = Flaky(seed), {"shape": shape, "fan_in": fan_in}
    clean = fold(range(count), bracket, leaf=str, **options)

    def look(run):
        numbers = [number for part in run.parts for number in part.items]
        assert numbers == sorted(set(numbers))
        for part in run.parts:
            assert part.value.replace("(", "").replace(")", "") == " ".join(map(str, part.items))
        assert run.resume().plan().calls == clean_calls - flaky.finished

    clean_calls = clean.plan().calls
    value, last = to_the_end(fold(range(count), flaky(bracket), leaf=flaky(str), **options), look)
    assert (value, flaky.finished) == (clean.wait(), clean_calls)
    assert last.snapshot().done == last.snapshot().total


@given(st.integers(0, 40), st.integers())
def test_pmap_repeats_no_finished_item(count, seed):
    def look(run):
        assert all(part.value == str(*part.items) for part in run.parts)

    flaky = Flaky(seed)
    assert to_the_end(pmap(range(count), flaky(str)), look)[0] == list(map(str, range(count)))
    assert flaky.finished == count


@given(nests, st.integers(), st.booleans())
def test_unfold_and_hylo_repeat_no_finished_call(nest, seed, merges):
    def start(wrap):
        split = wrap(lambda nest: nest if isinstance(nest, list) else None)
        if merges:
            return hylo(nest, split, wrap(bracket), leaf=wrap(str.upper), empty="", fan_in=3)
        return unfold(nest, split)

    def look(run):
        numbers = [number for part in run.parts for number in part.items]
        assert numbers == list(range(len(numbers)))

    flaky, steady = Flaky(seed), Flaky(seed, rate=0)
    value, last = to_the_end(start(flaky), look)
    assert (value, flaky.finished) == (in_virtual_time(start(steady)), steady.finished)
    assert last.snapshot().done == last.snapshot().total


async def test_after_the_top_merge_fails_a_new_scope_pays_for_that_merge_alone():
    def weak(request):
        if len(request.input) == 8:
            raise ProviderError("too hard", status=400)
        return request.input

    with scope(model=FunctionModel(weak)), pytest.raises(ProviderError) as caught:
        await (run := fold(list("abcdefgh"), lambda a, b: echo(a + b), leaf=echo))
    assert "run.resume()" in caught.value.__notes__[-1]
    assert [(type(part), part.value, part.items) for part in run.parts] == [
        (Node, "abcd", range(4)),
        (Node, "efgh", range(4, 8)),
    ]
    with scope(model=(strong := FunctionModel(lambda request: request.input.upper()))):
        assert await run.resume() == "ABCDEFGH"
    assert len(strong.requests) == 1


async def test_a_resumed_run_leaves_its_spent_budget_and_keeps_its_model():
    model = FunctionModel(lambda request: request.input)
    with scope(model=model, max_requests=3), pytest.raises(LimitExceeded):
        await (run := pmap(list("abcde"), echo))
    assert (await run.resume(), len(model.requests)) == (list("abcde"), 5)


def test_a_cancelled_run_resumes():
    async def main():
        run = fold([1, 2, 9], operator.add, leaf=lambda n: asyncio.sleep(n, n)).start()
        await asyncio.sleep(5)
        await run.cancel()
        return [part.value for part in run.parts], await run.resume()

    assert in_virtual_time(main()) == ([1, 2], 12)


async def test_a_leaf_that_is_a_fold_keeps_its_own_parts():
    flaky = Flaky(0, rate=0.05)

    def row(letters):
        return fold(list(letters), flaky(operator.add))

    value, _ = await asyncio.to_thread(to_the_end, pmap(["abcdefghijkl"] * 6, row))
    assert (value, flaky.finished) == (["abcdefghijkl"] * 6, 6 * 11)


async def test_skipped_items_stay_missing_under_a_merge_and_are_tried_again_elsewhere():
    broken = {1, 6, 7}

    def add(a, b):
        return a + b if not broken or len(a + b) < 4 else 1 / 0

    run = fold(range(8), add, leaf=lambda n: [n // (n not in broken)], on_error="skip")
    with pytest.raises(ZeroDivisionError, match="merging"):
        await run
    assert [list(part.missing) for part in run.parts] == [[1], [6, 7]]
    broken.clear()
    with pytest.raises(Incomplete) as caught:
        await run.resume()
    assert (caught.value.value, list(caught.value.missing)) == ([0, 2, 3, 4, 5], [1, 6, 7])


async def test_items_that_all_failed_are_all_tried_again():
    answers = []
    run = fold(range(4), operator.add, leaf=lambda n: answers[n], on_error="skip")
    with pytest.raises(IndexError):
        await run
    answers += "abcd"
    assert (run.parts, await run.resume()) == ([], "abcd")


class Breaking(RandomModel):
    """Refuses every request from the given one on, and counts those that it answered."""

    def __init__(self, answers=10**9):
        super().__init__()
        self.answers, self.answered = answers, Counter()

    async def request(self, request):
        if self.answered.total() >= self.answers:
            raise ProviderError("no credit", fatal=True)
        self.answered[str(request.messages)] += 1
        return await super().request(request)


@pytest.mark.parametrize("share", [0.3, 0.99])
@pytest.mark.parametrize(
    "start",
    [
        lambda: summarize(TEXT, quotes=True),
        lambda: summarize(TEXT),
        lambda: search(TEXT, "puffins"),
        lambda: themes(TEXT.split(". ")[:300], max=3),
        lambda: sort(range(60), "largest"),
        lambda: research("Puffins?", retrieve=KeywordIndex(TEXT), depth=0, max_findings=1),
    ],
    ids=["summarize", "prose", "search", "themes", "sort", "research"],
)
async def test_a_recipe_resumes_with_another_model(start, share):
    with scope(model=(whole := Breaking()), concurrency=1):
        clean = await start()
    first, second = Breaking(int(whole.answered.total() * share)), Breaking()
    with scope(model=first, concurrency=1), pytest.raises(ProviderError):
        await (run := start())
    assert all(isinstance(part, Node) for part in run.parts)
    with scope(model=second, concurrency=1):
        assert await run.resume() == clean
    # A merge that asks twice may have been stopped between its two requests.
    assert (first.answered + second.answered - whole.answered).total() <= 1


async def test_what_cannot_be_resumed_says_why():
    run = fold([1, 2], operator.add)
    with pytest.raises(UsageError, match="has not ended"):
        run.resume()
    await run
    with pytest.raises(UsageError, match="has succeeded"):
        run.resume()
    await (gappy := fold(["1", "x"], max, leaf=int, on_error="skip")).result()
    with pytest.raises(UsageError, match=r"skipped items.*Start again"):
        gappy.resume()
    with pytest.raises(ZeroDivisionError):
        await (steps := workflow("steps", lambda: fold([1, 0], divmod)))
    with pytest.raises(UsageError, match="keeps no finished parts"):
        steps.resume()


@pytest.mark.parametrize("keep", [False, True])
async def test_only_keep_holds_the_values_under_the_root(keep):
    class Value: ...

    alive = weakref.WeakSet()

    def make(*_):
        alive.add(value := Value())
        return value

    result = await fold(range(4), make, leaf=make, keep=keep).result()
    gc.collect()
    assert (result.tree.value, result.tree.items) == (result.value, range(4))
    assert [child.items for child in result.tree.children] == [range(2), range(2, 4)] * keep
    assert len(alive) == (7 if keep else 1)
