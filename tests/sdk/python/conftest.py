import os
import socket
from collections.abc import Iterator
from http.server import HTTPServer
from pathlib import Path

import e2b
import e2b_code_interpreter
import pytest
import servers
import surface
from blocking import Blocking
from servers import KEY, SITES, Certificates, Server, serve
from support import Sdk

SYNC = [e2b.Sandbox, e2b_code_interpreter.Sandbox, e2b.Template, e2b.Volume, e2b.Secret]
ASYNC = [
    e2b.AsyncSandbox,
    e2b_code_interpreter.AsyncSandbox,
    e2b.AsyncTemplate,
    e2b.AsyncVolume,
    e2b.AsyncSecret,
]


def pytest_configure() -> None:
    others = [name for _, name in socket.if_nameindex() if name != "lo"]
    if others:
        raise pytest.UsageError(f"an SDK could reach its maker through {', '.join(others)}; use .ci/sdk")
    for name in [name for name in os.environ if name.startswith("E2B_")]:
        del os.environ[name]
    surface.record()


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items.sort(key=lambda item: item.path.name == "test_coverage.py")


@pytest.fixture(scope="session", autouse=True)
def certificates(tmp_path_factory: pytest.TempPathFactory) -> Certificates:
    made = Certificates(tmp_path_factory.mktemp("certificates"))
    # An SDK reads this once, at its first request.
    os.environ["SSL_CERT_FILE"] = str(made.authority)
    return made


@pytest.fixture(scope="session")
def site(certificates: Certificates) -> Iterator[HTTPServer]:
    with servers.site(certificates) as site:
        yield site


@pytest.fixture(scope="session")
def site_port(site: HTTPServer) -> int:
    return site.server_port


@pytest.fixture(scope="session")
def server_without_policy() -> Iterator[Server]:
    with serve() as server:
        yield server


@pytest.fixture(scope="session")
def server_with_policy(certificates: Certificates, site_port: int) -> Iterator[Server]:
    hosts = ", ".join(f'"{name}" = "127.0.0.1"' for name in SITES)
    policy = f"""
        [serve]
        public_ports = true
        [network]
        hosts = {{ {hosts} }}
        roots = ["{certificates.authority}"]
        [roles.main]
        net = ["site.test:{site_port}", "other.test:{site_port}"]
    """
    with serve(policy=policy) as server:
        yield server


@pytest.fixture(scope="module")
def server_with_image() -> Iterator[Server]:
    with serve(has_image=True) as server:
        yield server


@pytest.fixture
def server(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[Server]:
    """The one that the SDK's variables name. A test may ask for it `with_policy` or `with_image`."""
    asked = (kind for kind in ["with_policy", "with_image"] if kind in request.fixturenames)
    server = request.getfixturevalue(f"server_{next(asked, 'without_policy')}")
    monkeypatch.setenv("E2B_API_KEY", KEY)
    monkeypatch.setenv("E2B_API_URL", server.url)
    monkeypatch.setenv("E2B_SANDBOX_URL", server.url)
    logged = server.log.stat().st_size
    yield server
    # It is shown if the test has failed.
    print(server.log.read_bytes()[logged:].decode(errors="replace"))
    for sandbox in server.call("GET", "/v2/sandboxes").json():
        e2b.Sandbox.kill(sandbox["sandboxID"])
    for snapshot in server.call("GET", "/snapshots").json():
        e2b.Sandbox.delete_snapshot(snapshot["snapshotID"])
    for template in server.call("GET", "/templates").json():
        if not template["public"]:
            server.call("DELETE", f"/templates/{template['templateID']}")


@pytest.fixture
def with_policy() -> None:
    """Ports may be public, and sandboxes may reach site.test and other.test."""


@pytest.fixture
def with_image() -> None:
    """The template `debian` is an OCI image."""


@pytest.fixture(params=["sync", "async"])
def sdk(request: pytest.FixtureRequest, server: Server) -> Sdk:
    return Sdk(False, *SYNC) if request.param == "sync" else Sdk(True, *map(Blocking, ASYNC))


@pytest.fixture
def sandbox(sdk: Sdk) -> e2b.Sandbox:
    return sdk.Sandbox.create()


@pytest.fixture
def interpreter(sdk: Sdk) -> e2b_code_interpreter.Sandbox:
    return sdk.Interpreter.create()


@pytest.fixture
def context(tmp_path: Path) -> Path:
    """The files from which a template is built."""
    for name in ["one.txt", "two.txt", "notes.md", "tree/top.txt", "tree/deep/leaf.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{name}\n")
    (tmp_path / "tree/link").symlink_to("top.txt")
    return tmp_path
