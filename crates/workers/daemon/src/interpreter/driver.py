"""Runs each request in this one process, as a notebook would. language.rs describes the descriptors."""

# It handles whatever a user's code makes, which has no better type than Any.
# ruff: noqa: ANN401

from __future__ import annotations

import ast
import base64
import builtins
import functools
import importlib.util
import io
import json
import linecache
import os
import re
import signal
import subprocess
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any

REQUESTS = open(3, "rb", buffering=0)
REPLIES = open(4, "w", encoding="ascii")
COROUTINE = 0x80
# A media type, its field in a result, and the method by which an object offers it.
FORMATS = [
    ("text/plain", "text", "__repr__"),
    ("text/html", "html", "_repr_html_"),
    ("text/markdown", "markdown", "_repr_markdown_"),
    ("text/latex", "latex", "_repr_latex_"),
    ("image/svg+xml", "svg", "_repr_svg_"),
    ("image/png", "png", "_repr_png_"),
    ("image/jpeg", "jpeg", "_repr_jpeg_"),
    ("application/pdf", "pdf", "_repr_pdf_"),
    ("application/json", "json", "_repr_json_"),
    ("application/javascript", "javascript", "_repr_javascript_"),
]
USERS = types.ModuleType("__main__")
# Python would clear this module once it is no longer the main one.
DRIVER = sys.modules["__main__"]


def flush() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            stream.flush()


def reply(line: str) -> None:
    flush()
    # An interrupt must not cut a line in two.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    REPLIES.write(line + "\n")
    REPLIES.flush()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def offered(value: Any, method: str) -> Any:
    """What `value` makes of itself by that method, if it has it and that works."""
    try:
        made = getattr(value, method)() if hasattr(type(value), method) else None
    except Exception:
        return None
    return made[0] if isinstance(made, tuple) else made


def as_json(value: Any, default: Callable[[Any], Any] | None = None) -> Any:
    try:
        return json.loads(json.dumps(value, default=default), parse_constant=lambda _: None)
    except (TypeError, ValueError, RecursionError):
        return None


def is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def show(value: Any, is_main: bool = False) -> None:
    bundle = offered(value, "_repr_mimebundle_") or {}
    result = {field: bundle.get(kind) or offered(value, method) for kind, field, method in FORMATS}
    if isinstance(value, str):
        result["text"] = value
    if is_a(value, "matplotlib.figure", "Figure"):
        picture = io.BytesIO()
        value.savefig(picture, format="png", bbox_inches="tight")
        result["png"] = picture.getvalue()
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(value)
    elif is_a(value, "pandas", "DataFrame"):
        result["data"] = as_json({str(name): column for name, column in value.to_dict("list").items()}, str)
    elif isinstance(value, (list, dict)):
        result["json"] = as_json(value)
    send_result(result, is_main)


def send_result(result: dict[str, Any], is_main: bool) -> None:
    def as_text(value: Any) -> str:
        return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)

    fields = {field: as_json(value, as_text) for field, value in result.items() if value is not None}
    reply(json.dumps({"type": "result", "is_main_result": is_main, **fields}))


def display(*values: Any, raw: bool = False, **_: Any) -> None:
    for value in values:
        if raw:
            send_result({field: value.get(media_type) for media_type, field, _ in FORMATS}, False)
        else:
            show(value)


def stand_in_for_ipython() -> None:
    """Where IPython is not installed, gives code the part of it that notebooks use."""

    def shown_as(method: str) -> type:
        def keep(self: Any, data: Any = None, filename: str | None = None, **_: Any) -> None:
            is_path = method == "_repr_png_" and isinstance(data, str)
            self.data = open(filename or data, "rb").read() if filename or is_path else data

        return type("Display", (), {"__init__": keep, method: lambda self: self.data})

    package, module = types.ModuleType("IPython"), types.ModuleType("IPython.display")
    kinds = dict(HTML="html", Markdown="markdown", Latex="latex", SVG="svg", JSON="json", Image="png")
    vars(module).update({name: shown_as(f"_repr_{kind}_") for name, kind in kinds.items()}, display=display)
    vars(package).update(display=module, version_info=(0, 0), get_ipython=lambda: None)
    sys.modules.update({"IPython": package, "IPython.display": module})


def patch_pictures(module: Any) -> None:
    save = module.Image.save

    def save_and_show(self: Any, place: Any, *arguments: Any, **options: Any) -> None:
        save(self, place, *arguments, **options)
        if isinstance(place, (str, os.PathLike)) and sys._getframe(1).f_globals is USERS.__dict__:
            show(self)

    module.Image.save = save_and_show
    module.Image.show = lambda self, *_, **__: show(self)


def show_figures(*_: Any, **__: Any) -> None:
    pyplot = sys.modules.get("matplotlib.pyplot")
    for number in pyplot.get_fignums() if pyplot else []:
        show(sys.modules["matplotlib.pyplot"].figure(number))


class Patcher:
    """As each of these modules is imported, has what would open a window send a result instead."""

    PATCHES: dict[str, Callable[[Any], None]] = {
        "matplotlib.pyplot": lambda module: setattr(module, "show", show_figures),
        "matplotlib.figure": lambda module: setattr(module.Figure, "show", lambda self, *_, **__: show(self)),
        "PIL.Image": patch_pictures,
        "IPython.display": lambda module: setattr(module, "display", display),
    }

    def find_spec(self, name: str, *_: Any) -> Any:
        patch = self.PATCHES.pop(name, None)
        if patch is None:
            return None
        spec: Any = importlib.util.find_spec(name)
        self.PATCHES[name] = patch
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                patch(module)

            spec.loader.exec_module = execute_and_patch
        return spec


def shell(command: str) -> None:
    flush()
    subprocess.run(["bash", "-c", command], check=False)
    find_new_packages()


def find_new_packages() -> None:
    importlib.invalidate_caches()
    site = sys.modules.get("site")
    if site and site.ENABLE_USER_SITE and site.USER_SITE not in sys.path and os.path.isdir(site.USER_SITE):
        # Before the system's own, where it would have been had it existed at the start.
        system = [index for index, path in enumerate(sys.path) if path.endswith("-packages")]
        sys.path.insert(min(system, default=len(sys.path)), site.USER_SITE)


def without_magic(code: str) -> str:
    """Python for the commonest of a notebook's own commands."""
    cell = re.match(r"\s*%%(?:bash|sh)\n(.*)", code, re.DOTALL)
    if cell:
        return f"__shell__({cell[1]!r})"
    code = re.sub(r"(?m)^([ \t]*)%pip\b", lambda line: f"{line[1]}!{sys.executable} -m pip", code)
    code = re.sub(r"(?m)^([ \t]*)%(?:matplotlib|config)\b.*", r"\1pass", code)
    code = re.sub(r"(?m)^([ \t]*)%cd +(.*)", lambda cd: f"{cd[1]}__import__('os').chdir({cd[2]!r})", code)
    other = re.search(r"(?m)^[ \t]*(%%?[a-z]\w*)", code)
    if other:
        raise SyntaxError(f"{other[1]} is not supported: this is Python with a few of IPython's commands")
    return re.sub(r"(?m)^([ \t]*)!(.*)", lambda line: f"{line[1]}__shell__({line[2]!r})", code)


@functools.lru_cache(maxsize=None)  # noqa: UP033 (an image may have Python 3.8)
def event_loop() -> Any:
    import asyncio

    return asyncio.new_event_loop()


def evaluate(tree: Any, name: str, mode: str) -> Any:
    compiled = compile(tree, name, mode, flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    value = eval(compiled, USERS.__dict__)
    return event_loop().run_until_complete(value) if compiled.co_flags & COROUTINE else value


def run(code: str, name: str) -> None:
    indent = re.match(r"(?:[ \t]*\r?\n)*([ \t]*)", code)
    code = re.sub(f"(?m)^{indent[1]}", "", code) if indent else code
    if "IPython" in code and "IPython" not in sys.modules and not importlib.util.find_spec("IPython"):
        stand_in_for_ipython()
    try:
        tree = ast.parse(code, name)
    except SyntaxError:
        tree = None
    tree = tree or ast.parse(without_magic(code), name)
    linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
    last = tree.body[-1] if tree.body else None
    if not isinstance(last, ast.Expr) or code.rstrip().endswith(";"):
        evaluate(tree, name, "exec")
        return
    tree.body.pop()
    evaluate(tree, name, "exec")
    value = evaluate(ast.Expression(last.value), name, "eval")
    if value is not None:
        USERS.__dict__["_"] = value
        show(value, is_main=True)


def report(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and not frames.tb_frame.f_code.co_filename.startswith("<cell"):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    reply(json.dumps({"type": "error", "name": type(error).__name__, "value": str(error), "traceback": text}))


def requests() -> Iterator[Any]:
    received = bytearray()
    for piece in iter(lambda: REQUESTS.read(1 << 16), b""):
        received += piece
        if piece.endswith(b"\0"):
            yield json.loads(received[:-1])
            received.clear()


def main() -> None:
    for descriptor in (REQUESTS, REPLIES):
        os.set_inheritable(descriptor.fileno(), False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    sys.meta_path.insert(0, Patcher())
    sys.modules["__main__"], own_id = USERS, os.getpid()
    vars(builtins).update(display=display, __shell__=shell)
    for count, request in enumerate(requests(), 1):
        earlier = {name: os.environ.get(name) for name in request["variables"]}
        os.environ.update(request["variables"])
        find_new_packages()
        try:
            try:
                signal.signal(signal.SIGINT, signal.default_int_handler)
                run(request["code"], f"<cell {count}>")
                show_figures()
            finally:
                signal.signal(signal.SIGINT, lambda *_: None)
                if os.getpid() != own_id:
                    flush()
                    os._exit(0)
        except BaseException as error:
            report(error)
        for name, value in earlier.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        reply("")


main()
