"""The recipes' own requests, through each provider's protocol and within its limits."""

from typing import Annotated

import pytest
from dialects import AnthropicProtocol, DirectProtocol, GeminiProtocol, ResponsesProtocol
from pydantic import BaseModel
from servers import OpenAIProtocol, call, completion

from agent_turn import ModelBase, scope
from agent_turn.testing import RandomModel
from combinators import Group, Sum, fold
from combinators.recipes import (
    Document,
    KeywordIndex,
    Theme,
    Themes,
    research,
    search,
    sort,
    summarize,
    themes,
)

NOTES = [f"Ferry {n} left quay {n % 7} late, because of fault {n % 41}." for n in range(120)]
DOCUMENTS = [Document(text=" ".join(NOTES[n::3]), source=f"log{n}.txt") for n in range(3)]


class Cause(BaseModel):
    text: str


class Delays(BaseModel):
    """Merge the reports."""

    minutes: Annotated[int, Sum()]
    causes: Annotated[list[Cause], Group()]
    outlook: str


REPORTS = [
    Delays(minutes=1, causes=[Cause(text=note) for note in NOTES[n::3]], outlook=f"Day {n}.")
    for n in range(3)
]
MANY = Themes(
    total=0,
    themes=[Theme(name=f"fault {n}", description="A fault.", count=0, ids=[]) for n in range(150)],
)
JOBS = {
    "summarize": lambda: summarize(DOCUMENTS, quotes=True, chunk_size=2500),
    "themes": lambda: themes(NOTES),
    "many themes": lambda: themes(NOTES[:10], 150, start=MANY),
    "search": lambda: search(DOCUMENTS, "Which ferry was late?"),
    "sort": lambda: sort(NOTES[:25], "the longest delay"),
    "research": lambda: research("Why was a ferry late?", retrieve=KeywordIndex(DOCUMENTS)),
    "fold": lambda: fold(REPORTS, Delays),
}
MODELS = [
    (OpenAIProtocol, "openai/gpt-4.1"),
    (DirectProtocol, "gpt-4.1"),
    (ResponsesProtocol, None),
    (AnthropicProtocol, None),
    (GeminiProtocol, "gemini/gemini-2.5-flash"),
    (GeminiProtocol, None),
]


class Rehearsed(ModelBase):
    """Has the server give the answer of a `RandomModel`, so that runs can be compared."""

    name = "rehearsed"

    def __init__(self, server, model):
        self.server, self.model = server, model

    async def request(self, request):
        (answer,) = (await RandomModel().request(request)).calls
        as_text = self.model.mode == "json_schema"
        reply = (
            completion(content=answer.arguments)
            if as_text
            else completion(call("answer", answer.arguments))
        )
        self.server.respond = lambda body: reply
        async with self.model.ready():
            return await self.model.request(request)


@pytest.mark.parametrize("mode", ["tools", "json_schema"])
@pytest.mark.parametrize(("protocol", "name"), MODELS)
@pytest.mark.parametrize("job", JOBS)
async def test_a_recipe_gives_the_same_result_on_each_protocol(job, protocol, name, mode):
    with scope(model=RandomModel()):
        expected = await JOBS[job]().result()
    with (
        protocol() as server,
        scope(model=Rehearsed(server, server.model(name, mode=mode)), concurrency=1),
    ):
        result = await JOBS[job]().result()
    assert result.value == expected.value
    assert len(server.requests) == expected.telemetry.usage.requests > 0
    assert all(bool(server.format(body)) == (mode == "json_schema") for body in server.requests)
