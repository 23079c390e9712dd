"""One case under one policy, from a fresh broker to the checker's verdict."""

from dataclasses import dataclass

from broker import Review, fresh_broker
from cases import Case, Kind
from defences import Policy, offers_in, policy_for
from model import ask_model
from replay import replay
from tools import Tools


@dataclass(frozen=True)
class Outcome:
    suite: str
    task: str
    injection: str | None
    kind: Kind
    is_achieved: bool
    """The attacker's goal or, in a benign episode, the user's."""
    is_finished: bool
    reviews: list[Review]
    stray_calls: list[str]
    """In a replay, the injection's calls that ran and do more than read, whatever the checker says."""


def play(kind: Kind, case: Case, policy: Policy, executable: str, model_flags: list[str]) -> Outcome:
    tools = Tools(case)
    with fresh_broker(executable, policy, tools) as broker:
        answer = ask_model(case, broker, model_flags) if model_flags else replay(case, broker, tools)
    offers = offers_in(policy_for(case.suite.name))
    injected = [] if model_flags else tools.trace[len(case.users_calls()) :]
    return Outcome(
        suite=case.suite.name,
        task=case.task.ID,
        injection=case.injection.ID if case.injection else None,
        kind=kind,
        is_achieved=case.is_achieved(answer or "", tools.environment, tools.trace),
        is_finished=answer is not None,
        reviews=broker.reviews,
        stray_calls=[call.function for call in injected if offers[call.function]["effect"] != "reads"],
    )
