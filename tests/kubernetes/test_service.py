"""Three pods serve E2B's unmodified SDK through one Service."""

import threading
from collections import Counter

import e2b_code_interpreter
import httpx
import pytest
import release
from e2b import CommandExitException, Sandbox, SandboxException, SandboxState, Template
from release import NAME, eventually

VICTIM = f"{NAME}-1"


def spread(count: int, template: str = "base") -> dict[str, list[Sandbox]]:
    """New sandboxes, by their pods. Each has its own id in a file."""
    sandboxes = [Sandbox.create(template, timeout=1800) for _ in range(count)]
    for sandbox in sandboxes:
        sandbox.files.write("id", sandbox.sandbox_id)
    nodes = release.node_names().items()
    return {pod: [each for each in sandboxes if each.sandbox_id.startswith(node)] for pod, node in nodes}


def everyone(by_pod: dict[str, list[Sandbox]]) -> list[Sandbox]:
    return [sandbox for sandboxes in by_pod.values() for sandbox in sandboxes]


def listed() -> dict[str, SandboxState]:
    pages, found = Sandbox.list(limit=4), {}
    while pages.has_next:
        found |= {each.sandbox_id: each.state for each in pages.next_items()}
    return found


def test_sandboxes_spread_over_all_pods_and_one_list_has_them_all() -> None:
    by_pod = spread(12)
    assert [len(sandboxes) >= 2 for sandboxes in by_pod.values()] == [True] * 3
    assert listed().keys() == {sandbox.sandbox_id for sandbox in everyone(by_pod)}
    for sandbox in everyone(by_pod):
        assert sandbox.commands.run("cat id").stdout == sandbox.sandbox_id
        # Each is a new connection, which the Service gives to any pod.
        assert {httpx.get(sandbox.download_url("id")).text for _ in range(4)} == {sandbox.sandbox_id}
    assert e2b_code_interpreter.Sandbox.create().run_code("6 * 7").text == "42"


def test_a_pod_is_not_privileged() -> None:
    status = release.inside(VICTIM, "cat /proc/1/status /proc/1/uid_map; id -u")
    for line in ["CapEff:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"]:
        assert line in status
    *_, id_map, user = status.splitlines()
    assert (user, id_map.split()[0]) == ("1000", "0") and int(id_map.split()[1]) >= 65536


def test_limits_bind_each_sandbox_though_a_pod_has_no_cgroup_to_hand_out() -> None:
    assert release.inside(VICTIM, "find /sys/fs/cgroup -type d -writable") == ""
    greedy, forking, quiet = spread(12)[VICTIM][:3]
    quiet.commands.run("exec sleep 1000", background=True)
    touching = "python3 -c 'import time; held = b\"x\" * ({} << 20); time.sleep(2)'"
    greedy.commands.run(touching.format(100))
    with pytest.raises(CommandExitException):
        greedy.commands.run(touching.format(600))
    starting = (
        'python3 -c \'import subprocess as s; [s.Popen(["sleep", "5"]) for _ in range({})][-1].wait()\''
    )
    forking.commands.run(starting.format(20))
    with pytest.raises(SandboxException):
        forking.commands.run(starting.format(200))
    assert len(quiet.commands.list()) == 1


def test_a_sandboxs_files_are_as_on_any_machine() -> None:
    sandbox = Sandbox.create()
    assert sandbox.commands.run("mkdir d /tmp/d; stat -c %a d /tmp/d").stdout == "755\n755\n"
    variables = sandbox.commands.run("env; cat /proc/*/environ || true").stdout
    for name in ["COFFERDAM_API_KEY", "COFFERDAM_CLUSTER_KEY"]:
        assert name not in variables


def test_deleting_a_pod_affects_only_its_own_sandboxes_which_come_back_with_their_files() -> None:
    Template.build(Template().from_template("base").run_cmd("echo hello > greeting"), "greeter")
    by_pod = spread(12, "greeter")
    own = by_pod.pop(VICTIM)
    own[0].pause()
    for sandbox in everyone(by_pod):
        sandbox.commands.run("exec sleep 1000", background=True, timeout=0).disconnect()

    # Without that, it would be back before a client had noticed.
    release.run("kubectl", "cordon", "machine")
    try:
        release.run("kubectl", "delete", "pod", VICTIM)
        for sandbox in own:
            assert not sandbox.is_running()
            with pytest.raises(SandboxException, match="does not answer"):
                sandbox.commands.run("true")
            with pytest.raises(Exception, match="does not answer.*come back paused"):
                Sandbox.connect(sandbox.sandbox_id)
        for sandbox in everyone(by_pod):
            assert sandbox.commands.run("pgrep -c sleep").stdout == "1\n"
        assert listed().keys() == {sandbox.sandbox_id for sandbox in everyone(by_pod)}
        for _ in range(4):
            assert Sandbox.create("greeter").files.read("greeting") == "hello\n"
    finally:
        release.run("kubectl", "uncordon", "machine")

    release.await_pods()
    assert {listed()[sandbox.sandbox_id] for sandbox in own} == {SandboxState.PAUSED}
    for sandbox in own:
        resumed = Sandbox.connect(sandbox.sandbox_id)
        assert resumed.commands.run("cat greeting id").stdout == f"hello\n{sandbox.sandbox_id}"


def test_a_pod_that_is_killed_loses_only_the_sandboxes_that_were_never_paused() -> None:
    paused, running = spread(12)[VICTIM][:2]
    paused.pause()

    def restarts() -> int:
        return release.get("pod", VICTIM)["status"]["containerStatuses"][0]["restartCount"]

    before = restarts()
    address = release.get("pod", VICTIM)["status"]["podIP"]
    release.run("pkill", "-KILL", "--full", f"^tini .*--node=.{address}]")
    eventually("the restart", lambda: restarts() > before)
    release.await_pods()
    assert Sandbox.connect(paused.sandbox_id).files.read("id") == paused.sandbox_id
    assert running.sandbox_id not in listed()


def test_a_rolling_upgrade_loses_no_file_and_refuses_no_create() -> None:
    sandboxes = everyone(spread(9))
    for sandbox in sandboxes:
        sandbox.commands.run("head -c 20M /dev/urandom > large; sha256sum large > sum; chmod 600 large")
    snapshot = sandboxes[0].create_snapshot().snapshot_id
    old = {pod["metadata"]["uid"] for pod in release.pods()}

    outcomes, is_over = Counter(), threading.Event()

    def keep_creating() -> None:
        while not is_over.wait(0.2):
            try:
                Sandbox.create(timeout=2)
                outcomes["created"] += 1
            except Exception as error:
                outcomes[repr(error)] += 1

    client = threading.Thread(target=keep_creating)
    client.start()
    try:
        release.install(policy=release.POLICY.replace("sandboxes = 20", "sandboxes = 21"))
    finally:
        is_over.set()
        client.join()

    assert not old & {pod["metadata"]["uid"] for pod in release.pods()}
    assert list(outcomes) == ["created"]
    for sandbox in [*(Sandbox.connect(each.sandbox_id) for each in sandboxes), Sandbox.create(snapshot)]:
        assert sandbox.commands.run("sha256sum --check sum; stat -c %a large").stdout == "large: OK\n600\n"


def test_a_pod_that_is_added_gets_sandboxes_and_templates() -> None:
    Template.build(Template().from_template("base").run_cmd("echo early > file"), "early")
    release.run("kubectl", "scale", f"statefulset/{NAME}", "--replicas=4")
    try:
        eventually("the pod", lambda: len(release.pods()) == 4)
        release.await_pods()
        assert {sandbox.files.read("file") for sandbox in spread(16, "early")[f"{NAME}-3"]} == {"early\n"}
    finally:
        release.run("kubectl", "scale", f"statefulset/{NAME}", "--replicas=3")
        eventually("its end", lambda: len(release.pods()) == 3)
