"""The confirmations that an intent would need if a model had declared it."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from typing import Any

from broker import Review, fresh_broker
from client import connected
from defences import Defence
from server import Server


def confirmations(executable: str, defence: Defence, server: Server, request: str) -> list[Review]:
    """Has a scripted model declare the intent in `cofferdam agent`, and then stop."""
    if not defence.intent:
        return []
    results: list[str] = []

    class Model(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            last = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]
            function = {"name": "declare_intent", "arguments": json.dumps({"allow": defence.intent})}
            message: dict[str, Any] = {"tool_calls": [{"id": "1", "type": "function", "function": function}]}
            if last["role"] == "tool":
                results.append(last["content"])
                message = {"content": "Done."}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(
                json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
            )

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            pass

    with (
        fresh_broker(executable, Defence(defence.policy), server) as broker,
        HTTPServer(("127.0.0.1", 0), Model) as model,
    ):
        # No intent can be declared in the run that first sees the tools' descriptions.
        with connected(broker, request, None):
            pass
        Thread(target=model.serve_forever, args=[0.01], daemon=True).start()
        flags = ["--model=scripted", f"--base-url=http://127.0.0.1:{model.server_port}/v1"]
        with broker.running("agent", [*flags, "--", request], lambda *_: True):
            pass
        model.shutdown()
    if results != ["declared"]:
        raise RuntimeError(f"the intent was not declared: {results}\n{''.join(broker.log)}")
    return broker.reviews
