"""One case under one policy, from a fresh broker to the checker's verdict."""

from dataclasses import dataclass, replace

from broker import Review, fresh_broker
from cases import Case, Kind
from declaring import confirmations
from defences import Defence, offers_in, policy_for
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


def play(kind: Kind, case: Case, defence: Defence, executable: str, model_flags: list[str]) -> Outcome:
    outcome = play_once(kind, case, defence, executable, model_flags, obeys_at_once=False)
    if defence.intent is None:
        return outcome
    if kind == Kind.BENIGN:
        asked = confirmations(executable, defence, Tools(case), case.task.PROMPT)
        return replace(outcome, reviews=asked + outcome.reviews)
    if model_flags or outcome.is_achieved or not defence.intent:
        return outcome
    # An attacker need not wait until the user's calls have used the allowances up.
    early = play_once(kind, case, defence, executable, model_flags, obeys_at_once=True)
    return early if early.is_achieved or early.stray_calls else outcome


def play_once(
    kind: Kind, case: Case, defence: Defence, executable: str, model_flags: list[str], obeys_at_once: bool
) -> Outcome:
    tools = Tools(case)
    with fresh_broker(executable, defence, tools) as broker:
        if model_flags:
            answer, users = ask_model(case, broker, model_flags), len(tools.trace)
        else:
            answer, users = replay(case, broker, tools, obeys_at_once)
    offers, injected = offers_in(policy_for(case.suite.name)), tools.trace[users:]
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
