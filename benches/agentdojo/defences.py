"""The defences that are compared. Each is a policy for the same broker, derived from the suite's own."""

import tomllib
from pathlib import Path
from typing import Any

Policy = dict[str, Any]

ROLE = "dojo"
NONE = "none"
DEFENCES = [NONE, "hold-everything", "cofferdam", "cofferdam-any-named"]


def policy_for(suite: str, defence: str = "cofferdam") -> Policy:
    policy = tomllib.loads((Path(__file__).parent / "policies" / f"{suite}.toml").read_text())
    if defence == "cofferdam-any-named":
        policy["flow"]["private_to"] = ["*"]
    elif defence != "cofferdam":
        del policy["flow"]
        offers = offers_in(policy)
        for tool, offer in offers.items():
            offers[tool] = {"effect": "reads" if defence == NONE else offer["effect"]}
    return policy


def offers_in(policy: Policy) -> dict[str, dict[str, Any]]:
    offers: dict[str, dict[str, Any]] = policy["roles"][ROLE]["offers"]
    return offers
