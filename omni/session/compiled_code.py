"""Node's compiled code for a vendor's program, kept from one session to the next.

An agent could change its own session's copy. So the one that is kept comes from a run of the program alone, in a
sandbox with no workspace and no network, and sessions can only read it.
"""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from omni.core.errors import OmniError
from omni.core.folders import compiled_code_folder
from omni.core.model import digest
from omni.sandbox.box import Sandbox

_KEPT_SECONDS = 30 * 24 * 3600


class CompiledCode:
    """For one version of one program. `command` loads that program and ends."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._place = compiled_code_folder() / digest(_versions(command))[-32:]
        self.folder = self._place / "code"
        self.is_ready = self.folder.is_dir()

    def is_worth_making(self) -> bool:
        """Notes this use of the program, and says whether it had one before. A CI runner has only the one."""
        if self._place.is_dir():
            return not self.is_ready
        with suppress(OSError):
            self._place.mkdir(mode=0o700, parents=True)
        return False

    async def make(self, sandbox: Sandbox) -> None:
        """For later sessions. If that fails, they only start more slowly."""
        made = sandbox.home / "compiled"
        with suppress(OmniError, OSError):
            environment = {"NODE_COMPILE_CACHE": str(made)}
            box = await sandbox.spawn(
                self._command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            try:
                code = await box.process.wait()
            finally:
                await box.stop()

            if code == 0:
                self._keep(made)
                _remove_old()

    def _keep(self, made: Path) -> None:
        """In one step, so that no session finds half of it."""
        with tempfile.TemporaryDirectory(dir=self._place) as staging:
            copy = shutil.copytree(made, Path(staging, "code"), symlinks=True)
            os.rename(copy, self.folder)


def _versions(command: Sequence[str]) -> list[object]:
    """Changes when Node or the program is upgraded. Node checks each file's code against its source in any case."""
    files = [os.path.realpath(word) for word in command if os.path.isabs(word)]
    return [(file, os.stat(file).st_ctime_ns) for file in files]


def _remove_old() -> None:
    """Those of earlier versions, mostly. One that is still in use is made again."""
    for place in compiled_code_folder().iterdir():
        if place.stat().st_mtime < time.time() - _KEPT_SECONDS:
            shutil.rmtree(place)
