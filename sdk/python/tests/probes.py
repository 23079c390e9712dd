"""Tools that report what their workers can do."""

import asyncio
import datetime
import os
import random
import sys
import time
from pathlib import Path

from pydantic import BaseModel

import cofferdam

IMPORTED_BY = os.urandom(8).hex()
calls = []


class Visit(BaseModel):
    day: datetime.date
    guests: list[str]


@cofferdam.tool(effect="reads")
async def postpone(visit: Visit, days: int = 1) -> Visit:
    """Move a visit."""
    await asyncio.sleep(0)
    return Visit(day=visit.day + datetime.timedelta(days), guests=visit.guests)


@cofferdam.tool(effect="reads")
def remember(word: str) -> dict:
    calls.append(word)
    with open("/tmp/calls", "a+") as file:
        file.write(word)
        file.seek(0)
        return {"memory": calls, "file": file.read(), "import": IMPORTED_BY, "random": random.random()}


@cofferdam.tool(effect="reads", lifetime="run", returns="trusted")
def count() -> int:
    calls.append("")
    return len(calls)


@cofferdam.tool(effect="reads", read=["granted"])
def read(path: str) -> str:
    return Path(path).read_text()


@cofferdam.tool(effect="reads")
def look_around() -> dict:
    status = dict(line.split(":\t") for line in Path("/proc/self/status").read_text().splitlines() if ":\t" in line)
    kinds = ("cgroup", "ipc", "mnt", "net", "pid", "user", "uts")
    return {
        "status": status,
        "namespaces": {kind: os.readlink(f"/proc/self/ns/{kind}") for kind in kinds},
        "processes": sorted(int(name) for name in os.listdir("/proc") if name.isdigit()),
        "descriptors": sorted(map(int, os.listdir("/proc/self/fd"))),
        "environment": dict(os.environ),
    }


@cofferdam.tool(effect="reads", limits={"memory": "200MiB"})
def misbehave(how: str) -> None:
    if how == "crash":
        os.abort()
    if how == "exit":
        sys.exit(3)
    if how == "grow":
        calls.append(b"x" * (600 << 20))
        time.sleep(600)
    print("this goes to the log")


# The limit includes the start of Python.
@cofferdam.tool(effect="reads", limits={"time": "6s"})
def wait(seconds: int) -> None:
    time.sleep(seconds)
