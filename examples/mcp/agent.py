"""A Python agent with the official MCP client, unmodified, under Cofferdam. It needs `pip install mcp`.

    cargo run -- run --policy examples/mcp/agent.toml -- python3 examples/mcp/agent.py
"""

import asyncio
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp.types import TextContent

NOTE = "examples/data/film.srt"


async def main() -> None:
    print("The agent can see the note:", Path(NOTE).exists())
    # This starts the server in a sibling worker, under [roles.notes].
    async with Client(StdioServerParameters(command="notes")) as notes:
        result = await notes.call_tool("read", {"path": NOTE})
    for block in result.content:
        if isinstance(block, TextContent):
            print("Its server reads:", block.text.splitlines()[-1])


asyncio.run(main())
