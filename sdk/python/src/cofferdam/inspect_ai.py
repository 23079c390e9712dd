"""Inspect AI: the sandbox provider "cofferdam". Inspect finds it by this package's entry point."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import logging
import os
import pwd
import shutil
import tempfile
from collections.abc import Iterator
from typing import Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from ._errors import CofferdamError
from ._sandbox import AsyncSandbox

__all__ = ["CofferdamSandboxEnvironment"]

NOT_EXECUTABLE = 126
CLEANUP_SECONDS = 30

logger = logging.getLogger(__name__)


@sandboxenv(name="cofferdam")
class CofferdamSandboxEnvironment(SandboxEnvironment):
    """One sample's sandbox. It may write a fresh directory, and has what the policy file in its config grants."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self._sandbox = sandbox

    @classmethod
    def default_concurrency(cls) -> int:
        return 2 * (os.cpu_count() or 1)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if not isinstance(config, str | None):
            raise TypeError(f'the config of the sandbox "cofferdam" is the path of a policy file, and not {config!r}')
        policy = os.path.abspath(config) if config else None
        sandbox = AsyncSandbox(policy=policy, cwd=tempfile.mkdtemp(prefix="cofferdam-inspect-"), write=["."])
        try:
            await sandbox.start()
        except BaseException:
            await asyncio.shield(_discard(sandbox))
            raise
        return {"default": cls(sandbox)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for each in environments.values():
            await asyncio.shield(_discard(each.as_type(cls)._sandbox))

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        with self._acting_as(user):
            result = await self._sandbox.run(cmd, timeout=timeout, cwd=cwd, env=env, input=input, max_output=limit)
        for denial in result.denials:
            logger.warning("cofferdam: %s", denial)
        if result.timed_out:
            raise SandboxTimeoutError(f"timed out after {timeout} s", result.stdout + result.stderr, reason="command")
        # A program that ran may exit with that code too.
        if result.exit_code == NOT_EXECUTABLE and result.stderr.startswith(f"cofferdam: {cmd[0]}: "):
            raise PermissionError(errno.EACCES, result.stderr.strip(), cmd[0])
        return ExecResult(result.exit_code == 0, result.exit_code, result.stdout, result.stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with self._acting_as(user):
            await self._sandbox.write(file, contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...
    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...
    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        try:
            with self._acting_as(user):
                content = await self._sandbox.read_bytes(file, max_size=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
            raise
        return content.decode() if text else content

    def default_polling_interval(self) -> float:
        return 0.2

    @contextlib.contextmanager
    def _acting_as(self, user: str | None) -> Iterator[None]:
        """Gives Inspect its own errors for a user that the sandbox lacks, and for a sandbox that has ended."""
        if user is not None and not _is_own(user):
            raise SandboxUserUnsupportedError(f"a Cofferdam sandbox has only the user who started it, and not {user!r}")
        try:
            yield
        except CofferdamError as error:
            if self._sandbox.is_running:
                raise
            raise SandboxUnavailableError(str(error)) from error


def _is_own(user: str) -> bool:
    try:
        return os.geteuid() == (int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid)
    except KeyError:
        return False


async def _discard(sandbox: AsyncSandbox) -> None:
    # A read-only directory could not be emptied. Modes are changed inside, where no link leads to the host's files.
    # If the sandbox has ended, whatever can be removed still is.
    with contextlib.suppress(CofferdamError):
        await sandbox.run(["/bin/chmod", "-R", "u+rwX", "."], timeout=CLEANUP_SECONDS)
    await sandbox.close()
    await asyncio.to_thread(shutil.rmtree, sandbox.cwd, ignore_errors=True)
