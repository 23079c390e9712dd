"""The chart, installed in the cluster of `.ci/kubernetes/cluster`."""

import base64
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

CHART = Path(__file__).parents[2] / "deploy/chart"
NAME = "cofferdam"
POLICY = """
version = 1
[serve]
sandboxes = 20
[roles.main]
limits = { memory = "256MiB", processes = 64 }
"""
# The test machine is small.
VALUES = {"policy": POLICY, "prepared": 1, "resources": {"requests": {"cpu": "50m", "memory": "256Mi"}}}

Json = dict[str, Any]


def run(*command: str, given: object = None) -> str:
    text = "" if given is None else json.dumps(given)
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=900, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def get(*what: str) -> Json:
    return json.loads(run("kubectl", "get", *what, "--output=json"))


def apply(resource: Json) -> None:
    run("kubectl", "apply", "--filename=-", given=resource)


def eventually(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 180
    while not holds():
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(0.2)


def add_volume() -> None:
    """The cluster has no storage class."""
    path = tempfile.mkdtemp(prefix="volume", dir=os.environ["CLUSTER"])
    anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    spec = {
        "capacity": {"storage": "50Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": path},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
    }
    name = Path(path).name.replace("_", "0")
    apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})


def install(**values: object) -> None:
    """Also upgrades. Returns once every pod is of the new version, and ready."""
    run("helm", "upgrade", "--install", NAME, str(CHART), "--values=-", "--wait", given=VALUES | values)
    await_pods()


def await_pods() -> None:
    run("kubectl", "rollout", "status", f"statefulset/{NAME}")
    wanted = get("statefulset", NAME)["spec"]["replicas"]
    run(
        "kubectl",
        "wait",
        "--for=condition=Ready",
        "--timeout=300s",
        *(f"pod/{NAME}-{n}" for n in range(wanted)),
    )


def variables() -> dict[str, str]:
    """Those that the chart's notes give, but with the Service's address, since there is no DNS."""
    url = f"http://{get('service', NAME)['spec']['clusterIP']}:8700"
    key = base64.b64decode(get("secret", NAME)["data"]["COFFERDAM_API_KEY"]).decode()
    return {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": key}


def pods() -> list[Json]:
    return get("pods", "--selector=app.kubernetes.io/component=server")["items"]


def node_names() -> dict[str, str]:
    """By its name as a pod, each one's name as a node, which starts the ids of its sandboxes."""
    names = (pod["metadata"]["name"] for pod in pods())
    return {name: inside(name, "cat /var/lib/cofferdam/cofferdam/service-1/node") for name in names}


def inside(pod: str, script: str) -> str:
    return run("kubectl", "exec", pod, "--", "sh", "-ec", script)
