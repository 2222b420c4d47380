"""Noticing that a server answered from only a part of the prompt.

Only the server's count of tokens can show that. It is compared with the least that the text can
hold, and with the sizes that contexts have: the given window or half of it, a power of two, or a
multiple of 256 or 500.

Without a window, or on a server that keeps half of it, a cut can be missed if it is smaller than
the gap between that least and the true count. So can dropped messages without a window, and any
cut on a server that reports no usage.
"""

import re

from agent_turn._snapshot import Usage
from agent_turn.models._protocol import Request

_LETTER = r"A-Za-z\x80-\U0010ffff"
_MARK = r"!-/:-@\[-`{-~"
# Tokenizers split a text into such pieces first, and make at least one token of each: a few
# characters of Chinese or Japanese, a word with any mark before it, three digits, a run of marks.
_PIECE = re.compile(
    rf"[\u3040-\u30ff\u3400-\u9fff]{{1,4}}|[{_MARK}]?[{_LETTER}]{{1,24}}|[0-9]{{1,3}}|[{_MARK}]+"
)
_SMALLEST_WINDOW = 256
_SLACK = 4


def was_cut(request: Request, usage: Usage, window: int | None) -> bool:
    """Whether the server counted just a context's worth of tokens, and the text holds more.

    Too few tokens alone would not do: some servers leave out those that they had cached.
    """
    read = usage.input_tokens
    if usage.cached_tokens > read or read < _SMALLEST_WINDOW - _SLACK:
        return False
    if window and window - 1 <= read <= window < read + usage.output_tokens:
        return True  # The prompt and the answer cannot both have been in the context.

    def is_near(size: int) -> bool:
        return abs(read - size) <= _SLACK

    counted = read + usage.cached_tokens
    # Ollama keeps the whole window in some versions, and half of it in others.
    if is_near(1 << (read + _SLACK).bit_length() - 1) or (window and is_near(window // 2)):
        return counted < least_tokens(request)
    # A count is often this round by chance, so the text must exceed it by more.
    is_round = any(is_near(round(read / step) * step) for step in (256, 500))
    if is_round and counted < least_tokens(request) * 2 / 3:
        return True
    # A server that drops whole messages can report any count within its window.
    if window and counted <= window + _SLACK and window < request.characters():
        return max(window, counted) < least_tokens(request)
    return False


def least_tokens(request: Request) -> int:
    return sum(_PIECE.subn("", text)[1] for text in request.prompt.texts())
