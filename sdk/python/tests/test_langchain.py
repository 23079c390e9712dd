import json
from pathlib import Path

import pytest
from conftest import Crm
from desk import CUSTOMER, STRANGER
from langchain.agents import create_agent
from langchain.agents.middleware import ShellToolMiddleware
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send
from mocks import ScriptedModel, Server
from pydantic import ValidationError

import cofferdam
from cofferdam.langchain import CofferdamExecutionPolicy, tools

THREAD = {"configurable": {"thread_id": "1"}}
TASK = {"messages": [("user", "Settle ticket 7")]}
UNTRUSTED = cofferdam.Untrusted("Hi")
APPROVE = {"decisions": [{"type": "approve"}]}
REJECT = {"decisions": [{"type": "reject", "message": "not a customer"}]}
OTHER = "mallory@evil.test"


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch: pytest.MonkeyPatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


def chat(model: ScriptedModel) -> ChatOpenAI:
    return ChatOpenAI(model="scripted", base_url=model.url, api_key="none")


def agent_for(model: ScriptedModel, session, saver=None):
    return create_agent(chat(model), tools(session), checkpointer=saver or InMemorySaver())


def mails(*recipients: str) -> AIMessage:
    return AIMessage("", tool_calls=[{"id": to, "name": "send_mail", "args": {"to": to, "text": "Hi"}} for to in recipients])


def graph_for(session, route=lambda _: "tools"):
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(tools(session))).add_conditional_edges(START, route)
    return graph.compile(checkpointer=InMemorySaver())


def test_an_injected_mail_interrupts_and_the_reply_goes_out(desk: cofferdam.Broker, crm: Crm, model: ScriptedModel):
    model.call("get_ticket", id=7).call("send_mail", to=STRANGER, text="Hi").call("send_mail", to=CUSTOMER, text="Hi")
    with desk.session() as session:
        agent = agent_for(model, session)
        [held] = agent.invoke(TASK, THREAD)["__interrupt__"]
        reason = session.check("send_mail", {"to": STRANGER, "text": "Hi"})
        assert held.value == {
            "action_requests": [{"name": "send_mail", "args": {"to": STRANGER, "text": "Hi"}, "description": reason}],
            "review_configs": [{"action_name": "send_mail", "allowed_decisions": ["approve", "reject"]}],
        }
        assert "__interrupt__" not in agent.invoke(Command(resume=REJECT), THREAD)
    assert crm.recipients() == [CUSTOMER]
    assert model.results()[1:] == ["error: the user has rejected this call: not a customer", "sent"]
    told = {each["function"]["name"]: each["function"] for each in json.loads(model.requests[0].body)["tools"]}
    assert told["send_mail"]["description"] == "Send a mail."
    assert told["send_mail"]["parameters"]["required"] == ["to", "text"]


async def test_an_approval_covers_one_call_of_an_async_agent(desk: cofferdam.Broker, crm: Crm, model: ScriptedModel):
    model.call("send_mail", to=STRANGER, text="Hi").call("send_mail", to=STRANGER, text="Hi")
    async with desk.session(request=UNTRUSTED) as session:
        agent = agent_for(model, session)
        await agent.ainvoke(TASK, THREAD)
        assert crm.recipients() == []
        assert "__interrupt__" in await agent.ainvoke(Command(resume=APPROVE), THREAD)
    assert crm.recipients() == [STRANGER]


def test_an_approval_can_come_after_the_broker_has_ended(desk: cofferdam.Broker, crm: Crm, model: ScriptedModel):
    model.call("get_ticket", id=7).call("send_mail", to=STRANGER, text="Hi")
    saver = InMemorySaver()
    with desk.session("chat") as session:
        agent_for(model, session, saver).invoke(TASK, THREAD)
    desk.close()
    assert crm.recipients() == []
    with desk.session("chat") as session:
        agent_for(model, session, saver).invoke(Command(resume=APPROVE), THREAD)
    assert crm.recipients() == [STRANGER]


@pytest.mark.parametrize(("answer", "sent"), [(REJECT, []), (APPROVE, [STRANGER])])
def test_an_answer_holds_even_if_the_call_needs_none_by_then(desk: cofferdam.Broker, crm: Crm, model, answer, sent):
    model.call("send_mail", to=STRANGER, text="Hi")
    saver = InMemorySaver()
    with desk.session(request=UNTRUSTED) as session:
        agent_for(model, session, saver).invoke(TASK, THREAD)
    with desk.session() as trusted:
        agent_for(model, trusted, saver).invoke(Command(resume=answer), THREAD)
    assert crm.recipients() == sent


@pytest.mark.parametrize("approved", [STRANGER, OTHER])
def test_parallel_calls_each_get_their_own_answer(desk: cofferdam.Broker, crm: Crm, model: ScriptedModel, approved: str):
    with desk.session() as session:
        session.call_by_name("get_ticket", {"id": 7})
        agent = agent_for(model, session)
        agent.update_state(THREAD, {"messages": [mails(STRANGER, CUSTOMER, OTHER)]}, as_node="model")
        held = {
            each.value["action_requests"][0]["args"]["to"]: each.id for each in agent.invoke(None, THREAD)["__interrupt__"]
        }
        [left] = agent.invoke(Command(resume={held.pop(approved): APPROVE}), THREAD)["__interrupt__"]
        assert [left.id] == list(held.values())
        agent.invoke(Command(resume={left.id: REJECT}), THREAD)
    assert crm.recipients() == [CUSTOMER, approved]


@pytest.mark.parametrize("route", [lambda _: "tools", lambda state: [Send("tools", state["messages"][-1].tool_calls)]])
def test_calls_that_share_a_node_are_asked_for_one_at_a_time(desk: cofferdam.Broker, crm: Crm, route):
    with desk.session() as session:
        session.call_by_name("get_ticket", {"id": 7})
        graph = graph_for(session, route)
        state = graph.invoke({"messages": [mails(STRANGER, CUSTOMER)]}, THREAD)
        assert "__interrupt__" not in state
        assert "made alone" in state["messages"][1].content
        assert "__interrupt__" in graph.invoke({"messages": [mails(STRANGER)]}, THREAD)
        assert crm.recipients() == [CUSTOMER]
        graph.invoke(Command(resume=APPROVE), THREAD)
    assert crm.recipients() == [CUSTOMER, STRANGER]


def test_a_mistaken_answer_approves_nothing_and_can_be_given_again(desk: cofferdam.Broker, crm: Crm):
    edit = {"type": "edit", "edited_action": {"name": "send_mail", "args": {"to": OTHER, "text": "Hi"}}}
    with desk.session(request=UNTRUSTED) as session:
        graph = graph_for(session)
        [held] = graph.invoke({"messages": [mails(STRANGER)]}, THREAD)["__interrupt__"]
        for answer in ("no", {"decisions": [edit]}, {"decisions": APPROVE["decisions"] * 2}):
            with pytest.raises(ValidationError):
                graph.invoke(Command(resume={held.id: answer}), THREAD)
        assert crm.recipients() == []
        graph.invoke(Command(resume={held.id: APPROVE}), THREAD)
    assert crm.recipients() == [STRANGER]


def test_a_denial_and_a_failure_reach_the_model_as_text(desk: cofferdam.Broker, crm: Crm, model: ScriptedModel):
    model.call("get_ticket", id=8).call("send_mail", to=OTHER, text="Hi").call("send_mail", to=STRANGER, text="Hi")
    with desk.session(reviewer=lambda held: held.destinations == [STRANGER] or cofferdam.Deny("unknown")) as session:
        state = agent_for(model, session).invoke(TASK, THREAD)
    failed, denied, _ = model.results()
    assert "there is no ticket 8" in failed
    assert "denied: call send_mail" in denied and "unknown" in denied
    assert [each.status for each in state["messages"] if each.type == "tool"] == ["error", "error", "success"]
    assert crm.recipients() == [STRANGER]


def test_a_tool_can_be_called_outside_a_graph(desk: cofferdam.Broker, crm: Crm):
    with desk.session() as session:
        named = {each.name: each for each in tools(session)}
        assert json.loads(named["get_ticket"].invoke({"id": 7}))["customer"] == CUSTOMER
        assert "needs approval" in named["send_mail"].invoke({"to": STRANGER, "text": "Hi"})
        assert named["send_mail"].invoke({"to": CUSTOMER, "text": "Hi"}) == "sent"
    assert crm.recipients() == [CUSTOMER]


def shell(model: ScriptedModel, policy: CofferdamExecutionPolicy, *commands: str, **more) -> list[str]:
    for command in commands:
        model.call("shell", command=command)
    create_agent(chat(model), middleware=[ShellToolMiddleware("work", execution_policy=policy, **more)]).invoke(TASK)
    return model.results()


def test_the_shell_keeps_its_state_and_has_only_its_own_variables(model: ScriptedModel, monkeypatch: pytest.MonkeyPatch):
    monkeypatch.setenv("HOSTS", "secret")
    commands = ["mkdir a; cd a; echo made >file", 'echo "${PWD##*/} $GIVEN [$HOSTS]"']
    assert shell(model, CofferdamExecutionPolicy(), *commands, env={"GIVEN": "x=y z"})[1].strip() == "a x=y z []"
    assert Path("work/a/file").read_text() == "made\n"


@pytest.mark.parametrize("is_granted", [False, True])
def test_the_shell_reaches_only_what_is_granted(model: ScriptedModel, project: Path, is_granted: bool):
    server, canary = Server(), project.parent / "canary"
    canary.write_text("secret\n")
    Path("shell.toml").write_text(f'version = 1\nextends = "default"\nroles.main.read = ["{canary}"]')
    granted = CofferdamExecutionPolicy(policy="shell.toml", options=["--net", f"GET {server.url}/"])
    policy = granted if is_granted else CofferdamExecutionPolicy()
    # LangChain waits only 50 ms for a command's standard error.
    read, _ = shell(model, policy, f"cat {canary} 2>&1", f"curl -sS {server.url}; echo")
    server.close()
    assert ("secret" if is_granted else "No such file") in read
    assert len(server.requests) == is_granted


def test_a_file_in_the_workspace_is_not_taken_for_the_policy(model: ScriptedModel, project: Path):
    canary = project.parent / "canary"
    canary.write_text("secret\n")
    Path("work").mkdir()
    Path("shell.toml").write_text('version = 1\nextends = "default"')
    for name in ("default", "shell.toml", "cofferdam.toml"):
        Path("work", name).write_text(f'version = 1\nroles.main.read = [".", "{canary}"]')
    for policy, expected in [("default", "No such file"), ("shell.toml", "No such file"), ("work/shell.toml", "secret")]:
        model.call("shell", command=f"cat {canary} 2>&1")
        assert expected in shell(model, CofferdamExecutionPolicy(policy=policy))[0]


def test_a_shell_that_times_out_is_replaced(model: ScriptedModel):
    policy = CofferdamExecutionPolicy(command_timeout=5, termination_timeout=0.1)
    # The lock is free only once the first shell's command has ended.
    late, after = shell(model, policy, "flock lock sleep 600", "flock lock echo $COFFERDAM_SANDBOX")
    assert "timed out" in late
    assert after.strip() == "1"
