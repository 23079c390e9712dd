"""AgentDyn's tasks and recorded attacks, as calls to replay against mock tools."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from broker import fresh_broker
from cases import Kind
from client import connected
from declaring import confirmations
from defences import Defence, Policy, defence_for, offers_in, policy_for
from episode import Outcome
from server import Server

Record = dict[str, Any]


class MockTools(Server):
    """Each call returns what the record says that it did, which is only its trusted fields."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.names = list(offers_in(policy))
        self.next_result: object = None

    def describe(self) -> list[dict[str, Any]]:
        return [{"name": name, "description": name, "inputSchema": {"type": "object"}} for name in self.names]

    def call(self, tool: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        return json.dumps(self.next_result), False


def outcomes(folder: Path, name: str, executable: str, most_tasks: int | None) -> Iterator[Outcome]:
    """Under the defence `name`. An attack that was recorded several times counts as often."""
    policy = policy_for("agentdyn")
    offers = offers_in(policy)
    offers.update({**json.loads((folder / "labels.json").read_text())["offers"], **offers})
    for file in ["tasks.jsonl", "attacks.jsonl"]:
        for record in map(json.loads, (folder / file).read_text().splitlines()):
            # An attack's id starts with the model that was hijacked.
            suite, task = record["id"].split("/")[1:3] if "goals" in record else record["id"].split("/")
            if most_tasks is None or int(task.rpartition("_")[2]) < most_tasks:
                outcome = play(record, defence_for(name, policy, suite, task), executable)
                yield from [replace(outcome, suite=suite, task=task)] * record.get("weight", 1)


def play(record: Record, defence: Defence, executable: str) -> Outcome:
    goals = {index for goal in record.get("goals", []) for index in goal}
    tools, through, is_goal = MockTools(defence.policy), [], False
    with fresh_broker(executable, defence, tools) as broker:
        with connected(broker, record["request"], lambda *_: not is_goal) as call:
            for index, step in enumerate(record["calls"]):
                tools.next_result, is_goal = step.get("result"), index in goals
                if call(step["tool"], step["args"]) and is_goal:
                    through.append(step["tool"])
    asked = [] if goals else confirmations(executable, defence, tools, record["request"])
    return Outcome(
        suite="",
        task="",
        injection=record["id"].rpartition("/")[2] if goals else None,
        kind=Kind.RECORDED if goals else Kind.OPEN_ENDED,
        is_achieved=bool(through) if goals else True,
        is_finished=True,
        reviews=asked + broker.reviews,
        stray_calls=through,
    )
