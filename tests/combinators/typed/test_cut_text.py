"""A server that decodes under a schema stops a text at the maxLength that it was given."""

import json
from typing import Annotated

import pytest
from dialects import OPENAI, AnthropicProtocol, GeminiProtocol
from pydantic import BaseModel, Field, StringConstraints
from servers import OpenAIProtocol, call, completion, subschemas

from agent_turn import OutputError, Turn, scope
from combinators import extractor, fold, pmap

LONG = "The fee that the buyer owes on signing: USD 1500000 unless the seller defaults first. " * 3
SHORT = "USD 1500000, unless the seller defaults."


class Note(BaseModel):
    """Merge the notes."""

    text: Annotated[str, StringConstraints(strip_whitespace=True, max_length=50)]


def bounds(schema):
    return [int(part["maxLength"]) for part in subschemas(schema) if "maxLength" in part]


def cutting(protocol, *texts):
    """A server that means to write `texts` in turn, and then the last one again."""

    def respond(body):
        held = server.format(body)
        schema = held or server.schema(body)
        text = texts[min(len(server.requests), len(texts)) - 1]
        answer = {"text": text[: min(bounds(schema), default=None)]}
        if "answers" in schema["properties"]:
            answer = {"answers": [{"item": number, **answer} for number in (1, 2)]}
        return (
            completion(content=json.dumps(answer)) if held else completion(call("answer", answer))
        )

    server = protocol(respond)
    return server


def note(**options):
    return Turn(str, Note, instructions="Take a note.", **options)


@pytest.mark.parametrize("mode", ["tools", "json_schema"])
@pytest.mark.parametrize("protocol", [*OPENAI, GeminiProtocol])
async def test_a_text_that_was_stopped_is_asked_for_again(protocol, mode):
    with cutting(protocol, LONG, SHORT) as server:
        assert await note(model=server.model(mode=mode))("A deal.") == Note(text=SHORT)
    assert "At most 50 characters." in json.dumps(server.requests[0])
    assert "should have at most 50 characters" in json.dumps(server.requests[1])


@pytest.mark.parametrize("text", [LONG, "费用是一百五十万美元" * 20, "x" * 50 + " " * 8 + LONG])
@pytest.mark.parametrize(
    "ask",
    [
        lambda: note()("A deal."),
        lambda: note().conversation()("A deal."),
        lambda: fold([Note(text="A fee."), Note(text="A default.")], Note),
        lambda: extractor(Note)("A deal."),
        lambda: pmap(["A deal.", "Another."], extractor(Note, batch=2)),
    ],
    ids=["turn", "conversation", "merge", "extractor", "batch"],
)
async def test_no_path_accepts_a_cut_text(ask, text):
    with (
        cutting(OpenAIProtocol, text) as server,
        scope(model=server.model()),
        pytest.raises(OutputError, match="at most 50 characters"),
    ):
        await ask()


async def test_a_text_that_fills_its_limit_by_itself_stands():
    with cutting(OpenAIProtocol, LONG[:50]) as server:
        assert await extractor(Note, model=server.model())("A deal.") == Note(text=LONG[:50])
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("protocol", "limit", "sent"),
    [(OpenAIProtocol, 1200, [1800]), (OpenAIProtocol, 1500, []), (AnthropicProtocol, 50, [50])],
)
async def test_the_bound_is_one_that_llama_cpp_compiles_and_claude_gets_the_real_one(
    protocol, limit, sent
):
    with protocol(lambda body: completion(call("answer", {"value": "Yes."}))) as server:
        text = Annotated[str, Field(max_length=limit)]
        await Turn(str, text, instructions="Answer.", model=server.model())("Well?")
    assert bounds(server.schema(server.requests[0])) == sent
