"""A person's view of a native harness's terminal.

A tmux server can make its clients run commands, and this one is in the agent's reach, so the client is sandboxed too.
"""

import asyncio
import fcntl
import os
import struct
import termios
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from omni.core.errors import OmniError
from omni.harnesses import native
from omni.sandbox.box import Boxed, Sandbox
from omni.session.session import Session


class NativeTerminal:
    """One attached client: what it draws, and its keyboard."""

    def __init__(self, pty: int) -> None:
        self._pty = pty

    async def read(self) -> bytes:
        """What to draw next; empty once the UI has ended or the person has detached."""
        loop = asyncio.get_running_loop()
        ready = asyncio.Event()
        loop.add_reader(self._pty, ready.set)
        try:
            await ready.wait()
            return os.read(self._pty, 65536)
        except OSError:
            return b""
        finally:
            loop.remove_reader(self._pty)

    async def type(self, keys: bytes) -> None:
        with suppress(OSError):
            while keys:
                written = await asyncio.to_thread(os.write, self._pty, keys)
                keys = keys[written:]


@asynccontextmanager
async def attached(
    session: Session, columns: int, rows: int, *, read_only: bool = False
) -> AsyncIterator[NativeTerminal]:
    """Waits for the UI to start. To change the size, attach again."""
    harness = session.context.harness
    if not harness.capabilities.terminal:
        raise OmniError(f"{harness.name} has no terminal to attach to")
    sandbox = session.process.sandbox
    while not (sandbox.home / native.READY).exists():
        await asyncio.sleep(0.05)

    ours, theirs = os.openpty()
    try:
        client = await _start_client(sandbox, theirs, columns, rows, read_only)
        try:
            yield NativeTerminal(ours)
        finally:
            await client.stop()
    finally:
        os.close(ours)


async def close_ui(session: Session) -> None:
    """Ends the harness. Whoever attaches from now on waits for the next turn's UI."""
    await session.process.stop()
    (session.process.sandbox.home / native.READY).unlink(missing_ok=True)


async def _start_client(sandbox: Sandbox, pty: int, columns: int, rows: int, read_only: bool) -> Boxed:
    """Start tmux's client on its end of a pseudo-terminal. This process's copy of that end is closed."""
    try:
        fcntl.ioctl(pty, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        in_home = ["sh", "-c", 'cd && exec "$@"', "sh"]
        command = [*in_home, str(native.tmux()), "-u", "-S", native.SOCKET, "attach"]
        if read_only:
            command.append("-r")
        return await sandbox.spawn(command, env={"TERM": "xterm-256color"}, stdin=pty, stdout=pty, stderr=pty)
    finally:
        os.close(pty)
