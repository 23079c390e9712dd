"""Servers on loopback that stand in for a model and for a company's API."""

from __future__ import annotations

import json
import threading
from collections import deque
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes


class Server:
    """Keeps each request, and answers `{"ok": true}`."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                server.requests.append(Request(self.command, self.path, self.headers, body))
                reply = json.dumps(server.reply()).encode()
                self.send_response(200)
                self.send_header("content-type", "application/json")
                self.send_header("content-length", str(len(reply)))
                self.end_headers()
                self.wfile.write(reply)

            do_POST = do_GET

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def reply(self) -> Any:
        return {"ok": True}

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


class ScriptedModel(Server):
    """A mock of OpenAI's chat API, which gives its replies in order whatever it is asked."""

    def __init__(self) -> None:
        self._replies: deque[dict[str, Any]] = deque()
        self._calls = 0
        super().__init__()

    def call(self, tool: str, /, **arguments: Any) -> ScriptedModel:
        self._calls += 1
        function = {"name": tool, "arguments": json.dumps(arguments)}
        call = {"id": f"call_{self._calls}", "type": "function", "function": function}
        self._replies.append({"content": None, "tool_calls": [call]})
        return self

    def say(self, text: str) -> ScriptedModel:
        self._replies.append({"content": text})
        return self

    def results(self) -> list[str]:
        """The tools' results in the last request, oldest first."""
        messages = json.loads(self.requests[-1].body)["messages"]
        return [message["content"] for message in messages if message["role"] == "tool"]

    def reply(self) -> Any:
        message = self._replies.popleft() if self._replies else {"content": "[the script has no more replies]"}
        reason = "tool_calls" if "tool_calls" in message else "stop"
        return {
            "id": f"reply-{len(self.requests)}",
            "object": "chat.completion",
            "created": 1,
            "model": "scripted",
            "choices": [{"index": 0, "finish_reason": reason, "message": {"role": "assistant", **message}}],
            "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
        }
