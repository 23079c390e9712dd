"""Deep Agents: a backend whose commands and files are in a sandbox."""

from __future__ import annotations

import os
import uuid

from deepagents.backends.protocol import (
    FILE_NOT_FOUND,
    INVALID_PATH,
    IS_DIRECTORY,
    PERMISSION_DENIED,
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
)
from deepagents.backends.sandbox import BaseSandbox

from ._sync import Sandbox

__all__ = ["CofferdamBackend"]

_ERRORS = {FileNotFoundError: FILE_NOT_FOUND, PermissionError: PERMISSION_DENIED, IsADirectoryError: IS_DIRECTORY}


class CofferdamBackend(BaseSandbox):
    """For `create_deep_agent(backend=...)`. Closing `sandbox` is left to its owner."""

    def __init__(self, sandbox: Sandbox, *, timeout: int = 120) -> None:
        """`timeout` is in seconds, for a command that names none of its own. 0 is no limit."""
        self._sandbox, self._timeout = sandbox, timeout
        self._id = f"cofferdam-{uuid.uuid4().hex}"

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        seconds = self._timeout if timeout is None else timeout
        # One pipe keeps the two outputs in order.
        result = self._sandbox.run(f"exec 2>&1\n{command}", timeout=seconds or None)
        # The file tools parse what their commands print, so nothing is added after a success.
        notes = [f"\ncofferdam: {denial}" for denial in result.denials if result.exit_code]
        if result.timed_out:
            notes.append(f"\ncofferdam: timed out after {seconds} s")
        return ExecuteResponse("".join([result.stdout, result.stderr, *notes]), result.exit_code, result.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not _is_valid(path):
            return FileUploadResponse(path, INVALID_PATH)
        try:
            self._sandbox.write(path, content)
        except OSError as error:
            return FileUploadResponse(path, _name_of(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not _is_valid(path):
            return FileDownloadResponse(path, error=INVALID_PATH)
        try:
            return FileDownloadResponse(path, self._sandbox.read_bytes(path))
        except OSError as error:
            return FileDownloadResponse(path, error=_name_of(error))


def _is_valid(path: str) -> bool:
    """Deep Agents expects a backend to refuse a relative path."""
    return os.path.isabs(path) and "\0" not in path


def _name_of(error: OSError) -> str:
    return next((name for kind, name in _ERRORS.items() if isinstance(error, kind)), str(error))
