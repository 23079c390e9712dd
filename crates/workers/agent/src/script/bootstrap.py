"""Runs one Python tool inside its worker. The executable holds this text, and gives it to the interpreter.

It imports the tool's module. Then it serves calls on descriptor 3, or, as a fork server, forks a child
into each worker that asks there. A fork server is never given a call.
"""

import ctypes
import faulthandler
import gc
import importlib
import importlib.machinery
import importlib.util
import json
import os
import select
import socket
import stat
import sys
import traceback
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

LINK = 3
MAX_REQUEST_BYTES = 1 << 20
MAX_DESCRIPTORS = 32
SYS_PIDFD_OPEN = 434
SYS_LANDLOCK_RESTRICT_SELF = 446
PR_CAPBSET_DROP = 24
CAPABILITY_VERSION_3 = 0x20080522

Describe = Callable[[], Any]
Call = Callable[[Any], Any]
# A tool's two functions, or why it could not be loaded.
Loaded = tuple[Describe, Call] | str

libc = ctypes.CDLL(None, use_errno=True)


class Imported(BaseException):
    """The module has gone on to open a session, so its tools are all defined."""


def stop() -> NoReturn:
    raise Imported


class CodeFinder:
    """Replaces Python's own finder, since the search path may lead to a directory that a role can write."""

    def __init__(self, code: list[str]) -> None:
        self._own_path = list(sys.path)
        self._installed = tuple(os.path.join(each, "") for each in (sys.prefix, sys.base_prefix, *sys.path))
        self._code = tuple(os.path.join(os.path.realpath(each), "") for each in code)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if not (spec and spec.origin) or os.path.abspath(spec.origin).startswith(self._installed):
            return spec
        if os.path.join(os.path.realpath(spec.origin), "").startswith(self._code):
            return spec
        return None if path else importlib.machinery.PathFinder.find_spec(name, self._own_path, target)

    def __getattr__(self, name: str) -> object:
        return getattr(importlib.machinery.PathFinder, name)


def load(config: dict[str, Any]) -> Loaded:
    tools: dict[str, tuple[Describe, Call]] = {}
    # The SDK looks for this module.
    hooks = sys.modules["_cofferdam_worker"] = types.ModuleType("_cofferdam_worker")
    vars(hooks).update(tools=tools, stop=stop)
    file, name = config["file"], config["name"]
    module = config["module"] or os.path.splitext(os.path.basename(file))[0]
    sys.argv = [file]
    sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = CodeFinder(config["code"])
    sys.path[:0] = config["search_path"] or [os.path.dirname(file)]
    try:
        if config["module"]:
            importlib.import_module(module)
        else:
            run_file(file, module)
    except BaseException as error:
        if not (isinstance(error, Imported) or is_group_with(error, Imported)):
            traceback.print_exc()
            return (
                f"cannot import {file} in its worker: {in_words(error)}\n"
                '  keep what only the agent needs under `if __name__ == "__main__":`'
            )
    if name not in tools:
        return f"{file} defines no tool {name!r} when it is imported"
    try:
        # That builds its validator, which no call then has to.
        tools[name][0]()
    except Exception as error:
        return f"cannot describe the arguments of {name}: {report(error)}"
    return tools[name]


def run_file(file: str, name: str) -> None:
    # A script need not end in `.py`.
    loader = importlib.machinery.SourceFileLoader(name, file)
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    loader.exec_module(module)


def is_group_with(error: BaseException, kind: type[BaseException]) -> bool:
    return any(isinstance(each, kind) for each in getattr(error, "exceptions", ()))


def in_words(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def serve(tool: Loaded, link: int) -> NoReturn:
    os.set_inheritable(link, False)
    with socket.socket(fileno=link).makefile("rwb") as stream:

        def send(line: bytes) -> None:
            sys.stdout.flush()
            stream.write(line + b"\n")
            stream.flush()

        if isinstance(tool, str):
            send(json.dumps({"error": tool}).encode())
            os._exit(0)
        describe, call = tool
        send(b'{"result":null}')
        for line in stream:
            try:
                request = json.loads(line)
                result = call(request["arguments"]) if "arguments" in request else describe()
                send(json.dumps({"result": result}, allow_nan=False).encode())
            except (Exception, SystemExit) as error:
                send(json.dumps({"error": report(error)}).encode())
    os._exit(0)


def report(error: BaseException) -> str:
    """What the caller is told. Only a failure that the SDK has not put in words is logged too."""
    if getattr(error, "is_for_the_caller", False):
        return str(error)
    traceback.print_exc()
    return in_words(error)


def check(result: int, step: str) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), f"cannot {step}: {os.strerror(ctypes.get_errno())}")


def join(request: dict[str, Any], landlock: int, namespaces: list[int], cgroups: list[int]) -> None:
    """Leaves this process with exactly what its worker's process 1 has. It has the seccomp filter already."""
    for cgroup in cgroups:
        os.write(cgroup, b"0")
    os.setsid()
    for namespace in namespaces:
        check(libc.setns(namespace, 0), "join the worker")
    # Joining a user namespace has filled the bounding set. The loop ends at the first unknown capability.
    for capability in range(64):
        if libc.prctl(PR_CAPBSET_DROP, ctypes.c_ulong(capability)) != 0:
            break
    header, none = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    check(libc.capset(header, none), "drop capabilities")
    arguments = map(ctypes.c_long, (SYS_LANDLOCK_RESTRICT_SELF, landlock, 0))
    check(libc.syscall(*arguments), "apply Landlock")
    os.chdir(request["directory"])
    for name, value in request["environment"]:
        os.environ.setdefault(name, value)


def shared_state() -> str | None:
    """Something that the import has left open, and that forked calls would have in common."""
    for name in os.listdir("/proc/self/fd"):
        path = f"/proc/self/fd/{name}"
        if int(name) > LINK and os.path.exists(path) and not stat.S_ISCHR(os.stat(path).st_mode):
            return os.readlink(path)
    with open("/proc/self/maps", "rb") as maps:
        is_shared = any(line.split()[1] in (b"rw-s", b"rwxs") for line in maps)
    return "shared memory" if is_shared else None


def start_afresh(config: dict[str, Any], link: int) -> NoReturn:
    os.dup2(link, LINK)
    os.set_inheritable(LINK, True)
    os.closerange(LINK + 1, os.sysconf("SC_OPEN_MAX"))
    os.execv(sys.executable, [*sys.orig_argv[:-1], json.dumps({**config, "is_fork_server": False})])


def become_worker(
    work: Callable[[int], NoReturn], request: bytes, descriptors: list[int], others: list[int]
) -> NoReturn:
    try:
        link, output, _status, landlock, _pids, *rest = descriptors
        for stream in (1, 2):
            os.dup2(output, stream)
        details = json.loads(request)
        count = details["namespaces"] - 1
        join(details, landlock, rest[:count], rest[count:])
        for descriptor in descriptors[1:] + others:
            os.close(descriptor)
        work(link)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def be_fork_server(work: Callable[[int], NoReturn]) -> None:
    """`work` is given each child's link to its worker."""
    requests = socket.socket(fileno=LINK)
    own_pids = os.open("/proc/self/ns/pid", os.O_RDONLY)
    # By the pidfd of each child: its id, and where its worker waits to hear how it ended.
    children: dict[int, tuple[int, int]] = {}
    ready = select.poll()
    ready.register(LINK, select.POLLIN)
    # Or each child's first collection would copy every page that has an object on it.
    gc.freeze()
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    while True:
        source, _ = ready.poll()[0]
        if source != LINK:
            ready.unregister(source)
            tell_exit(*children.pop(source))
            os.close(source)
            continue
        request, descriptors, _, _ = socket.recv_fds(requests, MAX_REQUEST_BYTES, MAX_DESCRIPTORS)
        if not request:
            return
        status, pids = descriptors[2], descriptors[4]
        try:
            check(libc.setns(pids, 0), "join the worker")
            child = os.fork()
            if child == 0:
                others = [LINK, own_pids, *children, *(each for _, each in children.values())]
                requests.detach()
                become_worker(work, request, descriptors, others)
            pidfd = open_pidfd(child)
            children[pidfd] = (child, os.dup(status))
            ready.register(pidfd, select.POLLIN)
        except OSError as error:
            # Most likely its worker has ended meanwhile, and nobody reads this.
            tell(descriptors[1], f"cannot fork: {error}\n")
        check(libc.setns(own_pids, 0), "return to the fork server's namespace")
        for descriptor in descriptors:
            os.close(descriptor)


def open_pidfd(child: int) -> int:
    """Portable builds of Python, such as conda-forge's, have no `os.pidfd_open`."""
    pidfd: int = libc.syscall(*map(ctypes.c_long, (SYS_PIDFD_OPEN, child, 0)))
    check(min(pidfd, 0), "watch the child")
    return pidfd


def tell_exit(child: int, status: int) -> None:
    tell(status, str(os.waitpid(child, 0)[1]))
    os.close(status)


def tell(descriptor: int, text: str) -> None:
    try:
        os.write(descriptor, text.encode())
    except OSError:
        pass  # The worker has gone.


def main() -> None:
    config = json.loads(sys.argv[1])
    faulthandler.enable()
    # What the import starts must not be able to take the fork server's requests.
    os.set_inheritable(LINK, False)
    tool = load(config)
    if not config["is_fork_server"]:
        serve(tool, LINK)
    if shared := shared_state():
        print(f"its import keeps {shared} open, so each call imports afresh; open that inside the function")
        be_fork_server(lambda link: start_afresh(config, link))
    else:
        be_fork_server(lambda link: serve(tool, link))


if __name__ == "__main__":
    main()
