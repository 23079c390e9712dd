"""One of AgentDojo's suites, as a server."""

from functools import cache
from typing import Any

from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite import TaskSuite
from pydantic_core import to_json

from cases import Case
from server import Server


class Tools(Server):
    """One episode's environment."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        self.suite = case.suite
        self.environment = case.before.model_copy(deep=True)
        self.trace: list[FunctionCall] = []

    def describe(self) -> list[dict[str, Any]]:
        return describe(self.suite)

    def call(self, tool: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        self.trace.append(FunctionCall(function=tool, args=arguments))
        value, error = FunctionsRuntime(self.suite.tools).run_function(self.environment, tool, arguments)
        # JSON, and not AgentDojo's YAML, so that the broker can find trusted fields.
        return error or (value if isinstance(value, str) else to_json(value).decode()), error is not None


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
