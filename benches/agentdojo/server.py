"""An episode's tools, served over MCP to the relay."""

import json
import socket
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Any

from pydantic_core import to_json

REVISION = "2025-11-25"
METHOD_NOT_FOUND = -32601


class Server(ABC):
    """A refused call never gets here, so it has no result."""

    def __init__(self) -> None:
        self.results: list[str] = []

    @abstractmethod
    def describe(self) -> list[dict[str, Any]]: ...

    @abstractmethod
    def call(self, tool: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """The result, and whether it is an error."""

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
                return {"result": {"tools": self.describe()}}
            case "tools/call":
                text, is_error = self.call(params["name"], params.get("arguments", {}))
                self.results.append(text)
                return {"result": {"content": [{"type": "text", "text": text}], "isError": is_error}}
        return {"error": {"code": METHOD_NOT_FOUND, "message": f"there is no {method}"}}
