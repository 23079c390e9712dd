"""A broker, which opens sessions."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ._code import function_of
from ._connection import INSIDE, VERSION, Connection, now, worker_hooks
from ._review import Reviewer
from ._role import StrPath, to_keys, to_policies
from ._session import Session
from ._sync import SyncSession
from ._tool import Tool

if TYPE_CHECKING:
    from . import _protocol as wire


@dataclass(frozen=True)
class Untrusted:
    """A request that a stranger could have written. Its session starts untrusted, and its words name nothing."""

    text: str


def allow(
    tool: Tool[..., Any] | str,
    arguments: Mapping[str, Any] | None = None,
    *,
    count: int = 1,
    links: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """One allowance of an intent. Each of `arguments` is a value, a list of them, or a bound such as `{"at_most": 25}`."""
    name = tool if isinstance(tool, str) else tool.name
    return {"tool": name, "count": count, "arguments": dict(arguments or {}), "links": dict(links or {})}


class Broker:
    """Decides and audits the calls of an application's sessions. It starts with the first of them.

    `policy` names policy files or presets, and each tool's role is added to those. In a program that is
    itself confined, neither is used: its roles come from the policy that it runs under.
    """

    def __init__(
        self,
        policy: StrPath | Sequence[StrPath] | None = None,
        *,
        tools: Iterable[Tool[..., Any]] = (),
        code: Iterable[StrPath] = (),
        audit: StrPath | None = None,
        state: StrPath | None = None,
        review_timeout: float | None = None,
        allow_degraded: bool = False,
    ) -> None:
        """`code` is what the tools load besides the modules that this program has imported by then."""
        self._tools, self._code = list(tools), list(code)
        for each in self._tools:
            if not isinstance(each, Tool):
                raise TypeError(f"{each!r} is not a tool; put @cofferdam.tool(...) above it")
        names = [each.name for each in self._tools]
        if len(set(names)) < len(names):
            raise ValueError(f"two of these tools have the same name: {', '.join(names)}")
        self._start: wire.Start = {
            "version": VERSION,
            "service": "broker",
            "policies": to_policies(policy),
            "audit": audit and os.fspath(audit) or None,
            "state": state and os.fspath(state) or None,
            "review_timeout": review_timeout,
            "allow_degraded": allow_degraded,
        }
        self._lock = threading.Lock()
        self._connection: Connection | None = None

    def session(
        self,
        name: str | int | None = None,
        *,
        request: str | Untrusted = "",
        intent: Iterable[Mapping[str, Any]] | None = None,
        reviewer: Reviewer | None = None,
    ) -> SessionOpener:
        """One conversation, for `async with` or `with`. Under a `name`, its labels outlast this process.

        Without a `reviewer`, a held action prompts at the terminal, or waits for `cofferdam review`.
        """
        opening: wire.Open = {
            "name": None if name is None else str(name),
            "request": request.text if isinstance(request, Untrusted) else request,
            "untrusted": isinstance(request, Untrusted),
            "intent": None if intent is None else [dict(each) for each in intent],
            "expected_tools": [each.name for each in self._tools],
        }
        return SessionOpener(self, opening, reviewer)

    def policy(self) -> str:
        """The text of a policy with these tools' roles, for running this same program under `cofferdam run`."""
        roles = self._roles()
        if "PYTHONPATH" in os.environ:
            roles["main"]["env"] = ["PYTHONPATH"]
        connection = Connection({**self._start, "service": "policy", "roles": roles})
        try:
            written: wire.WrittenPolicy = now(connection.started(blocks=True))
            return written["text"]
        finally:
            connection.close()

    def close(self) -> None:
        """Ends its sessions and workers, and finishes its audit log. So does the end of this process."""
        with self._lock:
            connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def __enter__(self) -> Broker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Broker:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    def _roles(self) -> dict[str, Any]:
        roles = {each.name: {**to_keys(each.role), "function": function_of(each, self._code)} for each in self._tools}
        return {"main": {"tools": list(roles)}, **roles}

    def _connect(self) -> Connection:
        with self._lock:
            if not (self._connection and self._connection.is_usable):
                is_confined = INSIDE.exists() or worker_hooks()
                self._connection = Connection({**self._start, "roles": {} if is_confined else self._roles()})
            return self._connection


class SessionOpener:
    """Gives a `Session` to `async with`, and its twin `SyncSession` to `with`."""

    def __init__(self, broker: Broker, opening: wire.Open, reviewer: Reviewer | None) -> None:
        self._broker, self._opening, self._reviewer = broker, opening, reviewer
        self._open: list[Session] = []

    async def _enter(self, blocks: bool) -> Session:
        self._open.append(await Session._open(self._broker._connect(), self._opening, self._reviewer, blocks))
        return self._open[-1]

    async def __aenter__(self) -> Session:
        return await self._enter(blocks=False)

    async def __aexit__(self, *_: object) -> None:
        self._open.pop()._close()

    def __enter__(self) -> SyncSession:
        return SyncSession(now(self._enter(blocks=True)))

    def __exit__(self, *_: object) -> None:
        self._open.pop()._close()
