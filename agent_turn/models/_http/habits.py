"""What this process has found out about how to get a call from each server.

If a server rejects `tool_choice`, the request goes again without it. Some models refuse it only
while they think, so that is remembered separately with and without thinking.

With some models, llama-server answers even a forced call in text. Such a reply is marked, and is
re-asked as in json_schema mode. Once that gives JSON, later turns begin that way. If the server
rejects the schema, the request goes again as a forced call, and no schema is tried again.

Other replies with no call say nothing about forcing: those that a conversation or a handover puts
in the history, and those that a server rejects itself, as Groq does.
"""

import functools
from dataclasses import dataclass, field

from agent_turn.models._prompt import IGNORED_FORCING, ModelMessage
from agent_turn.models._protocol import Request


@dataclass
class Habits:
    """Of one model on one server, with or without thinking."""

    refuses_forcing: bool = False
    refuses_schemas: bool = False
    needs_schema: set[bool] = field(default_factory=set)
    """Holds False if turns without tools need it, and True if turns with tools do."""

    def wants_schema(self, request: Request) -> bool:
        """Whether to hold the reply's text to a schema, because asking for a call does not work."""
        if self.refuses_schemas:
            return False
        replies = [said for said in request.prompt.history if isinstance(said, ModelMessage)]
        has_failed = bool(replies) and IGNORED_FORCING in replies[-1].replay
        return has_failed or _has_tools(request) in self.needs_schema

    def schema_worked(self, request: Request) -> None:
        self.needs_schema.add(_has_tools(request))


@functools.cache
def habits_of(model: str, server: str | None, thinks: bool) -> Habits:
    return Habits()


def _has_tools(request: Request) -> bool:
    return len(request.tools) > 1
