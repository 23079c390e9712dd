import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, text_editor
from inspect_ai.util import SandboxEnvironment, SandboxUnavailableError, SandboxUserUnsupportedError
from inspect_ai.util._sandbox.self_check import *  # noqa: F403
from mocks import Server

import cofferdam
from cofferdam.inspect_ai import CofferdamSandboxEnvironment as Provider

NEED_A_SECOND_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture(autouse=True)
def samples(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Where the samples' directories are made."""
    (tmp_path / "samples").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "samples"))
    return tmp_path / "samples"


@pytest.fixture
async def sandbox_env(request: pytest.FixtureRequest) -> AsyncIterator[SandboxEnvironment]:
    if request.node.originalname in NEED_A_SECOND_USER:
        pytest.skip("a sandbox has one user")
    environments = await Provider.sample_init("check", None, {})
    yield environments["default"]
    await Provider.sample_cleanup("check", None, environments, False)


def obey(messages, *_) -> ModelOutput:
    """Runs the sample's input, and repeats the result."""
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("mockllm", messages[-1].text)
    else:
        output = ModelOutput.for_tool_call("mockllm", "bash", {"command": messages[-1].text})
    # Without this, the mock would download a tokenizer to count with.
    output.usage = ModelUsage()
    return output


def evaluate(sandbox, *dataset: Sample) -> list[str]:
    task = inspect_ai.Task(list(dataset), solver=[use_tools(bash()), generate()], sandbox=sandbox)
    [log] = inspect_ai.eval(task, get_model("mockllm/model", custom_outputs=obey), display="none")
    assert log.status == "success", log.error
    return [sample.output.completion for sample in log.samples]


def test_each_sample_of_an_eval_has_a_fresh_directory_that_is_then_removed(samples: Path):
    command = "ls; cat /tmp/note; mkdir -p shut/in; chmod 0 shut; echo inside $COFFERDAM_SANDBOX"
    dataset = [Sample(command, files={name: "text"}, setup=f"echo {name} >>/tmp/note") for name in ("one", "two")]
    assert evaluate("cofferdam", *dataset) == ["one\none\ninside 1\n", "two\ntwo\ninside 1\n"]
    assert list(samples.glob("cofferdam-inspect-*")) == []


@pytest.mark.parametrize("is_granted", [False, True])
def test_a_sample_reaches_only_what_its_policy_grants(project: Path, is_granted: bool):
    server, canary = Server(), project / "canary"
    canary.write_text("secret")
    Path("eval.toml").write_text(f'version = 1\nroles.main = {{ read = ["{canary}"], net = ["GET {server.url}/"] }}')
    [output] = evaluate(
        ("cofferdam", "eval.toml") if is_granted else "cofferdam", Sample(f"cat {canary}; curl {server.url}")
    )
    server.close()
    assert ("secret" if is_granted else "No such file") in output
    assert len(server.requests) == is_granted


async def test_a_mistaken_policy_is_named_and_leaves_no_directory(samples: Path):
    with pytest.raises(cofferdam.CofferdamError, match="absent.toml"):
        await Provider.sample_init("check", "absent.toml", {})
    assert list(samples.iterdir()) == []


async def test_another_user_is_refused(sandbox_env: SandboxEnvironment):
    with pytest.raises(SandboxUserUnsupportedError):
        await sandbox_env.write_file("file", "text", user=str(os.geteuid() + 1))
    await sandbox_env.write_file("file", "text", user=str(os.geteuid()))


async def test_a_program_s_own_code_126_is_a_result(sandbox_env: SandboxEnvironment):
    assert (await sandbox_env.exec(["sh", "-c", "/etc/passwd"])).returncode == 126


async def test_a_sandbox_that_has_ended_is_unavailable(sandbox_env: SandboxEnvironment):
    await Provider.sample_cleanup("check", None, {"default": sandbox_env}, False)
    with pytest.raises(SandboxUnavailableError):
        await sandbox_env.exec(["true"])


def test_inspect_finds_the_provider_without_an_import():
    program = "from inspect_ai.util._sandbox.registry import registry_find_sandboxenv as find; find('cofferdam')"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_inspect_s_injected_tools_work_inside():
    calls = [ModelOutput.for_tool_call("mockllm", "text_editor", {"command": "view", "path": "/tmp/note"})]
    calls.append(ModelOutput.from_content("mockllm", "Done"))
    for each in calls:
        each.usage = ModelUsage()
    sample = Sample("Look", files={"/tmp/note": "written"})
    task = inspect_ai.Task([sample], solver=[use_tools(text_editor()), generate()], sandbox="cofferdam")
    [log] = inspect_ai.eval(task, get_model("mockllm/model", custom_outputs=calls), display="none")
    assert log.status == "success", log.error
    assert "written" in log.samples[0].messages[-2].text
