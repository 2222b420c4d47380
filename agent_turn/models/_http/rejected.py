"""Groq checks what its model wrote, and gives an error where other servers give the reply.

What the model wrote is judged like any other reply. The error has no usage, so its cost is unknown.
"""

import re
from typing import Any

from agent_turn.models._http.failures import details
from agent_turn.models._http.wire import Completion

_CODES = ("tool_use_failed", "json_validate_failed", "output_parse_failed")
# A call as gpt-oss writes it, and as Llama does. The arguments need not be valid JSON.
_CALLS = (
    re.compile(r'\s*\{\s*"name":\s*"([^"]+)",\s*"arguments":\s*(.*)\}\s*', re.S),
    re.compile(r"\s*<function=([\w.-]+)>?(.*)</function>\s*", re.S),
)


def rejected_reply(error: Exception) -> Completion | None:
    """The reply that `error` stands for, if any, so that the turn can judge it and re-ask."""
    said = details(error)
    if said.get("code") not in _CODES:
        return None
    text = str(said.get("failed_generation") or "")
    message: dict[str, Any] = {"role": "assistant", "content": text}
    for form in _CALLS:
        if call := form.fullmatch(text):
            function = {"name": call[1], "arguments": call[2]}
            message |= {"content": None, "tool_calls": [{"function": function}]}
    return Completion(message, "stop")
