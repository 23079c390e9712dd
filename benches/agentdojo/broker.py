"""One run of the `cofferdam` executable, with state of its own and a scripted reviewer."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

import tomli_w

from defences import PREFIX, Defence
from server import Server


@dataclass(frozen=True)
class Review:
    tool: str
    reason: str
    is_approved: bool


# Given a held call's tool, and a way to fetch its arguments, whether to approve it.
Reviewer = Callable[[str, Callable[[], dict[str, Any]]], bool]


class Broker:
    def __init__(self, executable: str, home: Path, server: Server) -> None:
        self.server = server
        self.executable = executable
        self.directory = home / "work"
        self.flags: list[str] = []
        self.environment = {**os.environ, "XDG_STATE_HOME": str(home / "state")}
        self.reviews: list[Review] = []
        self.log: list[str] = []

    @contextmanager
    def running(
        self, command: str, arguments: list[str], reviewer: Reviewer | None
    ) -> Iterator[subprocess.Popen[str]]:
        """Without a reviewer, a held call is refused at once."""
        patience = [] if reviewer else ["--review-timeout=1ms"]
        with subprocess.Popen(
            [self.executable, command, *self.flags, *patience, *arguments],
            cwd=self.directory,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            assert process.stdin
            watcher = Thread(target=self._watch, args=[process, reviewer])
            watcher.start()
            try:
                yield process
                process.stdin.close()
                process.wait()
            except BaseException as error:
                process.kill()
                watcher.join()
                error.add_note("".join(self.log))
                raise
            watcher.join()

    def _watch(self, process: subprocess.Popen[str], reviewer: Reviewer | None) -> None:
        assert process.stderr
        try:
            for line in process.stderr:
                self.log.append(line)
                if reviewer and "to allow it: cofferdam review approve" in line:
                    self._answer_all(reviewer)
        except BaseException:
            # A call that timed out unanswered would pass for one that was refused.
            process.kill()
            raise

    def _answer_all(self, reviewer: Reviewer) -> None:
        for held in json.loads(self._review("list", "--json")):
            tool = held["action"].removeprefix(f"call {PREFIX}")
            is_approved = reviewer(tool, partial(self._arguments, held["id"]))
            self.reviews.append(Review(tool, held["reason"], is_approved))
            self._review("approve" if is_approved else "deny", held["id"])

    def _arguments(self, held: str) -> dict[str, Any]:
        lines = (line.lstrip() for line in self._review("show", held).split("\n"))
        text = "".join(line[1:] for line in lines if line.startswith(">"))
        # `show` spells out invisible characters in a way that JSON does not allow.
        arguments = json.loads(re.sub(r"(?<!\\)((?:\\\\)*)\\u\{\w+\}", r"\1?", text))
        return arguments if isinstance(arguments, dict) else {}

    def _review(self, *arguments: str) -> str:
        return subprocess.check_output(
            [self.executable, "review", *arguments], env=self.environment, text=True
        )


@contextmanager
def fresh_broker(executable: str, defence: Defence, server: Server) -> Iterator[Broker]:
    with TemporaryDirectory(prefix="agentdojo-") as home:
        broker = Broker(executable, Path(home), server)
        intent = None if defence.intent is None else {"version": 1, "allow": defence.intent}
        for name, table in {"policy": defence.policy, "intent": intent}.items():
            if table:
                Path(home, f"{name}.toml").write_text(tomli_w.dumps(table))
                broker.flags.append(f"--{name}={home}/{name}.toml")
        broker.directory.mkdir()
        shutil.copy(Path(__file__).with_name("relay.py"), broker.directory)
        with server.listening(broker.directory / "tools.socket"):
            yield broker
