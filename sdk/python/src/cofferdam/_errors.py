"""What can go wrong."""

from __future__ import annotations

import errno
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import _protocol as wire


@dataclass(frozen=True)
class Denial:
    """Something that a role asked for and may not have."""

    role: str
    action: str
    """Such as `connect to example.com:443`."""
    reason: str | None
    """Why not, where that is more than that nothing grants it."""
    remedy: str | None
    """What would allow it."""

    def __str__(self) -> str:
        because = f": {self.reason}" if self.reason else ""
        return f'denied: {self.action} (role "{self.role}"){because}'


class CofferdamError(Exception):
    """Cofferdam could not do what it was asked."""


class ToolError(CofferdamError):
    """A tool has failed. A stranger may have chosen the message."""


class Denied(CofferdamError):
    """The policy or a reviewer has refused."""

    def __init__(self, denial: Denial) -> None:
        super().__init__(denial)
        self.denial = denial

    def __str__(self) -> str:
        return str(self.denial)


class FileDenied(Denied, PermissionError):
    """The policy keeps this file from the sandbox."""

    def __init__(self, denial: Denial) -> None:
        super().__init__(denial)
        self.errno = errno.EACCES


def to_denial(denial: wire.Denial) -> Denial:
    return Denial(denial["role"], denial["action"], denial.get("reason"), denial.get("remedy"))


def to_error(failure: wire.Failure, otherwise: type[CofferdamError], path: str | None) -> Exception:
    denial, number = failure.get("denial"), failure.get("errno")
    if denial is not None:
        return (Denied if number is None else FileDenied)(to_denial(denial))
    if number is not None:
        return OSError(number, failure["message"], *([path] if path else []))
    return (otherwise if failure["kind"] == "failed" else CofferdamError)(failure["message"])
