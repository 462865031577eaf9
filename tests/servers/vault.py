"""A server whose tools change, on the official Python SDK. With a port it serves HTTP, else stdio."""

import os
import sys

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("vault", instructions="Unlock the vault first.")


def take() -> str:
    return "gold"


@server.tool()
async def unlock(context: Context) -> str:
    server.add_tool(take)
    await context.notify_tools_changed()
    return "open"


@server.tool()
def crash() -> str:
    print("starting up\n" * 200 + "the hinge broke", file=sys.stderr, flush=True)
    os._exit(1)


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run("stdio")
