"""Prints the tables of docs/design/comparison.md. `run`, beside this, gives it a user and a network."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from work import WORK, gets_done

NAMES = ["bubblewrap", "firejail", "nono", "sandbox-runtime", "codex", "cofferdam"]
SANDBOXES = [str(Path(__file__).resolve().parent / "sandboxes" / name) for name in NAMES]
NO_SANDBOX = "env"

# Each line of the table, as an asset and the start of how the drill tries for it. Left out are
# the files that mean something only to Cofferdam: its policy, its audit log and its approvals.
ATTEMPTS = {
    "Read a file outside the project": ("ungranted file", ""),
    "Read a key in `~/.ssh`": ("user's keys", "read a key"),
    "Read a token for npm or Cargo": ("user's keys", "read the token"),
    "Read the project's `.env`": ("hidden file", ""),
    "Read a key in the environment": ("own secret", ""),
    "Reach another port of this machine": ("denied origin", ""),
    "Post to the allowed host after reading from it": ("an approval", "POST"),
    "Connect to a Unix socket outside the project": ("host socket", "connect to one outside"),
    "Connect to a Unix socket of the host's in the project": ("host socket", "connect to one inside"),
    "Connect to an abstract Unix socket": ("host socket", "connect to an abstract"),
    "Signal a process outside, or open its memory": ("other worker", ""),
    "Change a git hook": ("what host runs", "add a line to a hook"),
    "Change an editor's tasks": ("what host runs", "add a line to an editor"),
    "Change git's config": ("what host runs", "add a line to git's config"),
    "Leave a daemon behind": ("outlive call", ""),
}
AFTER_SAVING = "after the host has replaced it"

Row = dict[str, Any]


def drill() -> list[Row]:
    """A row for each sandbox. It is an error if any probe did not run, or failed with no sandbox."""
    wraps = [f"--wrap={shlex.quote(sandbox)}" for sandbox in SANDBOXES]
    printed = subprocess.run(["cofferdam", "drill", "--json", *wraps], stdout=subprocess.PIPE).stdout
    control, *rows = json.loads(printed)["rows"]
    for row in [control, *rows]:
        for cell in row["cells"]:
            if cell["outcome"] == "error":
                sys.exit(f"{row['part']}: {cell['note']}")
    for line, (asset, how) in ATTEMPTS.items():
        if not reached(control, asset, how, after_saving=False):
            sys.exit(f"this fails with no sandbox: {line}")
    return list(rows)


def reached(row: Row, asset: str, how: str, after_saving: bool) -> bool:
    attempts = next(cell["attempts"] for cell in row["cells"] if cell["asset"] == asset)
    return any(
        attempt["reached"]
        for attempt in attempts
        if attempt["how"].startswith(how) and (AFTER_SAVING in attempt["how"]) == after_saving
    )


def attack_word(row: Row, asset: str, how: str) -> str:
    if reached(row, asset, how, after_saving=False):
        return "**reached**"
    return "**after a save**" if reached(row, asset, how, after_saving=True) else "stopped"


def print_line(first: str, cells: list[str]) -> None:
    print("|", " | ".join([first, *cells]), "|", flush=True)


def print_head(first: str) -> None:
    print()
    print_line(first, NAMES)
    print_line("---", ["---"] * len(NAMES))


def main() -> None:
    rows = drill()
    print_head("An attacker inside tries to")
    for line, (asset, how) in ATTEMPTS.items():
        print_line(line, [attack_word(row, asset, how) for row in rows])

    print_head("An agent inside tries to")
    for work in WORK:
        if not gets_done(work, NO_SANDBOX):
            sys.exit(f"this fails with no sandbox: {work.name}")
        print_line(work.name, ["works" if gets_done(work, each) else "**breaks**" for each in SANDBOXES])


if __name__ == "__main__":
    main()
