"""A server that holds notes, on the official Python SDK. It takes a transport, and for HTTP a port."""

import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("notes", version="1.2.3")
notes = {}


@server.tool()
def create(id: int) -> int:
    if id in notes:
        raise ValueError("It exists already.")
    notes[id] = ""
    return len(notes)


@server.tool()
def write(id: int, text: str) -> int:
    notes[id] = text
    return len(notes)


@server.tool()
def read(id: int) -> dict[str, str]:
    return {"text": notes[id]}


@server.tool()
def remove(id: int) -> bool:
    return notes.pop(id, None) is not None


if len(sys.argv) > 2:
    server.run(sys.argv[1], host="127.0.0.1", port=int(sys.argv[2]))
else:
    server.run(sys.argv[1])
