"""A model on spare capacity is slow and often full. The clock is virtual."""

import asyncio

import pytest
from clock import in_virtual_time, now

from agent_turn import Fallback, LiteLLM, OpenAIServer, ProviderError, Reply, ToolCall, Turn
from agent_turn._run.outage import PATIENCE
from agent_turn.testing import FunctionModel
from combinators import pmap

NOWHERE = "http://127.0.0.1:1/v1"


class Tier(OpenAIServer):
    """Is full until the time `opens`, and then answers in `seconds`."""

    def __init__(self, tier="flex", opens=0, seconds=1, status=429):
        super().__init__(tier, base_url=NOWHERE, service_tier=tier)
        self.opens, self.seconds, self.status = opens, seconds, status

    def ready(self):
        return asyncio.timeout(None)  # Loading takes a thread, which this clock does not wait for.

    async def request(self, request):
        if now() < self.opens:
            raise ProviderError("full", status=self.status, transient=True)
        answer = ToolCall("answer", f'{{"value": "{self.name}"}}')
        return await asyncio.sleep(self.seconds, Reply((answer,)))


def echo(model, **options):
    return Turn(str, str, instructions="Echo.", model=model, **options)


def ended(run):
    """The result or the error's text, and the time that it took."""

    async def timed():
        try:
            return await run, now()
        except ProviderError as error:
            return str(error), now()

    return in_virtual_time(timed())


@pytest.fixture(autouse=True, scope="module")
def _imports_are_done():
    echo(FunctionModel(lambda request: ""))("").wait()


def test_the_tier_is_found_wherever_it_is_given():
    assert LiteLLM("openai/gpt-5.6", service_tier="flex").is_flex()
    assert LiteLLM("openai/gpt-5.6", extra_body={"service_tier": "flex"}).is_flex()
    assert not LiteLLM("openai/gpt-5.6", service_tier="priority").is_flex()


def test_only_flex_gets_fifteen_minutes_and_a_given_timeout_stands():
    assert ended(echo(Tier(seconds=899))("a")) == ("flex", 899)
    assert "within 900 s" in ended(echo(Tier(seconds=901), retries=0)("a"))[0]
    assert "within 300 s" in ended(echo(Tier(seconds=899), retries=0, timeout=300)("a"))[0]
    both = Fallback(Tier("default", seconds=800), Tier(seconds=800))
    assert ended(echo(both)("a")) == ("flex", 1100)


@pytest.mark.parametrize("status", [429, 503])
def test_flex_is_waited_for_from_the_first_request(status):
    assert ended(echo(Tier(opens=400, status=status))("a"))[0] == "flex"
    assert ended(pmap(["a", "b"], echo(Tier(opens=400, status=status))))[0] == ["flex"] * 2


@pytest.mark.parametrize(
    ("model", "retries", "longest"),
    [
        (Tier(opens=1e9), None, PATIENCE + 200),
        (Tier(opens=400), 4, 20),
        (Tier(opens=400, status=None), None, 20),
        (Tier("default", opens=400), None, 20),
    ],
    ids=["never opens", "retries are given", "wrong address", "another tier"],
)
def test_the_wait_is_bounded(model, retries, longest):
    said, seconds = ended(echo(model, retries=retries)("a"))
    assert "full" in said
    assert seconds < longest
