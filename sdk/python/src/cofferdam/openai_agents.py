"""For the OpenAI Agents SDK: a session's tools as function tools, and a client for its sandbox agents."""

from __future__ import annotations

import functools
import io
import json
import shlex
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from agents import Agent, FunctionTool, RunContextWrapper, Tool, ToolApprovalItem
from agents.sandbox import Manifest, errors
from agents.sandbox.session import BaseSandboxClient, BaseSandboxSession, SandboxSession, SandboxSessionState
from agents.sandbox.session.tar_workspace import workspace_tar_exclude_args
from agents.sandbox.session.workspace_payloads import coerce_write_payload
from agents.sandbox.snapshot import NoopSnapshot, SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, User
from agents.tool_context import ToolContext

from . import _adapting
from ._errors import CofferdamError
from ._sandbox import AsyncSandbox, SandboxOptions
from ._session import Session, ToolInfo
from ._sync import SyncSession

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["SandboxClient", "tools"]

# The SDK's default, `/workspace`, cannot be made in a sandbox. Each sandbox has a `/tmp` of its own.
_PRIVATE_ROOT = "/tmp/workspace"
_MAX_SNAPSHOT_BYTES = 64 << 20


async def tools(session: Session | SyncSession) -> list[Tool]:
    """The session's tools, as `FunctionTool`s. A call that would be held becomes one of the run's `interruptions`."""
    session = session._twin._twin(blocks=False) if isinstance(session, SyncSession) else session
    return [_function_tool(session, each) for each in await session.tools()]


def _function_tool(session: Session, tool: ToolInfo) -> FunctionTool:
    async def needs_approval(_context: RunContextWrapper[Any], arguments: dict[str, Any], _call_id: str) -> bool:
        return await _adapting.needs_approval(session, tool.name, arguments) is not None

    async def invoke(context: ToolContext[Any], text: str) -> str:
        try:
            arguments = json.loads(text.strip() or "{}")
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):
            return "error: the arguments are not valid: they must be a JSON object"
        return (await _adapting.call(session, tool.name, arguments, _is_approved(context))).text

    # A strict schema would make each optional argument required, and cannot describe a dict.
    return FunctionTool(
        tool.name, tool.description, tool.parameters, invoke, strict_json_schema=False, needs_approval=needs_approval
    )


def _is_approved(context: ToolContext[Any]) -> bool:
    # `is_tool_approved` goes by the name alone, so it confuses the agents that share a tool.
    if not (isinstance(context.agent, Agent) and context.tool_call):
        return False
    call = ToolApprovalItem(agent=context.agent, raw_item=context.tool_call, tool_name=context.tool_name)
    return context.get_approval_status(context.tool_name, context.tool_call_id, current_invocation=call) is True


class _State(SandboxSessionState):
    type: Literal["cofferdam"] = "cofferdam"


class SandboxClient(BaseSandboxClient[None]):
    """For `SandboxRunConfig(client=...)`. Each of its sessions is an `AsyncSandbox` with these keywords.

    A manifest grants nothing, so neither does a stored state that someone has altered.
    """

    backend_id = "cofferdam"
    supports_default_options = True

    def __init__(self, **options: Unpack[SandboxOptions]) -> None:
        self._new_sandbox = functools.partial(AsyncSandbox, **options)

    async def create(
        self, *, snapshot: SnapshotSpec | SnapshotBase | None = None, manifest: Manifest | None = None, options: None = None
    ) -> SandboxSession:
        manifest = self._validate_manifest_for_create(manifest or Manifest())
        if manifest.root == Manifest().root:
            manifest = manifest.model_copy(update={"root": _PRIVATE_ROOT})
        name = uuid.uuid4()
        return await self.resume(_State(session_id=name, manifest=manifest, snapshot=resolve_snapshot(snapshot, str(name))))

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Gives a new sandbox, to which the SDK restores the snapshot."""
        state.assert_path_grants_rebound()
        return self._wrap_session(_SandboxSession(state, self._new_sandbox))

    async def delete(self, session: SandboxSession) -> SandboxSession:
        await session._inner.shutdown()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, _State)


class _SandboxSession(BaseSandboxSession):
    def __init__(self, state: SandboxSessionState, new_sandbox: Callable[[], AsyncSandbox]) -> None:
        self.state, self._new_sandbox = state, new_sandbox
        self._started: AsyncSandbox | None = None
        self._env: dict[str, str] = {}

    @property
    def _sandbox(self) -> AsyncSandbox:
        if not self._started:
            raise CofferdamError("the sandbox has not been started; use `async with session`")
        return self._started

    async def _ensure_backend_started(self) -> None:
        if await self.running():
            self._set_start_state_preserved(True)
            return
        self._env = await self.state.manifest.environment.resolve()
        self._started = self._new_sandbox()
        # A root that a new sandbox already has is a directory of the host. To restore a snapshot, the SDK would empty it.
        is_on_host = (await self._sandbox.run(["test", "-d", self.state.manifest.root])).exit_code == 0
        if is_on_host:
            self.state.snapshot = NoopSnapshot(id=self.state.snapshot.id)
        self._set_start_state_preserved(is_on_host and self.state.workspace_root_ready)
        await self._sandbox.make_directory(self.state.manifest.root)

    async def _shutdown_backend(self) -> None:
        if self._started:
            await self._started.close()

    async def _after_start_failed(self) -> None:
        await self._shutdown_backend()

    async def running(self) -> bool:
        return self._started is not None and self._started.is_running

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        try:
            result = await self._sandbox.run(command, timeout=timeout, cwd=self.state.manifest.root, env=self._env)
        except (CofferdamError, OSError) as error:
            raise errors.ExecTransportError(command=command, message=str(error), cause=error) from error
        if result.timed_out:
            raise errors.ExecTimeoutError(command=command, timeout_s=timeout)
        # The result has no other place for these, and a model that is not told keeps trying.
        notes = [*result.denials, *(["the start of the output was left out"] if result.truncated else [])]
        stderr = result.stderr_bytes + "".join(f"cofferdam: {note}\n" for note in notes).encode()
        return ExecResult(stdout=result.stdout_bytes, stderr=stderr, exit_code=result.exit_code)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        _refuse_user(user)
        try:
            return io.BytesIO(await self._sandbox.read_bytes(await self._validate_path_access(path)))
        except FileNotFoundError as error:
            raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
        except (CofferdamError, OSError) as error:
            raise errors.WorkspaceArchiveReadError(path=path, context={"reason": str(error)}, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        _refuse_user(user)
        content = coerce_write_payload(path=path, data=data).stream.read()
        try:
            await self._sandbox.write(await self._validate_path_access(path, for_write=True), content)
        except (CofferdamError, OSError) as error:
            raise errors.WorkspaceArchiveWriteError(path=path, message=str(error), cause=error) from error

    async def persist_workspace(self) -> io.IOBase:
        root = self.state.manifest.root
        # These come quoted for a shell.
        excluded = shlex.split(" ".join(workspace_tar_exclude_args(self)))
        result = await self._sandbox.run(["tar", *excluded, "-C", root, "-cf", "-", "."], max_output=_MAX_SNAPSHOT_BYTES)
        if result.exit_code or result.truncated:
            reason = f"the workspace has over {_MAX_SNAPSHOT_BYTES} bytes" if result.truncated else result.stderr
            raise errors.WorkspaceArchiveReadError(path=Path(root), context={"reason": reason})
        return io.BytesIO(result.stdout_bytes)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        # It is unpacked inside, so an archive can reach only what a command can.
        root = self.state.manifest.root
        result = await self._sandbox.run(["tar", "--no-same-owner", "-C", root, "-xpf", "-"], input=data.read())
        if result.exit_code:
            raise errors.WorkspaceArchiveWriteError(path=Path(root), context={"reason": result.stderr})


def _refuse_user(user: str | User | None) -> None:
    if user is not None:
        raise ValueError("a Cofferdam sandbox has one user; leave out `user` and `run_as`")
