"""Each test has a project, a home and a state directory of its own."""

import json
from collections.abc import Iterator
from pathlib import Path

import pytest
from desk import get_ticket, send_mail
from mocks import ScriptedModel, Server

import cofferdam

KEY = "made-up-key-of-the-crm"


class Crm(Server):
    def recipients(self) -> list[str]:
        return [json.loads(request.body)["to"] for request in self.requests]


@pytest.fixture(autouse=True)
def project(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    (tmp_path / "home").mkdir()
    (tmp_path / "project").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def model() -> Iterator[ScriptedModel]:
    model = ScriptedModel()
    yield model
    model.close()


@pytest.fixture
def crm(project: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Crm]:
    """The server that `send_mail` posts to. `desk.toml` grants it, and has its key."""
    crm = Crm()
    monkeypatch.setenv("CRM_KEY", KEY)
    (project / "desk.toml").write_text(f"""
        version = 1
        secrets.crm = {{ from = {{ env = "CRM_KEY" }}, origin = "{crm.url}" }}
        roles.send_mail = {{ net = ["POST {crm.url}/mail"], env = ["CRM={crm.url}"] }}
    """)
    yield crm
    crm.close()


@pytest.fixture
def desk(crm: Crm) -> Iterator[cofferdam.Broker]:
    with cofferdam.Broker("desk.toml", tools=[get_ticket, send_mail]) as broker:
        yield broker
