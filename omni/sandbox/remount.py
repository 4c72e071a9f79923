"""Keeps a running sandbox's hidden and read-only paths as its view says.

Linux drops a mount when the host replaces the file under it, as git and most editors do. A path that the user makes
during a session has never had one.
"""

import marshal
import os
import re
import subprocess
import sys
from functools import lru_cache
from pathlib import Path

from omni.core.errors import OmniError
from omni.sandbox import toolchains
from omni.sandbox.view import View, inside

_SCRIPT = Path(__file__).with_name("remount_process.py")
_ATTEMPTS = 5


class MountTable:
    """The mounts of one running sandbox, through two descriptors that its launcher opened."""

    def __init__(self, namespace: int, mountinfo: int) -> None:
        self._namespace = namespace
        self._mountinfo = mountinfo

    def restore(self, view: View, workspace: Path, empty_file: Path) -> None:
        """Raises if a path stays uncovered."""
        complaint = ""
        for _ in range(_ATTEMPTS):  # The user may be saving the file again at this moment.
            uncovered = self._uncovered(view, workspace)
            if not uncovered:
                return
            complaint = self._cover({path: _source(view, path, empty_file) for path in uncovered})
        if complaint:
            raise OmniError(f"{uncovered[0]} could not be protected again, so the sandbox was stopped: {complaint}")

    def close(self) -> None:
        os.close(self._namespace)
        os.close(self._mountinfo)

    def _uncovered(self, view: View, workspace: Path) -> list[str]:
        """Outermost first. A path in a hidden folder is not there to be covered."""
        root = str(workspace)
        closed = [path for path, access in view.mounts.items() if access != "write" and inside(path, root)]
        if not closed:
            return []

        mounted = self._mount_points()
        bare = [path for path in closed if path not in mounted]
        missing = [path for path in bare if view.access(os.path.dirname(path)) != "hide"]
        return sorted(path for path in missing if os.path.exists(path) and os.path.realpath(path) == path)

    def _mount_points(self) -> frozenset[str]:
        with open(self._mountinfo, "rb", closefd=False) as table:
            table.seek(0)
            return _mount_points_in(table.read())

    def _cover(self, sources: dict[str, str | None]) -> str:
        covers = []
        for path, source in sources.items():
            covers.append((os.fsencode(path), source and os.fsencode(source)))
        done = subprocess.run(
            [sys.executable, "-I", "-S", str(_SCRIPT), str(self._namespace)],
            input=marshal.dumps(covers),
            env=toolchains.own_libraries(),
            cwd="/",
            pass_fds=(self._namespace,),
            capture_output=True,
        )
        return done.stderr.decode(errors="replace").strip().rpartition("\n")[2]


def _source(view: View, path: str, empty_file: Path) -> str | None:
    """What to show at a path; None for an empty folder."""
    if view.mounts[path] == "read":
        return path
    if os.path.isdir(path):
        return None
    return str(view.stand_ins.get(path, empty_file))


@lru_cache(maxsize=8)
def _mount_points_in(table: bytes) -> frozenset[str]:
    """A table is read at every checkpoint, and seldom changes."""
    return frozenset(_unescaped(line.split(b" ")[4]) for line in table.split(b"\n") if line)


def _unescaped(name: bytes) -> str:
    """The kernel writes a space and the like as three octal digits."""
    plain = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), name)
    return os.fsdecode(plain)
