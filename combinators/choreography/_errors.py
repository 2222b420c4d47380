"""What can go wrong between roles."""

import re

from agent_turn import AgentTurnError, UsageError


class PeerFailed(AgentTurnError):
    """Another role raised, was cancelled or fell silent. `role` is its name."""

    def __init__(self, message: str, *, role: str = "") -> None:
        super().__init__(message)
        self.role = role


class ProtocolError(AgentTurnError):
    """The roles, or a role and its own journal, disagree about the program or its messages."""


class TransportError(AgentTurnError):
    """The mailbox cannot be reached or cannot be used."""


def require_safe(what: str, name: object) -> None:
    """Names become parts of subjects, where a dot or a star would reach into other runs."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise UsageError(
            f"The {what} {repr(name)[:80]} is not safe. Use up to 64 ASCII letters, digits, _ and "
            "-, beginning with a letter or a digit."
        )
