"""What the adapters share: turning a held call into a framework's own request for approval.

The framework asks before the call, and may resume much later, in another process. So the call is first
checked. Once the framework says that it is approved, it is made, and its review is answered at once.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._errors import CofferdamError, Denied, ToolError
from ._review import Deny, Review, Verdict
from ._session import Session

TRY_AGAIN = "it has come to need approval meanwhile; make the same call again to ask for that"


@dataclass(frozen=True)
class Outcome:
    """What to tell the model."""

    text: str
    is_error: bool


async def needs_approval(session: Session, name: str, arguments: Mapping[str, Any]) -> str | None:
    """Why the framework should ask. A confined program's approval would count for nothing."""
    if session.confined or session._reviewer:
        return None
    if _fault_in(arguments):
        return None
    try:
        return await session.check(name, arguments)
    except CofferdamError:
        # The call will say so too, in words for the model.
        return None


async def call(session: Session, name: str, arguments: Mapping[str, Any], is_approved: bool) -> Outcome:
    """A denial and a tool's failure are outcomes, which the model can act on."""

    def review(held: Review) -> Verdict:
        # A request that the running tool makes is not what was approved.
        if held.arguments is None:
            return None
        return True if is_approved else Deny(TRY_AGAIN)

    if fault := _fault_in(arguments):
        return Outcome(f"error: the arguments are not valid: {fault}", True)
    try:
        returned = await session._call(name, arguments, False, session._reviewer or review)
    except (Denied, ToolError) as error:
        return Outcome(f"error: {error}", True)
    value = returned["value"]
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return Outcome("\n".join([text, *returned["notes"]]), False)


def _fault_in(arguments: Mapping[str, Any]) -> str | None:
    """A model can write what JSON or UTF-8 cannot carry."""
    try:
        json.dumps(arguments, allow_nan=False, ensure_ascii=False, default=str).encode()
    except ValueError as error:
        return str(error)
    return None
