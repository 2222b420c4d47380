import asyncio
import itertools
import operator
import random

import pytest
from clock import in_virtual_time, now
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from agent_turn import InputError, LimitExceeded, UsageError, scope
from agent_turn.testing import FunctionModel, ScriptedModel
from combinators import expander, hylo, unfold

nests = st.recursive(st.text("abc", min_size=1, max_size=1), lambda inner: st.lists(inner))


def flatten(nest):
    return [nest] if isinstance(nest, str) else [leaf for part in nest for leaf in flatten(part)]


def open_list(nest):
    return nest if isinstance(nest, list) else None


@given(nests, st.integers(1, 5), st.integers())
def test_leaves_keep_their_order_under_any_schedule(nest, cap, seed):
    rng = random.Random(seed)

    def slowly(function):
        return lambda *args: asyncio.sleep(rng.random(), function(*args))

    with scope(concurrency=cap):
        leaves = unfold(nest, slowly(open_list))
        whole = hylo(nest, slowly(open_list), slowly(operator.add), leaf=slowly(str), empty="")
    assert in_virtual_time(leaves) == flatten(nest)
    assert in_virtual_time(whole) == "".join(flatten(nest))
    assert whole.snapshot().done == whole.snapshot().total


def test_a_subtree_folds_while_another_still_unfolds():
    merged_at = {}

    def join(a, b):
        merged_at[a + b] = now()
        return a + b

    def decompose(nest):
        return asyncio.sleep(50 if nest == ["c", "d"] else 1, open_list(nest))

    assert in_virtual_time(hylo([["a", "b"], ["c", "d"]], decompose, join)) == "abcd"
    assert merged_at["ab"] == pytest.approx(3)


@pytest.mark.parametrize("comb", [True, False])
async def test_a_long_chain_does_not_recurse(comb):
    def count_down(n):
        return None if n <= 0 else [n - 1, -1] if comb else [n - 1]

    expected = [0] + [-1] * 5000 * comb
    assert await unfold(5000, count_down, max_nodes=20_000) == expected
    assert await hylo(5000, count_down, operator.add, max_nodes=20_000) == sum(expected)


async def test_nodes_at_max_depth_are_leaves_and_are_counted():
    result = await unfold(
        "", lambda s: None if s == "b" else [s + "a", s + "b"], max_depth=2
    ).result()
    assert (result.value, result.truncated) == (["aa", "ab", "b"], 2)


@pytest.mark.parametrize("decompose", [lambda x: [x], lambda x: [x, x], itertools.count])
async def test_an_unfold_that_never_ends_is_stopped(decompose):
    with pytest.raises(LimitExceeded, match="10,000 nodes") as caught:
        await unfold(1, decompose)
    assert caught.value.limit == "max_nodes"


async def test_a_failure_says_where_in_the_tree_it_was():
    with pytest.raises(InputError, match="not one str") as caught:
        await unfold(["a", ["b", "oops"]], lambda x: x if x == "oops" else open_list(x))
    assert caught.value.__notes__ == ["While decomposing seed[1][1]."]
    with pytest.raises(InputError, match="no leaves"):
        await hylo([[], []], open_list, operator.add)


class Query(BaseModel):
    """Split a question."""

    text: str


class Answer(BaseModel):
    """Answer the question."""

    text: str


def split_in_two(request):
    if "parts" in request.input:
        parts = " ".join(part["text"] for part in request.input["parts"])
        return {"text": f"{request.input['subject']['text']}({parts})"}
    return {"children": [{"text": request.input["node"]["text"] + end} for end in "122"]}


async def test_an_expander_sees_ancestors_and_a_combiner_sees_its_node():
    model = FunctionModel(split_in_two)
    with scope(model=model):
        expand = expander(Query, max_depth=2)
        run = hylo(Query(text="q"), expand, Answer, leaf=lambda query: Answer(text=query.text))
    assert "at most 21 nodes" in run.plan().unknown[0]
    result = await run.result()
    assert (result.value.text, result.truncated) == ("q(q1(q11 q12) q2(q21 q22))", 4)
    assert {"ancestors": [{"text": "q"}], "node": {"text": "q2"}} in [
        request.input for request in model.requests
    ]


async def test_an_expander_gives_none_for_a_leaf_and_bounds_its_children():
    too_many = {"children": [{"text": "a"}, {"text": "b"}, {"text": "c"}]}
    model = ScriptedModel(too_many, {"children": []})
    assert await expander(Query, max_children=2, model=model)(Query(text="q")) is None
    assert len(model.requests) == 2


def test_an_expander_refuses_bad_seeds_and_options():
    with pytest.raises(InputError, match="seed"):
        unfold("text", expander(Query, model=ScriptedModel()))
    with pytest.raises(UsageError):
        expander(Query, max_children=0)
    with pytest.raises(UsageError, match="Pydantic model"):
        expander(str)


async def test_a_generator_that_yields_nothing_is_a_leaf():
    def halves(text):
        if len(text) > 1:
            yield from (text[:1], text[1:])

    assert await unfold("abc", halves) == ["a", "b", "c"]
