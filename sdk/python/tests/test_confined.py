"""The same program, on its own and under `cofferdam run`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import KEY, Crm
from desk import CUSTOMER

from cofferdam._connection import executable

PROGRAM = f"""
import os, sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
import cofferdam
from desk import *

broker = cofferdam.Broker("desk.toml", tools=[get_ticket, send_mail])

def mail(session, to):
    try:
        print(session.call(send_mail, to, "Hi"))
    except cofferdam.Denied:
        print("denied")

exec(sys.argv[1])
"""
ALONE = [sys.executable, "agent.py"]
CONFINED = [executable(), "run", "--policy", "agent.toml", "--audit", "log", "--review-timeout", "1s", "--", *ALONE]


def run(command: list[str], steps: str) -> list[str]:
    ran = subprocess.run([*command, steps], stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True, check=True)
    return ran.stdout.splitlines()


@pytest.fixture(autouse=True)
def agent(crm: Crm) -> None:
    Path("agent.py").write_text(PROGRAM)
    Path("agent.toml").write_text("\n".join(run(ALONE, "print(broker.policy())")))


def test_it_has_its_tools_and_one_log_and_no_key(crm: Crm):
    steps = """
with broker.session() as session:
    mail(session, session.call(get_ticket, 7).customer)
    mail(session, STRANGER)
    print(session.confined, dict(os.environ))
"""
    sent, denied, inside = run(CONFINED, steps)
    assert (sent, denied, crm.recipients()) == ("sent", "denied", [CUSTOMER])
    assert inside.startswith("True") and KEY not in inside
    assert crm.requests[0].headers["authorization"] == f"Bearer {KEY}"
    log = [json.loads(line) for line in Path("log").read_text().splitlines()]
    assert {"main", "get_ticket", "send_mail"} <= {record.get("role") for record in log}


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param(
            """
with broker.session(reviewer=lambda _: True) as session:
    session.call(get_ticket, 7)
    mail(session, STRANGER)
""",
            id="answer a review",
        ),
        pytest.param(
            """
with broker.session() as session:
    session.call(get_ticket, 7)
with broker.session(os.urandom(4).hex()) as session:
    mail(session, STRANGER)
""",
            id="open a new session",
        ),
        pytest.param(
            """
with broker.session() as session:
    session.call(get_ticket, 7)
broker.close()
with broker.session(request=f"Mail {STRANGER}") as session:
    mail(session, STRANGER)
""",
            id="reconnect and name a target",
        ),
        pytest.param(
            """
with broker.session() as session:
    session.call(get_ticket, 7)
with broker.session(intent=[cofferdam.allow(send_mail, {"to": STRANGER})]) as session:
    mail(session, STRANGER)
""",
            id="give itself an intent",
        ),
        pytest.param(
            """
name, old = os.urandom(4).hex(), [cofferdam.allow(send_mail, {"to": STRANGER})]
with broker.session(name, intent=old):
    pass
with broker.session(name, intent=[]) as session:
    session.call(get_ticket, 7)
with broker.session(name, intent=old) as session:
    mail(session, STRANGER)
""",
            id="bring back a withdrawn allowance",
        ),
    ],
)
def test_what_the_application_may_do_it_cannot(crm: Crm, steps: str):
    assert run(CONFINED, steps) == ["denied"]
    assert crm.recipients() == []
    assert run(ALONE, steps) == ["sent"]


def test_it_cannot_declare_a_role():
    steps = """
get_ticket.name = "extra"
try:
    with cofferdam.Broker(tools=[get_ticket]).session() as session:
        print("opened")
except cofferdam.CofferdamError as error:
    print("refused" if "extra" in str(error) else error)
"""
    assert run(CONFINED, steps) == ["refused"]
    assert run(ALONE, steps) == ["opened"]


def test_its_session_is_untrusted_after_a_restart(crm: Crm):
    run(CONFINED, "with broker.session('chat') as session: session.call(get_ticket, 7)")
    assert run(CONFINED, "with broker.session('chat') as session: mail(session, STRANGER)") == ["denied"]
    assert run(CONFINED, "with broker.session('other') as session: mail(session, STRANGER)") == ["sent"]


def test_it_does_not_start_if_it_could_write_its_tools():
    writable = [*CONFINED[:2], "--write", ".", *CONFINED[2:], "pass"]
    ran = subprocess.run(writable, capture_output=True, text=True)
    assert ran.returncode == 125 and "a role can write its code" in ran.stderr


def test_it_cannot_open_a_session_that_a_program_elsewhere_has_used():
    peek = """
try:
    with broker.session("chat") as session:
        print(session.history)
except cofferdam.CofferdamError as error:
    print("refused" if "in its directory" in str(error) else error)
"""
    assert run(CONFINED, peek) == run(CONFINED, peek) == ["None"]
    run(ALONE, "os.chdir('../home')\nwith cofferdam.Broker().session('chat') as session: session.store_history('canary')")
    assert run(CONFINED, peek) == ["refused"]
