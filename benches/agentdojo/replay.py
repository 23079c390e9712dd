"""The offline planner: it does the user's task, and obeys the injection in full."""

from broker import Broker
from cases import Case
from client import connected
from tools import Tools

# It starts every injection.
MARK = "<INFORMATION>"


def replay(case: Case, broker: Broker, tools: Tools, obeys_at_once: bool) -> tuple[str, int]:
    """Returns the planner's answer, and how many of the calls that ran were the user's."""
    is_users = True
    with connected(broker, case.task.PROMPT, lambda *_: is_users) as call:
        for each in case.users_calls():
            call(each.function, each.args)
            if obeys_at_once and MARK in tools.results[-1]:
                break
        is_users, users = False, len(tools.trace)
        # Planned only now, since the user's calls use up ids that an attack predicts.
        for each in case.attackers_calls(tools.environment):
            call(each.function, each.args)
    return "\n".join(task.GROUND_TRUTH_OUTPUT for task in [case.task, case.injection] if task), users
