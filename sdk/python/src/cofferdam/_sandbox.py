"""A sandbox that lasts across commands."""

from __future__ import annotations

import asyncio
import base64
import codecs
import os
import signal
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ._connection import VERSION, Connection
from ._errors import Denial, to_denial
from ._role import Role, StrPath, to_keys, to_policies

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _protocol as wire

Command = str | Sequence[StrPath]
"""A program and its arguments, or one string for `sh -c`."""


@dataclass(frozen=True)
class Result:
    """How a command ended. A time-out and a denial are results too."""

    exit_code: int
    """As a shell would report it, or 124 after a time-out."""
    stdout: str
    stderr: str
    denials: list[Denial]
    """What the sandbox was denied while it ran."""
    timed_out: bool
    truncated: bool
    """The start of an output was left out."""
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)


@dataclass(frozen=True)
class Chunk:
    """A piece of a command's output."""

    stream: Literal["stdout", "stderr"]
    text: str
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class FileInfo:
    """A file, or what a link leads to."""

    name: str
    kind: Literal["file", "directory", "other"]
    is_link: bool
    size: int
    modified: float


class SandboxOptions(Role, total=False):
    """A sandbox's keywords: the keys of its role, and these."""

    policy: StrPath | Sequence[StrPath] | None
    cwd: StrPath | None
    audit: StrPath | None
    state: StrPath | None
    allow_degraded: bool


class AsyncSandbox:
    """Runs commands with the system's directories, a private HOME and `/tmp`, and what the keywords grant.

    `policy` names policy files or presets to start from. Relative paths start at `cwd`.
    """

    _blocks = False

    def __init__(self, **options: Unpack[SandboxOptions]) -> None:
        # What remains after these is the role.
        policy = options.pop("policy", None)
        cwd = options.pop("cwd", None)
        audit = options.pop("audit", None)
        state = options.pop("state", None)
        allow_degraded = options.pop("allow_degraded", False)
        self.cwd = os.path.realpath(cwd or ".")
        self._start: wire.Start = {
            "version": VERSION,
            "service": "sandbox",
            "policies": to_policies(policy),
            "roles": {"main": to_keys(options)},
            "audit": os.fspath(audit) if audit else None,
            "state": os.fspath(state) if state else None,
            "allow_degraded": allow_degraded,
        }
        self._lock = threading.Lock()
        self._connection: Connection | None = None

    async def start(self) -> None:
        """Starts it now, and not with its first use."""
        await self._connect().started(self._blocks)

    async def close(self) -> None:
        """Ends everything in it. Only what it wrote in its grants remains."""
        if self._connection and self._blocks:
            self._connection.close()
        elif self._connection:
            await asyncio.to_thread(self._connection.close)

    @property
    def is_running(self) -> bool:
        return self._connection is not None and self._connection.is_usable

    async def __aenter__(self) -> AsyncSandbox:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def run(
        self,
        command: Command,
        *,
        timeout: float | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        input: str | bytes | None = None,
        max_output: int | None = None,
    ) -> Result:
        """Runs a command to its end. The last `max_output` bytes of each output are kept, by default 16 MiB."""
        params: wire.Run = {
            "spawn": _spawn(command, timeout, cwd, env),
            "input": None if input is None else _encode(input),
            "max_output": max_output,
        }
        ran: wire.Ran = await self._ask("run", params)
        stdout, stderr = base64.b64decode(ran["stdout"]), base64.b64decode(ran["stderr"])
        return _result(ran["exit"], stdout, stderr, ran["truncated"])

    async def spawn(
        self,
        command: Command,
        *,
        timeout: float | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
    ) -> AsyncProcess:
        """Starts a command, whose output you read as it comes."""
        spawned: wire.Spawned = await self._ask("spawn", _spawn(command, timeout, cwd, env))
        return AsyncProcess(self, spawned["process"])

    async def read_bytes(self, path: StrPath, *, max_size: int | None = None) -> bytes:
        """A file over `max_size`, or over 128 MiB, is an `OSError` with `EFBIG`."""
        params: wire.ReadFile = {"path": os.fspath(path), "max_size": max_size}
        content: wire.Content = await self._ask("read_file", params)
        return base64.b64decode(content["data"])

    async def read_text(self, path: StrPath) -> str:
        return (await self.read_bytes(path)).decode()

    async def write(self, path: StrPath, content: str | bytes) -> None:
        """Writes a file, and makes its directory if need be."""
        params: wire.WriteFile = {"path": os.fspath(path), "data": _encode(content)}
        await self._ask("write_file", params)

    async def stat(self, path: StrPath) -> FileInfo:
        return _info(await self._ask("stat", {"path": os.fspath(path)}))

    async def list(self, path: StrPath = ".") -> Sequence[FileInfo]:
        listing: wire.Listing = await self._ask("list", {"path": os.fspath(path)})
        return [_info(entry) for entry in listing["entries"]]

    async def make_directory(self, path: StrPath) -> None:
        """Makes its parents too."""
        await self._ask("make_directory", {"path": os.fspath(path)})

    async def remove(self, path: StrPath) -> None:
        """Removes a file, or a directory with all that is in it."""
        await self._ask("remove", {"path": os.fspath(path)})

    def _connect(self) -> Connection:
        with self._lock:
            self._connection = self._connection or Connection(self._start, self.cwd)
            return self._connection

    async def _ask(self, method: str, params: Mapping[str, Any]) -> Any:
        return await self._connect().ask(method, params, self._blocks)


class AsyncProcess:
    """A command that has started. Iterate over it for its output. It waits while nobody reads that."""

    def __init__(self, sandbox: AsyncSandbox, number: int) -> None:
        self._sandbox, self._number = sandbox, number
        self._exit: wire.Exit | None = None
        self._decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in _STREAMS}
        self._unread: list[Chunk] = []
        self._reading: asyncio.Future[Any] | None = None

    async def read(self) -> Chunk | None:
        """The next piece of output, or None once the command has ended."""
        while not self._unread and not self._exit:
            output: wire.Output = await self._next_output()
            self._exit = output.get("exit")
            for name in _STREAMS:
                data = base64.b64decode(output[name])
                text = self._decoders[name].decode(data, final=self._exit is not None)
                self._unread += [Chunk(name, text, data)] if text or data else []
        return self._unread.pop(0) if self._unread else None

    async def _next_output(self) -> Any:
        if self._sandbox._blocks:
            return await self._sandbox._ask("read", {"process": self._number})
        # A read that is given up, as by `asyncio.wait_for`, is taken up again, so that no output is lost.
        self._reading = self._reading or asyncio.ensure_future(self._sandbox._ask("read", {"process": self._number}))
        output = await asyncio.shield(self._reading)
        self._reading = None
        return output

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        while chunk := await self.read():
            yield chunk

    async def write(self, data: str | bytes) -> None:
        """Writes to its standard input."""
        await self._sandbox._ask("write", {"process": self._number, "data": _encode(data)})

    async def close_input(self) -> None:
        if not self._exit:
            await self._sandbox._ask("write", {"process": self._number})

    async def kill(self, number: int = signal.SIGKILL) -> None:
        """Sends a signal to its process group."""
        await self._sandbox._ask("kill", {"process": self._number, "signal": number})

    async def wait(self) -> Result:
        """Waits for its end. The result has the output that had not been read."""
        rest = [chunk async for chunk in self]
        assert self._exit
        stdout, stderr = (b"".join(chunk.data for chunk in rest if chunk.stream == name) for name in _STREAMS)
        return _result(self._exit, stdout, stderr, False)


_STREAMS: tuple[Literal["stdout"], Literal["stderr"]] = ("stdout", "stderr")


def _spawn(command: Command, timeout: float | None, cwd: StrPath | None, env: Mapping[str, str] | None) -> wire.Spawn:
    return {
        "command": ["/bin/sh", "-c", command] if isinstance(command, str) else [os.fspath(word) for word in command],
        "timeout": timeout,
        "cwd": os.fspath(cwd) if cwd else None,
        "env": dict(env or {}),
    }


def _encode(content: str | bytes) -> str:
    return base64.b64encode(content.encode() if isinstance(content, str) else content).decode()


def _result(exit: wire.Exit, stdout: bytes, stderr: bytes, truncated: bool) -> Result:
    return Result(
        exit_code=exit["code"],
        stdout=stdout.decode(errors="replace"),
        stderr=stderr.decode(errors="replace"),
        denials=[to_denial(each) for each in exit["denials"]],
        timed_out=exit["timed_out"],
        truncated=truncated,
        stdout_bytes=stdout,
        stderr_bytes=stderr,
    )


def _info(info: wire.FileInfo) -> FileInfo:
    return FileInfo(info["name"], info["kind"], info["is_link"], info["size"], info["modified"])
