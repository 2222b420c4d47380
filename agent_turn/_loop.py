"""The turn loop: ask, and re-ask until one valid answer comes through the output tool."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from agent_turn._errors import OutputError, explain
from agent_turn._output import OutputTool
from agent_turn.models._protocol import Message, Model, Reply, Request, ToolCall


async def converse(
    model: Model, request: Request, output: OutputTool, check: Callable[[Any], object], reasks: int
) -> Any:
    """The first answer that validates and passes `check`. History is only ever appended to."""
    while True:
        reply = await model.request(request)
        try:
            return await _accept(reply, output, check)
        except OutputError as error:
            # The same request would be cut or refused again.
            if not reasks or error.reason in ("truncated", "refused"):
                raise _final(error, reply) from error.__cause__
            reasks -= 1
            feedback = _feedback(reply, str(error), request.messages)
            request = replace(request, messages=(*request.messages, *feedback))


async def _accept(reply: Reply, output: OutputTool, check: Callable[[Any], object]) -> Any:
    name = output.spec.name
    if reply.finish == "length":
        raise OutputError("The answer was cut off at the output limit.", reason="truncated")
    if reply.finish == "content_filter":
        raise OutputError("The model refused to answer.", reason="refused")
    answers = [call.arguments or "{}" for call in reply.calls if call.name == name]
    if not answers:
        raise OutputError(f"The answer must be a call of the `{name}` tool.", reason="no_call")
    try:
        value, *others = map(output.parse, answers)
        if any(other != value for other in others):
            raise ValueError(f"`{name}` was called with different answers; call it once")
        if inspect.isawaitable(checked := check(value)):
            await checked
    except ValueError as error:
        raise OutputError(f"The answer is not valid: {explain(error).rstrip('.')}.") from error
    return value


def _feedback(reply: Reply, problem: str, history: Sequence[Message]) -> list[Message]:
    """The reply and what was wrong with it, in a form that every provider takes back."""
    if not reply.calls:
        said = replace(reply, text=reply.text.strip() or "(no answer)")
        return [said.message(), {"role": "user", "content": problem}]
    used = {message.get("tool_call_id") for message in history}
    calls: list[ToolCall] = []
    for call in reply.calls:
        # An id can carry a thought signature, so change it only where it is missing or repeated.
        id = call.id if call.id and call.id not in used else f"call_{len(history)}_{len(calls)}"
        used.add(id)
        calls.append(ToolCall(call.name, _replayable(call.arguments), id))
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": f"{problem} Try again."}
        for call in calls
    ]
    return [replace(reply, calls=tuple(calls)).message(), *results]


def _replayable(arguments: str) -> str:
    try:
        if isinstance(json.loads(arguments or "{}"), dict):
            return arguments or "{}"
    except ValueError:
        pass
    return json.dumps({"malformed": arguments})


def _final(error: OutputError, reply: Reply) -> OutputError:
    said = f"The model said: {reply.text[:500]!r}." if reply.text else ""
    fix = {
        "invalid": "Clarify the instructions, raise reasks=, or use a stronger model.",
        "no_call": f"{said} Use a model that can call tools.",
        "truncated": "Raise max_output_tokens=, or bound the output's fields.",
        "refused": said,
    }[error.reason]
    return OutputError(f"{error} {fix.strip()}".strip(), reason=error.reason)
