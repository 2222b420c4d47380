"""Reading OpenAI's chat completions, whole or in chunks. Anything else is a ValueError."""

import json
from collections import defaultdict
from collections.abc import AsyncIterable, Callable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from agent_turn._snapshot import Usage
from agent_turn.models._http.failures import read_usage, reported_cost
from agent_turn.models._http.wire import UNENFORCED, Completion, Deltas, Wire
from agent_turn.models._protocol import Stream

Price = Callable[[int, int], float | None]


def _as_text(arguments: object) -> object:
    """Some servers send the arguments as an object."""
    return arguments if isinstance(arguments, str | None) else json.dumps(arguments)


class _Function(BaseModel):
    name: str | None = None
    arguments: Annotated[str | None, BeforeValidator(_as_text)] = None


class _Call(BaseModel, extra="allow"):
    id: str | None = None
    function: _Function = _Function()


class _Message(BaseModel, extra="allow"):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(BaseModel):
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None


class _Details(BaseModel):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(BaseModel, extra="allow"):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class Body(BaseModel):
    """A whole reply, or one chunk of a stream."""

    id: str | None = None
    model: str | None = None
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


def from_whole(body: Body, price: Price) -> Completion:
    if not body.choices or not (message := body.choices[0].message):
        return Completion(None, usage=_usage(body.usage, price))
    finish = body.choices[0].finish_reason or "stop"
    return _completion(body, message.model_dump(exclude_none=True), finish, price)


async def from_chunks(
    chunks: AsyncIterable[object], wire: Wire, shown: Stream, price: Price
) -> Completion:
    deltas, whole, finish = Deltas(wire, shown), Body(), None
    texts: defaultdict[str, list[str]] = defaultdict(list)  # Content, a refusal, reasoning.
    async for data in chunks:
        chunk = Body.model_validate(data)
        whole.id, whole.model = chunk.id or whole.id, chunk.model or whole.model
        whole.usage = chunk.usage or whole.usage
        for choice in chunk.choices or ():
            finish = choice.finish_reason or finish
            delta = choice.delta.model_dump(exclude_none=True) if choice.delta else {}
            deltas.add(delta.get("content"), delta.get("tool_calls", ()))
            for field, text in delta.items():
                if isinstance(text, str) and field != "role":
                    texts[field].append(text)
    message = {field: "".join(pieces) for field, pieces in texts.items()}
    return _completion(whole, {**message, "tool_calls": deltas.end()}, finish, price)


def _completion(
    body: Body, message: dict[str, Any], finish: str | None, price: Price
) -> Completion:
    if finish in (None, "abort", "error"):  # The server stopped before the model did.
        return Completion(None, usage=_usage(body.usage, price))
    if finish not in ("tool_calls", "length", "content_filter", UNENFORCED):
        finish = "stop"
    return Completion(message, finish, _usage(body.usage, price), body.id, body.model)


def _usage(usage: _Usage | None, price: Price) -> Usage | None:
    if not usage or not usage.prompt_tokens:
        return None
    if (cost := reported_cost(usage)) is None:
        cost = price(usage.prompt_tokens, usage.completion_tokens or 0)
    return read_usage(usage, cost)
