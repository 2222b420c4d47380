"""What a model can call before it answers."""

from agent_turn.tools._files.folder import Folder

__all__ = ["Folder"]
