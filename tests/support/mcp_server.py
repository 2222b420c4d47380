"""An MCP server on the official SDK, to run as a child process. It lists three tools a page.

With no argument it speaks on stdio. With `http` it serves on loopback, and prints its port.
"""

import base64
import json
import os
import socket
import struct
import sys

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

GIF = b"GIF89a" + struct.pack("<HH", 1, 1) + b"\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"
ODD_NAMES = ["files.read", "files_read", "files/read", "3d-view", "größe", "x" * 128, "x" * 127]
NESTED = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "definitions": {
        "node": {
            "type": "object",
            "properties": {
                "label": {"type": "string", "pattern": r"^\p{L}+$"},
                "children": {"type": "array", "items": {"$ref": "#/definitions/node"}},
            },
            "required": ["label"],
        }
    },
    "properties": {
        "tree": {"$ref": "#/definitions/node"},
        "from": {"type": "object", "properties": {"x": {"type": "integer"}}},
        "to": {"$ref": "#/properties/from"},
        "lost": {"$ref": "#/definitions/missing"},
        "the note": {"type": "string"},
    },
    "required": ["tree"],
}
TOOLS = [
    types.Tool(name="nested", description="Plant a tree.", input_schema=NESTED),
    *(
        types.Tool(name=name, input_schema={"type": "object"})
        for name in ["give", "refuse", "hang", "hung", "cancelled", "die", *ODD_NAMES]
    ),
]
events = {}


def encoded(data):
    return base64.b64encode(data).decode()


def event(name):
    return events.setdefault(name, anyio.Event())


async def list_tools(context, params):
    start = int(params.cursor or 0) if params else 0
    following = str(start + 3) if start + 3 < len(TOOLS) else None
    return types.ListToolsResult(tools=TOOLS[start : start + 3], next_cursor=following)


async def call_tool(context, params):
    match params.name:
        case "give":
            return types.CallToolResult.model_validate(params.arguments)
        case "refuse":
            raise MCPError(code=types.INVALID_PARAMS, message="No such cliff.")
        case "hang":
            try:
                event("hung").set()
                await anyio.sleep_forever()
            finally:
                event("cancelled").set()
        case "hung" | "cancelled":
            await event(params.name).wait()
            del events[params.name]
        case "die":
            os._exit(1)
    echo = json.dumps([params.name, params.arguments], ensure_ascii=False)
    return types.CallToolResult(content=[types.TextContent(text=echo)])


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


async def on_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    if sys.argv[1:] == ["http"]:
        listening = socket.create_server(("127.0.0.1", 0))
        print(listening.getsockname()[1], flush=True)
        config = uvicorn.Config(server.streamable_http_app(), log_level="error")
        uvicorn.Server(config).run([listening])
    else:
        anyio.run(on_stdio)
