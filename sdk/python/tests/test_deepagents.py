from collections.abc import Iterator
from pathlib import Path

import pytest
from deepagents import create_deep_agent
from desk import STRANGER
from langchain_tests.integration_tests import SandboxIntegrationTests
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from mocks import ScriptedModel, Server
from test_langchain import APPROVE, TASK, THREAD, UNTRUSTED, chat, no_tracing  # noqa: F401

import cofferdam
from cofferdam.deepagents import CofferdamBackend

# These expect relative paths or directories from `glob`, and a `write` that never overwrites.
# Both methods are Deep Agents' own, which documents the opposite.
OUT_OF_DATE = {
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
}


class TestLangChainsOwnSuite(SandboxIntegrationTests):
    @pytest.fixture(autouse=True)
    def expect_failures(self, request: pytest.FixtureRequest):
        if request.node.originalname in OUT_OF_DATE:
            request.applymarker(pytest.mark.xfail(reason="it is behind Deep Agents", raises=AssertionError, strict=True))

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, tmp_path_factory: pytest.TempPathFactory) -> Iterator[CofferdamBackend]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
            with cofferdam.Sandbox(cwd=tmp_path_factory.mktemp("work"), state=tmp_path_factory.mktemp("state")) as box:
                yield CofferdamBackend(box)


def test_an_agent_writes_a_file_and_runs_it(model: ScriptedModel, project: Path):
    model.call("write_file", file_path=f"{project}/run.sh", content="echo inside $COFFERDAM_SANDBOX")
    model.call("execute", command="sh run.sh")
    with cofferdam.Sandbox(write=["."]) as box:
        create_deep_agent(chat(model), backend=CofferdamBackend(box)).invoke(TASK)
    assert "inside 1" in model.results()[1]
    assert (project / "run.sh").exists()


def test_a_subagent_s_held_call_interrupts_the_agent(desk: cofferdam.Broker, crm, model: ScriptedModel):
    model.call("task", description="Mail it", subagent_type="general-purpose").call("send_mail", to=STRANGER, text="Hi")
    with desk.session(request=UNTRUSTED) as session:
        agent = create_deep_agent(chat(model), cofferdam.langchain.tools(session), checkpointer=InMemorySaver())
        [held] = agent.invoke(TASK, THREAD)["__interrupt__"]
        assert crm.recipients() == []
        agent.invoke(Command(resume={held.id: APPROVE}), THREAD)
    assert crm.recipients() == [STRANGER]


def test_only_granted_files_are_read_or_written(project: Path):
    canary = project.parent / "canary"
    canary.write_text("secret")
    path = str(canary)
    with cofferdam.Sandbox() as box:
        backend = CofferdamBackend(box)
        assert backend.download_files([path])[0].error == "permission_denied"
        assert "not_found" in backend.read(path).error
    with cofferdam.Sandbox(read=[canary]) as box:
        backend = CofferdamBackend(box)
        assert backend.download_files([path])[0].content == b"secret"
        assert [each.error for each in backend.upload_files([(path, b"x"), ("/tmp/x", b"x")])] == ["permission_denied", None]
    assert canary.read_text() == "secret"


def test_a_denied_request_is_explained_in_the_output():
    server = Server()
    with cofferdam.Sandbox(net=[f"GET {server.url}/open"]) as box:
        allowed, denied = (CofferdamBackend(box).execute(f"curl -fsS {server.url}/{path}") for path in ("open", "shut"))
    server.close()
    assert allowed.output == '{"ok": true}'
    assert f"cofferdam: denied: GET {server.url}/shut" in denied.output
    assert [request.path for request in server.requests] == ["/open"]


def test_a_time_out_keeps_both_outputs_in_order():
    with cofferdam.Sandbox() as box:
        late = CofferdamBackend(box, timeout=3).execute("echo 1 >&2; echo 2; sleep 600")
        assert (late.exit_code, late.output) == (124, "1\n2\n\ncofferdam: timed out after 3 s")
        assert CofferdamBackend(box, timeout=1).execute("sleep 1.5", timeout=0).exit_code == 0
