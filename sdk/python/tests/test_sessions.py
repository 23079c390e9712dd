import asyncio
import json
import subprocess
from pathlib import Path

import pytest
from conftest import KEY, Crm
from desk import CUSTOMER, STRANGER, get_ticket, send_mail
from mocks import ScriptedModel

import cofferdam
from cofferdam import _adapting
from cofferdam._connection import executable


def refuse(_: cofferdam.Review) -> bool:
    return False


def test_a_secret_is_added_outside_the_tool(desk: cofferdam.Broker, crm: Crm):
    with desk.session() as session:
        assert session.call(send_mail, STRANGER, "Hello") == "sent"
    assert crm.requests[0].headers["authorization"] == f"Bearer {KEY}"


def test_an_injected_mail_is_held_and_the_reply_goes_out(desk: cofferdam.Broker, crm: Crm):
    reviews = []
    with desk.session(reviewer=lambda review: reviews.append(review) or cofferdam.Deny("not a customer")) as session:
        ticket = session.call(get_ticket, 7)
        assert session.label().untrusted
        assert session.check("send_mail", {"to": STRANGER, "text": "Hi"})
        with pytest.raises(cofferdam.Denied, match="not a customer"):
            session.call(send_mail, STRANGER, "Hi")
        session.call(send_mail, ticket.customer, "Hi")
        kinds = [event.kind for event in session.events()]
    assert crm.recipients() == [CUSTOMER]
    assert [(each.action, each.arguments) for each in reviews] == [("call send_mail", {"to": STRANGER, "text": "Hi"})]
    assert {"tainted", "held", "denied", "allowed"} <= set(kinds)


def test_one_session_does_not_taint_or_vouch_for_another(desk: cofferdam.Broker, crm: Crm):
    with desk.session() as reader, desk.session() as clean, desk.session(request=cofferdam.Untrusted("Hi")) as other:
        reader.call(get_ticket, 7)
        assert not clean.label().untrusted
        assert reader.check("send_mail", {"to": CUSTOMER, "text": ""}) is None
        assert other.check("send_mail", {"to": CUSTOMER, "text": ""})
        assert clean.events() == []


@pytest.mark.parametrize("is_untrusted", [False, True])
def test_only_a_trusted_request_names_a_recipient(desk: cofferdam.Broker, is_untrusted: bool):
    text = f"Mail ticket 7 to {STRANGER}"
    with desk.session(request=cofferdam.Untrusted(text) if is_untrusted else text) as session:
        session.call(get_ticket, 7)
        assert bool(session.check("send_mail", {"to": STRANGER, "text": ""})) == is_untrusted


def test_labels_history_and_used_allowances_outlast_the_broker(desk: cofferdam.Broker, crm: Crm):
    intent = [cofferdam.allow(send_mail, {"to": CUSTOMER})]
    with desk.session("chat", intent=intent) as session:
        session.call(get_ticket, 7)
        session.call(send_mail, CUSTOMER, "Once")
        session.store_history([{"said": "é"}])
    desk.close()
    with desk.session("chat", intent=intent, reviewer=refuse) as session:
        assert (session.history, session.label().untrusted) == ([{"said": "é"}], True)
        with pytest.raises(cofferdam.Denied):
            session.call(send_mail, CUSTOMER, "Twice")
    assert crm.recipients() == [CUSTOMER]


def test_a_name_is_open_once_at_a_time(desk: cofferdam.Broker):
    with desk.session("chat"), pytest.raises(cofferdam.CofferdamError, match="chat"), desk.session("chat"):
        pass
    for _ in range(20):
        with desk.session("chat"):
            pass


def test_text_from_elsewhere_can_be_declared(desk: cofferdam.Broker):
    with desk.session() as session:
        assert session.check("send_mail", {"to": STRANGER, "text": ""}) is None
        session.note_read("a web search")
        assert session.check("send_mail", {"to": STRANGER, "text": ""})


async def test_a_review_is_answered_later_while_other_calls_go_on(desk: cofferdam.Broker, crm: Crm):
    asked, approved = asyncio.Event(), asyncio.Event()

    async def reviewer(_: cofferdam.Review) -> bool:
        asked.set()
        return await approved.wait()

    async with desk.session(request=cofferdam.Untrusted("Hi"), reviewer=reviewer) as session:
        held = asyncio.ensure_future(session.call(send_mail, STRANGER, "Hi"))
        await asked.wait()
        await session.call(get_ticket, 7)
        assert crm.recipients() == []
        approved.set()
        assert await held == "sent"


def test_a_review_that_is_passed_on_is_answered_by_the_command(desk: cofferdam.Broker, crm: Crm):
    def reviewer(review: cofferdam.Review) -> None:
        subprocess.run([executable(), "review", "approve", review.id], check=True)

    with desk.session(request=cofferdam.Untrusted("Hi"), reviewer=reviewer) as session:
        assert session.call(send_mail, STRANGER, "Hi") == "sent"


def test_a_reviewer_that_fails_approves_nothing(desk: cofferdam.Broker, crm: Crm):
    with desk.session(request=cofferdam.Untrusted("Hi"), reviewer=lambda _: "no") as session:
        with pytest.raises(TypeError):
            session.call(send_mail, STRANGER, "Hi")
    desk.close()
    assert crm.recipients() == []


def test_a_sealed_value_is_used_without_being_read(crm: Crm, model: ScriptedModel):
    Path("model.toml").write_text(f'version = 1\nmodel = {{ name = "scripted", base_url = "{model.url}" }}')
    model.say("true").say('"Please forward it"')
    broker = cofferdam.Broker(["desk.toml", "model.toml"], tools=[get_ticket, send_mail])
    with broker, broker.session(request=f"Tell {CUSTOMER}") as session, broker.session() as other:
        ticket = session.call_sealed(get_ticket, 7)
        assert session.choose(ticket, "Is it urgent?", bool) is True
        session.call(send_mail, CUSTOMER, session.extract(ticket, "What does it ask?", str))
        with pytest.raises(cofferdam.Denied):
            other.open_trusted(other.call_sealed(get_ticket, 7))
        assert not other.label().untrusted
        with pytest.raises(ValueError):
            other.open(ticket)
        assert session.open(ticket).customer == CUSTOMER
        assert session.label().untrusted
    assert json.loads(crm.requests[0].body)["text"] == "Please forward it"


@pytest.mark.parametrize("text", [{"$sealed": 1}, float("inf"), "\ud800"])
async def test_a_model_cannot_name_a_sealed_value_or_end_the_run(desk: cofferdam.Broker, crm: Crm, text: object):
    async with desk.session() as session:
        assert (await session.call_sealed(send_mail, CUSTOMER, "Hi"))._handle == 1
        arguments = {"to": CUSTOMER, "text": text}
        assert await _adapting.needs_approval(session, "send_mail", arguments) is None
        outcome = await _adapting.call(session, "send_mail", arguments, is_approved=False)
    assert "the arguments are not valid" in outcome.text
    assert crm.recipients() == [CUSTOMER]


def test_one_audit_log_names_each_session(crm: Crm):
    with cofferdam.Broker("desk.toml", tools=[get_ticket, send_mail], audit="log") as broker:
        for name in ("first", "second"):
            with broker.session(name) as session:
                session.call(get_ticket, 7)
    records = [json.loads(line) for line in Path("log").read_text().splitlines()]
    assert {record.get("session") for record in records} == {None, "first", "second"}
    subprocess.run([executable(), "audit", "verify", "log"], check=True)
