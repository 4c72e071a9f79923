"""The sandbox's side of a harness's `Preparation`: filling its folder, and starting a program from it.

Usage: python -I -m omni.harnesses.prepared MODULE:ATTRIBUTE IMPORT_ROOT FOLDER
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from urllib.parse import quote

from omni.harnesses import locate

FOLDER_VARIABLE = "OMNI_PREPARED"
_COMPILED = "compiled"


def prepared_folder() -> Path | None:
    """The filled folder, which is read-only. The first sessions on a machine have none."""
    folder = os.environ.get(FOLDER_VARIABLE)
    return Path(folder) if folder else None


def compile_node_program(argv: Sequence[str], folder: Path) -> None:
    """`argv` loads a Node.js program and ends. Node leaves the code that it compiled in `folder`."""
    environment = os.environ | {"NODE_COMPILE_CACHE": str(folder / _COMPILED)}
    subprocess.run(locate.trusted(argv), env=environment, check=True)


def with_compiled_code(argv: Sequence[str]) -> list[str]:
    """A Node.js command, set to start from that code. Node checks each file's code against its source.

    Node's own variable would reach the agent's commands too, and they could then cache nothing of theirs.
    """
    program, *arguments = argv
    folder = prepared_folder()
    if not folder or Path(program).name != "node":
        return list(argv)

    compiled = json.dumps(str(folder / _COMPILED))
    preload = f'import modules from "node:module"; modules.enableCompileCache?.({compiled});'
    return [program, "--import", f"data:text/javascript,{quote(preload)}", *arguments]


def main() -> None:
    reference, import_root, folder = sys.argv[1:]
    sys.path.append(import_root)
    resolve_name(reference).preparation.fill(Path(folder))


if __name__ == "__main__":
    main()
