"""Control groups, with which the kernel itself holds a sandbox to its caps on memory and processes.

omni makes them only below the cgroup that it runs in, and changes no other. Where it may not, a sandbox has none.
"""

import fcntl
import os
import time
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

MOUNT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
PREFIX = "omni-sandbox-"
_CONTROLLERS = ("memory", "pids")
_COUNTERS = ("memory.events", "memory.oom_control", "pids.events")
_COUNTER_BYTES = 4096
_REMOVAL_SECONDS = 2


class Cgroups:
    """The cgroups of one sandboxed program: a folder for each controller in version 1, and one for both in 2."""

    def __init__(self, memory: int, processes: int) -> None:
        self.doors: list[int] = []
        """Open files. A process joins the cgroups by writing `0` to each."""
        self._folders: list[Path] = []
        self._counters: dict[str, int] = {}
        """Open files by their names, since they are read after every tool call."""
        self._held = ExitStack()

        for parent in set(own_folders().values()):
            _sweep(parent)
            with suppress(OSError):  # Not delegated after all. The watchdog holds the caps alone.
                self._make(parent / f"{PREFIX}{os.urandom(12).hex()}", memory, processes)

    def memory_kills(self) -> int:
        """How many processes the kernel has killed at the cap on memory."""
        return self._count("memory.events", "oom_kill") + self._count("memory.oom_control", "oom_kill")

    def refused_forks(self) -> int:
        return self._count("pids.events", "max")

    def members(self) -> set[int]:
        """The processes inside, by their ids on the host."""
        return {int(pid) for folder in self._folders for pid in _read(folder / "cgroup.procs").split()}

    def close(self) -> None:
        self._held.close()

    def _make(self, folder: Path, memory: int, processes: int) -> None:
        with ExitStack() as held:
            folder.mkdir()
            held.callback(_remove, folder)
            held.callback(os.close, _lock(folder))

            settings = {
                "pids.max": processes,
                "memory.max": memory,
                "memory.swap.max": 0,
                "memory.limit_in_bytes": memory,
                "memory.memsw.limit_in_bytes": memory,
            }
            for name, value in settings.items():
                if (folder / name).exists():
                    (folder / name).write_text(str(value))

            # Version 1's `tasks` moves a single thread, which saves waiting for a lock on the whole machine.
            door = folder / "tasks"
            if not door.exists():
                door = folder / "cgroup.procs"
            descriptor = os.open(door, os.O_WRONLY)
            held.callback(os.close, descriptor)

            counters = {}
            for name in _COUNTERS:
                if (folder / name).exists():
                    counters[name] = os.open(folder / name, os.O_RDONLY)
                    held.callback(os.close, counters[name])

            self.doors.append(descriptor)
            self._counters |= counters
            self._folders.append(folder)
            self._held.push(held.pop_all())

    def _count(self, file: str, event: str) -> int:
        if file not in self._counters:
            return 0
        for line in os.pread(self._counters[file], _COUNTER_BYTES, 0).decode().splitlines():
            name, _, count = line.partition(" ")
            if name == event:
                return int(count)
        return 0


@cache
def own_folders() -> dict[str, Path]:
    """For each controller, this process's cgroup, if omni may make one with that controller below it."""
    found: dict[str, Path] = {}
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        folder = MOUNT / controllers / path.lstrip("/")
        offered = controllers.split(",")
        if not controllers:
            offered = _read(folder / "cgroup.subtree_control").split()

        wanted = [name for name in _CONTROLLERS if name in offered]
        if wanted and os.access(folder, os.W_OK) and _is_own(folder):
            found |= dict.fromkeys(wanted, folder)
    return found


def container_memory() -> int | None:
    """The memory of the container that omni runs in, which sees its own cgroup at the top."""
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        limit = _read(MOUNT / name).strip()
        if limit.isdigit():
            return int(limit)
    return None


def _is_own(folder: Path) -> bool:
    """A container may have mounted another part of the tree than the one that its paths start from."""
    return str(os.getpid()) in _read(folder / "cgroup.procs").split()


def _lock(folder: Path) -> int:
    """Marks a cgroup as in use for as long as the descriptor is open. Raises if it is already."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _sweep(parent: Path) -> None:
    """Removes the cgroups of runs that were killed. The kernel refuses to remove one that has a process."""
    for folder in parent.glob(f"{PREFIX}*"):
        with suppress(OSError), ExitStack() as held:
            held.callback(os.close, _lock(folder))
            folder.rmdir()


def _remove(folder: Path) -> None:
    """Waits a moment for killed processes to go. What outlasts that is swept up at the next start."""
    deadline = time.monotonic() + _REMOVAL_SECONDS
    while folder.exists() and time.monotonic() < deadline:
        try:
            folder.rmdir()
        except OSError:
            time.sleep(0.002)


def _read(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
