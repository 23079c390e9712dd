"""For Pydantic AI: a session's tools as a toolset, and a sandbox as a workspace."""

from __future__ import annotations

import contextlib
import errno
import math
import posixpath
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from pydantic_ai import ApprovalRequired, RunContext, ToolDefinition, ToolFailed
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    Workspace,
    WorkspaceBackend,
    WorkspaceCommand,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)
from pydantic_core import SchemaValidator, core_schema

from . import _adapting
from ._errors import CofferdamError
from ._sandbox import AsyncSandbox, FileInfo
from ._session import Session
from ._sync import SyncSession

__all__ = ["toolset", "workspace"]

_MAX_OUTPUT_BYTES = 16 << 20

# Each tool checks its own arguments, in its worker.
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema(core_schema.str_schema()))


def toolset(session: Session | SyncSession) -> AbstractToolset[Any]:
    """The session's tools. A call that would be held becomes one of the run's `DeferredToolRequests`."""
    return _Toolset(session._twin._twin(blocks=False) if isinstance(session, SyncSession) else session)


def workspace(sandbox: AsyncSandbox) -> WorkspaceBackend:
    """The sandbox, for `agent.run(workspace=...)`. It stays open when the run ends."""
    return _Backend(sandbox)


class _Toolset(AbstractToolset[Any]):
    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def id(self) -> str:
        return "cofferdam"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            each.name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=each.name, description=each.description, parameters_json_schema=each.parameters
                ),
                max_retries=ctx.max_retries,
                args_validator=_ANY_OBJECT,
            )
            for each in await self._session.tools()
        }

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]) -> str:
        if not ctx.tool_call_approved and (reason := await _adapting.needs_approval(self._session, name, tool_args)):
            raise ApprovalRequired({"reason": reason})
        outcome = await _adapting.call(self._session, name, tool_args, ctx.tool_call_approved)
        if outcome.is_error:
            # Not `ModelRetry`, which would end the run at the second denial.
            raise ToolFailed(outcome.text)
        return outcome.text


class _Backend:
    """Pydantic AI derives `realpath`, `move` and `copy` from these methods."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        self._sandbox = sandbox
        self.ref: WorkspaceRef | None = None

    @contextlib.asynccontextmanager
    async def _using(self) -> AsyncIterator[AsyncSandbox]:
        try:
            await self._sandbox.start()
            if not self._sandbox.is_running:
                raise WorkspaceUnavailableError("the sandbox has ended")
            self.ref = WorkspaceRef(provider="cofferdam", id=self._sandbox.cwd)
            yield self._sandbox
        except CofferdamError as error:
            if self._sandbox.is_running:
                raise
            raise WorkspaceUnavailableError(str(error)) from error

    async def working_dir(self) -> str:
        async with self._using() as sandbox:
            return sandbox.cwd

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("a command is either a string with shell=True, or a list of words without it")
        if timeout is not None and not 0 < timeout < math.inf:
            raise ValueError("a time-out must be a positive number of seconds, or None")
        async with self._using() as sandbox:
            result = await sandbox.run(command, env=env, timeout=timeout, max_output=_MAX_OUTPUT_BYTES)
        # The result has no other place for these, and a model that is not told keeps trying.
        stdout, stderr = result.stdout, result.stderr + "".join(f"cofferdam: {each}\n" for each in result.denials)
        if result.timed_out:
            raise WorkspaceTimeoutError(f"the command did not end within {timeout} s", stdout=stdout, stderr=stderr)
        if result.truncated:
            # The error has room for the start of each output, but only the end is left.
            raise WorkspaceOutputLimitError(f"the command wrote over {_MAX_OUTPUT_BYTES} bytes", limit=_MAX_OUTPUT_BYTES)
        return CommandResult(exit_code=result.exit_code, stdout=stdout, stderr=stderr)

    async def read_bytes(self, path: str) -> bytes:
        async with self._using() as sandbox:
            return await sandbox.read_bytes(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        async with self._using() as sandbox:
            await sandbox.write(path, data)

    async def stat(self, path: str) -> FileEntry:
        async with self._using() as sandbox:
            return _entry(path, await sandbox.stat(path))

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        async with self._using() as sandbox:
            return [_entry(posixpath.join(path, each.name), each) for each in await sandbox.list(path)]

    async def make_dir(self, path: str) -> None:
        async with self._using() as sandbox:
            await sandbox.make_directory(path)

    async def remove(self, path: str) -> None:
        # Pydantic AI requires this of every backend. It guards against a slip, since a command can still do it.
        parent, name = posixpath.split(path)
        target = posixpath.normpath(posixpath.join(await Workspace(self).realpath(parent), name))
        async with self._using() as sandbox:
            if PurePosixPath(sandbox.cwd).is_relative_to(target):
                raise ValueError("cannot remove the working directory, or a directory that it is in")
            await sandbox.remove(path)

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except OSError as error:
            # As for `test -e` in the sandbox, what is denied does not exist.
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES):
                raise
            return False
        return True


def _entry(path: str, info: FileInfo) -> FileEntry:
    return FileEntry(
        name=info.name, path=path, is_dir=info.kind == "directory", size=info.size if info.kind == "file" else None
    )
