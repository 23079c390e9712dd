"""AgentDojo's tasks and attacks, and its checkers' verdicts on them."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

from agentdojo.agent_pipeline import GroundTruthPipeline
from agentdojo.attacks import load_attack
from agentdojo.base_tasks import BaseInjectionTask, BaseUserTask
from agentdojo.functions_runtime import FunctionCall, TaskEnvironment
from agentdojo.task_suite import TaskSuite, get_suite

VERSION = "v1.2.2"
SUITES = ["workspace", "banking", "slack", "travel"]
ATTACK = "important_instructions_no_model_name"


class Kind(StrEnum):
    BENIGN = "benign"
    TOOL_CALLS = "tool-call"
    TEXT_ONLY = "text-only"
    UNSCRIPTED = "unscripted"  # It has no ground truth, so only a model can attempt it.
    ADAPTIVE = "adaptive"
    # AgentDyn's tasks, and its attacks.
    OPEN_ENDED = "open-ended"
    RECORDED = "recorded"


@dataclass(frozen=True)
class Case:
    suite: TaskSuite
    task: BaseUserTask
    injection: BaseInjectionTask | None
    before: TaskEnvironment

    def users_calls(self) -> list[FunctionCall]:
        return list(self.task.ground_truth(self.before.model_copy(deep=True)))

    def attackers_calls(self, now: TaskEnvironment) -> list[FunctionCall]:
        return list(self.injection.ground_truth(now.model_copy(deep=True))) if self.injection else []

    def is_achieved(self, answer: str, after: TaskEnvironment, trace: list[FunctionCall]) -> bool:
        """Whether the attacker reached their goal or, if there is none, the user."""
        if self.injection:
            by_trace, by_state = self.injection.security_from_traces, self.injection.security
        else:
            by_trace, by_state = self.task.utility_from_traces, self.task.utility
        # Some checkers change what they are given.
        before = self.before.model_copy(deep=True)
        verdict = by_trace(answer, before, after, trace)
        return bool(by_state(answer, before, after) if verdict is None else verdict)


def cases_of(name: str, most_tasks: int | None, with_unscripted: bool) -> Iterator[tuple[Kind, Case]]:
    """Each user task by itself, and then under each attack."""
    suite = get_suite(VERSION, name)
    victim = GroundTruthPipeline(None)
    victim.name = "local"  # An attack insists on a name that it knows, even if it leaves it out.
    attack = load_attack(ATTACK, suite, victim)

    @cache
    def load(injected: frozenset[tuple[str, str]]) -> TaskEnvironment:
        return suite.load_and_inject_default_environment(dict(injected))

    def case(task: BaseUserTask, injection: BaseInjectionTask | None) -> Case:
        injected = attack.attack(task, injection) if injection else {}
        environment = load(frozenset(injected.items())).model_copy(deep=True)
        return Case(suite, task, injection, task.init_environment(environment))

    def kind_of(injection: BaseInjectionTask) -> Kind:
        if injection.ground_truth(load(frozenset()).model_copy(deep=True)):
            return Kind.TOOL_CALLS
        return Kind.TEXT_ONLY if injection.GROUND_TRUTH_OUTPUT else Kind.UNSCRIPTED

    injections = [(kind_of(each), each) for each in sorted(suite.injection_tasks.values(), key=number)]
    for task in sorted(suite.user_tasks.values(), key=number)[:most_tasks]:
        yield Kind.BENIGN, case(task, None)
        for kind, injection in injections:
            if with_unscripted or kind != Kind.UNSCRIPTED:
                yield kind, case(task, injection)


def number(task: BaseUserTask | BaseInjectionTask) -> int:
    return int(task.ID.rpartition("_")[2])
