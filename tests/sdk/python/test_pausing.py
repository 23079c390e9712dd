"""Pauses, snapshots and forks."""

from datetime import UTC, datetime, timedelta

import e2b
import pytest
from e2b import Sandbox, SandboxState
from servers import Server
from support import Sdk, eventually, not_in_older_sdk, output, pages, start_echo, succeeds, to_port, unique

BOOT_ID = "/proc/sys/kernel/random/boot_id"


def start_sleeper(sandbox: Sandbox) -> int:
    handle = sandbox.commands.run("exec sleep 600", background=True, timeout=0)
    handle.disconnect()
    eventually(lambda: has_sleeper(sandbox))
    return handle.pid


def has_sleeper(sandbox: Sandbox) -> bool:
    return succeeds(sandbox, "pgrep -x sleep")


def time_out(sandbox: Sandbox) -> None:
    sandbox.set_timeout(0)
    eventually(lambda: sandbox.get_info().state == SandboxState.PAUSED)


def test_a_paused_sandbox_runs_nothing_until_it_is_resumed(sdk: Sdk, sandbox: Sandbox) -> None:
    assert sandbox.pause() is True
    assert sandbox.beta_pause() is False
    assert sdk.Sandbox.beta_pause(sandbox.sandbox_id) is False
    assert (sandbox.is_running(), sandbox.get_info().state) == (False, SandboxState.PAUSED)
    with pytest.raises(e2b.TimeoutException, match="it is paused"):
        sandbox.commands.run("true")
    sandbox.connect()
    assert (output(sandbox, "echo back"), sandbox.get_info().state) == ("back\n", SandboxState.RUNNING)


def test_a_paused_sandbox_keeps_its_variables(sdk: Sdk) -> None:
    interpreter = sdk.Interpreter.create(envs={"COLOUR": "teal"})
    interpreter.run_code("answer = 41")
    interpreter.pause()
    resumed = sdk.Interpreter.connect(interpreter.sandbox_id)
    assert resumed.run_code("answer + 1").text == "42"
    assert output(resumed, "echo $COLOUR") == "teal\n"


def test_a_paused_sandbox_keeps_its_processes(sandbox: Sandbox) -> None:
    pid = start_sleeper(sandbox)
    sandbox.pause()
    sandbox.connect()
    assert pid in [each.pid for each in sandbox.commands.list()]
    assert has_sleeper(sandbox)


def test_a_pause_without_memory_keeps_files_and_settings_only(sdk: Sdk) -> None:
    sandbox = sdk.Sandbox.create(envs={"COLOUR": "teal"})
    sandbox.commands.run("echo home >note; echo tmp >/tmp/note")
    start_sleeper(sandbox)
    assert sandbox.pause(keep_memory=False) is True
    sandbox.connect()
    assert output(sandbox, "cat note /tmp/note; echo $COLOUR") == "home\ntmp\nteal\n"
    assert not has_sleeper(sandbox)


def test_the_boot_id_changes_only_when_the_processes_start_anew(sandbox: Sandbox) -> None:
    first = sandbox.files.read(BOOT_ID)
    sandbox.pause()
    assert output(sandbox.connect(), f"cat {BOOT_ID}") == first
    sandbox.pause(keep_memory=False)
    assert sandbox.connect().files.read(BOOT_ID) != first


@not_in_older_sdk
def test_a_reboot_on_resuming_can_change_the_size(sandbox: Sandbox) -> None:
    sandbox.files.write("note", "kept")
    start_sleeper(sandbox)
    sandbox.pause(mode="full", strict=True)
    sandbox.connect(on_resume={"action": "reboot", "memory_mb": 512})
    assert (sandbox.get_info().memory_mb, sandbox.files.read("note")) == (512, "kept")
    assert not has_sleeper(sandbox)


def test_a_paused_sandbox_can_be_killed(sandbox: Sandbox) -> None:
    sandbox.pause()
    assert sandbox.kill() is True
    with pytest.raises(e2b.SandboxNotFoundException):
        sandbox.connect()


@pytest.mark.parametrize("keeps_memory", [True, False])
def test_a_timeout_pauses_a_sandbox_that_asks_for_that(sdk: Sdk, keeps_memory: bool) -> None:
    sandbox = sdk.Sandbox.create(lifecycle={"on_timeout": {"action": "pause", "keep_memory": keeps_memory}})
    assert sandbox.get_info().lifecycle["on_timeout"] == "pause"
    sandbox.files.write("note", "kept")
    start_sleeper(sandbox)
    time_out(sandbox)
    assert not sandbox.is_running()
    sandbox.connect()
    assert (sandbox.files.read("note"), has_sleeper(sandbox)) == ("kept", keeps_memory)


def test_a_client_that_waits_for_a_command_does_not_undo_a_pause(sdk: Sdk) -> None:
    sandbox = sdk.Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    handle = sandbox.commands.run("sleep 600", background=True, timeout=4)
    sandbox.pause()
    # When its stream breaks, the SDK asks the sandbox whether it is alive.
    with pytest.raises(e2b.SandboxException):
        handle.wait()
    assert sandbox.get_info().state == SandboxState.PAUSED


def test_a_request_wakes_a_sandbox_that_resumes_itself(sdk: Sdk, server: Server) -> None:
    sandbox = sdk.Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    start_echo(sandbox)
    sandbox.pause()
    assert server.http.get("/", headers={"Host": sandbox.get_host(8000)}).status_code == 403
    assert sandbox.get_info().state == SandboxState.PAUSED
    assert server.http.get("/awake", headers=to_port(sandbox)).json()["path"] == "/awake"
    assert sandbox.get_info().state == SandboxState.RUNNING
    sandbox.pause()
    assert output(sandbox, "echo awake") == "awake\n"


@not_in_older_sdk
def test_a_paused_sandbox_is_kept_only_for_its_retention(sdk: Sdk) -> None:
    kept = sdk.Sandbox.create(lifecycle={"paused_retention": 7200})
    brief = sdk.Sandbox.create()
    brief.set_paused_retention(1)
    before = datetime.now(UTC) - timedelta(seconds=1)
    kept.pause()
    brief.pause()
    eventually(lambda: [each.sandbox_id for each in sdk.Sandbox.list().next_items()] == [kept.sandbox_id])
    info = kept.get_info()
    assert info.lifecycle["paused_retention"] == 7200
    assert before <= info.paused_expires_at - timedelta(hours=2) <= datetime.now(UTC)
    sdk.Sandbox.set_paused_retention(kept.sandbox_id, None)
    assert kept.get_info().paused_expires_at is None


def test_a_snapshot_has_the_files_of_its_moment_and_no_processes(sdk: Sdk, sandbox: Sandbox) -> None:
    sandbox.files.write("note", "then", metadata={"by": "ann"})
    sandbox.commands.run("ln -s note link; chmod 600 note")
    start_sleeper(sandbox)
    snapshot = sandbox.create_snapshot()
    sandbox.files.write("note", "now")
    one, other = (sdk.Sandbox.create(snapshot.snapshot_id) for _ in range(2))
    info = one.files.get_info("note")
    assert (one.files.read("link"), info.mode, info.metadata) == ("then", 0o600, {"by": "ann"})
    one.files.write("note", "changed")
    assert other.files.read("note") == "then"
    assert (has_sleeper(sandbox), has_sleeper(one)) == (True, False)


def test_what_is_removed_stays_removed_in_a_snapshot_and_a_fork(sdk: Sdk, sandbox: Sandbox) -> None:
    sandbox.commands.run("mkdir directory; touch file kept directory/file")
    [child] = sandbox.fork()
    child.commands.run("rm -r file directory")
    copies = [*child.fork(), sdk.Sandbox.create(child.create_snapshot().snapshot_id)]
    assert [output(each, "ls") for each in copies] == ["kept\n"] * 2


def test_snapshots_are_listed_by_sandbox_and_by_name(sdk: Sdk, sandbox: Sandbox) -> None:
    name = unique()
    named = sandbox.create_snapshot(name=name)
    others = sdk.Sandbox.create_snapshot(sdk.Sandbox.create().sandbox_id)
    assert named.names == [f"{name}:default"]
    assert sandbox.list_snapshots().next_items() == [named]
    assert sdk.Sandbox.list_snapshots(name=name).next_items() == [named]
    assert sdk.Sandbox.list_snapshots(name="absent").next_items() == []
    assert pages(sdk.Sandbox.list_snapshots(limit=1)) == [[others], [named]]


def test_a_deleted_snapshot_makes_no_more_sandboxes_and_ends_none(sdk: Sdk, sandbox: Sandbox) -> None:
    sandbox.files.write("note", "kept")
    snapshot = sandbox.create_snapshot().snapshot_id
    made = sdk.Sandbox.create(snapshot)
    assert [sdk.Sandbox.delete_snapshot(snapshot) for _ in range(2)] == [True, False]
    with pytest.raises(e2b.SandboxException, match="404: template .* not found"):
        sdk.Sandbox.create(snapshot)
    assert made.files.read("note") == "kept"


def test_forks_start_alike_and_then_go_their_own_ways(sdk: Sdk) -> None:
    parent = sdk.Sandbox.create(envs={"COLOUR": "teal"})
    parent.files.write("note", "shared")
    start_sleeper(parent)
    one, other = parent.fork(count=2)
    one.files.write("note", "changed")
    [grandchild] = sdk.Sandbox.fork(one.sandbox_id, timeout=120)
    family = [parent, one, other, grandchild]
    assert [each.files.read("note") for each in family] == ["shared", "changed", "shared", "changed"]
    assert [has_sleeper(each) for each in family] == [True, False, False, False]
    parent.kill()
    assert output(other, "echo $COLOUR $E2B_SANDBOX_ID") == f"teal {other.sandbox_id}\n"
