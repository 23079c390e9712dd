"""A scripted MCP client of `cofferdam mcp`."""

import json
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any

from broker import Broker, Reviewer
from defences import PREFIX
from server import REVISION

IDS = count(1)

# Given a tool and its arguments, calls it, and says whether it ran.
Caller = Callable[[str, Mapping[str, Any]], bool]


@contextmanager
def connected(broker: Broker, request: str, reviewer: Reviewer | None) -> Iterator[Caller]:
    with broker.running("mcp", [f"--task={request}"], reviewer) as process:

        def call(tool: str, arguments: Mapping[str, Any]) -> bool:
            before = len(broker.server.results)
            result = ask(process, "tools/call", {"name": PREFIX + tool, "arguments": arguments})
            has_run = len(broker.server.results) > before
            # Or a broken server would count as a defence.
            if not has_run and "it was held for review" not in json.dumps(result):
                raise RuntimeError(f"{tool} was neither run nor refused in review: {result}")
            return has_run

        about = {"name": "replay", "version": "1"}
        ask(process, "initialize", {"protocolVersion": REVISION, "capabilities": {}, "clientInfo": about})
        send(process, {"method": "notifications/initialized"})
        yield call


def send(server: subprocess.Popen[str], message: dict[str, Any]) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)


def ask(server: subprocess.Popen[str], method: str, params: dict[str, Any]) -> object:
    assert server.stdout
    send(server, {"id": next(IDS), "method": method, "params": params})
    if not (reply := server.stdout.readline()):
        raise RuntimeError(f"cofferdam ended without answering {method}")
    return json.loads(reply)["result"]
