import os
import socket
from collections.abc import Iterator

import pytest
import release
from e2b import Sandbox


def pytest_configure() -> None:
    if socket.gethostname() != "machine" or "CLUSTER" not in os.environ:
        raise pytest.UsageError("these tests change whichever cluster they find; use .ci/kubernetes/run")


@pytest.fixture(scope="session")
def installed() -> None:
    release.run("ctr", "--namespace=k8s.io", "images", "import", os.environ["COFFERDAM_TEST_IMAGE"])
    for _ in range(4):
        release.add_volume()
    release.install()
    os.environ.update(release.variables())


@pytest.fixture(autouse=True)
def tidy(installed: None) -> Iterator[None]:
    yield
    release.await_pods()
    for sandbox in Sandbox.list().next_items():
        Sandbox.kill(sandbox.sandbox_id)
