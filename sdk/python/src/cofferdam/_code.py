"""Finding the files that a worker must read in order to import a tool."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ._errors import CofferdamError
from ._role import StrPath
from ._tool import Tool


def function_of(tool: Tool[..., Any], more: Iterable[StrPath]) -> dict[str, Any]:
    """The key `function` of the tool's role. Paths beneath the working directory are relative to it."""
    module = sys.modules.get(tool.function.__module__)
    file = getattr(module, "__file__", None)
    if not file or not os.path.isfile(file):
        raise CofferdamError(f"a worker has to import the tool {tool.name}, so it must be defined in a file")
    code = _outermost([*_loaded_code(), *(_absolute(path) for path in more)])
    search_path = dict.fromkeys(map(_absolute, sys.path))
    function = {
        "python": _shown(_absolute(file)),
        "interpreter": _shown(_absolute(sys.executable)),
        "code": [_shown(path) for path in code],
        "search_path": [_shown(entry) for entry in search_path if _leads_to(entry, code)],
    }
    spec = getattr(module, "__spec__", None)
    if spec and "." in spec.name:
        function["module"] = spec.name
    return function


def _loaded_code() -> Iterator[Path]:
    """Each module or package that has been imported from outside the interpreter's own installation."""
    installation = [_absolute(prefix) for prefix in (sys.prefix, sys.base_prefix, sys.base_exec_prefix)]
    for module in list(sys.modules.values()):
        # Not `getattr`, which would make a lazy module load.
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str):
            continue
        path = _absolute(file)
        if any(path.is_relative_to(prefix) for prefix in installation) or not path.is_file():
            continue
        packages = [each for each in path.parents if each.name in ("site-packages", "dist-packages")]
        is_package = path.name.startswith("__init__.")
        yield packages[0] if packages else path.parent if is_package else path


def _outermost(paths: Iterable[Path]) -> list[Path]:
    distinct = set(paths)
    return sorted(path for path in distinct if distinct.isdisjoint(path.parents))


def _leads_to(entry: Path, code: list[Path]) -> bool:
    return any(path.is_relative_to(entry) or entry.is_relative_to(path) for path in code)


def _absolute(path: StrPath) -> Path:
    return Path(os.path.abspath(path))


def _shown(path: Path) -> str:
    here = Path.cwd()
    return f"./{path.relative_to(here)}".removesuffix("/.") if path.is_relative_to(here) else str(path)
