"""Edits a Node.js program as it loads, where no setting of its own keeps it to the plan.

The installed files stay as they are. A version in which an edit finds nothing to change is not started.
"""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from omni.core.errors import OmniError
from omni.harnesses.prepared import prepared_folder

_PRELOAD_FILE = "preload.mjs"
_PRELOAD = """
import { readFileSync } from "node:fs";
import { registerHooks } from "node:module";
import { fileURLToPath } from "node:url";
const copies = COPIES;
const read = (name) => readFileSync(new URL(name, import.meta.url));
registerHooks({
  load(url, context, next) {
    const copy = url.startsWith("file:") && copies[fileURLToPath(url)];
    return copy ? { format: "module", source: read(copy), shortCircuit: true } : next(url, context);
  },
});
"""


def edited_node(modules: Iterable[Path], edits: Mapping[bytes, bytes], scratch: Path, install: str) -> list[str]:
    """The start of a command that runs Node.js with these ES modules edited. `install` installs a version that fits.

    `edits` maps patterns to their replacements. The modules are large, so a pattern should start with plain text.
    The edited copies go into `scratch`, unless the harness's preparation has made them.
    """
    folder = prepared_folder()
    if not folder:
        folder = scratch
        _write_copies(modules, edits, folder, install)
    return ["node", "--import", str(folder / _PRELOAD_FILE)]


def _write_copies(modules: Iterable[Path], edits: Mapping[bytes, bytes], folder: Path, install: str) -> None:
    unused = set(edits)
    copies: dict[str, str] = {}
    for module in modules:
        source = module.read_bytes()
        fitting = [pattern for pattern in edits if re.search(pattern, source)]
        if not fitting:
            continue

        for pattern in fitting:
            source = re.sub(pattern, edits[pattern], source)
        copy = folder / f"edited-{len(copies)}.mjs"
        copy.write_bytes(source)
        copies[str(module.resolve())] = copy.name
        unused.difference_update(fitting)

    if unused:
        raise OmniError("omni cannot keep this version of it to the plan", fix=f"Install the tested one: {install}")

    (folder / _PRELOAD_FILE).write_text(_PRELOAD.replace("COPIES", json.dumps(copies)))
