"""The twins that block. Each method does what the async one of its name does."""

from __future__ import annotations

import signal
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from ._connection import now
from ._role import StrPath
from ._sandbox import AsyncProcess, AsyncSandbox, Chunk, Command, FileInfo, Result, SandboxOptions
from ._session import Event, Label, Sealed, Session, ToolInfo
from ._tool import Tool

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class Sandbox:
    """Runs commands with the system's directories, a private HOME and `/tmp`, and what the keywords grant.

    `policy` names policy files or presets to start from. Relative paths start at `cwd`.
    """

    def __init__(self, **options: Unpack[SandboxOptions]) -> None:
        self._twin = AsyncSandbox(**options)
        self._twin._blocks = True
        self.cwd = self._twin.cwd

    def start(self) -> None:
        now(self._twin.start())

    def close(self) -> None:
        now(self._twin.close())

    @property
    def is_running(self) -> bool:
        return self._twin.is_running

    def __enter__(self) -> Sandbox:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(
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
        return now(self._twin.run(command, timeout=timeout, cwd=cwd, env=env, input=input, max_output=max_output))

    def spawn(
        self,
        command: Command,
        *,
        timeout: float | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Process:
        return Process(now(self._twin.spawn(command, timeout=timeout, cwd=cwd, env=env)))

    def read_bytes(self, path: StrPath, *, max_size: int | None = None) -> bytes:
        return now(self._twin.read_bytes(path, max_size=max_size))

    def read_text(self, path: StrPath) -> str:
        return now(self._twin.read_text(path))

    def write(self, path: StrPath, content: str | bytes) -> None:
        now(self._twin.write(path, content))

    def stat(self, path: StrPath) -> FileInfo:
        return now(self._twin.stat(path))

    def list(self, path: StrPath = ".") -> Sequence[FileInfo]:
        return now(self._twin.list(path))

    def make_directory(self, path: StrPath) -> None:
        now(self._twin.make_directory(path))

    def remove(self, path: StrPath) -> None:
        now(self._twin.remove(path))


class Process:
    """A command that has started. Iterate over it for its output. It waits while nobody reads that."""

    def __init__(self, twin: AsyncProcess) -> None:
        self._twin = twin

    def read(self) -> Chunk | None:
        return now(self._twin.read())

    def __iter__(self) -> Iterator[Chunk]:
        return iter(self.read, None)

    def write(self, data: str | bytes) -> None:
        now(self._twin.write(data))

    def close_input(self) -> None:
        now(self._twin.close_input())

    def kill(self, number: int = signal.SIGKILL) -> None:
        now(self._twin.kill(number))

    def wait(self) -> Result:
        return now(self._twin.wait())


class SyncSession:
    """A `Session` that was opened by `with`."""

    def __init__(self, twin: Session) -> None:
        self._twin = twin
        self.confined = twin.confined

    @property
    def history(self) -> Any:
        return self._twin.history

    def call(self, tool: Tool[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return now(self._twin.call(tool, *args, **kwargs))

    def call_sealed(self, tool: Tool[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Sealed[R]:
        return now(self._twin.call_sealed(tool, *args, **kwargs))

    def call_by_name(self, name: str, arguments: Mapping[str, Any]) -> Any:
        return now(self._twin.call_by_name(name, arguments))

    def check(self, name: str, arguments: Mapping[str, Any]) -> str | None:
        return now(self._twin.check(name, arguments))

    def tools(self) -> list[ToolInfo]:
        return now(self._twin.tools())

    def open(self, sealed: Sealed[R]) -> R:
        return now(self._twin.open(sealed))

    def open_trusted(self, sealed: Sealed[R]) -> R:
        return now(self._twin.open_trusted(sealed))

    def show(self, sealed: Sealed[Any]) -> None:
        now(self._twin.show(sealed))

    def release(self, sealed: Sealed[Any]) -> None:
        now(self._twin.release(sealed))

    def choose(self, sealed: Sealed[Any], question: str, answer: type[T]) -> T:
        return now(self._twin.choose(sealed, question, answer))

    def extract(self, sealed: Sealed[Any], question: str, answer: type[T]) -> Sealed[T]:
        return now(self._twin.extract(sealed, question, answer))

    def label(self) -> Label:
        return now(self._twin.label())

    def note_read(self, source: str, *, untrusted: bool = True, private: bool = False, confidential: bool = False) -> Label:
        return now(self._twin.note_read(source, untrusted=untrusted, private=private, confidential=confidential))

    def events(self, *, wait: bool = False) -> list[Event]:
        return now(self._twin.events(wait=wait))

    def store_history(self, history: Any) -> None:
        now(self._twin.store_history(history))
