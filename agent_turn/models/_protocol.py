"""What a turn asks of a model, and what comes back."""

import json
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from agent_turn._snapshot import Usage
from agent_turn.models._identity.bookkeeping import settings_of

Message = Mapping[str, Any]
"""A chat message in OpenAI's format."""

Finish = Literal["stop", "tool_calls", "length", "content_filter"]


Reasoning = Literal["off", "minimal", "low", "medium", "high", "xhigh"]


class Stream(Protocol):
    """Takes the output tool's arguments as they arrive. A model that cannot stream ignores it."""

    def restart(self, schema: Mapping[str, Any] | None = None) -> None:
        """A new call of the output tool begins, under `schema` if that had to be reshaped."""

    def add(self, text: str) -> None: ...

    def end(self) -> None:
        """Nothing more will come in this reply."""


@dataclass(frozen=True)
class ToolSpec:
    """A tool as the model sees it. `parameters` is a JSON Schema with an object at its root."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    """JSON text, as the model wrote it."""
    id: str = ""


@dataclass(frozen=True)
class Request:
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...]
    output_tool: str
    """The tool that carries the answer. A model should force the call where it can."""
    max_output_tokens: int | None = None
    rerun: tuple[int, ...] = ()
    """Tells apart requests that are the same on purpose, to sample the model's noise."""
    reasoning: Reasoning | None = None
    may_use_tools: bool = False
    """Whether a call of another tool is welcome, or only the answer."""
    stream: Stream | None = None

    @property
    def output_schema(self) -> Mapping[str, Any]:
        return next(tool.parameters for tool in self.tools if tool.name == self.output_tool)

    @property
    def input(self) -> Any:
        """The turn's input, as JSON data."""
        text = self.messages[1]["content"]
        return json.loads(text[text.index("\n") : text.index("\n</input>")])

    def characters(self) -> int:
        """The length of the conversation, without the tool schemas."""
        return sum(len(message.get("content") or "") for message in self.messages)


@dataclass(frozen=True)
class Reply:
    calls: tuple[ToolCall, ...] = ()
    text: str = ""
    finish: Finish = "stop"
    usage: Usage | None = None
    """None where the server reported none."""
    id: str | None = None
    model: str | None = None
    replay: Mapping[str, Any] = field(default_factory=dict)
    """Fields that must go back unchanged with this message, such as thinking blocks."""

    def message(self) -> Message:
        message = {**self.replay, "role": "assistant", "content": self.text or None}
        if self.calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in self.calls
            ]
        return message


class Model(Protocol):
    async def request(self, request: Request) -> Reply:
        """Make one request, with no retry. Raise ProviderError if it fails."""


class ModelBase:
    """A model that can also say what it is, what it costs and when it is ready."""

    name: str
    provider: str = "custom"
    address: str | None = None
    port: int | None = None

    async def request(self, request: Request) -> Reply:
        raise NotImplementedError

    def ready(self) -> AbstractAsyncContextManager[object]:
        """Held around each request. Load and queue here: the timeout starts afterwards."""
        return nullcontext()

    def price(self, input_tokens: int, output_tokens: int) -> float | None:
        """In US dollars, or None where unknown."""
        return None

    def highest_price(self, input_tokens: int, output_tokens: int) -> float | None:
        """What `max_cost` reserves, where a request can cost more than `price` expects."""
        return self.price(input_tokens, output_tokens)

    def output_limit(self, wanted: int) -> int:
        """The limit on output tokens to send where a budget needs one and the turn set none."""
        return wanted

    def context_window(self) -> int | None:
        """How many tokens a prompt may hold, or None where unknown."""
        return None

    def identity(self) -> object:
        """JSON data with all that decides this model's replies, for cache keys."""
        labels = {"name", "provider"} - vars(self).keys()
        return [self.name, settings_of(self, besides=labels)]


class ForcingRefused(Exception):
    """The provider rejected a forced tool call. The model will not force the next one."""
