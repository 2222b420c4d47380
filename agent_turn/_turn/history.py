"""A turn's history: adding to it in a form that every provider takes, and what of it is shown."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent_turn.models._prompt import ModelMessage, Part, Prompt, ToolCall, ToolResult, UserMessage
from agent_turn.models._protocol import Reply, Request

NOTES_GUIDE = (
    "If the conversation grows too long, your earlier steps are replaced by <notes> on them."
)
"""This also changes the cache keys, so a turn that cannot compact never finds a TooLong."""


@dataclass
class View:
    """What the model is shown of one turn's prompt. That is all of it, until compaction."""

    earlier: int = 0
    """How many messages of the history were there at the start. The last is the turn's input."""
    opening: tuple[Part, ...] = ()
    """The turn's input and the notes, once there are notes."""
    covered: int = 0
    """How many messages of the history the notes stand for."""

    def of(self, request: Request) -> Request:
        full = request.prompt
        shown = Prompt(full.instructions, self.opening or full.input, full.history[self.covered :])
        return replace(request, prompt=shown)


def with_unique_ids(reply: Reply, prompt: Prompt) -> Reply:
    """An id can carry a thought signature, so it changes only where it is missing or repeated."""
    used = {message.call_id for message in prompt.history if isinstance(message, ToolResult)}
    position = len(prompt.history) + 2  # Stored keys count the instructions and the input too.
    calls: list[ToolCall] = []
    for call in reply.calls:
        id = call.id if call.id and call.id not in used else f"call_{position}_{len(calls)}"
        while id in used:
            id += "_"
        used.add(id)
        calls.append(ToolCall(call.name, call.arguments, id))
    return replace(reply, calls=tuple(calls))


def with_results(prompt: Prompt, reply: Reply, results: Sequence[tuple[Part, ...]]) -> Prompt:
    """The next prompt: the reply, then the result of each of its calls."""
    calls = tuple(ToolCall(call.name, _replayable(call.arguments), call.id) for call in reply.calls)
    answers = (ToolResult(call.id, result) for call, result in zip(calls, results, strict=True))
    return prompt.then(ModelMessage(reply.text, calls, reply.replay), *answers)


def with_problem(prompt: Prompt, reply: Reply, problem: str) -> Prompt:
    """The next prompt: the reply, then what was wrong with it."""
    if reply.calls:
        results = [(f"{problem} Try again.",)] * len(reply.calls)
        return with_results(prompt, with_unique_ids(reply, prompt), results)
    said = ModelMessage(reply.text.strip() or "(no answer)", replay=reply.replay)
    return prompt.then(said, UserMessage((problem,)))


def _replayable(arguments: str) -> str:
    """Providers refuse a history in which a call's arguments are not a JSON object."""
    try:
        if isinstance(json.loads(arguments or "{}"), dict):
            return arguments or "{}"
    except ValueError:
        pass
    return json.dumps({"malformed": arguments})
