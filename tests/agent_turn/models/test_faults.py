"""What providers are known to do wrong, over HTTP and through each client."""

import asyncio
import itertools
import json
import time
import traceback
from email.utils import formatdate

import pytest
from aiohttp import web
from dialects import OPENAI, PROTOCOLS, AnthropicProtocol, GeminiProtocol
from pydantic import BaseModel
from servers import call, chunk, completion, failure, script

from agent_turn import ContextOverflow, LimitExceeded, OutputError, ProviderError, Turn, scope
from agent_turn._run import outage


class Sighting(BaseModel):
    bird: str
    count: int


class Survey(BaseModel):
    note: str
    sightings: list[Sighting]


WREN = Sighting(bird="wren", count=2)
ANSWER = WREN.model_dump()
GOOD = completion(call("answer", ANSWER))


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(outage, "FIRST_PAUSE", 0.001)


@pytest.fixture(params=PROTOCOLS)
def server(request):
    with request.param() as server:
        yield server


@pytest.fixture(params=OPENAI)
def openai(request):
    with request.param() as server:
        yield server


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def ask(request):
    """Starts a turn on a server that gives these replies."""

    def ask(server, *replies, output=Sighting, text="two wrens", model=None, **options):
        server.respond = script(*replies)
        options |= {"model": model or server.model(), "stream": request.param}
        return Turn(str, output, instructions="Count.", **options)(text)

    return ask


async def fails(run, error=OutputError):
    with pytest.raises(error) as caught:
        await run
    return caught.value


async def test_a_value_encoded_twice_is_decoded_and_a_string_is_not(server, ask):
    twice = {"note": "[1, 2]", "sightings": json.dumps([ANSWER, json.dumps(ANSWER)])}
    survey = await ask(server, completion(call("answer", twice)), output=Survey)
    assert survey == Survey(note="[1, 2]", sightings=[WREN, WREN])


@pytest.mark.parametrize("arguments", ["", None, "null", " ", '{"bird": ', "[]"])
async def test_odd_arguments_go_back_as_valid_json(openai, ask, arguments):
    assert await ask(openai, completion(call("answer", arguments)), GOOD) == WREN
    if arguments in ("", None, "null", " "):
        assert "bird: Field required" in openai.requests[1]["messages"][-1]["content"]


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
async def test_arguments_may_be_an_object_or_quoted(openai, ask):
    plain = {**call("answer", ""), "function": {"name": "answer", "arguments": ANSWER}}
    openai.events = lambda *_: [chunk({"tool_calls": [plain]}), chunk({}, "tool_calls")]
    assert await ask(openai, completion(plain)) == WREN
    del openai.events
    assert await ask(openai, completion(call("answer", json.dumps(json.dumps(ANSWER))))) == WREN


@pytest.mark.parametrize("arguments", [{}, ANSWER])
async def test_a_truncated_answer_is_never_taken(server, ask, arguments):
    error = await fails(ask(server, completion(call("answer", arguments), finish="length")))
    assert (error.reason, len(server.requests)) == ("truncated", 1)


async def test_gemini_may_stream_a_call_and_its_truncation_at_once():
    with GeminiProtocol() as server:
        server.respond = script(
            [server.whole(completion(call("answer", ANSWER), finish="length"), {})]
        )
        run = Turn(str, Sighting, instructions=".", model=server.model(), stream=True)("")
        assert (await fails(run)).reason == "truncated"


async def test_cut_json_is_not_repaired(openai, ask):
    cut = completion(call("answer", '{"bird": "wren", "count": 2'), finish="length")
    assert (await fails(ask(openai, cut))).reason == "truncated"


async def test_a_bad_element_is_named_and_usage_is_summed(server, ask):
    bad = completion(call("answer", {"note": "", "sightings": [ANSWER, ANSWER | {"count": None}]}))
    error = await fails(ask(server, bad, bad, output=Survey, reasks=1))
    assert "sightings.1.count" in json.dumps(server.requests[1])
    usage = error.telemetry.usage
    assert (usage.requests, usage.input_tokens, usage.output_tokens) == (2, 40, 10)


async def test_json_in_the_text_is_no_answer(server, ask):
    text = json.dumps(ANSWER)
    said = [text, "", f"```json\n{text}\n```", f"<tool_call>{text}</tool_call>"]
    error = await fails(ask(server, *(completion(content=one) for one in said), reasks=3))
    assert (error.reason, len(server.requests)) == ("no_call", 4)
    assert "<tool_call>" in str(error)


async def test_another_tool_is_no_answer(server, ask):
    wrong = completion(call("read", {"bird": "crow", "count": 9}))
    assert await ask(server, wrong, GOOD) == WREN


async def test_two_different_answers_are_both_answered(server, ask):
    both = completion(*(call("answer", ANSWER | {"count": n}, f"call_{n}") for n in (7, 8)))
    assert await ask(server, both, GOOD) == WREN


@pytest.mark.parametrize("id", [None, "", "same"])
async def test_ids_are_made_unique(openai, ask, id):
    both = completion(*(call("answer", ANSWER | {"count": n}, id) for n in (7, 8)))
    assert await ask(openai, both, both, GOOD) == WREN
    results = [m["tool_call_id"] for m in openai.requests[2]["messages"] if m["role"] == "tool"]
    assert len(set(results)) == 4


@pytest.mark.parametrize("index", [{}, {"index": 0}], ids=["none", "zero"])
@pytest.mark.parametrize("repeat", [False, True], ids=["id once", "id and name repeated"])
async def test_deltas_follow_ids_where_indexes_say_nothing(openai, index, repeat):
    def deltas(id, count):
        text = json.dumps(ANSWER | {"count": count})
        first = call("answer", text[:9], id)
        rest = call("answer", text[9:], id) if repeat else {"function": {"arguments": text[9:]}}
        return [chunk({"tool_calls": [part | index]}) for part in (first, rest)]

    openai.respond = script([*deltas("a", 7), *deltas("b", 8), chunk({}, "tool_calls")], GOOD)
    assert (
        await Turn(str, Sighting, instructions=".", model=openai.model(), stream=True)("") == WREN
    )
    calls = openai.requests[1]["messages"][2]["tool_calls"]
    counts = {call["id"]: json.loads(call["function"]["arguments"])["count"] for call in calls}
    assert counts == {"a": 7, "b": 8}


async def test_interleaved_deltas_follow_their_indexes(openai):
    text = json.dumps(ANSWER)
    heads = [{**call("answer", text[:9], f"call_{i}"), "index": i} for i in (0, 1)]
    tails = [{"function": {"arguments": text[9:]}, "index": i} for i in (0, 1)]
    events = [chunk({"tool_calls": [part]}) for part in heads + tails]
    openai.respond = script([*events, chunk({}, "tool_calls")])
    assert (
        await Turn(str, Sighting, instructions=".", model=openai.model(), stream=True)("") == WREN
    )


async def test_a_filter_is_a_refusal(server, ask):
    error = await fails(ask(server, completion(finish="content_filter")))
    assert (error.reason, len(server.requests)) == ("refused", 1)


async def test_a_refusal_shows_its_text(openai, ask):
    error = await fails(ask(openai, completion(refusal="I will not count birds.")))
    assert (error.reason, len(openai.requests)) == ("refused", 1)
    assert "I will not count birds." in str(error)


async def test_a_reply_that_is_none_is_retried(server, ask):
    broken = [
        web.json_response({**GOOD, "choices": None}),
        web.json_response({**GOOD, "choices": []}),
        web.json_response({"error": {"message": "The upstream broke.", "code": 502}}),
        web.Response(text='{"choices": [', content_type="application/json"),
        web.Response(text="<html>Gateway</html>", content_type="text/html"),
        ConnectionResetError(),
    ]
    assert await ask(server, *broken, GOOD, retries=6, reasks=0) == WREN
    assert len(server.requests) == 7


@pytest.mark.parametrize("end", [[], [ConnectionResetError()]], ids=["closed", "reset"])
async def test_a_stream_that_breaks_off_is_retried(server, end):
    crow = completion(call("answer", {"bird": "crow", "count": 9}))
    events = list(server.events(crow, {"model": "m"}))
    server.respond = script([*events[: len(events) // 2], *end], GOOD)
    turn = Turn(str, Sighting, instructions=".", model=server.model(), stream=True, reasks=0)
    assert await turn("") == WREN


async def test_a_hang_is_a_transient_error(server, ask):
    await ask(server, GOOD)  # The first request imports parts of litellm.
    run = ask(server, timeout=0.2, retries=0)
    server.respond = lambda body: asyncio.sleep(600)
    error = await fails(run, ProviderError)
    assert (error.transient, "did not answer" in str(error)) == (True, True)


@pytest.mark.parametrize("protocol", [*OPENAI, AnthropicProtocol])
async def test_no_usage_is_not_free(protocol, ask):
    silent = {**GOOD, "usage": None}
    with protocol() as server, scope(max_cost=1.5):
        options = {"model": server.model(prices=(0, 1000)), "max_output_tokens": 1000}
        result = await ask(server, silent, **options).result()
        assert (result.value, result.telemetry.usage.cost) == (WREN, None)
        await fails(ask(server, silent, **options), LimitExceeded)


@pytest.mark.parametrize(("status", "requests"), [(503, 5), (529, 5), (401, 1), (400, 1)])
async def test_retries_do_not_multiply(server, ask, status, requests):
    error = await fails(
        ask(server, *(server.failure(status, "No") for _ in range(5))), ProviderError
    )
    assert len(server.requests) == error.telemetry.usage.requests == requests


PROSE = " ".join(itertools.islice(itertools.cycle(["two", "small", "wrens", "sang"]), 12_000))


def counted(tokens, cached=0):
    reply = completion(call("answer", ANSWER), prompt_tokens=tokens)
    reply["usage"]["prompt_tokens_details"] = {"cached_tokens": cached}
    return reply


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        (PROSE, 2048),
        (PROSE, 4098),
        (PROSE, 3000),
        ("x" * 60_000, 2048),
        ("鳥が鳴く" * 15_000, 2048),
    ],
    ids=["prose", "half a window", "a round window", "one word", "no spaces"],
)
async def test_a_prompt_that_the_server_cut_is_an_error(openai, ask, text, tokens):
    error = await fails(ask(openai, counted(tokens), text=text), ContextOverflow)
    assert "num_ctx" in str(error)
    assert (error.telemetry.usage.requests, error.telemetry.usage.input_tokens) == (1, tokens)


TABLE = "\n".join(f"{n},{n * 37 % 1000}.5,2024-03-{n % 28:02},EU,{n % 7}" for n in range(400))


@pytest.mark.parametrize("window", [4096, None])
@pytest.mark.parametrize("text", [TABLE, PROSE[:22_800]], ids=["table", "prose"])
async def test_dense_text_or_a_modest_cut_is_noticed(openai, ask, text, window):
    model = openai.model(context_window=window)
    await fails(ask(openai, counted(4096), text=text, model=model), ContextOverflow)


@pytest.mark.parametrize(
    ("words", "tokens"), [(3500, 4096), (3500, 4095), (5000, 3400)], ids=["full", "one less", "any"]
)
async def test_a_given_window_shows_a_small_cut_and_dropped_messages(openai, ask, words, tokens):
    model = openai.model(context_window=4096)
    await fails(ask(openai, counted(tokens), text="wren " * words, model=model), ContextOverflow)


@pytest.mark.parametrize(
    ("words", "tokens", "window"),
    [(4000, 4090, 4096), (4000, 4096, None), (2000, 2048, 4096), (4000, 1337, 4096)],
    ids=["nearly full", "a larger server", "half full", "cached and unsaid"],
)
async def test_a_prompt_of_about_the_windows_size_is_no_error(openai, ask, words, tokens, window):
    model = openai.model(context_window=window)
    assert await ask(openai, counted(tokens), text="wren " * words, model=model) == WREN


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("two wrens " * 50, counted(1)),
        (PROSE, counted(12_288)),
        (PROSE, counted(12_288, cached=10_240)),
        (PROSE, counted(2048, cached=10_240)),
        (PROSE, counted(1)),
        (PROSE, counted(1337)),
        ("=" * 30_000 + " " * 30_000, counted(1024)),
        (" internationalization" * 1000, counted(2048)),
    ],
    ids=["small", "true", "cached", "cached apart", "all unsaid", "part unsaid", "rules", "long"],
)
async def test_a_prompt_that_was_read_is_no_error(openai, ask, text, reply):
    assert await ask(openai, reply, text=text) == WREN


async def test_cached_tokens_are_part_of_the_input(server, ask):
    result = await ask(server, counted(12_288, cached=10_240), text=PROSE).result()
    usage = result.telemetry.usage
    assert (usage.input_tokens, usage.cached_tokens) == (12_288, 10_240)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "0.5"}, 0.5),
        ({"retry-after-ms": "1500", "Retry-After": "2"}, 1.5),
        ({"Retry-After": formatdate(0, usegmt=True)}, 0),
        ({"Retry-After": "soon"}, None),
        ({"Retry-After": "nan"}, None),
    ],
)
async def test_retry_after_in_a_header(openai, ask, header, seconds):
    error = await fails(ask(openai, failure(503, "Busy", **header), retries=0), ProviderError)
    assert error.retry_after == seconds


async def test_retry_after_as_a_date(server, ask):
    busy = server.failure(
        503, "Busy", **{"Retry-After": formatdate(time.time() + 9e4, usegmt=True)}
    )
    error = await fails(ask(server, busy), ProviderError)
    assert error.retry_after == pytest.approx(9e4, rel=0.01)


@pytest.mark.parametrize(("period", "transient"), [("Minute", True), ("Day", False)])
async def test_gemini_says_quota_for_a_rate_limit_too(ask, period, transient):
    details = [{"violations": [{"quotaId": f"RequestsPer{period}"}]}, {"retryDelay": "26s"}]
    message = "You exceeded your current quota, please check your plan and billing details."
    with GeminiProtocol() as server:
        error = await fails(
            ask(server, server.failure(429, message, details), retries=0), ProviderError
        )
    assert (error.transient, error.retry_after) == (transient, 26)


@pytest.mark.parametrize(
    ("status", "message", "cause", "fatal"),
    [
        (400, "The field 'api key' is too long.", "was rejected", False),
        (400, "API key not valid. Please pass a valid API key.", "API key is missing", True),
        (400, "Your credit balance is too low.", "no credit", True),
        (400, "smol does not support tools", 'mode="json_schema"', True),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", "does not fit", False),
        (413, "Too large", "does not fit", False),
        (403, "Not in your region", "access was refused", True),
        (404, "No such model", "not found at 127.0.0.1", True),
        (500, "Could not look up the API key", "server failed", False),
    ],
)
async def test_an_error_names_its_cause(server, status, message, cause, fatal):
    server.respond = lambda body: server.failure(status, message)
    run = Turn(str, Sighting, instructions=".", model=server.model(), retries=0)("")
    error = await fails(run, ProviderError)
    assert (cause in str(error), error.fatal) == (True, fatal), error


async def test_a_wrong_key_is_fatal(server, ask):
    error = await fails(ask(server, model=server.model(api_key="sk-wrong-12345")), ProviderError)
    assert (error.fatal, len(server.requests), "API key is missing" in str(error)) == (
        True,
        1,
        True,
    )


async def test_no_secret_is_repeated(openai, ask, monkeypatch):
    secrets = [f"hush-{n}-0123456789" for n in range(4)]
    monkeypatch.setenv("SOME_ACCESS_TOKEN", secrets[0])
    echo = failure(400, "Bad {} {} http://me:{}@localhost/?key={}".format(*secrets))
    model = openai.model(extra_headers={"X-Gateway-Auth": f"Bearer {secrets[1]}"})
    error = await fails(ask(openai, echo, model=model), ProviderError)
    assert "Bad [key]" in str(error)
    assert "hush" not in "".join(traceback.format_exception(error)) + str(error.__context__)
