import asyncio
import datetime
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from probes import Visit, count, look_around, misbehave, postpone, read, remember, wait

import cofferdam

VISIT = Visit(day=datetime.date(2026, 2, 28), guests=["Zoë"])


def run_program(source: str) -> subprocess.CompletedProcess:
    Path("program.py").write_text(source)
    return subprocess.run([sys.executable, "program.py"], capture_output=True, text=True)


def test_arguments_and_results_keep_their_types():
    with cofferdam.Broker(tools=[postpone]) as broker, broker.session() as session:
        assert session.call(postpone, VISIT) == Visit(day=datetime.date(2026, 3, 1), guests=["Zoë"])
        [info] = session.tools()
        assert (info.name, info.description, info.parameters["required"]) == ("postpone", "Move a visit.", ["visit"])
        with pytest.raises(cofferdam.ToolError, match="visit.day"):
            session.call_by_name("postpone", {"visit": {"day": "soon", "guests": []}})


def test_each_call_is_forked_from_one_import_and_sees_no_other_call():
    with cofferdam.Broker(tools=[remember]) as broker, broker.session() as session:
        seen = [session.call(remember, word) for word in "abcdef"]
    assert [(each["memory"], each["file"]) for each in seen] == [([word], word) for word in "abcdef"]
    assert len({each["import"] for each in seen}) == 1
    assert len({each["random"] for each in seen}) == 6


def test_a_worker_that_lasts_passes_on_its_state_and_its_label():
    with cofferdam.Broker(tools=[count]) as broker, broker.session() as one, broker.session() as other:
        assert (one.call(count), one.label().untrusted) == (1, False)
        other.note_read("a web page")
        assert [other.call(count), one.call(count)] == [2, 3]
        assert one.label().untrusted


def test_a_tool_reads_only_what_its_role_grants(project: Path):
    for name in ("granted", "canary"):
        (project / name).write_text(name)
    with cofferdam.Broker(tools=[read]) as broker, broker.session() as session:
        assert session.call(read, "granted") == "granted"
        with pytest.raises(cofferdam.ToolError, match="FileNotFoundError"):
            session.call(read, "canary")


def test_a_forked_worker_has_every_layer_and_nothing_of_its_fork_server(monkeypatch: pytest.MonkeyPatch):
    monkeypatch.setenv("CANARY", "made-up")
    with cofferdam.Broker(tools=[look_around]) as broker, broker.session() as session:
        seen = session.call(look_around)
    status = seen["status"]
    assert {int(status[key], 16) for key in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    for kind, namespace in seen["namespaces"].items():
        assert namespace != os.readlink(f"/proc/self/ns/{kind}")
    assert len(seen["processes"]) <= 2
    # The standard three, its link to its worker, and the listing's own.
    assert len(seen["descriptors"]) == 5
    assert "CANARY" not in seen["environment"]


@pytest.mark.parametrize("how, told", [("crash", "SIGABRT"), ("exit", "SystemExit"), ("grow", "memory")])
def test_a_worker_that_fails_says_how_and_the_next_call_works(how: str, told: str):
    with cofferdam.Broker(tools=[misbehave]) as broker, broker.session() as session:
        with pytest.raises(cofferdam.ToolError, match=told):
            session.call(misbehave, how)
        assert session.call(misbehave, "well") is None


def test_a_worker_that_takes_too_long_says_so_and_the_next_call_works():
    with cofferdam.Broker(tools=[wait]) as broker, broker.session() as session:
        with pytest.raises(cofferdam.ToolError, match="time"):
            session.call(wait, 600)
        assert session.call(wait, 0) is None


async def test_many_calls_overlap_and_each_gets_its_own_result():
    async with cofferdam.Broker(tools=[remember]) as broker, broker.session() as session:
        seen = await asyncio.gather(*(session.call(remember, str(number)) for number in range(60)))
    assert [each["memory"] for each in seen] == [[str(number)] for number in range(60)]


def test_threads_share_a_broker():
    def converse(word: str) -> list[str]:
        with broker.session(word) as session:
            return session.call(remember, word)["memory"]

    with cofferdam.Broker(tools=[remember]) as broker, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(converse, "abcdefgh")) == [[word] for word in "abcdefgh"]


def test_a_script_with_no_main_guard_runs_its_session_once():
    ran = run_program("""
import cofferdam
@cofferdam.tool(effect="reads")
def double(n: int) -> int: return 2 * n
with cofferdam.Broker(tools=[double]).session() as session:
    print(session.call(double, 21))
""")
    assert (ran.stdout, ran.stderr) == ("42\n", "")


def test_a_module_that_cannot_be_imported_in_its_worker_is_explained():
    ran = run_program("""
import cofferdam, os
HOME = os.environ["XDG_STATE_HOME"]
@cofferdam.tool(effect="reads")
def one() -> int: return 1
with cofferdam.Broker(tools=[one]).session() as session:
    session.call(one)
""")
    assert "cannot import" in ran.stderr and "KeyError: 'XDG_STATE_HOME'" in ran.stderr


def test_code_that_a_role_can_write_is_refused(project: Path):
    program = """
import cofferdam
@cofferdam.tool(effect="reads", write=["%s"])
def one() -> int: return 1
with cofferdam.Broker(tools=[one]).session() as session:
    print(session.call(one))
"""
    (project / "data").mkdir()
    assert "a role can write its code" in run_program(program % ".").stderr
    assert run_program(program % "data").stdout == "1\n"


def test_what_an_import_keeps_open_is_not_shared_between_calls():
    for shared in ("tempfile.TemporaryFile(buffering=0)", "mmap.mmap(-1, 1)"):
        ran = run_program(f"""
import cofferdam, mmap, tempfile
SHARED = {shared}
SHARED.write(b"0")
@cofferdam.tool(effect="reads")
def swap(word: str) -> str:
    SHARED.seek(0)
    last = SHARED.read(1).decode()
    SHARED.seek(0)
    SHARED.write(word.encode())
    return last
with cofferdam.Broker(tools=[swap]).session() as session:
    print(*(session.call(swap, word) for word in "abc"))
""")
        assert ran.stdout == "0 0 0\n"
        assert "each call imports afresh" in ran.stderr


@pytest.mark.parametrize("key, code, origin", [("write", [], "installed"), ("read", ["colorsys"], "planted")])
def test_a_granted_directory_is_imported_only_if_it_is_listed_as_code(key: str, code: list[str], origin: str):
    Path("colorsys").mkdir()
    Path("colorsys/__init__.py").write_text("ORIGIN = 'planted'")
    ran = run_program(f"""
import cofferdam
@cofferdam.tool(effect="reads", {key}=["colorsys"])
def which() -> str:
    import colorsys
    return getattr(colorsys, "ORIGIN", "installed")
with cofferdam.Broker(tools=[which], code={code}).session() as session:
    print(session.call(which))
""")
    assert ran.stdout == f"{origin}\n"


def test_trusted_fields_that_are_ignored_are_warned_of():
    Path("data").mkdir()
    program = """
import cofferdam
@cofferdam.tool(effect="reads", write=["data"], trusted_fields=["id"])
def touch() -> dict: return {"id": 1}
with cofferdam.Broker(tools=[touch]).session(request=%s) as session:
    session.call(touch)
"""
    warning = 'the trusted_fields of role "touch" are ignored'
    assert warning not in run_program(program.replace("write=", "read=") % "''").stderr
    run_program(program % "cofferdam.Untrusted('')")
    assert warning in run_program(program % "''").stderr


def test_a_destination_must_be_an_argument():
    with pytest.raises(TypeError, match="too"):
        cofferdam.tool(destinations=["too"])(lambda to: None)
    cofferdam.tool(destinations=["to.address", "."])(lambda to: None)
