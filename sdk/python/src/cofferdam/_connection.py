"""One `cofferdam sdk` process, and the requests that are in progress on it."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import importlib.metadata
import itertools
import json
import os
import queue
import shutil
import subprocess
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ._errors import CofferdamError, to_error

if TYPE_CHECKING:
    from . import _protocol as wire

VERSION = 1
START = 0
MAX_LINE_BYTES = 384 << 20
EXIT_SECONDS = 30

INSIDE = Path("/.cofferdam")

T = TypeVar("T")
Message = dict[str, Any]
OnReview = Callable[["wire.Review"], Awaitable[None]]


def worker_hooks() -> Any:
    """The module that Cofferdam provides while it imports a tool in its worker, or None."""
    return sys.modules.get("_cofferdam_worker")


@functools.cache
def _in_wheel() -> str | None:
    """The executable that was installed with this package, which need not be on PATH."""
    beside = importlib.metadata.distributions(name="cofferdam", path=[str(Path(__file__).parent.parent)])
    files = (file for installed in beside for file in installed.files or [])
    return next((str(file.locate()) for file in files if file.match("bin/cofferdam")), None)


def executable() -> str:
    found = shutil.which(os.environ.get("COFFERDAM") or _in_wheel() or "cofferdam")
    if not found:
        raise CofferdamError("cannot find the cofferdam executable; put it on PATH, or name it in COFFERDAM")
    return os.path.abspath(found)


def command_for(service: str) -> list[str]:
    if service != "broker" or not INSIDE.exists():
        return [executable(), "sdk"]
    if not (INSIDE / "sdk").exists():
        raise CofferdamError(
            "this program is confined, so it cannot declare roles, and its policy gives it no function\n"
            "  run it under the policy that `broker.policy()` writes"
        )
    return [str(INSIDE / "sdk")]


def now(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine whose requests all block, and that therefore never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    coroutine.close()
    raise TypeError("a session that is opened by `with` needs a reviewer that is not async")


class Connection:
    """It can be used from any thread and any event loop."""

    def __init__(self, start: wire.Start, cwd: str | None = None) -> None:
        if hooks := worker_hooks():
            hooks.stop()
        command = command_for(start["service"])
        try:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=cwd)
        except OSError as error:
            raise CofferdamError(f"cannot run {command[0]}: {error}") from error
        self._owner = os.getpid()
        self._ids = itertools.count(START)
        self._lock, self._writing = threading.Lock(), threading.Lock()
        self._waiting: dict[int, Callable[[Message], None]] = {}
        self._failure: wire.Failure | None = None
        self._started: Message | None = None
        self._has_started = threading.Event()
        threading.Thread(target=self._read, name="cofferdam", daemon=True).start()
        self._write({"id": next(self._ids), "method": "start", "params": start})

    @property
    def is_usable(self) -> bool:
        return self._failure is None and not self._is_inherited

    @property
    def _is_inherited(self) -> bool:
        """A process that was forked has the pipes, but not the thread that reads them."""
        return self._owner != os.getpid()

    async def started(self, blocks: bool) -> Any:
        if self._is_inherited:
            raise CofferdamError("this was opened before the process was forked; open another in this process")
        if blocks:
            self._has_started.wait()
        elif not self._has_started.is_set():
            await asyncio.to_thread(self._has_started.wait)
        if self._started is None:
            assert self._failure
            raise CofferdamError(self._failure["message"])
        return self._started

    async def ask(
        self,
        method: str,
        params: Mapping[str, Any],
        blocks: bool,
        on_review: OnReview | None = None,
        failure: type[CofferdamError] = CofferdamError,
    ) -> Any:
        """Returns the result. If the caller is cancelled or interrupted, so is the request."""
        await self.started(blocks)
        inbox = _BlockingInbox() if blocks else _AsyncInbox()
        number = self._send(method, params, inbox.put)
        try:
            while "review" in (message := await inbox.get()):
                assert on_review
                await inbox.review(on_review(message["review"]))
        except BaseException:
            self._cancel(number)
            raise
        finally:
            inbox.close()
        if "error" in message:
            is_lost = message["error"] is self._failure
            raise to_error(message["error"], CofferdamError if is_lost else failure, params.get("path"))
        return message["result"]

    def tell(self, method: str, params: Mapping[str, Any]) -> None:
        """Sends a request, and does not wait for its reply."""
        if not self._is_inherited:
            self._send(method, params, lambda _: None)

    def close(self) -> None:
        """Returns once every worker has ended."""
        if self._is_inherited:
            return
        self._fail("it is closed")
        assert self._process.stdin
        with self._writing, contextlib.suppress(OSError):
            self._process.stdin.close()
        try:
            self._process.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _send(self, method: str, params: Mapping[str, Any], deliver: Callable[[Message], None]) -> int:
        number = next(self._ids)
        line = _encode({"id": number, "method": method, "params": params})
        with self._lock:
            if self._failure:
                deliver({"error": self._failure})
                return number
            self._waiting[number] = deliver
        self._write(line)
        return number

    def _cancel(self, number: int) -> None:
        with self._lock:
            was_waiting = self._waiting.pop(number, None)
        if was_waiting:
            self._write({"method": "cancel", "params": {"request": number}})

    def _write(self, message: Message | bytes) -> None:
        line = message if isinstance(message, bytes) else _encode(message)
        assert self._process.stdin
        # If the process has ended, the reader fails every request with the reason.
        with self._writing, contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(line)
            self._process.stdin.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            while line := lines.readline(MAX_LINE_BYTES):
                # A worker that was killed may have left a part of a line.
                with contextlib.suppress(ValueError, KeyError, TypeError):
                    self._deliver(json.loads(line))
        self._fail(f"cofferdam has ended, with code {self._process.wait()}")

    def _deliver(self, message: Message) -> None:
        if message["id"] != START:
            with self._lock:
                take = self._waiting.get if "review" in message else self._waiting.pop
                deliver = take(message["id"], None)
            if deliver:
                deliver(message)
        elif "error" in message:
            self._fail(message["error"]["message"])
        else:
            self._started = message["result"]
            self._has_started.set()

    def _fail(self, why: str) -> None:
        with self._lock:
            self._failure = self._failure or {"kind": "failed", "message": why}
            waiting, self._waiting = self._waiting, {}
        self._has_started.set()
        for deliver in waiting.values():
            deliver({"error": self._failure})


def _encode(message: Message) -> bytes:
    return json.dumps(message, allow_nan=False, default=os.fspath).encode() + b"\n"


class _BlockingInbox:
    """The messages for one request. Its reviewer runs in the caller's thread."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Message] = queue.SimpleQueue()

    def put(self, message: Message) -> None:
        self._queue.put(message)

    async def get(self) -> Message:
        return self._queue.get()

    async def review(self, reviewing: Awaitable[None]) -> None:
        await reviewing

    def close(self) -> None:
        pass


class _AsyncInbox:
    """The same. Each review is a task, which is cancelled if the request ends first."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[Message | BaseException] = asyncio.Queue()
        self._reviews: list[asyncio.Future[None]] = []

    def put(self, message: Message) -> None:
        # The loop may have closed.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._queue.put_nowait, message)

    async def get(self) -> Message:
        message = await self._queue.get()
        if isinstance(message, BaseException):
            raise message
        return message

    async def review(self, reviewing: Awaitable[None]) -> None:
        self._reviews.append(asyncio.ensure_future(reviewing))
        self._reviews[-1].add_done_callback(self._pass_on_error)

    def _pass_on_error(self, review: asyncio.Future[None]) -> None:
        if not review.cancelled() and (error := review.exception()):
            self._queue.put_nowait(error)

    def close(self) -> None:
        for review in self._reviews:
            review.cancel()
