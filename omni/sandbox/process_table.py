"""The processes of one sandbox, measured and killed from outside through the sandbox's own `/proc`."""

import os
import re
import signal
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from omni.sandbox import linux_calls

INIT = 1
"""bubblewrap's own process, which reaps the others. It leads the first program's session and process group."""
FIRST = 2
"""The program that the sandbox was started for, such as a harness."""
_PAGE = os.sysconf("SC_PAGE_SIZE")
_MAX_ROUNDS = 20


@dataclass(frozen=True)
class Process:
    """One process, with its ids as the sandbox sees them."""

    pid: int
    group: int
    session: int
    threads: int
    resident: int
    """Bytes in memory, of which other processes may share some."""


@dataclass(frozen=True)
class Written:
    """The bytes that a process has written, to anything."""

    own: int = 0
    by_children: int = 0
    """By its children and threads that have finished."""


type Weight = Callable[[Process], int]


class ProcessTable:
    """Is handed an open `/proc` of the sandbox, so no id in it can name a process outside."""

    def __init__(self, proc: int) -> None:
        self._proc = proc

    def processes(self) -> list[Process]:
        found = []
        for name in os.listdir(self._proc):
            if not name.isdigit():
                continue
            # The fields follow the program's name, which may hold any character.
            fields = self._read(f"{name}/stat").rpartition(b")")[2].split()
            if not fields:
                continue

            process = Process(
                pid=int(name),
                group=int(fields[2]),
                session=int(fields[3]),
                threads=int(fields[17]),
                resident=int(fields[21]) * _PAGE,
            )
            found.append(process)
        return found

    def memory(self, process: Process) -> int:
        """The process's share of the memory that the kernel cannot drop. This is exact, and slow for a large one."""
        text = self._read(f"{process.pid}/smaps_rollup")
        kilobytes = re.findall(rb"(?m)^(?:Pss_Anon|Pss_Shmem|SwapPss): +(\d+)", text)
        if not kilobytes:
            return process.resident
        return sum(map(int, kilobytes)) * 1024

    def written(self, process: Process) -> Written:
        total = self._bytes_written(f"{process.pid}/io")
        threads = self._list(f"{process.pid}/task")
        own = sum(self._bytes_written(f"{process.pid}/task/{thread}/io") for thread in threads)
        return Written(own=own, by_children=max(0, total - own))

    def kill_heaviest(self, processes: list[Process], weight: Weight) -> None:
        """Kills the command that weighs most, with all that it started.

        A harness gives each command a session, and a shell with job control gives each job a process group in that.
        The first program's own session is chosen only when it outweighs all the others together.
        """
        processes = [process for process in processes if process.pid != INIT]
        sessions = _totals(processes, weight, lambda process: process.session)
        own_weight = sessions.pop(INIT, 0)
        session = INIT
        if sessions and sum(sessions.values()) >= own_weight:
            session = max(sessions, key=sessions.__getitem__)

        members = [process for process in processes if process.session == session]
        half = sum(weight(process) for process in members) / 2
        if any(process.pid == FIRST and weight(process) > half for process in members):
            self._signal(FIRST, signal.SIGKILL)
            return

        # Where one job is to blame, the shell that started it and its other jobs go on.
        groups = _totals(members, weight, lambda process: process.group)
        blamed = [group for group, total in groups.items() if total > half]
        if blamed:
            self._kill_all(lambda process: process.group == blamed[0])
        else:
            self._kill_all(lambda process: process.session == session)

    def _kill_all(self, chosen: Callable[[Process], bool]) -> None:
        """A program that forks fills each place that comes free, so newcomers are all stopped before one is killed."""
        killed = self._pids(chosen)
        for pid in killed:
            self._signal(pid, signal.SIGKILL)

        stopped: set[int] = set()
        for _ in range(_MAX_ROUNDS):
            newcomers = self._pids(chosen) - killed - stopped
            if not newcomers:
                break
            for pid in newcomers:
                self._signal(pid, signal.SIGSTOP)
            stopped |= newcomers

        for pid in stopped:
            self._signal(pid, signal.SIGKILL)

    def _pids(self, chosen: Callable[[Process], bool]) -> set[int]:
        """Never the two without which the sandbox would end."""
        return {process.pid for process in self.processes() if chosen(process)} - {INIT, FIRST}

    def _signal(self, pid: int, number: signal.Signals) -> None:
        with suppress(OSError), self._folder(str(pid)) as folder:  # It may have ended.
            linux_calls.send_signal(folder, number)

    def _bytes_written(self, name: str) -> int:
        found = re.search(rb"wchar: (\d+)", self._read(name))
        return int(found[1]) if found else 0

    def _list(self, name: str) -> list[str]:
        """Empty if the process has ended."""
        with suppress(OSError), self._folder(name) as folder:
            return os.listdir(folder)
        return []

    @contextmanager
    def _folder(self, name: str) -> Iterator[int]:
        folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._proc)
        try:
            yield folder
        finally:
            os.close(folder)

    def _read(self, name: str) -> bytes:
        """Empty if the process has ended."""
        try:
            with open(os.open(name, os.O_RDONLY, dir_fd=self._proc), "rb", buffering=0) as file:
                return file.read(8192)
        except OSError:
            return b""


def _totals(processes: list[Process], weight: Weight, key: Callable[[Process], int]) -> dict[int, int]:
    totals: dict[int, int] = defaultdict(int)
    for process in processes:
        totals[key(process)] += weight(process)
    return totals
