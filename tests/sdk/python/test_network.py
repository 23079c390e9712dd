"""What a sandbox may reach, and the headers that are added on the way."""

import json
from http.server import HTTPServer

import e2b
import pytest
from e2b import ALL_TRAFFIC, Sandbox
from servers import SITES, Server
from support import Sdk, output

pytestmark = pytest.mark.usefixtures("with_policy")


def reached(sandbox: Sandbox, port: int) -> list[str]:
    fetch = f"curl --fail --silent --output /dev/null https://$site:{port}"
    return output(sandbox, f"for site in {' '.join(SITES)}; do {fetch} && echo $site; done; true").split()


def token_sent(sandbox: Sandbox, site: HTTPServer, name: str = "site.test") -> str | None:
    sandbox.commands.run(f"curl -sS https://{name}:{site.server_port} >answer")
    return site.last_seen["headers"].get("x-token")


def adding_token(value: str) -> dict[str, object]:
    return {"rules": {"site.test": [{"transform": {"headers": {"X-Token": value}}}]}}


def test_a_sandbox_reaches_only_what_the_policy_gives(
    sandbox: Sandbox, server: Server, site_port: int
) -> None:
    assert reached(sandbox, site_port) == ["site.test", "other.test"]
    denials = server.call("GET", f"/sandboxes/{sandbox.sandbox_id}/denials").json()
    assert [each["action"] for each in denials] == ["look up unlisted.test"]


def test_a_client_can_turn_the_network_off_and_on(sdk: Sdk, site_port: int) -> None:
    sandbox = sdk.Sandbox.create(allow_internet_access=False)
    assert (reached(sandbox, site_port), sandbox.get_info().allow_internet_access) == ([], False)
    sandbox.update_network({"allow_internet_access": True})
    assert reached(sandbox, site_port) == ["site.test", "other.test"]


def test_an_allowed_name_wins_over_a_denial_of_everything(sdk: Sdk, site_port: int) -> None:
    sandbox = sdk.Sandbox.create(network={"deny_out": [ALL_TRAFFIC], "allow_out": ["site.test"]})
    assert reached(sandbox, site_port) == ["site.test"]
    network = sandbox.get_info().network
    assert (network["allow_out"], network["deny_out"]) == (["site.test"], ["0.0.0.0/0"])


def test_a_denied_range_covers_the_names_in_it(sandbox: Sandbox, site_port: int) -> None:
    sandbox.update_network({"deny_out": ["127.0.0.0/24"]})
    assert reached(sandbox, site_port) == []
    sandbox.update_network({"deny_out": ["127.0.1.0/24"]})
    assert reached(sandbox, site_port) == ["site.test", "other.test"]


def test_new_rules_replace_the_old_at_once(sdk: Sdk, sandbox: Sandbox, site_port: int) -> None:
    sandbox.update_network({"deny_out": [ALL_TRAFFIC], "allow_out": ["other.test"]})
    assert reached(sandbox, site_port) == ["other.test"]
    sdk.Sandbox.update_network(sandbox.sandbox_id, {})
    assert reached(sandbox, site_port) == ["site.test", "other.test"]


def test_rules_hold_after_a_pause_and_in_a_fork(sdk: Sdk, site_port: int) -> None:
    sandbox = sdk.Sandbox.create(network={"deny_out": [ALL_TRAFFIC], "allow_out": ["site.test"]})
    [fork] = sandbox.fork()
    sandbox.pause(keep_memory=False)
    assert reached(sandbox.connect(), site_port) == reached(fork, site_port) == ["site.test"]


def test_a_client_cannot_allow_more_than_the_policy_does(sdk: Sdk, sandbox: Sandbox, site_port: int) -> None:
    rules = {"deny_out": [ALL_TRAFFIC], "allow_out": ["unlisted.test"]}
    for call in [sandbox.update_network, lambda network: sdk.Sandbox.create(network=network)]:
        with pytest.raises(e2b.SandboxException, match="403: the operator's policy does not allow unlisted"):
            call(rules)
    assert reached(sandbox, site_port) == ["site.test", "other.test"]


def test_a_header_is_added_for_its_host_and_its_sandbox_alone(sdk: Sdk, site: HTTPServer) -> None:
    sandbox = sdk.Sandbox.create(network=adding_token("first-value"))
    assert token_sent(sandbox, site) == "first-value"
    assert token_sent(sandbox, site, "other.test") is None
    assert token_sent(sdk.Sandbox.create(), site) is None


def test_a_sandbox_cannot_read_its_header_even_from_an_echo(sdk: Sdk, site: HTTPServer) -> None:
    sandbox = sdk.Sandbox.create(network=adding_token("first-value"))
    assert token_sent(sandbox, site) == "first-value"
    assert json.loads(sandbox.files.read("answer"))["headers"]["x-token"] == "*" * len("first-value")
    assert "first-value" not in output(sandbox, "env")


def test_a_header_is_changed_and_withdrawn_at_once(sandbox: Sandbox, site: HTTPServer) -> None:
    for value in ["first-value", "second-value", None]:
        sandbox.update_network(adding_token(value) if value else {})
        assert token_sent(sandbox, site) == value


def test_a_build_step_has_the_policys_network_and_no_more(sdk: Sdk, site_port: int) -> None:
    def build(site: str) -> None:
        sdk.Template.build(
            sdk.Template().from_base_image().run_cmd(f"curl -f https://{site}:{site_port}"), "t"
        )

    build("site.test")
    with pytest.raises(e2b.BuildException, match="failed to run command 'curl"):
        build("unlisted.test")
