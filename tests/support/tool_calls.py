"""Scripting a model's calls of tools."""

import json

from agent_turn import (
    Reply,
    ToolCall,
    Turn,
)
from agent_turn.testing import ScriptedModel


def call(name, /, **arguments):
    return ToolCall(name, json.dumps(arguments))


def ask(model, *tools, **options):
    return Turn(str, str, instructions="Work.", model=model, tools=tools, **options)("task")


def results(request):
    return [message["content"] for message in request.messages if message["role"] == "tool"]


async def outcome(calls, *tools, **options):
    """What the model reads after it makes these calls."""
    model = ScriptedModel(Reply(tuple(calls)), "done")
    assert await ask(model, *tools, **options) == "done"
    return results(model.requests[1])
