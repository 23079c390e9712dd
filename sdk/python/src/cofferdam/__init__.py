"""Sandboxes, confined tools and flow rules for AI agents.

This package is a client of the `cofferdam` executable. It enforces nothing itself.
"""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from ._broker import Broker, SessionOpener, Untrusted, allow
from ._errors import CofferdamError, Denial, Denied, FileDenied, ToolError
from ._review import Deny, Review, Reviewer
from ._role import Role
from ._sandbox import AsyncProcess, AsyncSandbox, Chunk, FileInfo, Result
from ._session import Event, Label, Sealed, Session, ToolInfo
from ._sync import Process, Sandbox, SyncSession
from ._tool import Tool, tool

if TYPE_CHECKING:
    from . import deepagents as deepagents
    from . import inspect_ai as inspect_ai
    from . import langchain as langchain
    from . import openai_agents as openai_agents
    from . import pydantic_ai as pydantic_ai

__all__ = [
    "AsyncProcess",
    "AsyncSandbox",
    "Broker",
    "Chunk",
    "CofferdamError",
    "Denial",
    "Denied",
    "Deny",
    "Event",
    "FileDenied",
    "FileInfo",
    "Label",
    "Process",
    "Result",
    "Review",
    "Reviewer",
    "Role",
    "Sandbox",
    "Sealed",
    "Session",
    "SessionOpener",
    "SyncSession",
    "Tool",
    "ToolError",
    "ToolInfo",
    "Untrusted",
    "allow",
    "tool",
]


def __getattr__(name: str) -> ModuleType:
    """Each adapter imports its framework, so it is imported only when it is used."""
    if name in ("deepagents", "inspect_ai", "langchain", "openai_agents", "pydantic_ai"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
