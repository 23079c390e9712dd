"""Tools: ordinary functions, each with its role beside it."""

from __future__ import annotations

import asyncio
import functools
import inspect
import json
import typing
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, overload

from ._connection import worker_hooks
from ._role import Role

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from typing_extensions import Unpack

P = ParamSpec("P")
R = TypeVar("R")


class InvalidArguments(Exception):
    # The worker passes its text on as it is, and logs no traceback.
    is_for_the_caller = True


class Tool(Generic[P, R]):
    """A function that runs in a fresh worker for each call. A `Session` calls it."""

    def __init__(self, function: Callable[P, Any], name: str, role: Role) -> None:
        self.function = function
        """The bare function. Calling that runs it here, with no confinement."""
        self.name = name
        self.role = role
        self._signature = inspect.signature(function)
        for parameter in self._signature.parameters.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"the flow rules judge arguments by name, so {name} cannot take {parameter}")
        for destination in role.get("destinations", ()):
            if destination.partition(".")[0] not in ("", "*", *self._signature.parameters):
                raise TypeError(f"{name} has no argument for its destination {destination!r}")
        if hooks := worker_hooks():
            hooks.tools[name] = (self._describe, self._run)

    def __repr__(self) -> str:
        return f"<cofferdam.Tool {self.name}>"

    def _bind(self, *args: P.args, **kwargs: P.kwargs) -> dict[str, Any]:
        return dict(self._signature.bind(*args, **kwargs).arguments)

    @functools.cached_property
    def _result(self) -> TypeAdapter[R]:
        from pydantic import TypeAdapter

        return TypeAdapter(typing.get_type_hints(self.function, include_extras=True).get("return", Any))

    @functools.cached_property
    def _arguments(self) -> TypeAdapter[Any]:
        """Given a function, pydantic calls it. So it gets one that only returns its arguments."""
        from pydantic import TypeAdapter

        @functools.wraps(self.function)
        def collect(**arguments: Any) -> dict[str, Any]:
            return arguments

        return TypeAdapter(typing.cast(Any, collect))

    def _describe(self) -> dict[str, Any]:
        description = inspect.getdoc(self.function) or ""
        return {"description": description, "inputSchema": self._arguments.json_schema()}

    def _run(self, arguments: Any) -> Any:
        from pydantic import ValidationError
        from pydantic_core import to_jsonable_python

        if not isinstance(arguments, dict):
            raise InvalidArguments("the arguments are not valid: they must be an object")
        try:
            checked = self._arguments.validate_json(json.dumps(arguments))
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise InvalidArguments(f"the arguments are not valid: {'; '.join(problems)}") from None
        function: Callable[..., Any] = self.function
        result = function(**checked)
        return to_jsonable_python(asyncio.run(result) if inspect.iscoroutine(result) else result)


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Tool[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Tool[P, R]: ...


@overload
def tool(function: Callable[P, Coroutine[Any, Any, R]], /) -> Tool[P, R]: ...
@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(*, name: str | None = None, **role: Unpack[Role]) -> _Decorator: ...
def tool(function: Any = None, /, *, name: str | None = None, **role: Unpack[Role]) -> Any:
    """Makes a function a tool. The keywords are its role, and its docstring is what a model is told."""

    def decorate(function: Callable[..., Any]) -> Tool[..., Any]:
        return Tool(function, name or function.__name__, role)

    return decorate(function) if function else decorate
