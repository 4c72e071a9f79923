"""The system-call filter: closes the parts of the kernel that builds never use and exploits often do.

Everything else is allowed, `ptrace`, `personality` and `perf_event_open` included, so that debuggers, sanitizers and
profilers work. A closed call fails with an error that programs expect, and nothing is killed.
"""

import ctypes
import errno
import platform
import termios
from functools import cache
from typing import IO, Any

from omni.core import patches
from omni.core.errors import OmniError
from omni.sandbox import linux_calls

_LIBRARY = "libseccomp.so.2"
_FORBIDDEN = (
    # Kernel code and the machine's own state.
    "bpf init_module finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff acct quotactl syslog "
    "iopl ioperm uselib lookup_dcookie "
    # Mounts, and ways round them.
    "mount umount2 pivot_root open_tree move_mount fsopen fsconfig fsmount fspick setns open_by_handle_at"
)
# Programs try these and do without when the kernel lacks them. The keyrings are not private to a sandbox.
_ABSENT = "io_uring_setup io_uring_enter io_uring_register userfaultfd keyctl add_key request_key"
_TIOCLINUX = 0x541C
_LOW_32_BITS = 0xFFFFFFFF


def open_filter() -> IO[bytes]:
    """The compiled filter, in a file for bubblewrap's `--seccomp` to read once."""
    file = linux_calls.memory_file("seccomp")
    file.write(_compiled())
    file.seek(0)
    return file


def check() -> None:
    """Raises, with the fix, where the filter cannot be compiled."""
    try:
        ctypes.CDLL(_LIBRARY)
    except OSError:
        raise OmniError(
            "the sandbox needs libseccomp, which is not installed", fix="Run: sudo apt install libseccomp2"
        ) from None


@cache
def library() -> Any:
    """`pyseccomp`, which loads libseccomp as it is imported."""
    check()
    return patches.import_pyseccomp(_LIBRARY)


@cache
def _compiled() -> bytes:
    pyseccomp = library()
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    # A program of an architecture that the filter does not name would be killed.
    narrow = {"x86_64": pyseccomp.Arch.X86, "aarch64": pyseccomp.Arch.ARM}.get(platform.machine())
    if narrow and not rules.exist_arch(narrow):
        rules.add_arch(narrow)

    for name in _FORBIDDEN.split():
        rules.add_rule(pyseccomp.ERRNO(errno.EPERM), name)
    for name in _ABSENT.split():
        rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), name)
    # These push keystrokes into a terminal. The kernel ignores the upper half of the request's number.
    for request in (termios.TIOCSTI, _TIOCLINUX):
        is_request = pyseccomp.Arg(1, pyseccomp.MASKED_EQ, _LOW_32_BITS, request)
        rules.add_rule(pyseccomp.ERRNO(errno.EPERM), "ioctl", is_request)
    return exported(rules)


def exported(rules: Any) -> bytes:
    """A `pyseccomp.SyscallFilter` as the kernel takes it."""
    with linux_calls.memory_file("seccomp") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
