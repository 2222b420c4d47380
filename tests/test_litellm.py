import asyncio
import socket

import pytest
from pydantic import BaseModel
from servers import KEY, OpenAIProtocol, call, completion, failure, script

from agent_turn import ContextOverflow, LiteLLM, ProviderError, Turn, UsageError
from agent_turn.models import _wrappers


class Sighting(BaseModel):
    bird: str
    count: int


WREN = Sighting(bird="wren", count=2)
GOOD = completion(call("answer", WREN.model_dump()))


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(_wrappers, "FIRST_PAUSE", 0.001)


def ask(model, **options):
    return Turn(str, Sighting, instructions="Count.", model=model, **options)("two wrens")


async def test_the_call_is_forced_and_priced():
    with OpenAIProtocol(script({**GOOD, "model": "gpt-4o-mini"})) as server:
        model = server.model("openai/gpt-4o-mini", temperature=0.5)
        result = await ask(model, max_output_tokens=99).result()
    (body,) = server.requests
    assert body["tool_choice"] == {"type": "function", "function": {"name": "answer"}}
    assert (body["temperature"], body["max_tokens"]) == (0.5, 99)
    usage = result.telemetry.usage
    assert (result.value, usage.input_tokens, usage.output_tokens) == (WREN, 20, 5)
    assert usage.cost == pytest.approx(model.price(20, 5))
    assert usage.cost > 0


async def test_an_unknown_price_is_not_zero():
    with OpenAIProtocol(script(GOOD)) as server:
        result = await ask(server.model()).result()
    assert result.telemetry.usage.cost is None
    assert server.model().price(1, 1) is None


@pytest.mark.parametrize(
    ("status", "message", "requests"),
    [(503, "Overloaded", 5), (429, "Slow down", 5), (400, "No", 1), (429, "insufficient_quota", 1)],
)
async def test_retries_do_not_multiply(status, message, requests):
    with OpenAIProtocol(lambda body: failure(status, message)) as server:
        with pytest.raises(ProviderError) as caught:
            await ask(server.model())
        assert len(server.requests) == caught.value.telemetry.usage.requests == requests


async def test_a_wrong_key_gets_one_request_and_is_not_repeated_in_the_error():
    with OpenAIProtocol() as server, pytest.raises(ProviderError, match="API key") as caught:
        await ask(server.model(api_key="sk-wrong-0123456789"))
    assert (len(server.requests), caught.value.status, caught.value.fatal) == (1, 401, True)
    assert "sk-wrong" not in str(caught.value)


async def test_an_unreachable_server_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ProviderError, match=f"cannot reach {address}"):
            await ask(LiteLLM("openai/m", api_base=f"http://{address}/v1", api_key=KEY))


async def test_an_overflow_has_its_own_class():
    reply = failure(400, "This model's maximum context length is 8192 tokens.")
    with OpenAIProtocol(script(reply)) as server, pytest.raises(ContextOverflow):
        await ask(server.model())


async def test_refused_forcing_falls_back_and_is_remembered():
    def respond(body):
        return failure(400, "tool_choice is not supported") if "tool_choice" in body else GOOD

    with OpenAIProtocol(respond) as server:
        assert await ask(server.model("openai/stubborn"), retries=0) == WREN
        assert await ask(server.model("openai/stubborn"), retries=0) == WREN
    assert ["tool_choice" in body for body in server.requests] == [True, False, False]


def test_one_event_loop_after_another():
    with OpenAIProtocol(lambda body: GOOD) as server:
        model = server.model()
        assert [asyncio.run(ask(model)), ask(model).wait(), asyncio.run(ask(model))] == [WREN] * 3


def test_parameters_that_would_multiply_retries_are_refused():
    with pytest.raises(UsageError, match="num_retries"):
        LiteLLM("openai/m", num_retries=3)
