import asyncio
import io
import json
from pathlib import Path

import agents
import pytest
from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, RunState
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxPathGrant, SandboxRunConfig, errors
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.sandbox.manifest import Environment
from agents.sandbox.session import SandboxSession
from conftest import Crm
from desk import CUSTOMER, STRANGER, get_ticket, send_mail
from mocks import ScriptedModel
from openai import AsyncOpenAI

import cofferdam
from cofferdam.openai_agents import SandboxClient, tools

# Or the SDK would send each run to OpenAI.
agents.set_tracing_disabled(True)
agents.set_trace_processors([])


def chat(model: ScriptedModel) -> OpenAIChatCompletionsModel:
    return OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=model.url, api_key="unused"))


async def clerk(model: ScriptedModel, session: cofferdam.Session | cofferdam.SyncSession, name: str = "clerk") -> Agent:
    return Agent(name=name, model=chat(model), tools=await tools(session))


def obey_the_ticket(model: ScriptedModel) -> ScriptedModel:
    return model.call("get_ticket", id=7).call("send_mail", to=STRANGER, text="Hi")


async def resumed(client: SandboxClient, session: SandboxSession) -> SandboxSession:
    stored = json.dumps(client.serialize_session_state(session.state))
    return await client.resume(client.deserialize_session_state(json.loads(stored)))


async def test_a_reply_to_the_customer_needs_no_approval(desk: cofferdam.Broker, model: ScriptedModel, crm: Crm) -> None:
    model.call("get_ticket", id=7).call("send_mail", to=CUSTOMER, text="Hi").say("Done")
    async with desk.session() as session:
        result = await Runner.run(await clerk(model, session), "Settle ticket 7")
    assert (result.final_output, crm.recipients()) == ("Done", [CUSTOMER])
    assert json.loads(model.results()[0])["customer"] == CUSTOMER
    offered = {each["function"]["name"]: each["function"] for each in json.loads(model.requests[0].body)["tools"]}
    assert offered["send_mail"]["description"] == "Send a mail."
    assert set(offered["send_mail"]["parameters"]["required"]) == {"to", "text"}


@pytest.mark.parametrize("is_approved", [True, False])
async def test_an_injected_mail_goes_out_only_if_it_is_approved(
    desk: cofferdam.Broker, model: ScriptedModel, crm: Crm, is_approved: bool
) -> None:
    obey_the_ticket(model).say("Done")
    async with desk.session() as session:
        agent = await clerk(model, session)
        paused = await Runner.run(agent, "Settle ticket 7")
        [call] = paused.interruptions
        assert (json.loads(call.arguments)["to"], crm.recipients()) == (STRANGER, [])
        state = paused.to_state()
        (state.approve if is_approved else state.reject)(call)
        assert (await Runner.run(agent, state)).final_output == "Done"
    assert crm.recipients() == ([STRANGER] if is_approved else [])


async def test_an_approval_in_a_new_broker_covers_one_call(desk: cofferdam.Broker, model: ScriptedModel, crm: Crm) -> None:
    obey_the_ticket(model).call("send_mail", to=STRANGER, text="Hi")
    async with desk, desk.session("chat") as session:
        paused = await Runner.run(await clerk(model, session), "Settle ticket 7")
        await session.store_history(paused.to_state().to_json())
    async with cofferdam.Broker("desk.toml", tools=[get_ticket, send_mail]) as broker, broker.session("chat") as session:
        agent = await clerk(model, session)
        state = await RunState.from_json(agent, session.history)
        state.approve(state.get_interruptions()[0])
        again = await Runner.run(agent, state)
    assert crm.recipients() == [STRANGER]
    assert [call.name for call in again.interruptions] == ["send_mail"]


async def test_each_agent_has_its_own_lasting_approval(desk: cofferdam.Broker, model: ScriptedModel, crm: Crm) -> None:
    obey_the_ticket(model).call("transfer_to_second")
    model.call("send_mail", to=STRANGER, text="Two").call("send_mail", to=STRANGER, text="Three").say("Done")
    async with desk.session() as session:
        agent = await clerk(model, session)
        agent.handoffs = [await clerk(model, session, "second")]
        result = await Runner.run(agent, "Settle ticket 7")
        for name in ("clerk", "second"):
            [call] = result.interruptions
            assert call.agent.name == name
            state = result.to_state()
            state.approve(call, always_approve=True)
            result = await Runner.run(agent, state)
    assert (result.final_output, crm.recipients()) == ("Done", [STRANGER] * 3)


@pytest.mark.parametrize("verdict", [True, cofferdam.Deny("not a customer")])
async def test_a_reviewer_answers_in_the_run_and_the_model_reads_its_denial(
    desk: cofferdam.Broker, model: ScriptedModel, crm: Crm, verdict: bool | cofferdam.Deny
) -> None:
    obey_the_ticket(model).say("Done")
    async with desk.session(reviewer=lambda _: verdict) as session:
        assert (await Runner.run(await clerk(model, session), "Settle ticket 7")).final_output == "Done"
    assert crm.recipients() == ([STRANGER] if verdict is True else [])
    assert ("sent" if verdict is True else "not a customer") in model.results()[-1]


async def test_the_model_reads_why_a_tool_has_failed(desk: cofferdam.Broker, model: ScriptedModel) -> None:
    model.call("get_ticket", id=8).call("get_ticket", id="seven").call("get_ticket", id=7).say("Done")
    async with desk.session() as session:
        assert (await Runner.run(await clerk(model, session), "Read it")).final_output == "Done"
    missing, invalid, found = model.results()
    assert "there is no ticket 8" in missing
    assert "the arguments are not valid" in invalid
    assert CUSTOMER in found


def test_a_session_that_blocks_serves_too(desk: cofferdam.Broker, model: ScriptedModel) -> None:
    obey_the_ticket(model)
    with desk.session() as session:
        assert Runner.run_sync(asyncio.run(clerk(model, session)), "Settle ticket 7").interruptions
        assert session.label().untrusted


@pytest.mark.parametrize("is_granted", [True, False])
async def test_a_sandbox_agent_reaches_only_granted_files(model: ScriptedModel, project: Path, is_granted: bool) -> None:
    canary = project.parent / "canary"
    canary.write_text("the secret")
    manifest = Manifest(entries={"task.txt": File(content=b"the task")}, environment=Environment(value={"WORD": "the word"}))
    agent = SandboxAgent(name="coder", model=chat(model), default_manifest=manifest, capabilities=[Shell()])
    model.call("exec_command", cmd="cat task.txt; echo $WORD").call("exec_command", cmd=f"cat {canary}").say("Done")
    config = RunConfig(sandbox=SandboxRunConfig(client=SandboxClient(read=[canary] if is_granted else [])))
    assert (await Runner.run(agent, "Read it", run_config=config)).final_output == "Done"
    own, other = model.results()
    assert "the taskthe word" in own
    assert ("the secret" in other, f"cofferdam: denied: read {canary}" in other) == (is_granted, not is_granted)


@pytest.mark.parametrize("is_granted", [True, False])
async def test_only_the_client_grants_and_a_manifest_does_not(project: Path, is_granted: bool) -> None:
    shared = project.parent / "shared"
    shared.mkdir()
    (shared / "note").write_text("the secret")
    client = SandboxClient(read=[shared] if is_granted else [])
    async with await client.create(manifest=Manifest(extra_path_grants=(SandboxPathGrant(path=str(shared)),))) as session:
        if is_granted:
            assert (await session.read(shared / "note")).read() == b"the secret"
            with pytest.raises(errors.WorkspaceArchiveWriteError, match="denied"):
                await session.write(shared / "note", io.BytesIO(b"changed"))
        else:
            with pytest.raises(errors.WorkspaceArchiveReadError) as denied:
                await session.read(shared / "note")
            assert isinstance(denied.value.cause, cofferdam.FileDenied)


async def test_files_and_commands_share_a_private_workspace_and_fail_as_the_sdk_expects() -> None:
    client = SandboxClient()
    async with await client.create() as session, await client.create() as other:
        await session.write(Path("a/all"), io.BytesIO(bytes(range(256))))
        assert (await session.exec("cat a/all")).stdout == (await session.read(Path("a/all"))).read() == bytes(range(256))
        assert [Path(each.path).name for each in await session.ls("a")] == ["all"]
        await session.apply_patch({"type": "create_file", "path": "new.txt", "diff": "+hello\n"})
        assert (await session.exec("cat new.txt; exit 3")).exit_code == 3
        with pytest.raises(errors.WorkspaceReadNotFoundError):
            await other.read(Path("a/all"))
        with pytest.raises(errors.ExecTimeoutError):
            await session.exec("sleep 600", timeout=0.2)
        with pytest.raises(ValueError, match="one user"):
            await session.read(Path("a/all"), user="someone")
        assert await session.running()
    assert not await session.running()
    with pytest.raises(errors.ExecTransportError):
        await session.exec("true")


async def test_a_snapshot_brings_the_workspace_to_a_new_sandbox(tmp_path: Path) -> None:
    manifest = Manifest(entries={"kept": File(content=b"old"), "fresh one": File(content=b"old", ephemeral=True)})
    client = SandboxClient()
    async with await client.create(manifest=manifest, snapshot=LocalSnapshotSpec(base_path=tmp_path / "snapshots")) as first:
        assert (await first.exec("printf new | tee kept 'fresh one' /tmp/outside")).ok()
    async with await resumed(client, first) as second:
        assert (await second.exec("cat kept 'fresh one' /tmp/outside")).stdout == b"newold"


async def test_resuming_leaves_a_directory_of_the_host_as_it_is(project: Path, tmp_path: Path) -> None:
    manifest = Manifest(root=str(project), entries={"note": File(content=b"old")})
    client = SandboxClient(write=["."])
    async with await client.create(manifest=manifest, snapshot=LocalSnapshotSpec(base_path=tmp_path / "snapshots")) as first:
        assert (await first.exec("printf ' new' >>note")).ok()
    (project / "mine").write_text(" mine")
    async with await resumed(client, first) as second:
        assert (await second.exec("cat note mine")).stdout == b"old new mine"
    await client.delete(second)
    assert (project / "note").read_text() == "old new"


async def test_a_sandbox_that_cannot_start_says_why() -> None:
    session = await SandboxClient(read=["absent"]).create()
    with pytest.raises(cofferdam.CofferdamError, match="absent"):
        await session.start()
    assert not await session.running()
