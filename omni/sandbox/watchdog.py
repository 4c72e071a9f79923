"""Watches a running sandbox from outside: notices each cap that is hit, and kills the command that hit it.

Where the kernel holds a cap, this names the hit. Where it does not, as with memory when there is no cgroup, this
holds the cap itself. A limit on address space would be simpler, but Node, the JVM, Go, Chromium and the sanitizers
all reserve far more than they use.
"""

import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from omni.sandbox.caps import Cap, Caps, ReportCap
from omni.sandbox.cgroups import Cgroups
from omni.sandbox.home_watch import HomeWatch
from omni.sandbox.process_table import INIT, ProcessTable

TICK_SECONDS = 0.1
_REST_FACTOR = 4
"""After a look that was slow, the watchdog rests for this many times as long, up to `_MAX_REST_SECONDS`."""
_MAX_REST_SECONDS = 1


class Watchdog:
    """The thread that watches one sandboxed program. The launcher sends its folders over `channel`."""

    def __init__(self, caps: Caps, cgroups: Cgroups, home: Path, channel: socket.socket, report: ReportCap) -> None:
        self._caps = caps
        self._cgroups = cgroups
        self._channel = channel
        self._report = report
        self._home = HomeWatch(home, caps.home, report)

        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._folders: list[int] = []
        """The sandbox's own `/proc`, `/tmp` and `/dev/shm`, open."""
        self._full: set[Cap] = set()
        self._marked: set[int] = set()
        self._memory_kills = 0
        self._refused_forks = 0
        threading.Thread(target=self._run, name="omni-watchdog", daemon=True).start()

    def look(self) -> None:
        """Reports what the kernel has refused so far. This reads a few counters and kills nothing."""
        with self._lock:
            if self._closed.is_set():
                return
            self._receive_folders()
            self._check_counters()
            self._check_full()

    def close(self) -> None:
        self.look()
        with self._lock:  # From here on, the cgroups' counters may be closed.
            self._closed.set()

    def _run(self) -> None:
        rest = TICK_SECONDS
        try:
            while not self._closed.wait(rest):
                started = time.thread_time()
                self._tick()
                spent = time.thread_time() - started
                rest = min(max(TICK_SECONDS, spent * _REST_FACTOR), _MAX_REST_SECONDS)
        finally:
            with self._lock:
                self._channel.close()
                while self._folders:
                    os.close(self._folders.pop())

    def _tick(self) -> None:
        self.look()
        if not self._folders:
            return

        table = ProcessTable(self._folders[0])
        self._mark_commands()
        self._check_processes(table)
        self._check_memory(table)
        self._home.check(table)

    def _receive_folders(self) -> None:
        if not self._folders:
            with suppress(OSError):  # The launcher has not got that far.
                self._folders = socket.recv_fds(self._channel, 1, 3)[1]
            for folder in self._folders:
                os.set_inheritable(folder, False)

    def _check_counters(self) -> None:
        memory_kills = self._cgroups.memory_kills()
        if memory_kills > self._memory_kills:
            self._memory_kills = memory_kills
            self._report(self._caps.memory)

        refused_forks = self._cgroups.refused_forks()
        if refused_forks > self._refused_forks:
            self._refused_forks = refused_forks
            self._report(self._caps.processes)

    def _check_full(self) -> None:
        """A folder is reported when it fills, and not again while it stays full."""
        caps = (self._caps.tmp, self._caps.shm)
        for folder, cap in zip(self._folders[1:], caps, strict=False):
            if os.statvfs(folder).f_bavail:
                self._full.discard(cap)
            elif cap not in self._full:
                self._full.add(cap)
                self._report(cap)

    def _check_processes(self, table: ProcessTable) -> None:
        processes = table.processes()
        if sum(process.threads for process in processes) > self._caps.processes.amount:
            self._report(self._caps.processes)
            table.kill_heaviest(processes, lambda process: process.threads)

    def _check_memory(self, table: ProcessTable) -> None:
        kills_before = self._memory_kills
        processes = table.processes()
        if sum(process.resident for process in processes) <= self._caps.memory.amount:
            return

        # That sum counts a shared page once for each process that has it.
        exact = {process: table.memory(process) for process in processes}
        if sum(exact.values()) <= self._caps.memory.amount:
            return

        # Measuring is slow. If the kernel has acted meanwhile, a second report would be blamed on the next call.
        with self._lock:
            if self._closed.is_set():
                return
            self._check_counters()
            if self._memory_kills == kills_before:
                self._report(self._caps.memory)
                table.kill_heaviest(processes, exact.__getitem__)

    def _mark_commands(self) -> None:
        """At a cgroup's cap the kernel kills the largest process. This makes it take any command before the harness."""
        members = self._cgroups.members()
        for pid in members - self._marked:
            with suppress(OSError):
                if _group_inside(pid) != INIT:
                    Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
                    self._marked.add(pid)
        self._marked &= members


def _group_inside(pid: int) -> int:
    """The process group of a host's process, as its own sandbox numbers it."""
    for line in Path(f"/proc/{pid}/status").read_bytes().splitlines():
        if line.startswith(b"NSpgid:"):
            return int(line.split()[-1])
    return INIT
