"""Two system calls that Python lacks where it was built for old systems, as the Pythons of conda and uv are."""

import ctypes
import os
from functools import cache
from typing import IO

_CLOSE_ON_EXEC = 1
_PIDFD_SEND_SIGNAL = 424
"""The same on x86 and Arm. The C library has a function for it only from glibc 2.36."""


def memory_file(name: str) -> IO[bytes]:
    """A new file that lies in no folder."""
    descriptor = _checked(_libc().memfd_create(name.encode(), _CLOSE_ON_EXEC))
    return open(descriptor, "w+b", buffering=0)


def send_signal(process_folder: int, number: int) -> None:
    """To the process whose folder in a `/proc` is open, whichever namespace it is in."""
    arguments = map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, process_folder, number, 0, 0))
    _checked(_libc().syscall(*arguments))


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result
