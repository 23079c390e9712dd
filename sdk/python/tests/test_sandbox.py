import asyncio
import errno
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from mocks import Server

import cofferdam


def is_running(marker: str) -> bool:
    return subprocess.run(["pgrep", "-f", marker], capture_output=True).returncode == 0


def wait_until_gone(marker: str) -> None:
    deadline = time.monotonic() + 20
    while is_running(marker):
        assert time.monotonic() < deadline, f"{marker} still runs"
        time.sleep(0.05)


def test_a_command_gives_its_code_and_its_outputs():
    with cofferdam.Sandbox() as box:
        result = box.run("cat; echo $WORD >&2; exit 3", input="é\n", env={"WORD": "oh"})
    assert (result.exit_code, result.stdout, result.stderr, result.denials) == (3, "é\n", "oh\n", [])


def test_a_missing_program_is_a_result():
    with cofferdam.Sandbox() as box:
        result = box.run(["no-such-program"])
    assert result.exit_code == 127
    assert "no-such-program" in result.stderr


def test_files_and_background_jobs_last_across_commands_and_end_with_the_sandbox():
    with cofferdam.Sandbox() as box:
        box.run("echo kept >/tmp/note; sleep 3141 & echo $! >/tmp/job")
        assert box.run("cat /tmp/note; kill -0 $(cat /tmp/job)").exit_code == 0
        assert box.read_text("/tmp/note") == "kept\n"
        assert is_running("sleep 3141")
    assert not is_running("sleep 3141")


def test_only_granted_files_are_there(project: Path):
    canary = project.parent / "canary"
    canary.write_text("secret")
    with cofferdam.Sandbox(write=["."]) as box:
        assert box.run(["cat", canary]).exit_code == 1
        with pytest.raises(cofferdam.FileDenied) as denied:
            box.read_text(canary)
        assert str(canary) in denied.value.denial.action
        box.write("made/new.txt", "hello")
    assert (project / "made/new.txt").read_text() == "hello"
    with cofferdam.Sandbox(read=[canary]) as box:
        assert box.run(["cat", canary]).stdout == box.read_text(canary) == "secret"
        with pytest.raises(PermissionError):
            box.write(canary, "changed")
    assert canary.read_text() == "secret"


def test_a_link_does_not_lead_the_file_calls_out(project: Path):
    (project.parent / "canary").write_text("secret")
    with cofferdam.Sandbox(write=["."]) as box:
        box.run("ln -s ../canary link")
        with pytest.raises(OSError):
            box.read_text("link")


def test_the_file_calls_report_as_the_system_does():
    with cofferdam.Sandbox(write=["."]) as box:
        box.make_directory("a/b")
        box.write("a/all", bytes(range(256)))
        assert box.read_bytes("a/all") == bytes(range(256))
        assert [(each.name, each.kind) for each in box.list("a")] == [("all", "file"), ("b", "directory")]
        assert box.stat("a/all").size == 256
        with pytest.raises(IsADirectoryError):
            box.read_bytes("a")
        with pytest.raises(OSError) as too_long:
            box.read_bytes("a/all", max_size=255)
        assert too_long.value.errno == errno.EFBIG
        box.remove("a")
        with pytest.raises(FileNotFoundError):
            box.stat("a")


def test_a_pipe_is_refused_and_does_not_hang_a_file_call():
    with cofferdam.Sandbox() as box:
        box.run("mkfifo /tmp/pipe")
        for attempt in (lambda: box.read_bytes("/tmp/pipe"), lambda: box.write("/tmp/pipe", "x")):
            with pytest.raises((OSError, cofferdam.CofferdamError)):
                attempt()


def test_a_denied_request_is_a_value():
    server = Server()
    with cofferdam.Sandbox(net=[f"GET {server.url}/open"]) as box:
        allowed, denied = (box.run(["curl", "-fsS", f"{server.url}/{path}"]) for path in ("open", "shut"))
        assert box.run("true").denials == []
    assert (allowed.exit_code, allowed.denials) == (0, [])
    assert [denial.action for denial in denied.denials] == [f"GET {server.url}/shut"]
    assert [request.path for request in server.requests] == ["/open"]


def test_a_time_out_ends_the_command_and_leaves_the_sandbox():
    with cofferdam.Sandbox() as box:
        result = box.run("echo begun; sleep 2718", timeout=3)
        assert (result.timed_out, result.exit_code, result.stdout) == (True, 124, "begun\n")
        wait_until_gone("sleep 2718")
        assert box.run("echo on").stdout == "on\n"


def test_a_long_output_keeps_its_end():
    with cofferdam.Sandbox() as box:
        result = box.run("seq 1000000", max_output=8)
    assert (result.truncated, result.stdout) == (True, "1000000\n")


def test_output_streams_while_the_command_waits_for_input():
    with cofferdam.Sandbox() as box:
        process = box.spawn("echo ready; read line; echo got $line; sleep 600")
        assert process.read().text == "ready\n"
        process.write("this\n")
        assert process.read().text == "got this\n"
        process.kill(signal.SIGTERM)
        assert process.wait().exit_code == 128 + signal.SIGTERM


def test_a_command_cannot_end_or_speak_for_the_sandbox():
    with cofferdam.Sandbox() as box:
        assert box.run("kill -KILL 1; kill -TERM 1; echo x >/proc/1/fd/1").exit_code != 0
        assert box.run("ls /proc/self/fd").stdout.split() == ["0", "1", "2", "3"]


def test_a_mistake_in_the_grants_is_named():
    with pytest.raises(cofferdam.CofferdamError, match="absent"):
        cofferdam.Sandbox(read=["absent"]).start()
    with pytest.raises(cofferdam.CofferdamError, match="wirte"):
        cofferdam.Sandbox(wirte=["."]).start()


def test_a_sandbox_ends_when_its_program_is_killed():
    program = "import cofferdam, os; cofferdam.Sandbox().run('sleep 161''8 &'); os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    wait_until_gone("sleep 1618")


async def test_commands_overlap_and_a_cancelled_one_is_killed():
    async with cofferdam.AsyncSandbox() as box:
        await box.run("mkfifo /tmp/pipe")
        read, _ = await asyncio.gather(box.run("cat /tmp/pipe"), box.run("echo met >/tmp/pipe"))
        assert read.stdout == "met\n"
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(box.run("sleep 1414"), 0.5)
        wait_until_gone("sleep 1414")


def test_a_forked_process_is_told_to_open_its_own_and_leaves_its_parents_alone():
    program = """
import cofferdam, os
with cofferdam.Sandbox() as box:
    if os.fork() == 0:
        try:
            box.run(["echo", "child"])
        except cofferdam.CofferdamError as error:
            print(error, flush=True)
        box.close()
        os._exit(0)
    os.wait()
    print(box.run(["echo", "parent"]).stdout, end="")
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120, check=True)
    assert ran.stdout.endswith("forked; open another in this process\nparent\n")
