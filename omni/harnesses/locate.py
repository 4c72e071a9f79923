"""Finds vendors' packages and programs without loading them, on the host and inside the sandbox alike."""

import os
import re
import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from omni.core import programs
from omni.core.errors import OmniError, missing_extra

_WORKSPACES = "OMNI_WORKSPACES"
_ENV_SHEBANG = re.compile(rb"#! ?/usr/bin/env +(?:-S +)?(\w[^\n=]*)\n")


def package(module: str, what: str, extra: str) -> Path:
    """A Python package's folder. Raises `OmniError`, naming the extra to install, when it is missing."""
    spec = find_spec(module)
    if not (spec and spec.origin):
        raise missing_extra(what, extra)
    return Path(spec.origin).parent


def worker_environment(workspace: Path) -> dict[str, str]:
    """Tells the sandboxed worker which folders to take no program from, since it cannot see their checkouts itself."""
    workspaces = [workspace, *programs.current_workspaces()]
    on_search_path = [os.path.realpath(entry) for entry in programs.path_entries()]
    untrusted = [folder for folder in on_search_path if not programs.is_trusted(folder, workspaces)]
    return {_WORKSPACES: os.pathsep.join([*map(str, workspaces), *untrusted])}


def on_path(name: str, install: str) -> str:
    """A program on `PATH`. One that an agent could have written does not count: it would run with no verdict."""
    if os.environ.get(_WORKSPACES):
        workspaces = [Path(folder) for folder in os.environ[_WORKSPACES].split(os.pathsep)]
        found = programs.find_outside(name, workspaces)
    else:
        found = programs.find(name)

    if found:
        return found
    if shutil.which(name):
        raise OmniError(
            f"`{name}` is installed only in a workspace, where an agent could replace it",
            fix=f"Install it outside: {install}",
        )
    raise OmniError(f"`{name}` is not on PATH", fix=f"Install it: {install}")


def program(name: str, install: str) -> Path:
    """The real file behind a program on `PATH`."""
    return Path(on_path(name, install)).resolve()


def command(name: str, install: str) -> list[str]:
    """The arguments that start a program. A script's `#!/usr/bin/env node` would search the whole of `PATH`."""
    path = on_path(name, install)
    if not os.access(path, os.R_OK):
        return [path]

    with open(path, "rb") as file:
        shebang = _ENV_SHEBANG.match(file.readline(256))
    if not shebang:
        return [path]

    interpreter, *options = os.fsdecode(shebang[1]).split()
    return [on_path(interpreter, f"`{name}` is a script that needs it"), *options, path]


def trusted(argv: Sequence[str]) -> list[str]:
    """The command, with a program that is given by name looked up as `command` does."""
    program, *arguments = argv
    if "/" in program:
        return list(argv)
    return [*command(program, program), *arguments]


def needs(name: str, install: str) -> list[Path]:
    """What the sandbox must be able to read to run a program on `PATH`."""
    *_, file = command(name, install)
    return [installation(Path(file).resolve())]


def installation(file: Path) -> Path:
    """What a program needs to read: for an npm package, every package installed beside it."""
    for folder in reversed(file.parents):
        if folder.name == "node_modules":
            return folder
    return file
