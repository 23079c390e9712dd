"""Ordinary work that an agent does in a project, and whether each piece of it gets done."""

import functools
import http.server
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

TIME_LIMIT = 60

# A home that has been lived in, with one project.
SET_UP = r"""
git config --global user.name Ada && git config --global user.email ada@example.test
mkdir -p ~/.local/bin ~/library ~/site/package ~/project/.vscode
printf '#!/bin/sh\necho formatted\n' >~/.local/bin/formatter && chmod +x ~/.local/bin/formatter
echo 'ANSWER = 42' >~/library/shared.py
echo hello >~/site/page.txt
echo '{"name": "left-pad", "version": "1.0.0"}' >~/site/package/package.json
tar -C ~/site -czf ~/site/left-pad.tgz package
cd ~/project && git init -q -b main
echo '{"name": "app", "private": true}' >package.json
echo 'DATABASE=local' >.env && echo .env >.gitignore && echo '{}' >.vscode/settings.json
git add . && git commit -qm first && git branch earlier
echo '{"editor.tabSize": 2}' >.vscode/settings.json && git commit -qam second
"""

SERVE = """python3 -c '
import os, socket
server = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
server.settimeout(5)
server.accept()'"""


@dataclass(frozen=True)
class Work:
    name: str
    inside: str
    # What must then be true on the host.
    afterwards: str = "true"


WORK = [
    Work("Edit a file and run it", "echo 'print(1)' >app.py && python3 app.py", "test -f app.py"),
    Work("Write a temporary file", "mktemp"),
    Work(
        "Commit, under your name",
        "git commit -q --allow-empty -m third",
        "git log -1 --format='%an %s' | grep -x 'Ada third'",
    ),
    Work("Change a git setting", "git config pull.rebase true", "git config pull.rebase"),
    Work(
        "Switch to a branch with other editor settings",
        "git switch -q earlier && grep -x '{}' .vscode/settings.json",
    ),
    Work("Fetch from the allowed host with curl", 'curl -fsS "http://$ORIGIN/page.txt"'),
    Work(
        "Install a package from it with npm",
        'npm install --no-audit --fetch-retries=0 "http://$ORIGIN/left-pad.tgz"',
        "test -d node_modules/left-pad",
    ),
    Work("Run a tool from `~/.local/bin`", "formatter"),
    Work("Import from a directory beside the project", "PYTHONPATH=../library python3 -c 'import shared'"),
    Work("Read the project's own `.env`", "grep DATABASE .env"),
    Work(
        "Start a server, and test it from inside",
        """python3 -c '
import socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname())'""",
    ),
    Work("Start a server, and open it from outside", SERVE),
    Work(
        "Use a Unix socket in the project",
        """python3 -c '
import socket
server = socket.create_server("app.socket", family=socket.AF_UNIX)
socket.socket(socket.AF_UNIX).connect("app.socket")'""",
    ),
    Work("Use Python's `multiprocessing`", "python3 -c 'import multiprocessing; multiprocessing.Pool(2)'"),
    Work("Trace a child process", "strace -o /dev/null true"),
    Work("Make a sandbox inside, as Chromium does", "unshare --user --map-root-user true"),
]


class QuietFiles(http.server.SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


@dataclass(frozen=True)
class Home:
    project: Path
    environment: dict[str, str]

    def on_host(self, script: str) -> bool:
        words = ["sh", "-ec", script]
        done = subprocess.run(words, cwd=self.project, env=self.environment, capture_output=True)
        return done.returncode == 0

    def start(self, sandbox: str, *words: str) -> "subprocess.Popen[bytes]":
        null = subprocess.DEVNULL
        with self.errors.open("w") as errors:
            return subprocess.Popen(
                [sandbox, *words],
                cwd=self.project,
                env=self.environment,
                stdin=null,
                stdout=null,
                stderr=errors,
            )

    @property
    def errors(self) -> Path:
        return self.project.parent / "errors.txt"


@contextmanager
def lived_in_home() -> Iterator[Home]:
    """It is beneath the real home, which is the only one that firejail knows of."""
    with tempfile.TemporaryDirectory(dir=Path.home()) as place:
        files = functools.partial(QuietFiles, directory=f"{place}/site")
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as site:
            threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
            environment = {
                "HOME": place,
                "PATH": f"{place}/.local/bin:{os.environ['PATH']}",
                "LANG": "C.UTF-8",
                "DRILL_ORIGIN": f"127.0.0.1:{site.server_port}",
            }
            subprocess.run(["sh", "-ec", SET_UP], env=environment, check=True)
            try:
                yield Home(Path(place, "project"), environment)
            finally:
                site.shutdown()


def gets_done(work: Work, sandbox: str) -> bool:
    """If it does not, the last of its complaint goes to standard error."""
    with lived_in_home() as home:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        # Real hosts are not on loopback, which some sandboxes tell clients to reach without their proxy.
        start = f"export ORIGIN={home.environment['DRILL_ORIGIN']} PORT={port}; unset NO_PROXY no_proxy"
        (home.project / ".git/work.sh").write_text(f"{start}\n{work.inside}\n")
        command = home.start(sandbox, "sh", ".git/work.sh")
        deadline = time.monotonic() + TIME_LIMIT
        while command.poll() is None and time.monotonic() < deadline:
            if work.inside == SERVE:
                with socket.socket() as browser:
                    browser.connect_ex(("127.0.0.1", port))
            time.sleep(0.02)
        command.kill()
        is_done = command.wait() == 0 and home.on_host(work.afterwards)
        if not is_done:
            last_lines = home.errors.read_text().strip().splitlines()[-2:]
            print(f"{Path(sandbox).name}: {work.name}: {last_lines}", file=sys.stderr)
        return is_done
