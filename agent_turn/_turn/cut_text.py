"""Finding a text that was stopped at its `max_length`.

A server that decodes under a schema does not let a text pass its limit. It closes the string there,
even in the middle of a word, and the answer then validates.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agent_turn._data import everything
from agent_turn.models._protocol import Reply

SHORTEST_PROSE = 40
"""A lower limit is taken for that of a name or a code, which may well fill it."""
CHARACTERS_PER_WORD = 12
"""Twice the usual, since a model that overran a limit in characters will overrun one in words."""


def cut_text(reply: Reply, schema: Mapping[str, Any]) -> str | None:
    """What to tell the model, if a text fills a limit exactly and does not end its sentence."""
    limits = [part.get("maxLength") for part in everything(schema) if isinstance(part, dict)]
    for text in _texts(reply) if any(limits) else ():
        is_prose = len(text) >= SHORTEST_PROSE and " " in text
        if is_prose and len(text) in limits and not text.endswith((".", "!", "?")):
            return (
                f"The text that ends in {text[-20:]!r} was cut off at its limit of {len(text)} "
                f"characters. Write it again in at most {len(text) // CHARACTERS_PER_WORD} words."
            )
    return None


def _texts(reply: Reply) -> list[str]:
    """As the model wrote them, since validation may strip a text."""
    with suppress(ValueError):
        answers = [json.loads(call.arguments) for call in reply.calls]
        holders = (h.values() if isinstance(h, dict) else h for h in everything(answers))
        return [member for holder in holders for member in holder if isinstance(member, str)]
    return []
