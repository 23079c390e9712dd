import asyncio
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from conftest import Crm
from desk import CUSTOMER, STRANGER, get_ticket, send_mail
from mocks import ScriptedModel
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelMessagesTypeAdapter, RunContext, ToolDenied
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.workspaces import Workspace, WorkspaceBackend, WorkspaceOutputLimitError, WorkspaceUnavailableError
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

import cofferdam
from cofferdam.pydantic_ai import toolset, workspace


@pytest.fixture
def agent(model: ScriptedModel) -> Agent:
    provider = OpenAIProvider(base_url=model.url, api_key="unused")
    return Agent(OpenAIChatModel("scripted", provider=provider), output_type=[str, DeferredToolRequests])


def obey_the_ticket(model: ScriptedModel) -> ScriptedModel:
    return model.call("get_ticket", id=7).call("send_mail", to=STRANGER, text="Hi")


async def test_a_reply_to_the_customer_needs_no_approval(
    agent: Agent, desk: cofferdam.Broker, model: ScriptedModel, crm: Crm
) -> None:
    model.call("get_ticket", id=7).call("send_mail", to=CUSTOMER, text="Hi").say("Done")
    async with desk.session() as session:
        result = await agent.run("Settle ticket 7", toolsets=[toolset(session)])
    assert (result.output, crm.recipients()) == ("Done", [CUSTOMER])
    assert json.loads(model.results()[0])["customer"] == CUSTOMER
    offered = {each["function"]["name"]: each["function"] for each in json.loads(model.requests[0].body)["tools"]}
    assert offered["send_mail"]["description"] == "Send a mail."
    assert set(offered["send_mail"]["parameters"]["required"]) == {"to", "text"}


@pytest.mark.parametrize("is_approved", [True, False])
async def test_an_injected_mail_goes_out_only_if_it_is_approved(
    agent: Agent, desk: cofferdam.Broker, model: ScriptedModel, crm: Crm, is_approved: bool
) -> None:
    obey_the_ticket(model).say("Done")
    async with desk.session() as session:
        paused = await agent.run("Settle ticket 7", toolsets=[toolset(session)])
        [call] = paused.output.approvals
        assert (call.args_as_dict()["to"], crm.recipients()) == (STRANGER, [])
        assert paused.output.metadata[call.tool_call_id] == {"reason": await session.check("send_mail", call.args_as_dict())}
        answers = DeferredToolResults(approvals={call.tool_call_id: is_approved or ToolDenied("not a customer")})
        await agent.run(message_history=paused.all_messages(), deferred_tool_results=answers, toolsets=[toolset(session)])
    assert crm.recipients() == ([STRANGER] if is_approved else [])
    assert ("sent" if is_approved else "not a customer") in model.results()[-1]


async def test_an_approval_in_a_new_broker_covers_one_call(
    agent: Agent, desk: cofferdam.Broker, model: ScriptedModel, crm: Crm
) -> None:
    obey_the_ticket(model).call("send_mail", to=STRANGER, text="Hi")
    async with desk, desk.session("chat") as session:
        paused = await agent.run("Settle ticket 7", toolsets=[toolset(session)])
        await session.store_history(json.loads(paused.all_messages_json()))
    answers = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
    async with cofferdam.Broker("desk.toml", tools=[get_ticket, send_mail]) as broker, broker.session("chat") as session:
        history = ModelMessagesTypeAdapter.validate_python(session.history)
        again = await agent.run(message_history=history, deferred_tool_results=answers, toolsets=[toolset(session)])
    assert crm.recipients() == [STRANGER]
    assert [call.tool_name for call in again.output.approvals] == ["send_mail"]


@pytest.mark.parametrize("verdict", [True, cofferdam.Deny("not a customer")])
async def test_a_reviewer_answers_in_the_run_and_the_model_reads_its_denial(
    agent: Agent, desk: cofferdam.Broker, model: ScriptedModel, crm: Crm, verdict: bool | cofferdam.Deny
) -> None:
    obey_the_ticket(model).say("Done")
    async with desk.session(reviewer=lambda _: verdict) as session:
        assert (await agent.run("Settle ticket 7", toolsets=[toolset(session)])).output == "Done"
    assert crm.recipients() == ([STRANGER] if verdict is True else [])
    assert ("sent" if verdict is True else "not a customer") in model.results()[-1]


async def test_a_tool_can_fail_repeatedly_and_the_model_reads_why(
    agent: Agent, desk: cofferdam.Broker, model: ScriptedModel
) -> None:
    model.call("get_ticket", id=8).call("get_ticket", id="seven").call("get_ticket", id=7).say("Done")
    async with desk.session() as session:
        assert (await agent.run("Read it", toolsets=[toolset(session)])).output == "Done"
    missing, invalid, found = model.results()
    assert "there is no ticket 8" in missing
    assert "the arguments are not valid" in invalid
    assert CUSTOMER in found


def test_a_session_that_blocks_serves_run_sync(agent: Agent, desk: cofferdam.Broker, model: ScriptedModel) -> None:
    obey_the_ticket(model)
    with desk.session() as session:
        assert agent.run_sync("Settle ticket 7", toolsets=[toolset(session)]).output.approvals
        assert session.label().untrusted


@pytest.mark.parametrize("is_granted", [True, False])
async def test_a_run_reaches_only_granted_files(agent: Agent, model: ScriptedModel, project: Path, is_granted: bool) -> None:
    canary = project.parent / "canary"
    canary.write_text("the secret")

    @agent.tool
    async def shell(ctx: RunContext, command: str) -> str:
        result = await ctx.workspace.run(command, shell=True)
        return result.stdout + result.stderr

    model.call("shell", command=f"cat {canary}").say("Done")
    async with cofferdam.AsyncSandbox(write=["."], read=[canary] if is_granted else []) as box:
        await agent.run("Read it", workspace=workspace(box))
        assert box.is_running
        files = Workspace(workspace(box))
        assert await files.exists(str(canary)) == is_granted
        if is_granted:
            assert model.results() == [await files.read_text(str(canary))] == ["the secret"]
        else:
            assert f"cofferdam: denied: read {canary}" in model.results()[0]
            with pytest.raises(PermissionError):
                await files.read_text(str(canary))


async def test_an_output_is_whole_or_an_error() -> None:
    async with cofferdam.AsyncSandbox(write=["."]) as box:
        commands = Workspace(workspace(box))
        assert len((await commands.run(["head", "-c", "16M", "/dev/zero"])).stdout) == 16 << 20
        with pytest.raises(WorkspaceOutputLimitError):
            await commands.run(["head", "-c", "17M", "/dev/zero"])


async def test_a_sandbox_that_cannot_start_says_why() -> None:
    with pytest.raises(WorkspaceUnavailableError, match="absent"):
        await workspace(cofferdam.AsyncSandbox(read=["absent"])).working_dir()


class TestConformance(WorkspaceBackendSuite):
    @pytest.fixture
    def anyio_backend(self) -> str:
        return "asyncio"

    @pytest.fixture
    def box(self) -> Iterator[cofferdam.AsyncSandbox]:
        box = cofferdam.AsyncSandbox(write=["."])
        yield box
        asyncio.run(box.close())

    @pytest.fixture
    def backend(self, box: cofferdam.AsyncSandbox) -> WorkspaceBackend:
        return workspace(box)

    @pytest.fixture
    def fresh_backend(self, box: cofferdam.AsyncSandbox) -> Callable[[], WorkspaceBackend]:
        return lambda: workspace(box)

    @pytest.fixture
    def attach_backend(self, box: cofferdam.AsyncSandbox) -> Callable[..., WorkspaceBackend]:
        """Nothing looks a sandbox up by its ref. Whoever has the sandbox wraps it again."""
        return lambda _: workspace(box)

    @pytest.fixture
    def destroy_environment(self, box: cofferdam.AsyncSandbox) -> Callable[..., object]:
        return lambda _: box.close()
