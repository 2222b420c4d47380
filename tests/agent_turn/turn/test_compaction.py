"""A tool loop that reads more than its context holds."""

import re
from dataclasses import replace

import pytest
from tool_calls import ask, call

from agent_turn import Cache, ContextOverflow, Reply, Usage, UsageError
from agent_turn.testing import FunctionModel

FACTS = " ".join(f"fact{n}" for n in range(10))


class Reader(FunctionModel):
    """Turns pages until it has seen ten facts. It remembers only what its prompt holds."""

    def __init__(self, window, declared=True, characters_per_token=4):
        super().__init__(self.respond)
        self.window, self.declared, self.density = window, declared, characters_per_token
        self.overflows = 0

    def identity(self):
        return "reader"

    def context_window(self):
        return self.window if self.declared else None

    async def request(self, request):
        tokens = request.characters() // self.density
        if tokens > self.window:
            self.overflows += 1
            raise ContextOverflow("too long")
        return replace(await super().request(request), usage=Usage(input_tokens=tokens))

    def respond(self, request):
        facts = sorted(set(re.findall(r"fact\d", str(request.messages))))
        if request.may_use_tools and len(facts) < 10:
            return Reply((call("page", n=len(facts)),))
        return " ".join(facts)


def book(size):
    def page(n: int):
        return f"fact{n} " + "filler " * (size // 7)

    return page


@pytest.mark.parametrize(
    ("model", "size"),
    [(Reader(4000), 3000), (Reader(4000), 50_000), (Reader(8000, characters_per_token=1), 1400)],
    ids=["many steps", "results beyond the window", "dense text"],
)
async def test_it_compacts_before_the_context_overflows(model, size):
    assert await ask(model, book(size)) == FACTS
    assert model.overflows == 0
    first, *later = (request for request in model.requests if request.output_tool == "answer")
    fresh = [request for request in later if len(request.messages) == 2]
    assert fresh
    for request in fresh:
        assert (request.messages[0], request.tools) == (first.messages[0], first.tools)
        assert request.input == "task"


async def test_with_an_unknown_window_it_compacts_after_an_overflow():
    model = Reader(4000, declared=False)
    assert await ask(model, book(3000)) == FACTS
    assert model.overflows


async def test_a_number_is_the_limit_in_tokens():
    model = Reader(10**6)
    assert await ask(model, book(3000), compact=3000) == FACTS
    assert max(request.characters() for request in model.requests) // 4 <= 3000


@pytest.mark.parametrize("declared", [True, False])
async def test_a_replay_compacts_at_the_same_steps(tmp_path, declared):
    path = tmp_path / "cache.db"
    await ask(Reader(8000, declared, characters_per_token=1), book(1400), cache=path)
    model = Reader(0)
    assert await ask(model, book(1400), cache=Cache(path, mode="replay")) == FACTS
    assert (model.requests, model.overflows) == ([], 0)


async def test_the_last_step_still_asks_for_the_answer():
    model = Reader(4000)
    assert await ask(model, book(20_000), max_steps=2) == "fact0 fact1"
    _, user = model.requests[-1].messages
    assert "No steps are left" in user["content"]


async def test_when_it_cannot_help_it_says_so():
    model = Reader(100)
    with pytest.raises(ContextOverflow, match="compaction cannot help"):
        await ask(model, book(50_000))
    assert model.overflows == 1


@pytest.mark.parametrize(("window", "compact"), [(4000, False), (10, True)])
async def test_with_nothing_to_compact_the_overflow_is_raised(window, compact):
    with pytest.raises(ContextOverflow, match="too long"):
        await ask(Reader(window), book(3000), compact=compact)


@pytest.mark.parametrize("options", [{"compact": 0.8}, {"compact": 5}, {"max_steps": 0}])
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        ask(Reader(1), **options)
