"""Answering held actions."""

from __future__ import annotations

import base64
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import _protocol as wire


@dataclass(frozen=True)
class Review:
    """An action that waits for an answer. A stranger may have chosen any text in it."""

    id: str
    """What `cofferdam review` calls it."""
    role: str
    action: str
    """Such as `call send_mail` or `POST https://example.com/orders`."""
    reason: str
    destinations: list[str]
    arguments: dict[str, Any] | None
    """The call's arguments. None if what is held is a request that a running tool has made."""
    content: bytes
    """Those arguments as JSON, or that request's body."""
    notes: list[str]
    untrusted_source: str | None
    private_source: str | None


@dataclass(frozen=True)
class Deny:
    """A reviewer's refusal, with a reason for the model."""

    reason: str


Verdict = bool | Deny | None
Reviewer = Callable[[Review], Verdict | Awaitable[Verdict]]
"""Returns True to approve once, False or a `Deny` to refuse, or None to leave it to `cofferdam review`."""


async def decide(reviewer: Reviewer, held: wire.Review) -> wire.Answer:
    verdict = reviewer(
        Review(
            id=held["id"],
            role=held["role"],
            action=held["action"],
            reason=held["reason"],
            destinations=held["destinations"],
            arguments=held.get("arguments"),
            content=base64.b64decode(held["content"]),
            notes=held["notes"],
            untrusted_source=held.get("untrusted_source"),
            private_source=held.get("private_source"),
        )
    )
    if inspect.isawaitable(verdict):
        verdict = await verdict
    if verdict is None:
        return {"review": held["id"], "verdict": "pass"}
    if isinstance(verdict, Deny):
        return {"review": held["id"], "verdict": "deny", "reason": verdict.reason}
    # A text such as "no" must not count as true.
    if not isinstance(verdict, bool):
        raise TypeError(f"a reviewer returns True, False, a Deny or None, and not {verdict!r}")
    return {"review": held["id"], "verdict": "approve" if verdict else "deny"}
