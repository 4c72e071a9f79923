"""Caps the scratch home, which is a folder on the host's disk, and finds the command that fills it."""

import os
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

from omni.sandbox.caps import Cap, ReportCap
from omni.sandbox.process_table import ProcessTable, Written

_STRIKES = 3
"""How often the finished children of a process must grow a full home before that process is blamed.

The kernel adds a finished child's writes to its parent's. That finds a loop of brief writers, but it also points at a
harness whose command has just ended.
"""


class HomeWatch:
    """Adding up the files is slow, so that is done only once the disk has lost enough space to reach the cap."""

    def __init__(self, home: Path, cap: Cap, report: ReportCap) -> None:
        self._home = home
        self._cap = cap
        self._report = report

        self._free = shutil.disk_usage(home).free
        self._size = 0
        self._possible_growth = 0
        self._written: dict[int, Written] = {}
        self._strikes: Counter[int] = Counter()

    def check(self, table: ProcessTable) -> None:
        """A home that is over its cap is left alone until it grows, so that the agent can empty it."""
        if not self._may_have_changed():
            return

        size = _size_on_disk(self._home)
        growth = size - self._size
        self._size = size
        self._possible_growth = 0

        processes = table.processes()
        earlier = self._written
        self._written = {process.pid: table.written(process) for process in processes}
        if size <= self._cap.amount:
            self._strikes.clear()
            return
        # The harness goes on writing its own small files there.
        if growth < self._cap.amount // 1000:
            return

        self._report(self._cap)
        enough = growth // 4
        blame = self._blame(earlier, enough)
        # The writer may have ended, or be in another of the programs that share this home.
        if sum(blame.values()) >= enough:
            table.kill_heaviest(processes, lambda process: blame[process.pid])
            self._strikes.clear()

    def _may_have_changed(self) -> bool:
        """Whether the home may have passed its cap, or if it had, may have grown or been emptied."""
        try:
            free = shutil.disk_usage(self._home).free
        except OSError:
            return False

        lost = self._free - free
        self._free = free
        self._possible_growth += max(0, lost)
        return lost != 0 and self._size + self._possible_growth > self._cap.amount

    def _blame(self, earlier: dict[int, Written], enough: int) -> dict[int, int]:
        """The bytes that each process answers for since `earlier`. Children that wrote `enough` earn it a strike."""
        blame = {}
        for pid, now in self._written.items():
            before = earlier.get(pid, Written())
            by_children = max(0, now.by_children - before.by_children)
            if by_children >= enough:
                self._strikes[pid] += 1

            blame[pid] = max(0, now.own - before.own)
            if self._strikes[pid] >= _STRIKES:
                blame[pid] += by_children
        return blame


def _size_on_disk(folder: Path) -> int:
    """Links are not followed, and a file with several names counts once."""
    sizes = {}
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            with suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
