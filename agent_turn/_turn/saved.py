"""The past of a conversation, and the JSON text that it is saved as.

The classes below are the stored format. They stand apart from the prompt's own, so that those can
change without changing it.
"""

import base64
import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from agent_turn._errors import InputError, UsageError, explain
from agent_turn._media import Image, Pdf
from agent_turn.models._prompt import (
    Message,
    ModelMessage,
    Part,
    ToolCall,
    ToolResult,
    UserMessage,
)

FORMAT = "agent-turn conversation"
VERSION = 1


@dataclass(frozen=True)
class Past:
    """What has been said, without the instructions and the tools, which the turn supplies."""

    opening: tuple[Part, ...] = ()
    """The first input, or after compaction a later one with the notes."""
    history: tuple[Message, ...] = ()
    setting: str = ""
    """Stands for the model, instructions and tools under which it was said."""


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Media(_Stored):
    media_type: str
    base64: str


_Parts = Annotated[list[str | _Media], Field(min_length=1)]


class _User(_Stored):
    role: Literal["user"]
    parts: _Parts


class _Call(_Stored):
    name: str
    arguments: str
    id: str


class _Model(_Stored):
    role: Literal["model"]
    text: str
    calls: list[_Call]
    replay: dict[str, Any]


class _Result(_Stored):
    role: Literal["tool"]
    call_id: str
    parts: _Parts


class _Saved(_Stored):
    format: str
    version: Literal[1]
    setting: str
    messages: list[Annotated[_User | _Model | _Result, Field(discriminator="role")]]


def dump(past: Past) -> str:
    messages = [UserMessage(past.opening), *past.history] if past.opening else []
    saved = {"format": FORMAT, "version": VERSION, "setting": past.setting}
    try:
        return json.dumps(saved | {"messages": list(map(_written, messages))})
    except TypeError as error:
        raise UsageError(
            f"This conversation cannot be saved: {error}. Have the model put only JSON data in "
            "Reply.replay."
        ) from error


def _written(message: Message) -> dict[str, Any]:
    match message:
        case ModelMessage(text, calls, replay):
            made = [{"name": c.name, "arguments": c.arguments, "id": c.id} for c in calls]
            return {"role": "model", "text": text, "calls": made, "replay": dict(replay)}
        case ToolResult(call_id, parts):
            return {"role": "tool", "call_id": call_id, "parts": list(map(_written_part, parts))}
        case _:
            assert isinstance(message, UserMessage)  # A turn's own history holds no RawMessage.
            return {"role": "user", "parts": list(map(_written_part, message.parts))}


def _written_part(part: Part) -> str | dict[str, str]:
    if isinstance(part, str):
        return part
    return {"media_type": part.media_type, "base64": base64.b64encode(part.data).decode()}


def load(text: str | bytes) -> Past:
    """The past that `dump` wrote. Raises InputError for any other text."""
    data = _of_this_version(text)
    try:
        saved = _Saved.model_validate(data)
        messages = list(map(_read, saved.messages))
        _check_calls(messages)
        match messages:
            case []:
                return Past()
            case [UserMessage(opening), *history]:
                return Past(opening, tuple(history), saved.setting)
        raise ValueError("it does not begin with an input")
    except ValueError as error:
        raise InputError(
            f"This saved conversation is damaged: {explain(error)}. Pass the text of dump() "
            "unchanged, or start a new conversation."
        ) from None


def _of_this_version(text: str | bytes) -> dict[str, Any]:
    fix = "Pass the whole text that dump() returned, or nothing for a new conversation."
    if not isinstance(text, str | bytes):
        raise InputError(f"A saved conversation is JSON text, not a {type(text).__name__}. {fix}")
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"This saved conversation is not JSON ({error}). {fix}") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise InputError(f"This JSON is not a saved conversation. {fix}")
    if isinstance(version := data.get("version"), int) and version > VERSION:
        raise InputError(
            f"This conversation was saved in format {version}, and this release reads up to "
            f"format {VERSION}. Upgrade agent-turn."
        )
    return data


def _read(stored: _User | _Model | _Result) -> Message:
    match stored:
        case _Model():
            calls = tuple(ToolCall(call.name, call.arguments, call.id) for call in stored.calls)
            return ModelMessage(stored.text, calls, stored.replay)
        case _Result():
            return ToolResult(stored.call_id, tuple(map(_read_part, stored.parts)))
        case _User():
            return UserMessage(tuple(map(_read_part, stored.parts)))


def _read_part(stored: str | _Media) -> Part:
    if isinstance(stored, str):
        return stored
    kind = Pdf if stored.media_type == "application/pdf" else Image
    return kind.model_validate({"data": stored.base64})


def _check_calls(messages: list[Message]) -> None:
    """Each call is followed by its result. Otherwise a provider would refuse every later turn."""
    waiting: list[str] = []
    for index, message in enumerate(messages):
        if isinstance(message, ToolResult):
            if not waiting or waiting.pop() != message.call_id:
                raise ValueError(f"messages.{index} is a result without its call")
        elif waiting:
            break
        elif isinstance(message, ModelMessage):
            waiting = [call.id for call in reversed(message.calls)]
    if waiting:
        raise ValueError(f"the call {waiting[-1][:100]!r} has no result")
