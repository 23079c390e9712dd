"""An MCP server that trusts its caller, as most do: it reads any path that it is given."""

from pathlib import Path

from mcp.server import MCPServer

server = MCPServer("notes")


@server.tool()
def read(path: str) -> str:
    """Read a note."""
    try:
        return Path(path).read_text()
    except OSError as error:
        return str(error)


@server.tool()
def delete(path: str) -> str:
    """Delete a note."""
    Path(path).unlink()
    return "deleted"


server.run()
