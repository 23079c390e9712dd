"""The seccomp profile, and the parts of the chart that this cluster can check but not run."""

import copy
import json
import subprocess
from pathlib import Path

import pytest
import release
from release import CHART, NAME, eventually

PROFILE = json.loads((CHART / "files/seccomp.json").read_text())
(MAKING,) = (rule for rule in PROFILE["syscalls"] if "unshare" in rule["names"])
IMAGE = "python@sha256:" + "0" * 64


def starts_a_sandbox(name: str, profile: release.Json | None) -> bool:
    """Whether a server gets ready in a pod that is like the chart's, but for its seccomp profile."""
    spec = release.get("statefulset", NAME)["spec"]["template"]["spec"]
    spec["volumes"].append({"name": "state", "emptyDir": {}})
    spec["restartPolicy"] = "Never"
    (container,) = spec["containers"]
    container["args"] = ["serve", "--listen=0.0.0.0:8700", "--prepared=0"]
    container["securityContext"]["seccompProfile"] = {"type": "RuntimeDefault"}
    if profile:
        Path("/var/lib/kubelet/seccomp", name).write_text(json.dumps(profile))
        container["securityContext"]["seccompProfile"] = {"type": "Localhost", "localhostProfile": name}
    release.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})

    def status() -> release.Json:
        return release.get("pod", name)["status"].get("containerStatuses", [{}])[0]

    eventually(
        "it is ready or has ended", lambda: status().get("ready") or "terminated" in status().get("state", {})
    )
    is_ready, log = status()["ready"], release.run("kubectl", "logs", name)
    release.run("kubectl", "delete", "pod", name, "--wait=false")
    assert is_ready or "Operation not permitted" in log, log
    return is_ready


def test_the_profile_is_enough_and_the_runtimes_default_is_not() -> None:
    assert starts_a_sandbox("whole", PROFILE)
    assert not starts_a_sandbox("default", None)


@pytest.mark.parametrize("call", MAKING["names"])
def test_each_call_beyond_the_default_is_needed(call: str) -> None:
    profile = copy.deepcopy(PROFILE)
    profile["syscalls"][PROFILE["syscalls"].index(MAKING)]["names"].remove(call)
    assert not starts_a_sandbox(f"without-{call.replace('_', '-')}", profile)


def test_the_api_accepts_every_option() -> None:
    options = {
        "autoscaling": {"enabled": True},
        "domain": "sandboxes.test",
        "env": [{"name": "HTTPS_PROXY", "value": "http://proxy.test"}],
        "runtimeClassName": "kata",
        "secretName": "own",
        "templates": {"python": IMAGE},
        "tlsSecretName": "certificate",
    }
    made = release.run("helm", "template", "other", str(CHART), "--values=-", given=options)
    checking = ["kubectl", "apply", "--dry-run=server", "--validate=strict", "--filename=-", "--output=name"]
    names = subprocess.run(checking, input=made, stdout=subprocess.PIPE, text=True, check=True).stdout
    kinds = {name.split("/")[0].split(".")[0] for name in names.split()}
    assert (
        kinds >= {"horizontalpodautoscaler", "networkpolicy", "poddisruptionbudget"} and "secret" not in kinds
    )
    with pytest.raises(AssertionError, match="needs a digest"):
        release.run("helm", "template", str(CHART), "--set=templates.python=python:3.13")


def test_the_budget_lets_only_one_pod_be_evicted_at_a_time() -> None:
    def evict(pod: str) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/default/pods/{pod}/eviction"
        release.run("kubectl", "create", f"--raw={path}", "--filename=-", given=eviction)

    eventually("the budget", lambda: release.get("pdb", NAME)["status"]["disruptionsAllowed"] == 1)
    first = release.get("pod", f"{NAME}-0")["metadata"]["uid"]
    evict(f"{NAME}-0")
    with pytest.raises(AssertionError, match="disruption budget"):
        evict(f"{NAME}-1")
    eventually(
        "its successor", lambda: len({pod["metadata"]["uid"] for pod in release.pods()} - {first}) == 3
    )
