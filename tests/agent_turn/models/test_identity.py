"""The cache never gives one model's answer for another, and still finds a model's own."""

import asyncio
import dataclasses
import functools
import json
import logging
import socket
import threading
from types import SimpleNamespace

import pydantic
import pytest

from agent_turn import (
    LiteLLM,
    Local,
    ModelBase,
    OpenAIServer,
    Reply,
    ToolCall,
    Turn,
    UsageError,
    scope,
)
from agent_turn._run.scope import resolve_model
from agent_turn._sending import cached
from agent_turn.models._local.engine import engine_for
from agent_turn.testing import FunctionModel
from combinators import pmap

echo = Turn(str, str, instructions="Echo.")
URL = "http://127.0.0.1:9/v1"


def saying(word):
    return Reply((ToolCall("answer", json.dumps({"value": word})),))


class Says:
    def __init__(self, word):
        self.word = word

    async def request(self, request):
        return saying(self.word)


class Logged:
    def __init__(self, inner):
        self.inner, self.log, self.calls, self.seconds = inner, [], 0, 0.0
        self.lock, self.logger = threading.Lock(), logging.getLogger("mine")

    async def request(self, request):
        self.log.append(request)
        self.calls += 1
        await asyncio.sleep(0)
        self.seconds += 0.5
        return await self.inner.request(request)


class Delegating(Says):
    def __getattr__(self, name):
        return getattr(LiteLLM("openai/m", api_base=URL), name)


class First:
    def __init__(self, models):
        self.models = models

    async def request(self, request):
        return await self.models[0].request(request)


class Slotted:
    __slots__ = ("word",)
    __init__, request = Says.__init__, Says.request


@dataclasses.dataclass(slots=True)
class Data:
    word: list
    request = Says.request


class Typed(pydantic.BaseModel):
    word: list[str]

    async def request(self, request): ...


class Hidden(pydantic.BaseModel):
    _word: str = ""

    def model_post_init(self, context):
        self._word = context

    async def request(self, request): ...


class Prefixed(LiteLLM):
    def __init__(self, prefix):
        super().__init__("openai/m", api_base=URL)
        self.prefix = prefix


class Setting:
    def __init__(self, value):
        self.value = value


def by_class(given):
    class Mine(ModelBase):
        name, word = "mine", given

    return Mine()


def by_closure(word):
    class Mine:
        async def request(self, request):
            return saying(word)

    return Mine()


def remote(word):
    return LiteLLM("openai/m", api_base=URL, stop=[word])


MAKERS = {
    "wrapper": lambda w: Logged(Says(w)),
    "wrapper of ours": lambda w: Logged(remote(w)),
    "wrapper that delegates": Delegating,
    "list": lambda w: First([remote(w)]),
    "tuple": lambda w: First((remote(w),)),
    "dict": lambda w: First({0: remote(w)}),
    "set": lambda w: Says({w, "z"}),
    "object": lambda w: Says(Setting(w)),
    "slots": Slotted,
    "dataclass": lambda w: Data([w]),
    "pydantic": lambda w: Typed(word=[w]),
    "private": lambda w: Hidden.model_validate({}, context=w),
    "class attribute": by_class,
    "method's closure": by_closure,
    "closure": lambda w: SimpleNamespace(request=lambda request: w),
    "partial": lambda w: SimpleNamespace(request=functools.partial(print, w)),
    "function": lambda w: FunctionModel(lambda request: w),
    "default": lambda w: FunctionModel(lambda request, w=w: w),
    "one line": lambda w: FunctionModel({"a": lambda _: "a", "b": lambda _: "b"}[w]),
    "bound method": lambda w: FunctionModel(Says(w).request),
    "subclass": Prefixed,
    "object in params": lambda w: LiteLLM("openai/m", api_base=URL, client=Setting(w)),
    "provider": lambda w: OpenAIServer("m", base_url=URL, extra_headers={"x-portkey-provider": w}),
    "virtual key": lambda w: LiteLLM("openai/m", headers={"x-portkey-virtual-key": w}),
    "query": lambda w: OpenAIServer("m", base_url=f"{URL}?design={w}"),
    "body": lambda w: OpenAIServer("m", base_url=URL, routing_key=w),
}


def identity(model):
    return json.dumps(resolve_model(model).identity())


@pytest.mark.parametrize("kind", MAKERS)
def test_models_that_differ_are_told_apart_and_equal_ones_are_not(kind):
    one, same, other = map(MAKERS[kind], "aab")
    assert identity(one) == identity(same) != identity(other)


def test_a_new_key_changes_nothing_and_what_may_be_one_is_not_shown():
    def wrapped(key):
        headers = {"x-portkey-api-key": key, "x-portkey-virtual-key": "hush"}
        return Logged(LiteLLM("openai/m", api_base=URL, api_key=key, extra_headers=headers))

    assert identity(wrapped("hush-1")) == identity(wrapped("hush-2"))
    assert "hush" not in identity(wrapped("hush-1"))


def test_plain_models_keep_the_identity_under_which_their_replies_are_stored():
    class Named(ModelBase):
        name, provider = "named", "mine"

    model = Says({"stop": ["a"], "n": (1, None)})
    model.log, model.lock = [], threading.Lock()
    assert json.loads(identity(model)) == ["Says", {"word": "{'stop': ['a'], 'n': (1, None)}"}]
    assert Named().identity() == ["named", [Named.__qualname__, {}]]
    assert Local("owner/name").identity() == ["mistralrs", "owner/name", 0.0]


async def test_a_model_that_keeps_a_log_resumes(tmp_path, caplog):
    items = [str(n) for n in range(300)]
    first, later = Logged(Says("cheap")), Logged(Says("cheap"))
    with scope(cache=tmp_path / "cache.db"):
        with scope(model=first):
            await pmap(items[:280], echo)
            for item in items[275:290]:
                await echo(item)
        with scope(model=later):
            await pmap(items, echo)
            later.inner.word = "strong"
            assert await echo("0") == "strong"
    assert (first.calls, later.calls, caplog.messages) == (290, 11, [])


async def test_a_setting_that_is_changed_during_a_request_counts(tmp_path):
    sent, go = asyncio.Event(), asyncio.Event()

    class Slow(Says):
        async def request(self, request):
            if request.input == "slow":
                sent.set()
                await go.wait()
            return await super().request(request)

    with scope(model=(model := Slow("old")), cache=tmp_path / "cache.db"):
        await echo("a")
        slow = echo("slow").start()
        await sent.wait()
        model.word = "new"
        assert await echo("a") == "new"
        go.set()
        await slow


async def test_what_cannot_be_read_hits_only_itself_and_says_so(tmp_path, caplog):
    cached._warn_once.cache_clear()
    hits = []
    with socket.socket() as one, socket.socket() as other, scope(cache=tmp_path / "cache.db"):
        for connection in (one, one, other):
            model = Says("word")
            model.connection = connection
            with scope(model=model):
                hits.append((await echo("a").result()).telemetry.cache_hits)
    assert hits == [0, 1, 0]
    assert ["identity()" in message for message in caplog.messages] == [True]


def test_new_weights_in_a_folder_are_another_model(tmp_path):
    model, seen = Local(tmp_path), []
    for weights in (b"old", b"newer"):
        (tmp_path / "model.safetensors").write_bytes(weights)
        seen.append((identity(model), engine_for(tmp_path.resolve(), None)))
    assert all(old != new for old, new in zip(*seen, strict=True))


def test_each_size_of_weights_is_another_model():
    assert len({identity(Local("owner/name", bits=bits)) for bits in (None, 4, 8, 32)}) == 4


def test_a_model_base_without_a_name_is_told_so():
    class Nameless(ModelBase):
        pass

    with scope(model=Nameless()), pytest.raises(UsageError, match="Nameless has no name"):
        echo("a")
