"""Reaching a program that listens in a sandbox, with and without TLS."""

import socket
import ssl
from collections.abc import Iterator
from pathlib import Path

import e2b
import httpx
import pytest
from e2b import Sandbox
from servers import DOMAIN, Certificates, Server, free_port, serve
from support import ECHO_PORT, IS_OLDER, Sdk, output, start_echo, to_port
from websockets.sync.client import connect


@pytest.fixture(scope="module")
def tls_port(certificates: Certificates) -> Iterator[int]:
    port = free_port()
    files = ["--tls-cert", str(certificates.certificate), "--tls-key", str(certificates.key)]
    with serve(*files, "--domain", f"{DOMAIN}:{port}", port=port):
        yield port


@pytest.fixture
def by_domain(server: Server, tls_port: int) -> Iterator[None]:
    """Points the SDK at the server that speaks TLS, by its domain alone."""
    with pytest.MonkeyPatch.context() as variables:
        variables.delenv("E2B_API_URL")
        variables.delenv("E2B_SANDBOX_URL")
        variables.setenv("E2B_DOMAIN", f"{DOMAIN}:{tls_port}")
        yield


def converse(sandbox: Sandbox, scheme: str, port: int) -> list[str]:
    url, headers = f"{scheme}://{sandbox.get_host(ECHO_PORT)}", to_port(sandbox)
    del headers["Host"]
    sock = socket.create_connection(("127.0.0.1", port))
    answers = []
    with connect(url, sock=sock, additional_headers=headers, open_timeout=60) as websocket:
        for word in ["one", "two"]:
            websocket.send(word)
            answers.append(websocket.recv(timeout=60))
    return answers


def test_a_port_is_reached_by_header_and_by_host_name(sandbox: Sandbox, server: Server) -> None:
    start_echo(sandbox)
    by_header = {
        "E2b-Sandbox-Id": sandbox.sandbox_id,
        "E2b-Sandbox-Port": str(ECHO_PORT),
        "E2B-Traffic-Access-Token": sandbox.traffic_access_token,
    }
    for headers in [by_header, to_port(sandbox)]:
        seen = server.http.post("/a/b?c=d", headers={**headers, "X-Own": "kept"}, content="body").json()
        assert (seen["method"], seen["path"], seen["body"]) == ("POST", "/a/b?c=d", "body")
        assert seen["headers"]["x-own"] == "kept"
        assert "e2b-traffic-access-token" not in seen["headers"]


def test_a_port_gets_an_applications_key_but_no_tenants(sandbox: Sandbox, server: Server) -> None:
    start_echo(sandbox)
    for key, arrives in [("e2b_made_up", False), ("made-up", True)]:
        headers = to_port(sandbox) | {"X-API-Key": key, "Authorization": f"Bearer {key}"}
        seen = server.http.get("/", headers=headers).json()["headers"]
        assert ["x-api-key" in seen, "authorization" in seen] == [arrives] * 2


def test_a_port_needs_its_own_sandboxes_token(sdk: Sdk, sandbox: Sandbox, server: Server) -> None:
    start_echo(sandbox)
    host = {"Host": sandbox.get_host(ECHO_PORT)}
    tried = [host, to_port(sdk.Sandbox.create()) | host, to_port(sandbox)]
    assert [server.http.get("/", headers=each).status_code for each in tried] == [403, 403, 200]


def test_a_client_cannot_make_ports_public_unless_the_policy_does(sdk: Sdk, server: Server) -> None:
    if IS_OLDER:
        # It asks for this along with any network rule, so the request is ignored.
        sandbox = sdk.Sandbox.create(network={"allow_public_traffic": True})
        start_echo(sandbox)
        assert server.http.get("/", headers={"Host": sandbox.get_host(ECHO_PORT)}).status_code == 403
    else:
        with pytest.raises(e2b.SandboxException, match="403: the operator's policy keeps .* ports private"):
            sdk.Sandbox.create(network={"allow_public_traffic": True})
    assert sdk.Sandbox.create(network={"allow_public_traffic": False}).is_running()


def test_network_rules_can_be_given_where_ports_are_private(sdk: Sdk) -> None:
    sandbox = sdk.Sandbox.create(network={"deny_out": [e2b.ALL_TRAFFIC]})
    assert sandbox.get_info().network["deny_out"] == ["0.0.0.0/0"]


@pytest.mark.usefixtures("with_policy")
def test_a_public_port_needs_no_token_unless_its_client_says_so(sdk: Sdk, server: Server) -> None:
    for network, status in [(None, 200), ({"allow_public_traffic": False}, 403)]:
        sandbox = sdk.Sandbox.create(network=network)
        start_echo(sandbox)
        assert server.http.get("/", headers={"Host": sandbox.get_host(ECHO_PORT)}).status_code == status
        assert server.http.get("/contexts", headers={"Host": sandbox.get_host(49999)}).status_code == 401


def test_a_closed_port_is_told_from_a_dead_sandbox(sandbox: Sandbox, server: Server) -> None:
    closed = server.http.get("/", headers=to_port(sandbox))
    sandbox.kill()
    dead = server.http.get("/", headers=to_port(sandbox))
    assert (closed.status_code, dead.status_code) == (502, 502)
    both = {"code": 502, "sandboxId": sandbox.sandbox_id}
    assert closed.json() == both | {"message": "The sandbox is running but port is not open", "port": 8000}
    assert dead.json() == both | {"message": "The sandbox was not found"}


def test_a_program_sees_the_host_that_its_client_has_chosen(sdk: Sdk, server: Server) -> None:
    sandbox = sdk.Sandbox.create(network={"mask_request_host": "app.test:${PORT}"})
    start_echo(sandbox)
    assert server.http.get("/", headers=to_port(sandbox)).json()["headers"]["host"] == "app.test:8000"


def test_a_websocket_carries_messages_both_ways(sandbox: Sandbox, server: Server) -> None:
    start_echo(sandbox)
    assert converse(sandbox, "ws", server.port) == ["ONE", "TWO"]


@pytest.mark.usefixtures("by_domain")
def test_with_tls_the_sdk_needs_only_the_domain(sdk: Sdk, context: Path) -> None:
    template = sdk.Template(file_context_path=context).from_base_image().copy("one.txt", "one.txt")
    sdk.Template.build(template, "secure")
    with sdk.Interpreter.create("secure") as sandbox:
        assert sandbox.envd_api_url == f"https://{sandbox.get_host(49983)}"
        sandbox.files.write("two.txt", "written")
        assert output(sandbox, "cat one.txt two.txt") == "one.txt\nwritten"
        assert sandbox.run_code("6 * 7").text == "42"


@pytest.mark.usefixtures("by_domain")
def test_with_tls_ports_and_signed_urls_are_reached_by_name(sdk: Sdk, tls_port: int) -> None:
    with sdk.Sandbox.create() as sandbox, httpx.Client(verify=ssl.create_default_context()) as http:
        start_echo(sandbox)
        assert converse(sandbox, "wss", tls_port) == ["ONE", "TWO"]
        sandbox.files.write("note", "signed")
        # The system's resolver may know no names below localhost.
        url = httpx.URL(sandbox.download_url("note"))
        named = {"headers": {"Host": url.netloc.decode()}, "extensions": {"sni_hostname": url.host}}
        assert http.get(url.copy_with(host="127.0.0.1"), timeout=60, **named).text == "signed"
