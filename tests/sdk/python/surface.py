"""Records which of the SDK's public methods have run. The interpreter reports them, so nothing is patched."""

import importlib
import inspect
import sys
from collections.abc import Iterator
from types import CodeType

import e2b
import e2b_code_interpreter

# Their classes are not exported, but a sandbox or a template hands them out.
HANDED_OUT = {
    "e2b.sandbox.filesystem.filesystem": ["FileStreamReader", "AsyncFileStreamReader"],
    "e2b.template.main": ["TemplateBuilder"],
    **{
        f"e2b.sandbox_{kind}.{module}": [name]
        for kind in ["sync", "async"]
        for module, name in [
            ("commands.command", "Commands"),
            ("commands.pty", "Pty"),
            ("filesystem.filesystem", "Filesystem"),
            ("git", "Git"),
        ]
    },
}
# An HTTP client that a tool has generated, on which the other classes are built.
GENERATED = "e2b.api.client."
TOOL = sys.monitoring.COVERAGE_ID

methods: dict[CodeType, str] = {}
called: set[CodeType] = set()


def public_classes() -> Iterator[type]:
    for package in (e2b, e2b_code_interpreter):
        yield from (value for _, value in inspect.getmembers(package, inspect.isclass))
    for module, names in HANDED_OUT.items():
        yield from (getattr(importlib.import_module(module), name) for name in names)


def functions_of(owner: type, member: object) -> list[object]:
    """A method may have two bodies: one for a call on an object, and one for a call on its class."""
    if hasattr(member, "class_method_name"):
        return [member.method, getattr(owner, member.class_method_name)]
    if hasattr(member, "_static_fn"):
        return [member._static_fn, member._instance_fn]
    return [member.fget if isinstance(member, property) else member]


def record() -> None:
    sys.monitoring.use_tool_id(TOOL, "surface")
    sys.monitoring.register_callback(TOOL, sys.monitoring.events.PY_START, lambda code, _: called.add(code))
    for owner in public_classes():
        for name in (name for name in dir(owner) if not name.startswith("_")):
            for function in functions_of(owner, inspect.getattr_static(owner, name, None)):
                function = inspect.unwrap(getattr(function, "__func__", function))
                module = function.__module__ if inspect.isfunction(function) else ""
                if module.startswith("e2b") and not module.startswith(GENERATED):
                    methods[function.__code__] = f"{module}.{function.__qualname__}"
                    sys.monitoring.set_local_events(TOOL, function.__code__, sys.monitoring.events.PY_START)
