"""What the server lacks is an error that says so, and never a silent success."""

from contextlib import AbstractContextManager

import e2b
import pytest
from e2b import Sandbox
from servers import KEY, Server
from support import Sdk, not_in_older_sdk

TOKEN = {"audience": "site.test", "token_type": "JWT-SVID"}


def unsupported(what: str) -> AbstractContextManager[object]:
    return pytest.raises(Exception, match=f"501.*Cofferdam does not support .*{what}")


@pytest.mark.parametrize(
    ("what", "options"),
    [
        ("volumeMounts", {"volume_mounts": {"/data": "volume"}}),
        ("iam", {"iam": {"tokens": {"cloud": TOKEN}}}),
        ("egressProxy", {"network": {"egress_proxy": {"address": "site.test:1080"}}}),
        pytest.param("dnsServers", {"network": {"dns_servers": ["127.0.0.1"]}}, marks=not_in_older_sdk),
        pytest.param("httpsPorts", {"network": {"https_ports": [8443]}}, marks=not_in_older_sdk),
        pytest.param("localhost", {"network": {"expose_localhost_ports": False}}, marks=not_in_older_sdk),
    ],
)
def test_an_option_that_is_not_supported_makes_no_sandbox(sdk: Sdk, what: str, options: dict) -> None:
    with unsupported(what):
        sdk.Sandbox.create(**options)
    assert sdk.Sandbox.list().next_items() == []


def test_there_is_no_mcp_gateway(sdk: Sdk, sandbox: Sandbox) -> None:
    with pytest.raises(e2b.SandboxException, match="template 'mcp-gateway' not found"):
        sdk.Sandbox.create(mcp={"tool": {}})
    with pytest.raises(e2b.SandboxException, match="Failed to start MCP gateway"):
        sdk.Sandbox.create("base", mcp={"tool": {}})
    assert [each.sandbox_id for each in sdk.Sandbox.list().next_items()] == [sandbox.sandbox_id]
    assert sandbox.get_mcp_url() == f"https://{sandbox.get_host(50005)}/mcp"
    with pytest.raises(e2b.FileNotFoundException, match="mcp-gateway"):
        sandbox.get_mcp_token()


@not_in_older_sdk
def test_a_snapshot_cannot_be_asked_to_keep_memory(sandbox: Sandbox) -> None:
    with unsupported("memory"):
        sandbox.create_snapshot(mode="full")
    snapshot = sandbox.create_snapshot(mode="filesystem")
    assert sandbox.list_snapshots().next_items() == [snapshot]


@pytest.mark.parametrize("language", ["r", "java", "typescript"])
def test_another_language_is_refused_by_name(sdk: Sdk, language: str) -> None:
    interpreter = sdk.Interpreter.create()
    with unsupported(f"the language ..{language}"):
        interpreter.run_code("1", language=language)
    with unsupported(f"the language ..{language}"):
        interpreter.create_code_context(language=language)


def test_there_are_no_volumes(sdk: Sdk) -> None:
    for call in [sdk.Volume.create, sdk.Volume.connect, sdk.Volume.get_info, sdk.Volume.destroy]:
        with unsupported("/volumes"):
            call("data")
    with unsupported("/volumes"):
        sdk.Volume.list()


def test_there_are_no_files_in_volumes(sdk: Sdk, server: Server, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("E2B_VOLUME_API_URL", server.url)
    settings = e2b.VolumeConnectionConfig(request_timeout=60)
    assert (settings.get_api_params()["api_url"], settings.get_request_timeout()) == (server.url, 60)
    volume = sdk.Volume("id", "data", KEY)
    assert (volume.volume_id, volume.name, volume.token) == ("id", "data", KEY)
    for name in ["list", "make_dir", "exists", "get_info", "update_metadata", "read_file", "remove"]:
        with unsupported("/volumecontent"):
            getattr(volume, name)("/file")
    with unsupported("/volumecontent"):
        volume.write_file("/file", "text")


def test_there_is_no_store_of_secrets(sdk: Sdk) -> None:
    for call in [sdk.Secret.create, sdk.Secret.update]:
        with unsupported("/secrets"):
            call("name", "value")
    for call in [sdk.Secret.get_info, sdk.Secret.exists, sdk.Secret.destroy]:
        with unsupported("/secrets"):
            call("name")
    with unsupported("/secrets"):
        sdk.Secret.list().next_items()


def test_a_header_cannot_refer_to_a_stored_secret_or_an_identity(sdk: Sdk) -> None:
    rule = {"transform": {"headers": {"X-Token": sdk.Secret.fill("name")}}}
    with unsupported("placeholders"):
        sdk.Sandbox.create(network={"rules": {"site.test": [rule]}})
    with unsupported("iam"):
        sdk.Sandbox.create(iam={"tokens": {"cloud": sdk.Secret.iam_token(**TOKEN)}})


def test_a_client_cannot_give_credentials_for_a_registry(sdk: Sdk) -> None:
    image = "site.test/app:1"
    for template in [
        sdk.Template().from_image(image, "ann", "made-up"),
        sdk.Template().from_aws_registry(image, "id", "made-up", "region"),
        sdk.Template().from_gcp_registry(image, {"made": "up"}),
    ]:
        with unsupported("fromImageRegistry"):
            sdk.Template.build(template, "private")


def test_the_templates_for_mcp_and_dev_containers_are_missing(sdk: Sdk) -> None:
    container = sdk.Template().from_template("devcontainer").beta_dev_container_prebuild("/app")
    for name, template in [
        ("mcp-gateway", sdk.Template().from_template("mcp-gateway").add_mcp_server("tool")),
        ("devcontainer", container.beta_set_dev_container_start("/app")),
    ]:
        with pytest.raises(e2b.BuildException, match=f"template '{name}' not found"):
            sdk.Template.build(template, "app")
