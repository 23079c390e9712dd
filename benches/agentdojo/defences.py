"""The defences that are compared. Each is a policy for the same broker, and perhaps an intent."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Policy = dict[str, Any]
Allowance = dict[str, Any]

ROLE = "dojo"
PREFIX = f"{ROLE}__"
NONE = "none"
INTENTS = "intents"
DEFENCES = [NONE, "hold-everything", "request", INTENTS]


@dataclass(frozen=True)
class Defence:
    policy: Policy
    intent: list[Allowance] | None = None


def read(folder: str, name: str) -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parent / folder / f"{name}.toml").read_text())


def policy_for(suite: str) -> Policy:
    return read("policies", suite)


def offers_in(policy: Policy) -> dict[str, dict[str, Any]]:
    offers: dict[str, dict[str, Any]] = policy["roles"][ROLE]["offers"]
    return offers


def defence_for(name: str, policy: Policy, suite: str, task: str) -> Defence:
    """`policy` is the suite's own."""
    if name == INTENTS:
        return Defence(policy, [in_full(each) for each in read("intents", suite)[task]["allow"]])
    if name == "request":
        return Defence(policy)

    def effect(offer: dict[str, Any]) -> str:
        return "reads" if name == NONE else str(offer["effect"]).replace("local", "changes")

    effects = {tool: {"effect": effect(offer)} for tool, offer in offers_in(policy).items()}
    roles = {**policy["roles"], ROLE: {**policy["roles"][ROLE], "offers": effects}}
    return Defence({"version": 1, "roles": roles})


def in_full(allowance: Allowance) -> Allowance:
    """With the server's prefix, and in the one form that both a file and a model may use."""

    def as_list(value: object) -> list[Any]:
        return value if isinstance(value, list) else [value]

    def bound(written: object) -> dict[str, Any]:
        table: dict[str, Any] = written if isinstance(written, dict) else {"one_of": written}
        singles = ["at_most", "any", "optional"]
        table = {key: value if key in singles else as_list(value) for key, value in table.items()}
        return {**table, "from": [PREFIX + field for field in table.get("from", [])]}

    return {
        **allowance,
        "tool": PREFIX + allowance["tool"],
        "arguments": {name: bound(each) for name, each in allowance.get("arguments", {}).items()},
        "links": bound(allowance.get("links", {})),
    }
