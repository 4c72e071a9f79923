"""Starts a Node.js program from code that was compiled beforehand, by `session/compiled_code.py`."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

FOLDER_VARIABLE = "OMNI_COMPILED_CODE"
"""Node's own variable would reach the agent's commands too, and they could then cache nothing of theirs."""


def with_compiled_code(argv: Sequence[str]) -> list[str]:
    """The command, set to use the session's compiled code if there is any."""
    program, *arguments = argv
    folder = os.environ.get(FOLDER_VARIABLE)
    if not folder or Path(program).name != "node":
        return list(argv)

    preload = f'import modules from "node:module"; modules.enableCompileCache?.({json.dumps(folder)});'
    return [program, "--import", f"data:text/javascript,{quote(preload)}", *arguments]
