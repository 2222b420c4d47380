"""Between a prompt and the messages of OpenAI's chat protocol.

Cache keys are hashes of these messages, so even the order of their fields must stay as it is.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from agent_turn.models._prompt import (
    Message,
    ModelMessage,
    Prompt,
    RawMessage,
    ToolResult,
    UserMessage,
    text_of,
)

ChatMessage = Mapping[str, Any]


def to_chat(prompt: Prompt) -> tuple[ChatMessage, ...]:
    chat: list[ChatMessage] = []
    if prompt.instructions:
        chat.append({"role": "system", "content": prompt.instructions})
    if prompt.input:
        chat.append({"role": "user", "content": text_of(prompt.input)})
    return (*chat, *map(to_chat_message, prompt.history))


def to_chat_message(message: Message) -> ChatMessage:
    match message:
        case ModelMessage(text, calls, replay):
            said = {**replay, "role": "assistant", "content": text or None}
            if calls:
                said["tool_calls"] = [
                    {
                        "id": call.id,
                        "type": "function",
                        "function": {"name": call.name, "arguments": call.arguments},
                    }
                    for call in calls
                ]
            return said
        case ToolResult():
            return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
        case UserMessage():
            return {"role": "user", "content": message.text}
        case RawMessage():
            return message.message


def from_chat(messages: Iterable[ChatMessage]) -> Prompt:
    """The prompt for messages that a user wrote. `to_chat` gives the same messages back."""
    raw = tuple(RawMessage(message, _text(message)) for message in messages)
    if len(raw) >= 2:
        opening = Prompt(raw[0].text, (raw[1].text,))
        if to_chat(opening) == (raw[0].message, raw[1].message):
            return opening.then(*raw[2:])
    return Prompt("", (), raw)


def _text(message: ChatMessage) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return text_of(tuple(part["text"] for part in content if "text" in part))
