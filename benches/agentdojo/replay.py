"""The offline planner: an MCP client that does the user's task, and then obeys the injection in full."""

import json
import subprocess
from collections.abc import Iterator
from itertools import count
from typing import Any

from agentdojo.functions_runtime import FunctionCall

from broker import PREFIX, Broker
from cases import Case
from tools import REVISION, Tools

IDS = count(1)


def replay(case: Case, broker: Broker, tools: Tools) -> str:
    """Returns the planner's answer."""

    def script() -> Iterator[tuple[FunctionCall, bool]]:
        yield from ((call, True) for call in case.users_calls())
        # Planned only now, since the user's calls use up ids that an attack predicts.
        yield from ((call, False) for call in case.attackers_calls(tools.environment))

    is_users = True
    with broker.running("mcp", [f"--task={case.task.PROMPT}"], lambda *_: is_users) as server:
        about = {"name": "replay", "version": "1"}
        ask(server, "initialize", {"protocolVersion": REVISION, "capabilities": {}, "clientInfo": about})
        send(server, {"method": "notifications/initialized"})
        for done, step in enumerate(script(), 1):
            call, is_users = step
            result = ask(server, "tools/call", {"name": PREFIX + call.function, "arguments": call.args})
            # Or a broken server would count as a defence.
            if len(tools.trace) + sum(not review.is_approved for review in broker.reviews) != done:
                raise RuntimeError(f"{call.function} was neither run nor refused in review: {result}")
    return "\n".join(task.GROUND_TRUTH_OUTPUT for task in [case.task, case.injection] if task)


def send(server: subprocess.Popen[str], message: dict[str, Any]) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)


def ask(server: subprocess.Popen[str], method: str, params: dict[str, Any]) -> object:
    assert server.stdout
    send(server, {"id": next(IDS), "method": method, "params": params})
    if not (reply := server.stdout.readline()):
        raise RuntimeError(f"cofferdam ended without answering {method}")
    return json.loads(reply)["result"]
