"""The caps that a sandbox gets on this machine, each with what to say when it is hit."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from omni.core.limits import MB, SandboxLimits, spell_size
from omni.sandbox import cgroups

_KEY = "os_env.sandbox.limits"


@dataclass(frozen=True)
class Cap:
    """One cap, and the message for the model and the user."""

    amount: int
    message: str


type ReportCap = Callable[[Cap], None]


@dataclass(frozen=True)
class Caps:
    """A plan's limits, lowered to what leaves this machine room for its other work."""

    memory: Cap
    processes: Cap
    tmp: Cap
    shm: Cap
    home: Cap


def caps_for(limits: SandboxLimits, home: Path) -> Caps:
    """`home` is the sandbox's scratch home, whose disk has a say in its cap."""
    memory = min(limits.memory, _three_quarters(machine_memory()))
    memory_fix = _raise("memory")
    if memory < limits.memory:
        memory_fix = f"That is three quarters of this machine's memory, the most that `{_KEY}.memory` can give."

    # Both folders are in memory. Full, they must still leave the programs room to run and to empty them.
    tmp = min(limits.tmp, _whole_megabytes(memory // 3))
    tmp_fix = _raise("tmp")
    if tmp < limits.tmp:
        tmp_fix = f"That is a third of `{_KEY}.memory`, the most that `{_KEY}.tmp` can give."

    home_size = min(limits.home, _three_quarters(shutil.disk_usage(home).free))
    home_fix = _raise("home")
    if home_size < limits.home:
        home_fix = f"That is three quarters of its disk's free space, the most that `{_KEY}.home` can give."

    too_much_memory = f"The sandbox hit its cap of {spell_size(memory)} of memory, and a command was killed."
    too_many = f"The sandbox hit its cap of {limits.processes} processes and threads, and a command was killed."
    delete = "Delete files there to go on."
    return Caps(
        memory=Cap(memory, f"{too_much_memory} {memory_fix}"),
        processes=Cap(limits.processes, f"{too_many} {_raise('processes')}"),
        tmp=Cap(tmp, f"The sandbox's /tmp hit its cap of {spell_size(tmp)}. {tmp_fix} {delete}"),
        shm=Cap(tmp, f"The sandbox's /dev/shm hit its cap of {spell_size(tmp)}. {tmp_fix} {delete}"),
        home=Cap(home_size, f"The sandbox's $HOME hit its cap of {spell_size(home_size)}. {home_fix} {delete}"),
    )


def machine_memory() -> int:
    """The bytes of memory in the machine, or in the container if it has fewer."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(installed, cgroups.container_memory() or installed)


def _raise(name: str) -> str:
    return f"`{_KEY}.{name}` in the agent's file raises it."


def _three_quarters(size: int) -> int:
    return _whole_megabytes(size * 3 // 4)


def _whole_megabytes(size: int) -> int:
    """Never 0, which to a file system in memory means no cap."""
    return max(MB, size // MB * MB)
