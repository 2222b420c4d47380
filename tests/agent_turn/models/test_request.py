"""Requests that users build or change themselves, as a model that wraps another does."""

from dataclasses import replace

import pytest

from agent_turn import Reply, Request, ToolCall, ToolSpec, Turn, UsageError
from agent_turn.testing import FunctionModel

SYSTEM = {"role": "system", "content": "Echo."}
INPUT = {"role": "user", "content": '<input>\n"wren"\n</input>'}
MARKED = {"role": "system", "content": [{"type": "text", "text": "Echo.", "cache_control": {}}]}
PICTURE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
CALL = Reply((ToolCall("look", "{}", "1"),), replay={"thinking_blocks": []}).message()
TOOLS = (ToolSpec("answer", "Answer.", {"type": "object", "properties": {}}),)


@pytest.mark.parametrize(
    "messages",
    [
        (SYSTEM, INPUT),
        (INPUT,),
        (MARKED, INPUT, PICTURE),
        ({**SYSTEM, "content": ""}, INPUT),
        (
            SYSTEM,
            {**INPUT, "name": "a"},
            CALL,
            {"role": "tool", "tool_call_id": "1", "content": ""},
        ),
    ],
)
def test_messages_come_back_as_they_were_given(messages):
    request = Request(messages, TOOLS, "answer")
    assert request == Request(messages=list(messages), tools=TOOLS, output_tool="answer")
    assert replace(request, max_output_tokens=5).messages == messages
    assert request.input == "wren"


def test_only_text_counts_as_characters():
    request = Request((MARKED, INPUT, PICTURE, CALL), TOOLS, "answer")
    assert request.characters() == len("Echo.") + len(INPUT["content"])


def test_a_request_with_no_input_says_so():
    with pytest.raises(UsageError, match="no input"):
        _ = Request((SYSTEM, PICTURE), TOOLS, "answer").input


async def test_a_wrapping_model_can_replace_the_messages():
    inner, reminder = FunctionModel(lambda request: request.input), {**SYSTEM, "content": "Hush."}

    class Reminding:
        async def request(self, request):
            return await inner.request(replace(request, messages=(*request.messages, reminder)))

    turn = Turn(str, str, instructions="Echo.", model=Reminding(), max_output_tokens=9)
    assert await turn("wren") == "wren"
    (sent,) = inner.requests
    assert (sent.messages[1:], sent.max_output_tokens) == ((INPUT, reminder), 9)
