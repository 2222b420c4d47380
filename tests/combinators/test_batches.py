"""extractor(batch=): which items share a request, and what the cache, plans and spans say."""

import asyncio
import json
import random
from typing import Annotated, Literal

import pytest
from batch_models import (
    READ,
    RowModel,
    Words,
    answer_each,
    is_batch,
    items_in,
    rows,
    shout,
    shouted,
)
from dialects import AnthropicProtocol, GeminiProtocol
from pydantic import BaseModel, Field, field_validator
from servers import OpenAIProtocol, call, completion

from agent_turn import Cache, InputError, Reply, ToolCall, UsageError, scope
from agent_turn.extend import account
from agent_turn.testing import FunctionModel, RandomModel, invent
from combinators import (
    Cited,
    Concat,
    Count,
    Grounded,
    Sum,
    extractor,
    fold,
    fold_by,
    hylo,
    pmap,
    scan,
)
from telemetry._outline import Outline


@pytest.mark.parametrize("shape", ["balanced", "stable", "left"])
@pytest.mark.parametrize("concurrency", [1, 3, 16])
async def test_a_fold_reads_in_full_batches_and_keeps_order(shape, concurrency):
    rng, flying, most = random.Random(concurrency), 0, 0

    async def late(request, reply):
        nonlocal flying, most
        most = max(most, flying := flying + 1)
        for _ in range(rng.randint(30, 90)):
            await asyncio.sleep(0)
        flying -= 1
        return reply

    def join(left, right):
        return Words(words=left.words + right.words)

    model, items = RowModel(shout, late), rows(53)
    with scope(model=model, concurrency=concurrency):
        run = fold(items, join, leaf=READ, shape=shape, keep=True)
    plan, result = run.plan(), await run.result()
    assert result.value.words == [item.upper() for item in items]
    assert sorted(model.sent) == sorted(items[n : n + 5] for n in range(0, 53, 5))
    assert most == min(concurrency, 11), "a batch takes one slot, and the others are all used"
    seen = result.telemetry
    assert (plan.requests, plan.calls, plan.depth) == (11, seen.done, seen.depth)
    assert (seen.done, seen.total) == (105, 105)
    node = result.tree
    while node.children:
        node = node.children[-1]
    assert (node.items, node.value.words) == (range(52, 53), ["ROW 52"])


async def test_merges_do_not_wait_for_all_the_batches():
    model, merged_after = RowModel(shout), []

    def join(left, right):
        merged_after.append(len(model.requests))
        return left

    with scope(model=model, concurrency=1):
        await fold(rows(100), join, leaf=READ)
    assert merged_after[0] == 1


async def test_a_hylo_batches_its_leaves():
    model = RowModel(shout)
    with scope(model=model):
        value = await hylo("all", lambda x: rows(10) if x == "all" else None, Words, leaf=READ)
    assert (value.words, model.sizes) == ([row.upper() for row in rows(10)], [5, 5])


async def test_the_request_of_a_batch():
    class Label(BaseModel):
        main_topic: Literal["a", "b"]

    model = RowModel(lambda item: {"main_topic": "a"})
    await pmap(["x", {"y": 1}], extractor(Label, batch=5, model=model))
    (request,) = model.requests
    assert request.input == {
        "items": {"1": "x", "2": {"y": 1}},
        "question": "What is the main topic of each item? Write the JSON on one line.",
    }
    answers = request.output_schema["properties"]["answers"]
    assert answers.keys() == {"type", "items"}
    assert list(answers["items"]["properties"]) == ["item", "main_topic"]


@pytest.mark.parametrize("protocol", [OpenAIProtocol, AnthropicProtocol, GeminiProtocol])
async def test_each_provider_takes_a_batch(protocol):
    class Tagged(BaseModel):
        tags: dict[str, int]
        theme: Theme

    def respond(body):
        tags = [{"key": "a", "value": 1}] if protocol is GeminiProtocol else {"a": 1}
        answers = [{"item": n, "tags": tags, "theme": {"name": "x", "ids": [n]}} for n in (1, 2)]
        return completion(call("answer", {"answers": answers}))

    with protocol(respond) as server:
        found = await pmap(rows(2), extractor(Tagged, batch=2, model=server.model()))
    assert [(each.tags, each.theme.ids) for each in found] == [({"a": 1}, {1}), ({"a": 1}, {2})]
    assert len(server.requests) == 1


async def test_a_field_may_be_called_item():
    class Line(BaseModel):
        item: str

    def respond(request):
        return {"answers": [{"item_number": 2, "item": "b"}, {"item_number": 1, "item": "a"}]}

    lines = await pmap(rows(2), extractor(Line, batch=2, model=FunctionModel(respond)))
    assert [line.item for line in lines] == ["a", "b"]


async def test_alone_it_sends_what_an_extractor_without_a_batch_sends():
    model = RowModel(shout)
    with scope(model=model):
        assert await READ("a") == await READ.with_batch(1)("a") == await extractor(Words)("a")
    batched, one, plain = model.requests
    assert (batched.messages, batched.tools) == (plain.messages, plain.tools)
    assert one == plain
    assert (READ.batch, extractor(Words).batch) == (5, 1)


@pytest.mark.parametrize("options", [{"batch": 0}, {"batch": 2.5}, {"batch": 2, "tools": [len]}])
def test_misuse(options):
    with pytest.raises(UsageError, match="batch"):
        extractor(Words, **options)


async def test_no_model_is_needed_if_code_gives_every_field():
    read = extractor(Words, given=shout, batch=5)
    run = pmap(rows(7), read)
    assert run.plan().requests == 0
    assert await run == shouted(rows(7))


async def test_a_batch_spans_the_keys_of_fold_by_and_the_prefixes_of_scan():
    model, items = RowModel(shout), rows(10)
    with scope(model=model):
        runs = (
            fold_by(items, Words, key=lambda x: x[-1] in "13579", leaf=READ),
            scan(items, Words, leaf=READ),
        )
    assert [run.plan().requests for run in runs] == [2, 2]
    by_key, prefixes = [await run for run in runs]
    assert by_key[True].words == [item.upper() for item in items[1::2]]
    assert [len(prefix.words) for prefix in prefixes] == list(range(1, 11))
    assert model.sent == [items[:5], items[5:]] * 2


# The cache.


async def test_only_the_misses_are_read_and_they_share_batches(tmp_path):
    model, items = RowModel(shout), rows(100)
    with scope(model=model, cache=tmp_path / "cache"):
        await fold(items, Words, leaf=READ)
        new = [f"new {n}" for n in range(12)]
        for n, item in enumerate(new):
            items.insert(9 * n, item)
        del items[50], model.requests[:]
        run = fold(items, Words, leaf=READ)
        plan, result = run.plan(), await run.result()
        assert model.sent == [new[:5], new[5:10], new[10:]]
        assert result.value.words == [item.upper() for item in items]
        assert (plan.requests, plan.cached_calls) == (3, 99)
        assert result.telemetry.cache_hits == 99
        assert await READ("new 3") == Words(words=["NEW 3"])
    assert len(model.requests) == 3


async def test_an_item_that_went_alone_is_found_again(tmp_path):
    model = RowModel(shout)
    with scope(model=model, cache=tmp_path / "cache"):
        await pmap(rows(6), READ)
        assert pmap(rows(6), READ).plan().cached_calls == 6
        await pmap(rows(8), READ)
    assert model.sizes == [5, 1, 2]


async def test_a_model_that_counts_its_requests_keeps_its_cache_keys(tmp_path):
    class Counting:
        calls = 0

        def identity(self):
            return "counting"

        async def request(self, request):
            self.calls += 1
            arguments = json.dumps(answer_each(request, shout))
            return Reply((ToolCall(request.output_tool, arguments),))

    for model in (first := Counting(), second := Counting()):
        with scope(model=model, cache=tmp_path / "cache", concurrency=1):
            assert await pmap(rows(15), READ) == shouted(rows(15))
    assert (first.calls, second.calls) == (3, 0)


async def test_each_size_of_batch_has_its_own_answers(tmp_path):
    model = RowModel(shout)
    with scope(model=model, cache=tmp_path / "cache"):
        for size in (4, 1, 2, 4, 1, 2):
            await pmap(rows(4), READ.with_batch(size))
    assert model.sizes == [4, 1, 1, 1, 1, 2, 2]


class Summary(BaseModel):
    """Merge."""

    text: str
    notes: Annotated[list[str], Concat]


async def test_a_recording_replays_even_if_equal_items_got_different_answers(tmp_path):
    items, read, path = ["a", "b", "a"] * 5 + ["c"], extractor(Summary, batch=4), tmp_path / "cache"
    with scope(model=RandomModel(), cache=path):
        recorded = await fold(items, Summary, leaf=read)
    with scope(model=(model := RandomModel()), cache=Cache(path, mode="replay")):
        run = fold(items, Summary, leaf=read)
        assert run.plan().requests == 0
        assert await run == recorded
        with pytest.raises(UsageError, match="Record it again"):
            await pmap(["d", "e"], read, on_error="skip")
    assert not model.requests


async def test_a_stored_answer_that_a_stricter_class_refuses_is_read_again(tmp_path):
    refused = set()

    class Strict(BaseModel):
        words: list[str]

        @field_validator("words")
        @classmethod
        def allowed(cls, words):
            if refused & set(words):
                raise ValueError("not that one")
            return words

    read, second = extractor(Strict, batch=5), RowModel(lambda item: {"words": ["fine"]})
    with scope(cache=tmp_path / "cache"):
        with scope(model=RowModel(shout)):
            await pmap(rows(5), read)
        refused |= {"ROW 1", "ROW 3"}
        with scope(model=second):
            assert await pmap(rows(5), read) == await pmap(rows(5), read)
    assert second.sent == [["row 1", "row 3"]]


# Room.


async def test_a_batch_fits_the_context():
    model = RowModel(lambda item: {"words": []}, window=4000)
    items = [f"{n} " + "word " * 300 for n in range(12)]
    items[6] = "word " * 3000
    run = pmap(items, extractor(Words, batch=25, model=model))
    plan = run.plan()
    await run
    assert sorted(model.sizes) == [1, 1, 5, 5]
    assert [items[6]] in model.sent
    assert plan.requests == 4


async def test_a_batch_fits_the_output_limit():
    class Note(BaseModel):
        text: Annotated[str, Field(max_length=400)]

    model = RowModel(lambda item: {"text": "x" * 400})
    await pmap(rows(8), extractor(Note, batch=25, model=model, max_output_tokens=500))
    assert model.sizes == [4, 4]


# What code adds to each answer.


class Theme(BaseModel):
    name: str
    ids: set[int]
    count: Annotated[int, Count("ids")]


class Report(BaseModel):
    total: Annotated[int, Sum]
    themes: list[Theme]


async def test_given_fields_and_counts_belong_to_their_own_item():
    model = RowModel(lambda n: {"themes": {"name": f"theme {n}"}})
    read = extractor(Report, given=lambda n: {"total": n, "themes.ids": {n, -1}}, batch=4)
    with scope(model=model):
        reports = await pmap(range(4), read)
    assert model.sizes == [4]
    assert reports == [
        Report(total=n, themes=[Theme(name=f"theme {n}", ids={n, -1}, count=2)]) for n in range(4)
    ]


async def test_items_that_are_asked_different_things_go_in_different_batches():
    class Pair(BaseModel):
        a: int
        b: int

    model = RowModel(lambda n: {"b": n} if n % 2 else {"a": n, "b": n})
    read = extractor(Pair, given=lambda n: {"a": n} if n % 2 else {}, batch=3, model=model)
    run = pmap(range(10), read)
    assert run.plan().requests == 4
    assert await run == [Pair(a=n, b=n) for n in range(10)]
    assert model.sent == [[0, 2, 4], [1, 3, 5], [6, 8], [7, 9]]


class Claim(BaseModel):
    text: Annotated[str, Grounded]
    evidence: Cited


async def test_each_item_cites_its_own_sentences():
    def last(item):
        return {"text": "x", "evidence": [len(item["sentences"])]}

    def beyond_the_first_item(request, reply):
        if is_batch(request):
            reply["answers"][0]["evidence"] = [3]
        return reply

    model = RowModel(last, beyond_the_first_item)
    items = ["Owls hunt.", "Cats nap. Dogs dig. Hens lay.", "Ants march. Bees hum."]
    claims = await pmap(items, extractor(Claim, batch=3, model=model, source=lambda x: x[:4]))
    assert [(c.source, c.quote.strip()) for claim in claims for c in claim.evidence] == [
        ("Owls", "Owls hunt."),
        ("Cats", "Hens lay."),
        ("Ants", "Bees hum."),
    ]
    assert model.sizes == [3, 1]


async def test_a_figure_from_a_neighbour_is_not_grounded():
    def own(item):
        return {"text": item["sentences"]["1"], "evidence": [1]}

    def borrowed(request, reply):
        if is_batch(request):
            reply["answers"][1]["text"] = "It costs 120."
        return reply

    model, items = RowModel(own, borrowed), ["It costs 120.", "It costs 45.", "It is free."]
    claims = await pmap(items, extractor(Claim, batch=3, model=model))
    assert ([claim.text for claim in claims], model.sizes) == (items, [3, 1])


async def test_an_item_that_cannot_be_sent_spoils_no_batch():
    model, items = RowModel(shout), ["a", "\ud800", object(), "b"]
    with scope(model=model):
        result = await pmap(items, READ, on_error="skip").result()
    assert model.sent == [["a", "b"]]
    assert {n: type(error) for n, error in result.missing.items()} == {1: InputError, 2: InputError}


# Random models.


async def test_the_random_model_answers_a_batch_as_planned():
    read = extractor(Report, given=lambda n: {"total": 1, "themes.ids": {n}}, batch=25)
    with scope(model=(model := RandomModel())):
        run = pmap(range(100), read)
    assert run.plan().requests == 4
    assert [report.themes[0].ids for report in await run] == [{n} for n in range(100)]
    assert len(model.requests) == 4


async def test_a_model_that_knows_only_the_schema_still_finishes():
    rng = random.Random(0)
    model = FunctionModel(lambda request: invent(request.output_schema, rng))
    assert len(await pmap(rows(50), extractor(Words, batch=25, model=model))) == 50
    assert len(model.requests) < 100


# Telemetry.


async def test_a_span_says_which_items_its_batch_held(spans):
    model = RowModel(shout)
    with scope(model=model):
        run = fold(rows(11), Words, leaf=READ)
        await run
    names = ("node.start", "node.stop", "node.level", "batch", "requests")
    found = [[s.attributes.get(f"agent_turn.{n}") for n in names] for s in spans("invoke_agent")]
    assert sorted(found) == [[0, 5, 0, 5, 1], [5, 10, 0, 5, 1], [10, 11, 0, None, 1]]
    assert run.snapshot().usage.requests == len(spans("chat")) == 3


async def test_the_report_shows_the_batches():
    with scope(model=RandomModel()):
        run = fold(rows(20), Summary, leaf=extractor(Summary, batch=5), fan_in=4)
    await run
    outline = Outline(account(run))
    assert sum(entry.name == "extract Summary" for entry, _ in outline.rows) == 4
    assert outline.omitted == 0


async def test_a_plan_counts_what_a_batch_sends():
    model = RowModel(shout)
    run = pmap(rows(50), extractor(Words, batch=25, model=model))
    plan = run.plan()
    await run
    sent = sum(r.characters() + len(json.dumps(vars(r.tools[0]))) for r in model.requests)
    assert plan.input_tokens == pytest.approx(sent / 4, abs=2)
    assert [len(items_in(request)) for request in model.requests] == [25, 25]


async def test_answers_whose_numbers_are_shifted_go_to_no_item():
    class Echo(BaseModel):
        word: str

    def respond(request):
        if isinstance(request.input, str):
            return {"word": request.input}
        items = request.input["items"].items()
        return {"answers": [{"item": int(n) + 1, "word": word} for n, word in items]}

    found = await pmap(list("abcd"), extractor(Echo, batch=4, model=FunctionModel(respond)))
    assert [one.word for one in found] == list("abcd")


async def test_the_question_in_a_lone_fields_description_follows_the_items():
    class Mood(BaseModel):
        mood: str = Field(description="How does each feel?")

    await pmap(list("ab"), extractor(Mood, batch=2, model=(model := RandomModel())))
    assert model.requests[0].input["question"].startswith("How does each feel? ")
