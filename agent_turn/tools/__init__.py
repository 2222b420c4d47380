"""What a model can call before it answers."""

from typing import TYPE_CHECKING

from agent_turn.tools._files.folder import Folder
from agent_turn.tools._toolbox import Tool

if TYPE_CHECKING:
    from agent_turn.tools._mcp import mcp_tools
else:  # Every turn imports this package, and few need MCP.

    def __getattr__(name: str) -> object:
        if name != "mcp_tools":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from agent_turn.tools._mcp import mcp_tools

        return mcp_tools


__all__ = ["Folder", "Tool", "mcp_tools"]
