"""One conversation: its calls, its label and its sealed values."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from ._connection import Connection
from ._errors import Denial, ToolError, to_denial
from ._review import Reviewer, decide
from ._tool import Tool

if TYPE_CHECKING:
    from pydantic import TypeAdapter

    from . import _protocol as wire

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


@dataclass(frozen=True)
class Label:
    """What a session has read. No part of it is ever lost."""

    untrusted: bool
    private: bool
    confidential: bool


@dataclass(frozen=True)
class Event:
    """Something that was audited in a session. A stranger may have chosen any text in it."""

    kind: str
    """`allowed`, `denied`, `held`, `reviewed`, `tainted`, `intended`, `reached` or `warned`. More may come."""
    role: str
    text: str
    """The action, or else what the event is about."""
    detail: str | None
    denial: Denial | None


@dataclass(frozen=True)
class ToolInfo:
    """A tool, as a model is told of it."""

    name: str
    description: str
    parameters: dict[str, Any]
    """The JSON Schema of its arguments."""


class Sealed(Generic[R]):
    """A result that stays with the broker. Put it in another call's arguments, and that tool gets the content."""

    def __init__(self, session: Session, handle: int, kind: TypeAdapter[R]) -> None:
        self._session, self._handle, self._kind = session, handle, kind

    def __repr__(self) -> str:
        return f"<cofferdam.Sealed {self._handle}>"

    def __bool__(self) -> bool:
        raise TypeError("a sealed value has not been read; use session.open or session.choose")


class Session:
    """A conversation under the flow rules. `Broker.session` opens one."""

    def __init__(
        self, connection: Connection, opened: wire.Opened, reviewer: Reviewer | None, blocks: bool, confined: bool
    ) -> None:
        self._connection, self._number, self._blocks = connection, opened["session"], blocks
        self._reviewer = reviewer
        self.confined = confined
        """This program runs under `cofferdam run`, so it answers no review."""
        self.history: Any = opened["history"]
        """What was last given to `store_history` under this session's name, or None."""

    @classmethod
    async def _open(
        cls, connection: Connection, opening: wire.Open, reviewer: Reviewer | None, blocks: bool
    ) -> Session:
        started: wire.Started = await connection.started(blocks)
        return cls(connection, await connection.ask("open", opening, blocks), reviewer, blocks, started["confined"])

    def _close(self) -> None:
        self._connection.tell("close", {"session": self._number})

    def _twin(self, blocks: bool) -> Session:
        """The same session, for a caller that does or does not block."""
        opened: wire.Opened = {"session": self._number, "history": self.history}
        return Session(self._connection, opened, self._reviewer, blocks, self.confined)

    async def call(self, tool: Tool[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls `tool`, and takes on the label of its result. Raises `Denied` or `ToolError`."""
        returned = await self._call(tool.name, tool._bind(*args, **kwargs), False, self._reviewer)
        return _typed(tool._result, returned)

    async def call_sealed(self, tool: Tool[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Sealed[R]:
        """The same, but leaves the result with the broker. Even whether the tool has failed is sealed."""
        returned = await self._call(tool.name, tool._bind(*args, **kwargs), True, self._reviewer)
        return self._sealed(returned, tool._result)

    async def call_by_name(self, name: str, arguments: Mapping[str, Any]) -> Any:
        """Calls any of `tools()`, such as a built-in one or an MCP server's, and returns its result as JSON has it."""
        return (await self._call(name, arguments, False, self._reviewer))["value"]

    async def check(self, name: str, arguments: Mapping[str, Any]) -> str | None:
        """Why that call would be held, or None if it would go ahead. It is not made."""
        params: wire.Check = {"session": self._number, "tool": name, "arguments": self._as_json(arguments, [])}
        checked: wire.Checked = await self._ask("check", params)
        return checked.get("reason")

    async def tools(self) -> list[ToolInfo]:
        """Every tool that it may call."""
        listed: wire.Tools = await self._ask("tools")
        return [ToolInfo(each["name"], each["description"], each["parameters"]) for each in listed["tools"]]

    async def open(self, sealed: Sealed[R]) -> R:
        """Reads a sealed value, or raises its tool's error. The session takes on its label."""
        return _typed(sealed._kind, await self._use("open_sealed", sealed))

    async def open_trusted(self, sealed: Sealed[R]) -> R:
        """The same, only if no stranger could have written it. Otherwise it raises `Denied`."""
        return _typed(sealed._kind, await self._use("open_trusted", sealed))

    async def show(self, sealed: Sealed[Any]) -> None:
        """Has Cofferdam print it on standard error."""
        await self._use("show_sealed", sealed)

    async def release(self, sealed: Sealed[Any]) -> None:
        """Lets the broker forget it. A session can have 1,024 at once."""
        await self._use("release_sealed", sealed)

    async def choose(self, sealed: Sealed[Any], question: str, answer: type[T]) -> T:
        """Has a reader pick a `bool`, or one value of an enum. The session stays trusted."""
        kind = _adapter(answer)
        return _typed(kind, await self._use("extract", sealed, question=question, answer=kind.json_schema(), choose=True))

    async def extract(self, sealed: Sealed[Any], question: str, answer: type[T]) -> Sealed[T]:
        """Has a reader answer with a value of that type, which is sealed in its turn."""
        kind = _adapter(answer)
        return self._sealed(await self._use("extract", sealed, question=question, answer=kind.json_schema()), kind)

    async def label(self) -> Label:
        return _to_label(await self._ask("label"))

    async def note_read(
        self, source: str, *, untrusted: bool = True, private: bool = False, confidential: bool = False
    ) -> Label:
        """Says that the model is given text that came through none of this session's tools."""
        label: wire.Label = {"untrusted": untrusted, "private": private, "confidential": confidential}
        return _to_label(await self._ask("note_read", {"source": source, "label": label}))

    async def events(self, *, wait: bool = False) -> list[Event]:
        """Those since it was last asked. With `wait`, it returns once there is one, or the session has closed."""
        listed: wire.Events = await self._ask("events", {"wait": wait})
        return [_to_event(each) for each in listed["events"]]

    async def store_history(self, history: Any) -> None:
        """Stores any JSON value beside the session's labels."""
        await self._ask("store_history", {"history": history})
        self.history = history

    async def _ask(self, method: str, params: Mapping[str, Any] | None = None) -> Any:
        return await self._connection.ask(method, {"session": self._number, **(params or {})}, self._blocks)

    async def _call(
        self, name: str, arguments: Mapping[str, Any], sealed: bool, reviewer: Reviewer | None
    ) -> wire.Returned:
        async def on_review(held: wire.Review) -> None:
            assert reviewer
            self._connection.tell("answer", await decide(reviewer, held))

        handles: list[int] = []
        params: wire.Call = {
            "session": self._number,
            "tool": name,
            "arguments": self._as_json(arguments, handles),
            "handles": handles,
            "sealed": sealed,
            "reviews": reviewer is not None,
        }
        returned: wire.Returned = await self._connection.ask("call", params, self._blocks, on_review, ToolError)
        return returned

    async def _use(self, method: str, sealed: Sealed[Any], **more: Any) -> wire.Returned:
        params = {"session": self._number, "handle": self._handle_of(sealed), **more}
        returned: wire.Returned = await self._connection.ask(method, params, self._blocks, None, ToolError)
        return returned

    def _sealed(self, returned: wire.Returned, kind: TypeAdapter[T]) -> Sealed[T]:
        handle = returned.get("handle")
        assert handle is not None
        return Sealed(self, handle, kind)

    def _handle_of(self, sealed: Sealed[Any]) -> int:
        if (sealed._session._connection, sealed._session._number) != (self._connection, self._number):
            raise ValueError("that sealed value belongs to another session")
        return sealed._handle

    def _as_json(self, arguments: Mapping[str, Any], handles: list[int]) -> dict[str, Any]:
        """Adds the handle of each sealed value to `handles`."""
        from pydantic_core import to_jsonable_python

        def other(value: object) -> object:
            if not isinstance(value, Sealed):
                raise TypeError(f"a {type(value).__name__} cannot be sent to a tool as JSON")
            handles.append(self._handle_of(value))
            return {"$sealed": handles[-1]}

        plain: dict[str, Any] = to_jsonable_python(dict(arguments), fallback=other)
        return plain


def _adapter(kind: type[T]) -> TypeAdapter[T]:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _typed(kind: TypeAdapter[T], returned: wire.Returned) -> T:
    from pydantic import ValidationError

    try:
        return kind.validate_json(json.dumps(returned["value"]))
    except ValidationError as error:
        raise ToolError(f"the tool returned something else: {error}") from None


def _to_label(label: wire.Label) -> Label:
    return Label(label["untrusted"], label["private"], label["confidential"])


def _to_event(event: wire.Event) -> Event:
    denial = event.get("denial")
    return Event(event["kind"], event["role"], event["text"], event.get("detail"), to_denial(denial) if denial else None)
