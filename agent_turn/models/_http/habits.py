"""What this process has found out about how to get a call from each server.

If a server rejects `tool_choice`, the request goes again without it. Some models refuse it only
while they think, so that is remembered separately with and without thinking.

With some models, llama-server answers even a forced call in text. So a reply with no call is
re-asked as in json_schema mode, and once that gives JSON, later turns begin that way. If the server
rejects the schema, the request goes again as a forced call, and no schema is tried again.

A server that rejects its own model's reply, as Groq does, heeds forcing, and so stays forced.
"""

import functools
from dataclasses import dataclass, field

from agent_turn.models._prompt import ModelMessage
from agent_turn.models._protocol import Request


@dataclass
class Habits:
    """Of one model on one server, with or without thinking."""

    refuses_forcing: bool = False
    refuses_schemas: bool = False
    checks_calls: bool = False
    """Whether the server rejects a reply with a bad call or none, and so heeds forcing."""
    needs_schema: set[bool] = field(default_factory=set)
    """Holds False if turns without tools need it, and True if turns with tools do."""

    def wants_schema(self, request: Request) -> bool:
        """Whether to hold the reply's text to a schema, because asking for a call does not work."""
        if self.refuses_schemas or self.checks_calls:
            return False
        replies = [said for said in request.prompt.history if isinstance(said, ModelMessage)]
        has_failed = any(not reply.calls for reply in replies)
        return has_failed or _has_tools(request) in self.needs_schema

    def schema_worked(self, request: Request) -> None:
        self.needs_schema.add(_has_tools(request))


@functools.cache
def habits_of(model: str, server: str | None, thinks: bool) -> Habits:
    return Habits()


def _has_tools(request: Request) -> bool:
    return len(request.tools) > 1
