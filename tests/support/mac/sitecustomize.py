"""With this folder on PYTHONPATH, omni does what it does on macOS, and finds no call that only Linux has."""

import fcntl
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

LINUX_ONLY = {
    os: "O_PATH O_TMPFILE O_NOATIME ST_NODEV ST_NOEXEC memfd_create pidfd_open setns unshare sched_getaffinity pipe2",
    signal: "pidfd_send_signal",
    fcntl: "F_SETPIPE_SZ F_SETLEASE F_SETSIG",
}


def pretend():
    for module, names in LINUX_ONLY.items():
        for name in names.split():
            vars(module).pop(name, None)
    os.process_cpu_count = os.cpu_count  # From Python 3.13, Linux's asks `sched_getaffinity`.

    from omni.sandbox import backends, seatbelt
    from omni.workspace import claims, watcher

    for module in (backends, claims, watcher):
        module.sys = SimpleNamespace(**vars(sys) | {"platform": "darwin"})
    seatbelt.PROGRAM = str(Path(__file__).with_name("sandbox_exec.py"))


pretend()
