"""Real servers, each in a home of its own, and the sites that their sandboxes may reach."""

import os
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import ThreadingHTTPServer
from pathlib import Path

import httpx
from echo import Echo

KEY = "e2b_" + "5d" * 20
FILLER_KEY = "e2b_" + "6e" * 20
DOMAIN = "sandboxes.localhost"
IMAGE = "site.test/debian:12"
SITES = ["site.test", "other.test", "unlisted.test"]


class Certificates:
    """An authority, and one certificate from it for the sites and for the server's domain."""

    def __init__(self, directory: Path) -> None:
        self.authority, self.certificate, self.key = (directory / name for name in ["ca", "cert", "key"])
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        names = ",".join(f"DNS:{name}" for name in [*SITES, f"*.{DOMAIN}"])
        for options in [
            "-subj /CN=authority -keyout ca-key -out ca -addext keyUsage=keyCertSign",
            "-subj /CN=site -keyout key -out cert -CA ca -CAkey ca-key"
            f" -addext basicConstraints=CA:FALSE -addext subjectAltName={names}",
        ]:
            subprocess.run(f"{new} {options}".split(), cwd=directory, check=True, capture_output=True)


@dataclass
class Server:
    url: str
    log: Path
    http: httpx.Client

    @property
    def port(self) -> int:
        return int(self.url.rpartition(":")[2])

    def call(self, method: str, path: str) -> httpx.Response:
        return self.http.request(method, path, headers={"X-API-Key": KEY}).raise_for_status()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serve(
    *options: str, policy: str | None = None, port: int = 0, has_image: bool = False
) -> Iterator[Server]:
    """With COFFERDAM_TEST_CLUSTER, a node that is full, and so passes everything on to a second one."""
    if "COFFERDAM_TEST_CLUSTER" not in os.environ:
        with start(options, policy, port, has_image) as server:
            yield server
        return
    port, meeting = port or free_port(), f"127.0.0.1:{free_port()}"
    if "--domain" not in options:
        options += ("--domain", f"localhost:{port}")
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as full:
        print(
            "version = 1\nserve = { sandboxes = 1, keys.filler.from.env = 'FILLER_KEY' }",
            file=full,
            flush=True,
        )
        with start((*options, "--node", meeting, "--policy", full.name), policy, port, has_image) as first:
            url = f"{first.url.partition(':')[0]}://127.0.0.1:{port}/v2/sandboxes"
            httpx.post(
                url, headers={"X-API-Key": FILLER_KEY}, json={"timeout": 3600}, verify=False
            ).raise_for_status()
            with start((*options, "--node", "0", "--join", meeting), policy, 0, has_image):
                while '"node up"' not in first.log.read_text():
                    time.sleep(0.05)
                yield first


@contextmanager
def start(options: tuple[str, ...], policy: str | None, port: int, has_image: bool) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as home:
        if policy is not None:
            Path(home, "policy.toml").write_text(f"version = 1\n{policy}")
            options += ("--policy", "policy.toml")
        binary = os.environ["COFFERDAM_TEST_BINARY"]
        variables = {"HOME": home, "PATH": os.environ["PATH"], "COFFERDAM_API_KEY": KEY}
        variables |= {"COFFERDAM_CLUSTER_KEY": "made-up" * 5, "FILLER_KEY": FILLER_KEY}
        if has_image:
            archive = os.environ["COFFERDAM_TEST_IMAGE"]
            subprocess.run([binary, "image", "import", archive, IMAGE], env=variables, check=True)
            options += ("--template", f"debian={IMAGE}")
        # It must not outlive a suite that is ended for hanging.
        command = ["setpriv", "--pdeathsig=KILL", binary, "serve"]
        log = Path(home, "log")
        with log.open("w") as errors:
            process = subprocess.Popen(
                [*command, "--listen", f"127.0.0.1:{port}", *options],
                cwd=home,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        with process:
            try:
                announced = process.stdout.readline()
                assert announced.startswith("export E2B_"), log.read_text()
                url = announced.partition("=")[2].strip()
                with httpx.Client(base_url=url, timeout=60) as http:
                    yield Server(url, log, http)
            finally:
                process.terminate()
        assert process.returncode == 0, log.read_text()[-4000:]


@contextmanager
def site(certificates: Certificates) -> Iterator[ThreadingHTTPServer]:
    """Serves every name in `SITES`, over HTTPS."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.certificate, certificates.key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
