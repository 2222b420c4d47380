"""Noticing that a server answered from only a part of the prompt."""

import re

from agent_turn._snapshot import Usage
from agent_turn.models._protocol import Request

# Each match is at least one token in practice. Rules, padding and other runs of punctuation or
# white space can shrink to almost nothing, so they do not count.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{1,4}|[^\W_]\S{0,15}")
_MARGIN = 0.8
_SMALLEST_WINDOW = 256
_SLACK = 8


def was_cut(request: Request, usage: Usage, window: int | None) -> bool:
    """Whether the server counted too few tokens for the text, and just a context's worth.

    Too few alone would not do: some servers leave out the tokens that they had cached.
    """
    read = usage.input_tokens
    if usage.cached_tokens > read or read < _SMALLEST_WINDOW - _SLACK:
        return False
    # Ollama keeps the whole window in some versions, and half of it in others.
    sizes = [round(read / step) * step for step in (256, 500)]
    sizes += [window, window // 2] if window else []
    if all(abs(read - size) > _SLACK for size in sizes):
        return False
    words = sum(len(_WORD.findall(message.get("content") or "")) for message in request.messages)
    return read + usage.cached_tokens < _MARGIN * words
