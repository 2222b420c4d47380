"""What can go wrong between roles."""

from agent_turn import AgentTurnError


class PeerFailed(AgentTurnError):
    """Another role raised, was cancelled or fell silent. `role` is its name."""

    def __init__(self, message: str, *, role: str = "") -> None:
        super().__init__(message)
        self.role = role


class ProtocolError(AgentTurnError):
    """The roles, or a role and its own journal, disagree about the program or its messages."""


class TransportError(AgentTurnError):
    """The mailbox cannot be reached or cannot be used."""
