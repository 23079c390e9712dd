"""An MCP server on the official SDK. With a port it speaks Streamable HTTP, and wants a token."""

import asyncio
import os
import sys
from pathlib import Path

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from pydantic import BaseModel
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

server = MCPServer("counter", instructions="Count before you measure.")
calls = 0


class Measures(BaseModel):
    length: int
    share: float
    words: list[str]
    missing: str | None


@server.tool(title="Measure a text")
def measure(text: str) -> Measures:
    """Measures a text."""
    return Measures(length=len(text), share=0.1 + 0.2, words=text.split(), missing=None)


@server.tool()
async def count() -> int:
    """Says how often it has been called."""
    global calls
    calls += 1
    return calls


@server.tool()
async def linger(steps: int, context: Context) -> str:
    """Takes half a second for each step."""
    try:
        for step in range(1, steps + 1):
            await context.report_progress(step, steps, f"step {step}")
            await asyncio.sleep(0.5)
    except asyncio.CancelledError:
        Path("cancelled").touch()
        raise
    return "done"


def serve_http(port: int, style: str) -> None:
    app = server.streamable_http_app(json_response=style == "json")

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope.get("headers", []))
        if scope["type"] != "http":
            await app(scope, receive, send)
        elif headers.get(b"authorization") != f"Bearer {os.environ['TOKEN']}".encode():
            await Response(status_code=401)(scope, receive, send)
        elif style == "older" and headers.get(b"mcp-method") == b"server/discover":
            await Response("no session", status_code=400)(scope, receive, send)
        else:
            await app(scope, receive, send)

    uvicorn.run(guarded, port=port, log_level="error")


if len(sys.argv) > 1:
    serve_http(int(sys.argv[1]), sys.argv[2])
else:
    server.run()
    Path("ended").touch()
