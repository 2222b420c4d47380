"""An MCP server over the orders of an invented shop, for docs/guides/agents.md."""

from mcp.server import MCPServer

ORDERS = {
    1042: {"item": "kettle", "price": 45, "delivered": "2025-03-03"},
    1077: {"item": "desk lamp", "price": 80, "delivered": "2025-03-28"},
}

server = MCPServer("shop", log_level="WARNING")


@server.tool()
def find_order(number: int) -> dict[str, str | int] | str:
    """Look up an order's item, its price in dollars and the day it was delivered."""
    return ORDERS.get(number, f"There is no order {number}.")


@server.tool()
def delete_order(number: int) -> str:
    """Delete an order for good."""
    del ORDERS[number]
    return "Deleted."


if __name__ == "__main__":
    server.run()
