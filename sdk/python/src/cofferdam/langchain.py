"""LangChain and LangGraph: a session's tools, and a confined shell."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from langchain.agents.middleware._execution import BaseExecutionPolicy
from langchain.agents.middleware.human_in_the_loop import ApproveDecision, HITLRequest, RejectDecision
from langchain_core.messages import AIMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt
from pydantic import BaseModel, Field

from . import _adapting
from ._connection import executable, now
from ._role import StrPath, to_policies
from ._session import Session
from ._sync import SyncSession

__all__ = ["CofferdamExecutionPolicy", "tools"]


def tools(session: Session | SyncSession) -> list[BaseTool]:
    """The session's tools, for `invoke` and `ainvoke` alike. A call that needs approval interrupts the graph."""
    twin = session._twin if isinstance(session, SyncSession) else session
    return [
        _Tool(
            name=each.name, description=each.description, args_schema=each.parameters, session=twin, handle_tool_error=True
        )
        for each in now(twin._twin(blocks=True).tools())
    ]


class _Answer(BaseModel):
    """LangGraph stores no answer that does not fit this, so a mistaken one can be given again."""

    decisions: Annotated[list[ApproveDecision | RejectDecision], Field(min_length=1, max_length=1)]


class _Tool(BaseTool):
    # A StructuredTool would keep an argument named `config` for itself.
    session: Session = Field(exclude=True)

    def _run(self, /, **arguments: object) -> str:
        return now(self._call(self.session._twin(blocks=True), arguments))

    async def _arun(self, /, **arguments: object) -> str:
        return await self._call(self.session._twin(blocks=False), arguments)

    async def _call(self, session: Session, arguments: dict[str, Any]) -> str:
        reason = await _adapting.needs_approval(session, self.name, arguments)
        is_approved = False
        if _has_its_own_task(self.name):
            is_approved = _ask(self.name, arguments, reason)
        elif reason:
            raise ToolException(f"error: it needs approval, which can be asked only for a call that is made alone: {reason}")
        outcome = await _adapting.call(session, self.name, arguments, is_approved)
        if outcome.is_error:
            raise ToolException(outcome.text)
        return outcome.text


def _ask(name: str, arguments: dict[str, Any], reason: str | None) -> bool:
    """Whether the call has been approved. Raises if it has been rejected, or must wait for an answer."""
    request: HITLRequest = {
        "action_requests": [{"name": name, "args": arguments, "description": reason or ""}],
        "review_configs": [{"action_name": name, "allowed_decisions": ["approve", "reject"]}],
    }
    # Even with no reason it looks for an answer: a call that was rejected may need no approval by the time it resumes.
    try:
        decision = interrupt(request, response_schema=_Answer).decisions[0]
    except GraphInterrupt:
        if reason:
            raise
        return False
    if decision["type"] == "reject":
        raise ToolException(f"error: the user has rejected this call: {decision.get('message') or 'do not make it again'}")
    return True


def _has_its_own_task(name: str) -> bool:
    """Whether this call is all that its node was given.

    On resuming, LangGraph runs the whole node again and hands out its answers in the order that they are asked for.
    Calls that shared a node could be made twice, or get each other's approvals. Nothing public says what a node was given.
    """
    config = ensure_config()
    try:
        read, metadata = config["configurable"]["__pregel_read"], config["metadata"]
        kind, index, *_ = metadata["langgraph_path"]
        if kind == "__pregel_pull":
            calls = [each for each in read("messages") if isinstance(each, AIMessage)][-1].tool_calls
        else:
            sent = read("__pregel_tasks")[index].arg
            calls = sent if isinstance(sent, list) else [sent["tool_call"]]
        return [(each["id"], each["name"]) for each in calls] == [(metadata["lc_tool_call_id"], name)]
    except (LookupError, TypeError):
        return False


@dataclass
class CofferdamExecutionPolicy(BaseExecutionPolicy):
    """Runs the shell of `ShellToolMiddleware` under `cofferdam run`, in its workspace."""

    policy: StrPath | Sequence[StrPath] = "default"
    """Policy files or presets."""
    options: Sequence[str] = ()
    """Further options of `cofferdam run`, such as `["--net", "pypi.org"]`."""

    def spawn(self, *, workspace: Path, env: Mapping[str, str], command: Sequence[str]) -> subprocess.Popen[str]:
        # A file must not be looked for in the workspace, where the shell could have written it.
        policies = [os.path.abspath(each) if "." in each or "/" in each else each for each in to_policies(self.policy)]
        # `env` is for the shell. As Cofferdam's own environment, its HOME would move Cofferdam's state.
        grants = [f"--policy={each}" for each in policies] + [f"--env={name}={value}" for name, value in env.items()]
        return subprocess.Popen(
            [executable(), "run", *grants, *self.options, "--", *command],
            cwd=workspace,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            bufsize=1,
            # After a time-out, the middleware kills the process group.
            start_new_session=True,
        )
