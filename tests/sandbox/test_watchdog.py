"""The watchdog and the kernel both hold the memory cap. Stand-ins put their steps in a chosen order."""

import socket
from contextlib import closing
from types import SimpleNamespace

import pytest

from omni.sandbox.caps import Cap, Caps
from omni.sandbox.watchdog import Watchdog

MEMORY = Cap(100, "Out of memory.")
OTHER = Cap(1 << 60, "Another cap.")


class Hog:
    resident = 200


@pytest.mark.parametrize("kernel_acts", ["never", "unnoticed", "noticed by the call's end"])
def test_a_hit_of_the_memory_cap_is_reported_once(tmp_path, monkeypatch, kernel_acts):
    monkeypatch.setattr("omni.sandbox.watchdog.TICK_SECONDS", 600)
    reports = []
    killed_by_kernel = []
    killed_by_watchdog = []

    def measure(process):
        """The kernel acts while the watchdog is measuring."""
        if kernel_acts != "never":
            killed_by_kernel.append(process)
        if kernel_acts == "noticed by the call's end":
            watchdog.look()
        return process.resident

    table = SimpleNamespace(
        processes=lambda: [Hog()],
        memory=measure,
        kill_heaviest=lambda processes, weight: killed_by_watchdog.extend(processes),
    )
    cgroups = SimpleNamespace(memory_kills=lambda: len(killed_by_kernel), refused_forks=lambda: 0)
    caps = Caps(memory=MEMORY, processes=OTHER, tmp=OTHER, shm=OTHER, home=OTHER)
    channel, launchers_end = socket.socketpair()
    launchers_end.close()

    with closing(Watchdog(caps, cgroups, tmp_path, channel, reports.append)) as watchdog:
        watchdog._check_memory(table)

    assert reports == [MEMORY]
    assert len(killed_by_kernel + killed_by_watchdog) == 1
