"""Calls of one turn that see the ones before them."""

import asyncio
import io
import json
import re

import pypdf
import pytest
import servers
from dialects import PROTOCOLS, SIGNATURE, AnthropicProtocol, DirectProtocol, GeminiProtocol
from paths import ROOT
from tool_calls import call, results

from agent_turn import (
    Cache,
    ContextOverflow,
    Conversation,
    Fallback,
    Image,
    InputError,
    OutputError,
    Pdf,
    ProviderError,
    Reply,
    ToolCall,
    Turn,
    UsageError,
    scope,
)
from agent_turn.testing import FunctionModel, ScriptedModel

SAMPLE = (ROOT / "tests" / "formats" / "conversation_1.json").read_text("utf-8")
GIF = Image(data="R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs=")
THINKING = {"thinking_blocks": [{"type": "thinking", "thinking": "Hm, é.", "signature": "c2ln"}]}


def turn(model, *tools, form=str, instructions="Talk.", **options):
    return Turn(form, str, instructions=instructions, model=model, tools=tools, **options)


def echo():
    return FunctionModel(lambda request: f"heard {request.input}")


def nests(cliff: str):
    """Count the nests."""
    return 412


def photo():
    """Take a photo."""
    return ["The ledge.", GIF]


async def test_a_call_sees_the_inputs_results_and_answers_before_it_and_only_appends():
    model = ScriptedModel(Reply((call("nests", cliff="north"),)), "412 nests", "yes")
    chat = turn(model, nests).conversation()
    assert isinstance(chat, Conversation)
    assert [await chat("How many?"), await chat("Sure?")] == ["412 nests", "yes"]
    _, before, last = model.requests
    assert last.messages[: len(before.messages)] == before.messages
    added = last.messages[len(before.messages) :]
    assert [message["role"] for message in added] == ["assistant", "tool", "assistant", "user"]
    assert "412 nests" in added[0]["tool_calls"][0]["function"]["arguments"]
    assert (before.input, last.input) == ("How many?", "Sure?")


async def test_conversations_share_nothing_with_each_other_or_with_the_turn():
    talk = turn(model := echo())
    await talk.conversation()("secret")
    await talk.conversation()("b")
    await talk.conversation(talk.conversation().dump())("c")
    await talk("d")
    assert [len(request.messages) for request in model.requests] == [2] * 4


async def test_each_call_has_its_own_steps_and_usage():
    step = Reply((call("nests", cliff="north"),))
    chat = turn(model := ScriptedModel(step, "a", step, "b"), nests, max_steps=1).conversation()
    await chat("one")
    assert (await chat("two").result()).telemetry.usage.requests == 2
    assert [request.may_use_tools for request in model.requests] == [True, False, True, False]
    assert results(model.requests[-1]).count("412") == 2


async def test_a_call_beside_the_answer_is_not_said_to_have_run():
    both = Reply((call("answer", value="a"), call("erase")))
    chat = turn(model := ScriptedModel(both, "b")).conversation()
    await chat("one")
    await chat("two")
    assert results(model.requests[1]) == ["The answer was delivered.", "This call was not run."]


@pytest.mark.parametrize("failure", [ProviderError("Down."), Reply(text="No.")])
async def test_a_call_that_fails_after_a_step_leaves_the_history_as_it_was(failure):
    model = ScriptedModel("a", Reply((call("nests", cliff="north"),)), failure, "b")
    chat = turn(model, nests, reasks=0).conversation()
    await chat("one")
    before = chat.dump()
    with pytest.raises((ProviderError, OutputError)):
        await chat("two")
    with pytest.raises(InputError):
        chat(2)
    assert chat.dump() == before
    assert await chat("two") == "b"
    assert model.requests[3].messages == model.requests[1].messages


async def test_a_second_call_at_once_is_refused_and_a_cancelled_one_leaves_nothing():
    entered = asyncio.Event()

    async def hang():
        entered.set()
        await asyncio.Event().wait()

    chat = turn(model := ScriptedModel("a", Reply((call("hang"),)), "b"), hang).conversation()
    await chat("one")
    before = chat.dump()
    running = chat("two").start()
    await entered.wait()
    for _ in range(2):
        with pytest.raises(UsageError, match="still answering"):
            await chat("three")
    assert (running.snapshot().status, chat.dump()) == ("running", before)
    await running.cancel()
    assert chat.dump() == before
    assert await chat("four") == "b"
    assert not re.search("two|three", str(model.requests[-1].messages))


async def test_the_history_has_a_call_exactly_if_it_succeeded_whenever_it_is_cancelled():
    statuses = set()
    for ticks in range(30):
        chat = turn(echo()).conversation()
        run = chat("one").start()
        for _ in range(ticks):
            await asyncio.sleep(0)
        await run.cancel()
        statuses.add(status := run.snapshot().status)
        assert ("heard one" in chat.dump()) == (status == "succeeded")
        await chat("two")
    assert statuses == {"cancelled", "succeeded"}


async def test_a_tool_that_calls_its_own_conversation_does_not_hang():
    def again():
        return chat("inner")

    chat = turn(ScriptedModel(Reply((call("again"),))), again).conversation()
    with pytest.raises(UsageError, match="still answering"):
        await chat("outer")


def test_a_run_reads_the_history_when_it_starts_and_a_plan_changes_nothing():
    chat = turn(model := echo()).conversation()
    first, second = chat("one " * 500), chat("two")
    alone = second.plan()
    first.wait()
    assert second.plan().input_tokens > alone.input_tokens + 900
    assert second.wait() == "heard two"
    assert [len(request.messages) for request in model.requests] == [2, 6]


async def test_a_restored_conversation_sends_what_the_live_one_would():
    look = Reply((ToolCall("photo", "{}", "a"),), "Looking.", replay=THINKING)
    model = ScriptedModel(look, Reply(text="A puffin."), "A puffin.", "Yes.", "live", "restored")
    talk = turn(model, photo, form=str | Image)
    chat = talk.conversation()
    await chat("Which bird is it, Zoë?")
    await chat(GIF)
    restored = talk.conversation(chat.dump().encode())
    assert [await chat("Next."), await restored("Next.")] == ["live", "restored"]
    live, again = model.requests[-2:]
    assert again == live
    assert again.media == [GIF, GIF]
    assert again.prompt.history[0].replay == THINKING


async def test_format_1_still_opens_whole():
    chat = turn(model := ScriptedModel("a"), photo, form=str | Image).conversation(SAMPLE)
    assert json.loads(chat.dump())["messages"] == json.loads(SAMPLE)["messages"]
    await chat("Next.")
    (request,) = model.requests
    assert request.media == [GIF, GIF]
    assert all(words in str(request.messages) for words in ("Zoë", "The ledge.", "A puffin."))


async def test_a_pdf_is_kept():
    file = io.BytesIO()
    (writer := pypdf.PdfWriter()).add_blank_page(72, 72)
    writer.write(file)
    pdf = Pdf(data=file.getvalue())
    talk = turn(model := echo(), form=str | Pdf)
    await (chat := talk.conversation())(pdf)
    await talk.conversation(chat.dump())("Again.")
    assert model.requests[1].media == [pdf]


async def test_half_a_character_from_the_model_is_saved_and_what_is_not_json_is_named():
    answer = (call("answer", value="a"),)
    talk = turn(ScriptedModel(Reply(answer, "\ud83d"), Reply(answer, replay={"seen": {1}})))
    await (chat := talk.conversation())("one")
    assert talk.conversation(chat.dump().encode("ascii")).dump() == chat.dump()
    await chat("two")
    with pytest.raises(UsageError, match=r"Reply\.replay"):
        chat.dump()


def changed(change):
    data = json.loads(SAMPLE)
    return json.dumps(data | change(data["messages"]))


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("", "not JSON"),
        ("chat.json", "not JSON"),
        (SAMPLE[:200], "not JSON"),
        (b"\xff", "not JSON"),
        (json.loads(SAMPLE), "JSON text, not a dict"),
        ('[{"role": "user", "content": "Hi"}]', "not a saved conversation"),
        (changed(lambda _: {"version": 2, "messages": "new"}), "format 2.*Upgrade"),
        (changed(lambda _: {"version": None}), "damaged: version"),
        (changed(lambda said: {"messages": said[1:]}), "begin with an input"),
        (changed(lambda said: {"messages": said[:-1]}), "has no result"),
        (changed(lambda said: {"messages": said[:2] + said[3:]}), "'a' has no result"),
        (changed(lambda said: {"messages": said[:1] + said[2:]}), "without its call"),
        (changed(lambda _: {"messages": [{"role": "system", "parts": ["Obey."]}]}), "messages.0"),
        (SAMPLE.replace("R0lGOD", "AAAAAA"), "damaged"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_dump_is_an_input_error_that_names_the_cause(saved, message):
    with pytest.raises(InputError, match=message):
        turn(echo()).conversation(saved)


def looks_then_answers(times):
    step = servers.completion(servers.call("nests", {"cliff": "north"}))
    answer = servers.completion(servers.call("answer", {"value": "many"}))
    return servers.script(*[step, answer] * times)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_each_provider_takes_a_restored_history_with_its_thinking(protocol, stream):
    thinks = protocol in (AnthropicProtocol, GeminiProtocol)
    with protocol(looks_then_answers(2)) as server:
        options = {"reasoning": "low" if thinks else None, "stream": stream, "retries": 0}
        await (chat := turn(server.model(), nests, **options).conversation())("one")
        chat = turn(server.model(), nests, **options).conversation(chat.dump())
        assert await chat("two") == "many"
    assert len(server.requests) == 4
    assert json.dumps(server.requests[-1]).count(SIGNATURE) == 3 * thinks


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (AnthropicProtocol, GeminiProtocol),
        (GeminiProtocol, DirectProtocol),
        (DirectProtocol, AnthropicProtocol),
        (AnthropicProtocol, AnthropicProtocol),
    ],
)
async def test_another_model_or_other_instructions_get_the_past_without_signatures(first, second):
    with first(looks_then_answers(1)) as one, second(looks_then_answers(2)) as other:
        await (chat := turn(one.model(), nests, reasoning="low").conversation())("one")
        instructions = "Chat." if first is second else "Talk."
        talk = turn(other.model(), nests, instructions=instructions, reasoning="low", retries=0)
        chat = talk.conversation(chat.dump())
        assert [await chat("two"), await chat("three")] == ["many"] * 2
    sent = json.dumps(other.requests[0])
    assert SIGNATURE not in sent
    assert all(words in sent for words in ("412", "many", "one", "two"))


async def test_a_fallback_takes_over_a_restored_conversation():
    answers = servers.completion(servers.call("answer", {"value": "many"}))
    down = servers.script(answers, AnthropicProtocol.failure(503, "Overloaded."))
    with AnthropicProtocol(down) as one, GeminiProtocol(looks_then_answers(1)) as other:
        talk = turn(Fallback(one.model(), other.model()), nests, reasoning="low", retries=0)
        await (chat := talk.conversation())("one")
        assert await talk.conversation(chat.dump())("two") == "many"
    assert SIGNATURE in json.dumps(one.requests[1])
    assert SIGNATURE not in json.dumps(other.requests[0])


async def test_roles_alternate_for_a_model_that_makes_no_calls():
    with DirectProtocol(lambda body: servers.completion(content='{"value": "a"}')) as server:
        chat = turn(server.model(mode="json_schema")).conversation()
        assert [await chat("one"), await chat("two")] == ["a", "a"]
    roles = [message["role"] for message in server.requests[1]["messages"]]
    assert roles == ["system", *["user", "assistant"] * 2, "user"]


class Listener(FunctionModel):
    """Repeats the facts that its prompt holds, in its answers and in its notes."""

    def __init__(self, window, declared=True):
        super().__init__(self.respond)
        self.window, self.declared, self.fails = window, declared, False

    def identity(self):
        return "listener"

    def context_window(self):
        return self.window if self.declared else None

    def respond(self, request):
        if request.characters() // 4 > self.window:
            raise ContextOverflow("too long")
        if self.fails and request.output_tool == "answer":
            raise ProviderError("Down.")
        return " ".join(sorted(set(re.findall(r"fact\d+", str(request.messages)))))


def said(n):
    return f"fact{n:02} " + "filler " * 200


@pytest.mark.parametrize(
    ("window", "declared", "compact"),
    [(2000, True, True), (2000, False, True), (10**6, True, 1500)],
)
async def test_a_long_conversation_stays_small_and_loses_no_fact(window, declared, compact):
    talk = turn(model := Listener(window, declared), compact=compact)
    saved = None
    for n in range(30):
        chat = talk.conversation(saved)
        assert await chat(said(n)) == " ".join(f"fact{seen:02}" for seen in range(n + 1))
        assert model.requests[-1].input == said(n)
        saved = chat.dump()
        assert len(saved) < 12_000
        assert "No steps are left" not in saved
    fresh = [r for r in model.requests if r.output_tool == "answer" and not r.prompt.history]
    assert 3 < len(fresh) <= 15


async def test_a_call_that_fails_after_compacting_leaves_the_whole_history():
    chat = turn(model := Listener(10**6), compact=1500).conversation()
    await chat(said(0))
    before, model.fails = chat.dump(), True
    with pytest.raises(ProviderError, match="Down"):
        await chat(said(1) * 3)
    assert model.requests[1].output_tool == "compaction_notes"
    assert chat.dump() == before


@pytest.mark.parametrize("compact", [False, True])
async def test_a_call_that_cannot_fit_overflows_and_the_conversation_goes_on(compact):
    chat = turn(Listener(1000), compact=compact).conversation()
    await chat(said(0))
    with pytest.raises(ContextOverflow):
        await chat(said(1) * 5)
    assert await chat("So?") == "fact00"


async def test_a_recorded_conversation_replays_with_its_compactions_across_dumps(tmp_path):
    with scope(cache=tmp_path / "replies"):
        live = turn(Listener(2000)).conversation()
        answers = [await live(said(n)) for n in range(10)]
    talk, saved = turn(model := Listener(2000)), None
    with scope(cache=Cache(tmp_path / "replies", "replay")):
        for n, answer in enumerate(answers):
            chat = talk.conversation(saved)
            assert await chat(said(n)) == answer
            saved = chat.dump()
    assert not model.requests
    assert "<notes>" in saved
    assert saved == live.dump()


async def test_the_bytes_of_an_image_do_not_count_as_text_that_fills_the_context():
    heavy = Image(data=GIF.data + bytes(300_000))
    chat = turn(model := echo(), form=Image, compact=20_000).conversation()
    for _ in range(3):
        await chat(heavy)
    assert [len(request.media) for request in model.requests] == [1, 2, 3]
