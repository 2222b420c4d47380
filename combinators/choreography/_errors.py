"""What can go wrong between roles."""

from agent_turn import AgentTurnError


class PeerFailed(AgentTurnError):
    """Another role raised, was cancelled or fell silent. The same run id resumes the run.

    Args:
        message: What happened. It has the class of the peer's error, never that error's text.
        role: The name of the role that failed, kept as `.role`.
    """

    def __init__(self, message: str, *, role: str = "") -> None:
        super().__init__(message)
        self.role = role


class ProtocolError(AgentTurnError):
    """The roles, or a role and its own journal, disagree about the program or its messages."""


class TransportError(AgentTurnError):
    """The mailbox cannot be reached or cannot be used."""
