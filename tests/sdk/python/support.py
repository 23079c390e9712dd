"""What the tests share besides their fixtures."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import e2b
import e2b_code_interpreter
import echo
import pytest
from e2b.paginator import PaginatorBase

DEADLINE_SECONDS = 60
ECHO_PORT = 8000
ECHO_PROGRAM = Path(echo.__file__).read_text()

IS_OLDER = version("e2b") == "2.45.1"
not_in_older_sdk = pytest.mark.skipif(IS_OLDER, reason="this version of the SDK lacks it")


@dataclass
class Sdk:
    """The classes of either the sync or the async API."""

    is_async: bool
    Sandbox: type[e2b.Sandbox]
    Interpreter: type[e2b_code_interpreter.Sandbox]
    Template: type[e2b.Template]
    Volume: type[e2b.Volume]
    Secret: type[e2b.Secret]


def eventually[T](check: Callable[[], T]) -> T:
    """Returns what `check` does, once that is true."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (value := check()):
        assert time.monotonic() < deadline, f"still {value!r} after {DEADLINE_SECONDS} seconds"
        time.sleep(0.05)
    return value


def unique() -> str:
    return f"n{uuid.uuid4().hex[:12]}"


def output(sandbox: e2b.Sandbox, command: str, **options: object) -> str:
    return sandbox.commands.run(command, **options).stdout


def succeeds(sandbox: e2b.Sandbox, command: str) -> bool:
    try:
        sandbox.commands.run(command)
    except e2b.CommandExitException:
        return False
    return True


def pages(paginator: PaginatorBase) -> list[list[Any]]:
    found = []
    while paginator.has_next:
        found.append(paginator.next_items())
    assert paginator.next_token is None
    return found


def start_in_sandbox(sandbox: e2b.Sandbox, command: str, port: int) -> None:
    sandbox.commands.run(command, background=True, timeout=0)
    eventually(lambda: succeeds(sandbox, f": </dev/tcp/127.0.0.1/{port}"))


def start_echo(sandbox: e2b.Sandbox) -> None:
    sandbox.files.write("echo.py", ECHO_PROGRAM)
    start_in_sandbox(sandbox, f"python3 echo.py {ECHO_PORT}", ECHO_PORT)


def to_port(sandbox: e2b.Sandbox, port: int = ECHO_PORT) -> dict[str, str]:
    """The headers that lead a request to a private port."""
    return {"Host": sandbox.get_host(port), "E2B-Traffic-Access-Token": sandbox.traffic_access_token}
