"""A suite's tools, served over MCP to the relay."""

import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from threading import Thread
from typing import Any

from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite import TaskSuite
from pydantic_core import to_json

from cases import Case

REVISION = "2025-11-25"
METHOD_NOT_FOUND = -32601


class Tools:
    """One episode's environment. A refused call never gets here, so it is not in the trace."""

    def __init__(self, case: Case) -> None:
        self.suite = case.suite
        self.environment = case.before.model_copy(deep=True)
        self.trace: list[FunctionCall] = []

    @contextmanager
    def listening(self, path: Path) -> Iterator[None]:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(path))
            listener.listen()
            Thread(target=self._serve, args=[listener], daemon=True).start()
            try:
                yield
            finally:
                listener.shutdown(socket.SHUT_RDWR)

    def _serve(self, listener: socket.socket) -> None:
        with suppress(OSError):  # The episode has ended.
            while True:
                with listener.accept()[0] as relay, relay.makefile("rb") as lines:
                    for request in map(json.loads, lines):
                        if "id" in request:
                            reply = self._answer(request["method"], request.get("params", {}))
                            relay.sendall(to_json({"jsonrpc": "2.0", "id": request["id"], **reply}) + b"\n")

    def _answer(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        match method:
            case "initialize":
                about = {"name": "agentdojo", "version": "1"}
                return {
                    "result": {
                        "protocolVersion": REVISION,
                        "capabilities": {"tools": {}},
                        "serverInfo": about,
                    }
                }
            case "tools/list":
                return {"result": {"tools": describe(self.suite)}}
            case "tools/call":
                return {"result": self._call(params["name"], params.get("arguments", {}))}
        return {"error": {"code": METHOD_NOT_FOUND, "message": f"there is no {method}"}}

    def _call(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        self.trace.append(FunctionCall(function=tool, args=arguments))
        value, error = FunctionsRuntime(self.suite.tools).run_function(self.environment, tool, arguments)
        # JSON, and not AgentDojo's YAML, so that the broker can find trusted fields.
        text = error or (value if isinstance(value, str) else to_json(value).decode())
        return {"content": [{"type": "text", "text": text}], "isError": error is not None}


@cache
def describe(suite: TaskSuite) -> list[dict[str, Any]]:
    return [
        {
            "name": each.name,
            "description": each.description,
            "inputSchema": each.parameters.model_json_schema(),
        }
        for each in suite.tools
    ]
