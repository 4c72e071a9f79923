"""Keeps the result of a harness's `Preparation` from one session to the next.

An agent could change its own session's copy. So the one that is kept is made with no agent, in a sandbox with no
workspace and no network, and sessions can only read it.
"""

import asyncio
import inspect
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from omni import __version__
from omni.core.errors import OmniError
from omni.core.folders import prepared_harnesses_folder
from omni.core.harness import Preparation
from omni.core.model import digest
from omni.harnesses import locate
from omni.harnesses.boxed import adapter_source
from omni.sandbox.box import Sandbox

_KEPT_SECONDS = 30 * 24 * 3600


class PreparedFiles:
    """Those of one version of one program. `reference` says where its harness is defined."""

    def __init__(self, reference: str, preparation: Preparation) -> None:
        self._reference = reference
        self._place = prepared_harnesses_folder() / digest([reference, _version_of(preparation)])[-32:]
        self.folder = self._place / "files"

    def note_use(self) -> bool:
        """Returns whether the program has been used before. On a CI runner it never is, and preparing gains nothing."""
        was_used = self._place.is_dir()
        with suppress(OSError):
            self._place.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.utime(self._place)
        return was_used

    async def make(self, sandbox: Sandbox) -> None:
        """For later sessions. If that fails, they only start more slowly."""
        with suppress(OmniError, OSError):
            made = sandbox.home / "prepared"
            made.mkdir()
            if await self._fill(sandbox, made):
                await asyncio.to_thread(self._keep, made)
                await asyncio.to_thread(_remove_unused)

    async def _fill(self, sandbox: Sandbox, folder: Path) -> bool:
        import_root = adapter_source(self._reference).parent
        box = await sandbox.spawn(
            [sys.executable, "-I", "-m", "omni.harnesses.prepared", self._reference, import_root, folder],
            env=locate.worker_environment(sandbox.workspace),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            return await box.process.wait() == 0
        finally:
            await box.stop()

    def _keep(self, made: Path) -> None:
        """It appears in one step, so that no session finds half of it."""
        with tempfile.TemporaryDirectory(dir=self._place) as staging:
            moved = shutil.move(made, staging)
            os.rename(moved, self.folder)


def _version_of(preparation: Preparation) -> list[object]:
    """It changes when the program, its interpreter or its adapter is installed anew."""
    command = locate.command(preparation.program, preparation.program)
    files = [os.path.realpath(word) for word in command if os.path.isabs(word)]
    files.append(inspect.getfile(preparation.fill))
    return [__version__, *((file, os.stat(file).st_ctime_ns) for file in files)]


def _remove_unused() -> None:
    for place in prepared_harnesses_folder().iterdir():
        if place.stat().st_mtime < time.time() - _KEPT_SECONDS:
            shutil.rmtree(place)
