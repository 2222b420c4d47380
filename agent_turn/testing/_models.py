"""The three fake models."""

import asyncio
import inspect
import json
import random
from collections.abc import Callable
from dataclasses import replace

from agent_turn._data import to_data
from agent_turn._errors import UsageError
from agent_turn._snapshot import Usage
from agent_turn._turn.batch import batch_size, number_field
from agent_turn.models._identity import require_declared, token_for
from agent_turn.models._prompt import ToolCall
from agent_turn.models._protocol import ModelBase, Reply, Request, Stream
from agent_turn.testing._invent import Schema, invent


class FunctionModel(ModelBase):
    """A fake model that answers with a function of yours. `requests` lists what it was sent.

    Tokens are counted as four characters each, and cost nothing. Under `stream=True` the answer
    arrives a token at a time.

    Args:
        respond: Takes the `Request`, and may be async. A `Reply` that it returns is sent as it
            is. Anything else is the answer, and goes through the output tool.
        identity: JSON data by which the cache knows it, in any process. Change it when the
            function's answers change. Without it, the cache knows it by that very function
            object, so only this process finds its replies.
    """

    name = "function"
    provider = "fake"

    def __init__(self, respond: Callable[[Request], object], *, identity: object = None) -> None:
        self.requests: list[Request] = []
        """Every request so far."""
        self._respond = respond
        self._identity, self._token = identity, token_for(respond)

    def identity(self) -> object:
        if self._identity is not None:
            return [self.name, self._identity]
        require_declared(self)
        return [self.name, self._token]

    def price(self, input_tokens: int, output_tokens: int) -> float | None:
        return 0.0

    async def request(self, request: Request) -> Reply:
        self.requests.append(request)
        answer = self._respond(request)
        if inspect.isawaitable(answer):
            answer = await answer
        reply = answer if isinstance(answer, Reply) else _call(request, answer)
        for call in reply.calls:
            if request.stream and call.name == request.output_tool:
                await _stream(call.arguments, request.stream)
        if reply.usage:
            return reply
        read = request.characters() // 4
        written = (len(reply.text) + sum(len(call.arguments) for call in reply.calls)) // 4
        usage = Usage(input_tokens=read, output_tokens=written, cost=self.price(read, written))
        return replace(reply, usage=usage)


class ScriptedModel(FunctionModel):
    """A fake model that follows a script, to test re-asks, tool calls and failures.

    Args:
        *script: One step for each request, in order: an answer, a whole `Reply`, or an exception
            to raise. A request after the last step raises UsageError.
    """

    name = "scripted"

    def __init__(self, *script: object) -> None:
        super().__init__(self._next)
        self._script = script

    def identity(self) -> object:
        require_declared(self)
        return [self.name, _written(self._script)]

    def _next(self, request: Request) -> object:
        if len(self.requests) > len(self._script):
            raise UsageError(f"The script has no reply for request {len(self.requests)}.")
        step = self._script[len(self.requests) - 1]
        if isinstance(step, BaseException):
            raise step
        return step


class RandomModel(FunctionModel):
    """A fake model that invents answers within the schema, to run a whole program for nothing.

    It does not match a string's `pattern`, and knows nothing of your validators.

    Args:
        seed: Chooses the answers. One seed and one request always give the same answer.
    """

    name = "random"

    def __init__(self, seed: int = 0) -> None:
        super().__init__(self._invent)
        self._seed = seed

    def identity(self) -> object:
        require_declared(self)
        return [self.name, self._seed]

    def _invent(self, request: Request) -> Reply:
        rng = random.Random(f"{self._seed} {request.rerun} {request.messages}")
        if count := batch_size(request):
            arguments = json.dumps(_invent_batch(request.output_schema, count, rng))
        else:
            arguments = json.dumps(invent(request.output_schema, rng))
        return Reply((ToolCall(request.output_tool, arguments),), finish="tool_calls")


def _written(step: object) -> object:
    """A script, or a part of one, as JSON data. Stored keys depend on this form."""
    if isinstance(step, str | int | float | BaseException | None):
        return repr(step)
    if isinstance(step, list | tuple):
        return list(map(_written, step))
    if isinstance(step, dict):
        return {"keys": _written(list(step)), "values": _written(list(step.values()))}
    return [type(step).__name__, to_data(step)]


def _invent_batch(schema: Schema, count: int, rng: random.Random) -> object:
    """The schema of a batch cannot say that each item gets one answer."""
    each = {**schema["properties"]["answers"]["items"], "$defs": schema.get("$defs", {})}
    field = number_field(schema)
    return {"answers": [invent(each, rng) | {field: n} for n in range(1, count + 1)]}


def _call(request: Request, answer: object) -> Reply:
    data = to_data(answer)
    wrapped = list(request.output_schema["properties"]) == ["value"]
    if wrapped and not (isinstance(data, dict) and list(data) == ["value"]):
        data = {"value": data}
    return Reply((ToolCall(request.output_tool, json.dumps(data)),), finish="tool_calls")


async def _stream(text: str, stream: Stream) -> None:
    stream.restart()
    for start in range(0, len(text), 4):
        stream.add(text[start : start + 4])
        await asyncio.sleep(0)
    stream.end()
