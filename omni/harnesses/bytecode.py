"""Keeps the bytecode of the modules that only the sandboxed worker imports, such as a vendor's SDK.

uv installs none, and the worker cannot write any, so it would compile those modules again in every session.
"""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import omni


def uncompiled_sources() -> list[str]:
    """In the worker: the source files that it has imported, and that have no bytecode."""
    specs = [vars(module).get("__spec__") for module in list(sys.modules.values()) if hasattr(module, "__dict__")]
    return [spec.origin for spec in specs if spec and spec.cached and not os.path.exists(spec.cached)]


def compile_sources(named_by_worker: Iterable[str]) -> None:
    """Outside the sandbox. It takes only omni's own installation, which no sandbox can write, and runs none of it."""
    if sys.dont_write_bytecode:
        return

    installed = [Path(omni.__file__).parent, *(Path(entry) for entry in sys.path if entry.endswith("-packages"))]
    folders = [folder.resolve() for folder in installed]
    files = [Path(os.path.realpath(name)) for name in named_by_worker if name.isprintable()]
    wanted = [file for file in files if any(map(file.is_relative_to, folders)) and _can_keep_bytecode(file)]
    if wanted:
        listing = b"\n".join(map(os.fsencode, wanted))
        subprocess.run([sys.executable, "-I", "-m", "compileall", "-i", "-"], input=listing, capture_output=True)


def _can_keep_bytecode(file: Path) -> bool:
    cache = file.with_name("__pycache__")
    return os.path.isfile(file) and os.access(cache if cache.exists() else file.parent, os.W_OK)
