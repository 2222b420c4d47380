"""Adding a reply to the conversation, in a form that every provider takes back."""

import json
from collections.abc import Sequence
from dataclasses import replace

from agent_turn.models._protocol import Message, Reply, Request, ToolCall


def with_unique_ids(reply: Reply, history: Sequence[Message]) -> Reply:
    """An id can carry a thought signature, so it changes only where it is missing or repeated."""
    used = {message.get("tool_call_id") for message in history}
    calls: list[ToolCall] = []
    for call in reply.calls:
        id = call.id if call.id and call.id not in used else f"call_{len(history)}_{len(calls)}"
        while id in used:
            id += "_"
        used.add(id)
        calls.append(replace(call, id=id))
    return replace(reply, calls=tuple(calls))


def with_results(request: Request, reply: Reply, results: Sequence[str]) -> Request:
    """The next request: the reply, then the result of each of its calls."""
    calls = tuple(replace(call, arguments=_replayable(call.arguments)) for call in reply.calls)
    answers = (
        {"role": "tool", "tool_call_id": call.id, "content": result}
        for call, result in zip(calls, results, strict=True)
    )
    return appended(request, replace(reply, calls=calls).message(), *answers)


def with_problem(request: Request, reply: Reply, problem: str) -> Request:
    """The next request: the reply, then what was wrong with it."""
    if reply.calls:
        return with_results(request, reply, [f"{problem} Try again."] * len(reply.calls))
    said = replace(reply, text=reply.text.strip() or "(no answer)")
    return appended(request, said.message(), {"role": "user", "content": problem})


def appended(request: Request, *messages: Message) -> Request:
    return replace(request, messages=(*request.messages, *messages))


def _replayable(arguments: str) -> str:
    try:
        if isinstance(json.loads(arguments or "{}"), dict):
            return arguments or "{}"
    except ValueError:
        pass
    return json.dumps({"malformed": arguments})
