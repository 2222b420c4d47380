"""Giving Claude its thinking, text and calls back in the order in which it wrote them.

litellm puts a message's calls last, but joins neighbouring messages of the model. So a reply that
goes on after a call is sent back as several messages, cut at each such place.

The order is not assured on Bedrock, or with `litellm.modify_params`.
"""

from dataclasses import asdict, dataclass
from typing import Any

STRETCHES = "stretches_as_written"
"""In `Reply.replay`: how much of the reply belongs in each of those messages."""


@dataclass
class _Stretch:
    thoughts: int = 0
    characters: int = 0
    calls: int = 0


class Order:
    """Is told of each part of one reply in turn."""

    def __init__(self) -> None:
        self._stretches = [_Stretch()]

    def thought(self) -> None:
        self._without_calls().thoughts += 1

    def wrote(self, text: str) -> None:
        if text:
            self._without_calls().characters += len(text)

    def called(self) -> None:
        self._stretches[-1].calls += 1

    def fields(self) -> dict[str, Any]:
        """What to keep with the reply. Only thinking is bound to its place."""
        if len(self._stretches) == 1 or not any(each.thoughts for each in self._stretches):
            return {}
        return {STRETCHES: [asdict(each) for each in self._stretches]}

    def _without_calls(self) -> _Stretch:
        if self._stretches[-1].calls:
            self._stretches.append(_Stretch())
        return self._stretches[-1]


def in_order(message: dict[str, Any], *, may_split: bool) -> list[dict[str, Any]]:
    """The messages to send for `message`."""
    stretches = [_Stretch(**each) for each in message.pop(STRETCHES, ())]
    if not (stretches and may_split):
        return [message]
    thoughts, calls = message.get("thinking_blocks", []), message.get("tool_calls", [])
    text, start, messages = message["content"] or "", 0, []
    rest = _Stretch(len(thoughts), len(text), len(calls))  # The last takes all that is left.
    for each in (*stretches[:-1], rest):
        written = text[start : start + each.characters]
        messages.append(
            {
                "role": "assistant",
                "content": written if written.strip() else None,
                "thinking_blocks": [_moved(block, start) for block in thoughts[: each.thoughts]],
                "tool_calls": calls[: each.calls] or None,
            }
        )
        thoughts, calls = thoughts[each.thoughts :], calls[each.calls :]
        start += each.characters
    return [message | messages[0], *messages[1:]]


def _moved(block: dict[str, Any], start: int) -> dict[str, Any]:
    """litellm places thinking within a message's text by `text_offset`."""
    return {**block, "text_offset": max(block.get("text_offset", 0) - start, 0)}
