"""Creating sandboxes, finding them, and their ends."""

import re
from datetime import UTC, datetime, timedelta

import e2b
import pytest
from e2b import Sandbox, SandboxQuery, SandboxState
from servers import KEY, Server
from support import Sdk, eventually, not_in_older_sdk, output, pages


def listed(sdk: Sdk, **query: object) -> list[str]:
    return [each.sandbox_id for each in sdk.Sandbox.list(query=SandboxQuery(**query)).next_items()]


def test_a_sandbox_is_described_as_it_was_asked_for(sdk: Sdk, server: Server) -> None:
    sandbox = sdk.Sandbox.create(timeout=600, metadata={"job": "7"})
    info = sandbox.get_info()
    assert re.fullmatch("[a-z0-9]+", sandbox.sandbox_id)
    assert (info.sandbox_id, info.template_id, info.metadata) == (sandbox.sandbox_id, "base", {"job": "7"})
    assert (info.state, info.memory_mb) == (SandboxState.RUNNING, 1024)
    assert (info.end_at - info.started_at).total_seconds() == pytest.approx(600, abs=30)
    assert sdk.Sandbox.get_info(sandbox.sandbox_id) == info
    assert sandbox.is_running()


def test_every_address_of_a_sandbox_is_the_servers(sandbox: Sandbox, server: Server) -> None:
    assert sandbox.sandbox_domain == f"localhost:{server.port}"
    assert sandbox.get_host(80) == f"80-{sandbox.sandbox_id}.localhost:{server.port}"
    assert sandbox.envd_api_url == sandbox.envd_direct_url == server.url
    assert sandbox.connection_config.api_url == server.url


def test_a_wrong_key_is_an_authentication_error(sdk: Sdk) -> None:
    with pytest.raises(e2b.AuthenticationException, match="the API key is missing or wrong"):
        sdk.Sandbox.create(api_key="e2b_" + "0" * 40)
    assert sdk.Sandbox.create(api_key=KEY).is_running()


def test_an_unknown_template_is_named_in_the_error(sdk: Sdk) -> None:
    with pytest.raises(e2b.SandboxException, match="404: template 'absent' not found"):
        sdk.Sandbox.create("absent")
    assert sdk.Sandbox.create("base").is_running()


def test_a_client_with_its_own_settings_needs_no_variables(
    server: Server, monkeypatch: pytest.MonkeyPatch
) -> None:
    with monkeypatch.context() as without:
        without.delenv("E2B_API_KEY")
        e2b.ConnectionConfig.set_integration("suite/1")
        client = e2b.E2B(api_key=KEY, api_url=server.url, sandbox_url=server.url)
        assert output(client.Sandbox.create(), "echo bound") == "bound\n"
        e2b.ConnectionConfig.set_integration(None)


@not_in_older_sdk
def test_a_sandbox_has_the_size_that_was_asked_for(sdk: Sdk) -> None:
    with pytest.raises(e2b.SandboxException, match="400: memory must be from"):
        sdk.Sandbox.create(memory_mb=1 << 20)
    sandbox = sdk.Sandbox.create(cpu_count=1, memory_mb=256)
    info = sandbox.get_info()
    assert (info.cpu_count, info.memory_mb, output(sandbox, "nproc")) == (1, 256, "1\n")


@not_in_older_sdk
def test_one_idempotency_key_makes_one_sandbox(sdk: Sdk) -> None:
    first, again, other = (sdk.Sandbox.create(idempotency_key=key).sandbox_id for key in "aab")
    assert first == again != other


def test_sandboxes_share_no_files(sdk: Sdk, sandbox: Sandbox) -> None:
    paths = ["/home/user/own", "/tmp/own", "/etc/own"]
    for path in paths:
        sandbox.files.write(path, "mine")
    other = sdk.Sandbox.create()
    assert [(sandbox.files.exists(path), other.files.exists(path)) for path in paths] == [(True, False)] * 3


def test_a_second_client_connects_by_the_id(sdk: Sdk, sandbox: Sandbox) -> None:
    sandbox.files.write("note", "from the first")
    assert sdk.Sandbox.connect(sandbox.sandbox_id).files.read("note") == "from the first"


def test_connecting_lengthens_a_life_and_never_shortens_it(sandbox: Sandbox) -> None:
    end = sandbox.get_info().end_at
    assert sandbox.connect(timeout=10).get_info().end_at == end
    assert sandbox.connect(timeout=3600).get_info().end_at > end + timedelta(minutes=50)


def test_a_killed_sandbox_is_gone_for_every_call(sdk: Sdk, sandbox: Sandbox) -> None:
    assert sandbox.kill() is True
    assert sdk.Sandbox.kill(sandbox.sandbox_id) is False
    assert not sandbox.is_running()
    assert listed(sdk) == []
    for call in [sandbox.get_info, sandbox.connect, sandbox.pause, sandbox.fork, sandbox.create_snapshot]:
        with pytest.raises(e2b.SandboxNotFoundException):
            call()
    with pytest.raises(e2b.TimeoutException, match="sandbox was not found"):
        sandbox.commands.run("true")


def test_leaving_a_with_block_kills_the_sandbox(sdk: Sdk) -> None:
    with sdk.Sandbox.create() as sandbox:
        assert sandbox.is_running()
    assert not sandbox.is_running()


def test_a_sandbox_ends_when_its_time_is_up(sdk: Sdk, sandbox: Sandbox) -> None:
    brief, shortened = sdk.Sandbox.create(timeout=1), sdk.Sandbox.create()
    shortened.set_timeout(1)
    eventually(lambda: listed(sdk) == [sandbox.sandbox_id])
    assert [each.is_running() for each in (brief, shortened, sandbox)] == [False, False, True]


def test_a_new_timeout_counts_from_now(sdk: Sdk, sandbox: Sandbox) -> None:
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    sdk.Sandbox.set_timeout(sandbox.sandbox_id, 7200)
    assert before <= sandbox.get_info().end_at - timedelta(hours=2) <= datetime.now(UTC)
    with pytest.raises(e2b.SandboxException, match="longer than the limit of 86400 seconds"):
        sandbox.set_timeout(86401)


def test_a_list_is_filtered_by_metadata_and_state(sdk: Sdk) -> None:
    awkward = {"a b&c": "d=e%20+ü/"}
    red = sdk.Sandbox.create(metadata={"team": "red", **awkward}).sandbox_id
    blue = sdk.Sandbox.create(metadata={"team": "blue"}).sandbox_id
    sdk.Sandbox.pause(blue)
    assert listed(sdk, metadata={"team": "blue"}) == [blue]
    assert listed(sdk, metadata=awkward) == [red]
    assert listed(sdk, metadata={"team": "blue", **awkward}) == []
    assert listed(sdk, state=[SandboxState.RUNNING]) == [red]
    assert listed(sdk, state=[SandboxState.PAUSED]) == [blue]
    assert listed(sdk, state=[SandboxState.RUNNING, SandboxState.PAUSED]) == [blue, red]


@not_in_older_sdk
def test_a_list_is_filtered_by_template_and_start(sdk: Sdk, sandbox: Sandbox) -> None:
    between = datetime.now(UTC) + timedelta(milliseconds=5)
    eventually(lambda: datetime.now(UTC) > between + timedelta(milliseconds=5))
    later = sdk.Interpreter.create()
    assert listed(sdk, template="base") == [sandbox.sandbox_id]
    assert listed(sdk, started_after=between) == [later.sandbox_id]
    oldest_first = sdk.Sandbox.list(order="asc").next_items()
    assert [each.sandbox_id for each in oldest_first] == [sandbox.sandbox_id, later.sandbox_id]


def test_a_list_comes_in_pages_with_the_newest_first(sdk: Sdk) -> None:
    made = [sdk.Sandbox.create() for _ in range(3)]
    started = {each.sandbox_id: each.get_info().started_at for each in made}
    found = pages(sdk.Sandbox.list(limit=2))
    assert [len(page) for page in found] == [2, 1]
    ids = [each.sandbox_id for page in found for each in page]
    assert sorted(ids) == sorted(started)
    assert [started[each] for each in ids] == sorted(started.values(), reverse=True)


def test_metrics_show_what_a_sandbox_uses(sdk: Sdk, sandbox: Sandbox) -> None:
    before = datetime.now(UTC) - timedelta(seconds=1)
    sandbox.commands.run("head -c 4M /dev/urandom >big")
    sample = eventually(lambda: [each for each in sandbox.get_metrics() if each.disk_used >= 4 << 20])[0]
    assert 0 < sample.mem_used < sample.mem_total == 1 << 30
    assert sample.disk_used < sample.disk_total
    assert sample.cpu_count == sandbox.get_info().cpu_count
    assert sample in sdk.Sandbox.get_metrics(sandbox.sandbox_id, start=before, end=datetime.now(UTC))
    assert sandbox.get_metrics(start=before - timedelta(hours=2), end=before - timedelta(hours=1)) == []
