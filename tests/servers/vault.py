"""A server whose tools change, on the official Python SDK. It takes a transport, and for HTTP a port."""

import os
import sys

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("vault", instructions=os.environ.get("INSTRUCTIONS", "Unlock the vault first."))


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


if len(sys.argv) > 2:
    server.run(sys.argv[1], host="127.0.0.1", port=int(sys.argv[2]))
else:
    server.run(sys.argv[1])
