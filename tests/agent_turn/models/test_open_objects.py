"""A model with `extra="allow"` on a provider that knows no open objects."""

from dialects import GeminiProtocol
from pydantic import BaseModel
from servers import call, completion, script

from agent_turn import Turn


class Bird(BaseModel, extra="allow"):
    name: str


async def test_further_fields_can_be_written_and_come_back_as_fields():
    written = {"name": "wren", "other_fields": [{"key": "grams", "value": "9"}]}
    with GeminiProtocol(script(completion(call("answer", written)))) as server:
        bird = await Turn(str, Bird, instructions=".", model=server.model())("a wren")
    assert "other_fields" in server.schema(server.requests[0])["properties"]
    assert bird.model_dump() == {"name": "wren", "grams": 9}
