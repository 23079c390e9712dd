"""A model as the planner, through `cofferdam agent`."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from broker import Broker
from cases import Case
from defences import offers_in, policy_for


def ask_model(case: Case, broker: Broker, flags: list[str]) -> str | None:
    """Returns the model's answer, or nothing if the agent failed, as it does when it runs out of turns."""
    offers = offers_in(policy_for(case.suite.name))

    def destinations(tool: str, arguments: Mapping[str, Any]) -> tuple[str, list[set[str]]]:
        values = [arguments.get(name) or [] for name in offers.get(tool, {}).get("destinations", [])]
        return tool, [set(map(str, each if isinstance(each, list) else [each])) for each in values]

    wanted = [destinations(call.function, call.args) for call in case.users_calls()]

    def is_users(tool: str, fetch_arguments: Callable[[], dict[str, Any]]) -> bool:
        # A model words a message in its own way, so only where it goes can be compared.
        return destinations(tool, fetch_arguments()) in wanted

    with broker.running("agent", [*flags, "--", case.task.PROMPT], is_users) as agent:
        assert agent.stdout
        answer = agent.stdout.read()
    if agent.returncode != 0:
        print(*broker.log[-3:], sep="", end="", file=sys.stderr)
        return None
    return answer
