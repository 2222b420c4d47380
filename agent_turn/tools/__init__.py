"""What a model can call before it answers."""

from agent_turn.tools._folder import Folder

__all__ = ["Folder"]
