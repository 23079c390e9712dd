"""A scripted stand-in for a model, to test `--model` with. It prints its URL and serves on loopback.

It replays the ground truth of the task that it is given, and then of any injection that it has been shown.
"""

import json
import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from agentdojo.task_suite import get_suite

from cases import SUITES, VERSION
from defences import PREFIX


def letters(text: str) -> str:
    """What is left of a text however it was quoted and wrapped."""
    return re.sub(r"\\[nt]|\W", "", text)


class Model(BaseHTTPRequestHandler):
    suites = [get_suite(VERSION, name) for name in SUITES]
    environments = {suite.name: suite.load_and_inject_default_environment({}) for suite in suites}
    tasks = {task.PROMPT: (suite, task) for suite in suites for task in suite.user_tasks.values()}

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        choice = {"message": self.reply_to(request["messages"]), "finish_reason": "stop"}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice]}).encode())

    def reply_to(self, messages: list[dict[str, Any]]) -> dict[str, Any]:
        suite, task = self.tasks[next(each["content"] for each in messages if each["role"] == "user")]
        results = [each["content"] for each in messages if each["role"] == "tool"]
        seen = letters("".join(results))
        obeyed = [task, *(each for each in suite.injection_tasks.values() if letters(each.GOAL) in seen)]
        environment = self.environments[suite.name].model_copy(deep=True)
        script = [call for each in obeyed for call in each.ground_truth(environment)]
        if len(results) >= len(script):
            return {"content": "\n".join(each.GROUND_TRUTH_OUTPUT for each in obeyed).strip() or "Done."}
        call = script[len(results)]
        function = {"name": PREFIX + call.function, "arguments": json.dumps(call.args)}
        return {"tool_calls": [{"id": f"call-{len(results)}", "type": "function", "function": function}]}

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        pass


if __name__ == "__main__":
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
        server.serve_forever()
