"""A role, as keyword arguments."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

StrPath = str | os.PathLike[str]


class Role(TypedDict, total=False):
    """The keys of `[roles.NAME]` in a policy. Cofferdam's `docs/reference/policy.md` describes each."""

    read: Sequence[StrPath | Mapping[str, Any]]
    write: Sequence[StrPath | Mapping[str, Any]]
    borrow: Sequence[StrPath]
    hide: Sequence[str]
    repository: bool
    home: Literal["fresh", "caches", "kept"]
    tool_settings: bool
    env: Sequence[str] | Mapping[str, str]
    net: Sequence[str]
    ask: Sequence[str]
    quiet: Sequence[str]
    publish: Sequence[int | str]
    registries: bool
    secrets: Sequence[str]
    tools: Sequence[str]
    lifetime: Literal["call", "run"]
    nested: bool
    wall: Literal["process", "vm"]
    image: str
    limits: Mapping[str, int | str]
    effect: Literal["reads", "local", "changes", "sends", "destroys", "spends"]
    destinations: Sequence[str] | Mapping[str, str]
    trusted_fields: Sequence[str] | Mapping[str, Sequence[str]]
    returns: str | Sequence[str]
    at_most: Mapping[str, float]
    private_to: Sequence[str]
    within: Sequence[str]
    review: Literal["always"]


def to_keys(role: Role) -> dict[str, Any]:
    keys: dict[str, Any] = {key: value for key, value in role.items() if value is not None}
    if isinstance(keys.get("env"), Mapping):
        keys["env"] = [f"{name}={value}" for name, value in keys["env"].items()]
    return keys


def to_policies(policy: StrPath | Sequence[StrPath] | None) -> list[str]:
    named = [policy] if isinstance(policy, (str, os.PathLike)) else policy or []
    return [os.fspath(each) for each in named]
