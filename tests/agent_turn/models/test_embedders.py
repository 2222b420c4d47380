"""Embedders: naming them, and what wraps their requests."""

import asyncio
import math
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from aiohttp import web
from embedding_server import Embeddings, embedded, vector
from servers import KEY, failure

from agent_turn import (
    Cache,
    InputError,
    LimitExceeded,
    LiteLLM,
    OpenAIServer,
    ProviderError,
    UsageError,
    scope,
)
from agent_turn._run import outage
from agent_turn.extend import embed, resolve_embedder
from combinators import fold

MINILM = "Xenova/all-MiniLM-L6-v2"


class Own:
    def __init__(self, answer=lambda texts: list(map(vector, texts))):
        self.answer, self.batches = answer, []

    async def embed(self, texts):
        self.batches.append(texts)
        return self.answer(texts)


class Declared(Own):
    version = 1

    def identity(self):
        return ["declared", self.version]


def numbered(count):
    return [f"text {number}" for number in range(count)]


def assert_vectors(found, texts):
    expected = np.array([vector(text) for text in texts])
    assert found.dtype == np.float32
    assert found == pytest.approx(expected / np.linalg.norm(expected, axis=1)[:, None], abs=1e-3)
    assert np.linalg.norm(found, axis=1) == pytest.approx(1, abs=1e-6)


@pytest.fixture
def server():
    with Embeddings() as server:
        yield server


@pytest.fixture(params=["litellm", "direct"])
def served(request, server):
    """Makes an embedder on `server`, through each transport."""
    if request.param == "litellm":
        return server.model
    return lambda **more: OpenAIServer("e", base_url=server.url, **{"api_key": KEY, **more})


def test_none_is_named_by_default_and_an_empty_name_turns_one_off(monkeypatch):
    assert resolve_embedder() is None
    with pytest.raises(UsageError, match="No embedder is named"):
        embed(["a"])
    monkeypatch.setenv("AGENT_TURN_EMBEDDER", "e@http://127.0.0.1:9/v1")
    assert resolve_embedder().name == "e"
    with scope(embedder=Own()), scope(concurrency=2):
        assert resolve_embedder().name == "Own"
    with scope(embedder=""):
        assert resolve_embedder() is None


@pytest.mark.parametrize(
    ("embedder", "message"),
    [
        ("minilm", "No provider is known"),
        ("anthropic/claude-haiku-4-5", "not an embedding model"),
        ("http://127.0.0.1:9/v1", "NAME@URL"),
        ("local/", "neither a folder nor a repository"),
        ("local/./nowhere", "neither a folder nor a repository"),
        (f"local/{Path(__file__).parent}", "needs tokenizer.json"),
        (Own, "An embedder is"),
        (3, "An embedder is"),
    ],
)
def test_a_bad_embedder_is_refused_before_any_text(embedder, message):
    with scope(embedder=embedder), pytest.raises(UsageError, match=message):
        resolve_embedder()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with scope(embedder=f"local/{MINILM}"), pytest.raises(UsageError, match=r"agent-turn\[local\]"):
        resolve_embedder()


@pytest.mark.parametrize("texts", ["abc", ["a", None]])
def test_only_a_list_of_strings_is_taken(texts):
    with scope(embedder=Own()), pytest.raises(InputError):
        embed(texts)


async def test_equal_texts_are_sent_once_and_blank_ones_never(server, served):
    with scope(embedder=served(prices=(2, 0), dimensions=4)):
        run = embed(["b", "", "a", "b", " \n"])
    found = await run
    assert server.texts == ["b", "a"]
    assert server.requests[0]["dimensions"] == 4
    assert_vectors(found[[0, 2, 3]], "bab")
    assert (found[[1, 4]] == 0.5).all()
    usage = run.snapshot().usage
    assert (usage.requests, usage.input_tokens, usage.cost) == (1, 20, pytest.approx(40e-6))


async def test_nothing_but_blanks_needs_no_request():
    with scope(embedder=Own(), max_requests=0):
        assert (await embed([])).shape == (0, 1)
        assert (await embed(["", " "])).tolist() == [[1], [1]]


async def test_a_name_with_a_url_is_sent_no_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with scope(embedder=f"e@{server.url}"):
        run = embed(numbered(70))
    assert (run.plan().requests, run.plan().cost) == (3, None)
    assert_vectors(await run, numbered(70))
    assert server.keys == [None] * 3


@pytest.mark.parametrize(
    ("texts", "requests"), [(numbered(2049), 2), ([text * 200 for text in numbered(250)], 2)]
)
async def test_requests_are_split_at_openais_limits_as_planned(server, texts, requests):
    with scope(embedder=server.model(), max_cost=1):
        run = embed(texts)
    plan = run.plan()
    assert not server.requests
    assert plan.input_tokens == len("".join(texts)) // 4
    assert plan.cost == pytest.approx(plan.input_tokens * 0.02e-6)
    assert_vectors(await run, texts)
    assert plan.requests == len(server.requests) == requests
    assert run.snapshot().usage.cost == pytest.approx(len(texts) * 10 * 0.02e-6)


async def test_gemini_is_sent_a_hundred_texts_at_a_time():
    class Gemini(Embeddings):
        PREFIX, ROUTE = "/v1beta", "/v1beta/models/{call}"

        def objections(self, body, request):
            yield from ["At most 100 requests can be in one batch."][: len(body["requests"]) > 100]

    def respond(body):
        texts = [each["content"]["parts"][0]["text"] for each in body["requests"]]
        return {"embeddings": [{"values": vector(text)} for text in texts]}

    with Gemini(respond) as server, scope(embedder=server.model("gemini/gemini-embedding-001")):
        assert_vectors(await embed(numbered(150)), numbered(150))
    assert len(server.requests) == 2


async def test_ollama_is_reached_by_its_litellm_name():
    class Ollama(Embeddings):
        PREFIX, ROUTE = "", "/api/embed"

    def respond(body):
        return {"embeddings": list(map(vector, body["input"])), "prompt_eval_count": 7}

    with Ollama(respond) as server, scope(embedder=LiteLLM("ollama/nomic", api_base=server.url)):
        assert_vectors(await (run := embed(["a", "b"])), "ab")
    assert run.snapshot().usage.input_tokens == 7
    assert server.requests[0].get("truncate") is False


async def test_all_of_a_long_text_is_sent(server):
    text = "".join(chr(0x1F600 + number % 61) for number in range(5000))
    with scope(embedder=server.model()):
        found = await embed([text, text[:2000]])
    assert "".join(server.texts) == text
    assert not np.allclose(*found, atol=1e-3)


async def test_the_cache_keeps_each_text_and_replays_it(server, served, tmp_path):
    path, texts = tmp_path / "cache.db", numbered(5)
    with scope(embedder=served(), cache=path):
        first = await embed(texts[:3])
        assert embed(texts).plan().known == ()
        both = await embed(texts)
    assert server.texts == texts
    assert (both[:3] == first).all()
    with scope(embedder=served(), cache=Cache(path, "replay"), max_requests=0):
        plan = (run := embed(texts[::-1])).plan()
        assert (plan.requests, plan.cached_calls) == (0, 1)
        assert (plan.known[0] == both[::-1]).all()
        assert (await run == both[::-1]).all()
        assert run.snapshot().cache_hits == 1
        with pytest.raises(UsageError, match="Record it again"):
            await embed(["new"])
    with scope(embedder=served(dimensions=4), cache=path):
        assert embed(texts).plan().requests == 1


async def test_a_stored_vector_keeps_its_key_and_form(tmp_path):
    with scope(embedder=Declared(lambda texts: [[3, 4]]), cache=tmp_path / "cache.db"):
        await embed(["tern"])
    with closing(sqlite3.connect(tmp_path / "cache.db")) as db:
        [(key, row)] = db.execute("SELECT hex(key), reply FROM replies")
    assert key[:16] == "F3D72BE36B137FD0"
    assert '"zThmOg=="' in row


async def test_an_own_embedder_is_cached_only_by_its_identity(tmp_path):
    plain, declared = Own(), Declared()
    for embedder in (plain, plain, declared, declared):
        with scope(embedder=embedder, cache=tmp_path / "cache.db"):
            await embed(["a"])
    assert (len(plain.batches), len(declared.batches)) == (2, 1)
    declared.version = 2
    with scope(embedder=declared, cache=tmp_path / "cache.db"):
        await embed(["a"])
    assert len(declared.batches) == 2


async def test_a_transient_error_is_retried(server, served, monkeypatch):
    monkeypatch.setattr(outage, "FIRST_PAUSE", 0)
    faults = [failure(429, "Slow down."), failure(503, "Busy.")]
    server.respond = lambda body: faults.pop() if faults else embedded(body)
    with scope(embedder=served()):
        assert_vectors(await (run := embed(["a"])), "a")
    assert run.snapshot().usage.requests == len(server.requests) == 3


async def test_an_error_does_not_repeat_the_key(served):
    with scope(embedder=served(api_key="sk-wrong-key")), pytest.raises(ProviderError) as caught:
        await embed(["a"])
    assert "API key" in str(caught.value)
    assert "sk-wrong-key" not in str(caught.value)
    assert caught.value.__cause__ is None


async def test_a_page_in_place_of_vectors_is_an_error(server, monkeypatch):
    monkeypatch.setattr(outage, "FIRST_PAUSE", 0)
    server.respond = lambda body: web.Response(text="<html>")
    with scope(embedder=f"e@{server.url}"), pytest.raises(ProviderError, match="not a list of emb"):
        await embed(["a"])


async def test_a_budget_stops_it_and_what_was_paid_for_is_kept(server, tmp_path):
    with scope(embedder=f"e@{server.url}", cache=tmp_path / "cache.db"):
        with scope(max_requests=2), pytest.raises(LimitExceeded):
            await embed(numbered(100))
        await embed(numbered(100))
    assert sorted(server.texts) == sorted(numbered(100))


async def test_max_cost_needs_a_price_and_holds(server):
    class Priced(Own):
        def price(self, input_tokens, output_tokens):
            return 0.5

    with scope(embedder=server.model(), max_cost=1e-6), pytest.raises(LimitExceeded):
        await embed(numbered(100))
    with scope(embedder=Own(), max_cost=1), pytest.raises(UsageError, match="Give it a method"):
        await embed(["a"])
    with scope(embedder=Priced(), max_cost=1):
        await (run := embed(["a"]))
    assert (run.snapshot().usage.cost, server.requests) == (0.5, [])


def test_a_request_is_made_small_enough_for_tpm(server):
    with scope(embedder=server.model(), tpm=1000):
        assert embed(numbered(1000)).plan().requests == 10


async def test_concurrency_is_filled_and_kept():
    class Slow:
        now = most = 0

        async def embed(self, texts):
            self.now += 1
            self.most = max(self.most, self.now)
            await asyncio.sleep(0)
            self.now -= 1
            return list(map(vector, texts))

    with scope(embedder=(slow := Slow()), concurrency=3):
        assert_vectors(await embed(numbered(3000)), numbered(3000))
    assert slow.most == 3


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([[1, 2]], "wrong number of vectors: 1 in place of 2"),
        ([[1, 2], [1]], "differ in length"),
        ([[1, 2], ["x", 1]], "other things than numbers"),
        ([[1, 2], [math.nan, 1]], "not finite"),
        ([[1, 2], [math.inf, 1]], "not finite"),
        ([[1, 2], [0, 0]], "all zeros"),
        ([1, 2], "no list of vectors"),
        (None, "no list of vectors"),
    ],
)
async def test_bad_vectors_are_refused_and_not_stored(answer, message, tmp_path):
    with scope(embedder=Declared(lambda texts: answer), cache=tmp_path / "cache.db"):
        with pytest.raises(ProviderError, match=f"The embedder Declared gave .*{message}"):
            await embed(["a", "b"])
        assert embed(["a"]).plan().requests == 1


async def test_two_requests_must_agree_on_the_length():
    ragged = Own(lambda texts: [[1] * len(texts)] * len(texts))
    with scope(embedder=ragged), pytest.raises(ProviderError, match="differ in length"):
        await embed(numbered(300))


async def test_each_request_has_a_span_without_content(server, spans, metrics, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    with scope(embedder=(model := server.model())):
        await embed(["a", "b"])
    [span] = spans("embeddings text-embedding-3-small")
    assert span.parent.span_id == spans("invoke_workflow embed")[0].context.span_id
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "embeddings",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "text-embedding-3-small",
        "gen_ai.embeddings.dimension.count": 4,
        "gen_ai.usage.input_tokens": 20,
        "agent_turn.cost": pytest.approx(0.4e-6),
        "server.address": "127.0.0.1",
        "server.port": model.port,
    }
    [point] = metrics()["gen_ai.client.token.usage"].data.data_points
    assert (point.sum, point.attributes["gen_ai.token.type"]) == (20, "input")


async def join(a, b):
    await embed([a, b, *numbered(600)])
    return a + b


async def test_a_fold_counts_its_requests_but_not_as_calls():
    with scope(embedder=Own()):
        run = fold(list("abcd"), join)
    assert await run == "abcd"
    seen = run.snapshot()
    assert (seen.done, seen.total, seen.depth, seen.usage.requests) == (3, 3, 2, 9)


@pytest.mark.parametrize("is_replaced", [False, True])
async def test_a_resumed_run_keeps_its_embedder_unless_another_is_named(is_replaced):
    first, second = Own(), Own()
    with scope(embedder=first, max_requests=0):
        run = fold(list("ab"), join)
    with pytest.raises(LimitExceeded):
        await run
    with scope(embedder=second if is_replaced else None):
        rest = run.resume()
    assert await rest == "ab"
    assert (bool(first.batches), bool(second.batches)) == (not is_replaced, is_replaced)


@pytest.fixture
def minilm():
    pytest.importorskip("huggingface_hub")
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(weights := try_to_load_from_cache(MINILM, "onnx/model_quantized.onnx"), str):
        pytest.skip(f"{MINILM} is not in the Hugging Face cache")
    with scope(embedder=f"local/{MINILM}", max_requests=0, max_cost=0):
        yield Path(weights).parents[1]


def test_minilm_knows_meaning_and_spends_nothing(minilm, spans):
    texts = ["The dog barks.", "A puppy is yapping.", "File your tax return."]
    plan = (run := embed(texts)).plan()
    dog, puppy, tax = run.wait()
    assert dog @ puppy > dog @ tax + 0.3
    assert (plan.requests, plan.cost, run.snapshot().usage.cost) == (0, 0, 0)
    assert spans("embeddings")[0].attributes["gen_ai.embeddings.dimension.count"] == 384
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_minilm_reads_each_text_alone_and_to_its_end(minilm):
    start = "The ferry left the harbour. " * 200
    texts = ["The dog barks.", start + "Taxes are due. " * 200, start + "Dogs bark. " * 200]
    dog, about_taxes, about_dogs = embed(texts).wait()
    assert (embed(texts[:1]).wait()[0] == dog).all()
    assert dog @ about_dogs > dog @ about_taxes + 0.1


def test_a_folder_serves_and_its_changed_weights_are_noticed(minilm, tmp_path):
    shutil.copy(minilm / "tokenizer.json", tmp_path)
    shutil.copy(minilm / "onnx/model_quantized.onnx", tmp_path / "model.onnx")
    expected = embed(["a tern"]).wait()
    with scope(embedder=f"local/{tmp_path}", cache=tmp_path / "cache.db"):
        assert (embed(["a tern"]).wait() == expected).all()
        (tmp_path / "model.onnx").write_text("damaged")
        with pytest.raises(ProviderError, match="cannot be loaded"):
            embed(["a tern"]).wait()


def test_a_repository_that_cannot_be_had_is_named():
    with scope(embedder="local/no/such"), pytest.raises(ProviderError, match="no/such cannot be"):
        embed(["a"]).wait()
