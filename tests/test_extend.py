"""A recipe and a combinator written from outside, with public names only."""

import asyncio
import inspect
import itertools

import pytest
from pydantic import BaseModel

import agent_turn.extend
import combinators.extend
from agent_turn import LimitExceeded, Turn, UsageError, scope, workflow
from agent_turn.extend import Recipe, concurrency, progress, require_count
from agent_turn.testing import FunctionModel
from combinators import pmap
from combinators.extend import Ask, Asking, Question, listed


class Verdict(BaseModel):
    same: bool


def without_repeats(items, **options):
    """Drops each item that means the same as the one before it."""
    values, recipe = listed(items), Recipe("without repeats", options)
    recipe.require_model()

    def ask(pair):
        return Ask("Do they mean the same?", recipe.options, pair, Question(Verdict), dict)

    def compare():
        return pmap(itertools.pairwise(values), Asking("compare", ask))

    async def body():
        verdicts = [{"same": False}, *await recipe.step("compare", compare)]
        return [value for value, said in zip(values, verdicts, strict=True) if not said["same"]]

    return recipe.as_run(body, plan=lambda: compare().plan())


def first_valid(turn, item, tries):
    """Asks several times at once, and takes the first answer."""
    require_count("tries", tries, 1)

    async def body():
        runs = [turn(item).start() for _ in range(min(tries, concurrency()))]
        progress().advance(total=1)
        answer = await next(asyncio.as_completed(runs))
        progress().advance(done=1, depth=1)
        return answer

    return workflow("first valid", body)


async def test_a_recipe_from_outside_plans_counts_caches_and_resumes(tmp_path):
    model = FunctionModel(lambda request: {"same": len({x.lower() for x in request.input}) == 1})
    words, seen = ["a", "A", "b", "c", "C"], []
    with scope(model=model, cache=tmp_path / "cache.db"):
        with scope(max_requests=3):
            run = without_repeats(words, name="mine", on_event=seen.append, reasks=0)
        assert run.plan().requests == 4
        with pytest.raises(LimitExceeded):
            await run
        assert (run.name, len(run.parts), seen[-1].done, seen[-1].total) == ("mine", 3, 3, 4)
        assert await run.resume() == ["a", "b", "c"]
        assert (len(model.requests), without_repeats(words).plan().cached_calls) == (4, 4)
    with pytest.raises(UsageError, match="no option"):
        without_repeats(words, colour="red")


async def test_a_combinator_from_outside_counts_its_calls():
    echo = Turn(str, str, instructions="Echo.", model=FunctionModel(lambda request: request.input))
    result = await first_valid(echo, "a", tries=3).result()
    assert (result.value, result.telemetry.done, result.telemetry.total) == ("a", 1, 1)


@pytest.mark.parametrize("module", [agent_turn.extend, combinators.extend])
def test_every_extension_point_says_what_it_is_for(module):
    for name in module.__all__:
        if inspect.isclass(thing := getattr(module, name)) or inspect.isfunction(thing):
            assert thing.__doc__, name
