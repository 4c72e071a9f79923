"""The tmux pane that a vendor's terminal UI runs in."""

import asyncio
import os
import shlex
import subprocess
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from libtmux.common import tmux_cmd

from omni.core.text import one_line

POLL_SECONDS = 0.3
_CONFIG = """\
set -g status off
set -g remain-on-exit on
set -g escape-time 10
set -g focus-events on
set -g default-shell /bin/sh
"""
_STATE = "#{pane_dead}:#{pane_dead_status}:#{pane_dead_signal}"
_RUNNING = ["0::"]
_ENDED_WELL = (["1:0:"], ["1::"])  # tmux learns the status later, or never.


class TmuxPane:
    """Starts a tmux server of its own, with `argv` in its one pane. `socket` is a path relative to `home`."""

    def __init__(self, argv: Sequence[str], *, tmux: Path, socket: str, home: Path, cwd: str) -> None:
        self._home = home
        config = home / "tmux.conf"
        config.write_text(_CONFIG)
        script = home / "start.sh"
        script.write_text(f"unset TMUX TMUX_PANE\ncd {shlex.quote(cwd)} && exec {shlex.join(argv)}")

        os.chdir(home)
        self._process = _start_server(tmux, config, Path(socket))
        self._tmux = partial(tmux_cmd, "-f", str(config), "-S", socket, tmux_bin=str(tmux))
        size = ("-x", "160", "-y", "50")
        started = self._tmux("new-session", "-d", "-P", "-F", "#{pane_id}", *size, "/bin/sh", str(script))
        if not started.stdout:
            raise OSError(f"tmux did not start: {' '.join(started.stderr)}")
        self._id = started.stdout[0]

    def press(self, key: str) -> None:
        self._on_pane("send-keys", key)

    def before_enter(self, argv: Sequence[str], when_a_line_starts: str) -> None:
        """Has `argv` run when a person presses Enter, before the UI gets that key. Keys typed meanwhile wait."""
        script = f"{shlex.join(argv)} >/dev/null 2>&1 || true"
        run_first = shlex.join(["run-shell", script.replace("#", "##")])
        condition = f"#{{C/r:^{when_a_line_starts}}}"
        enter = "send-keys Enter"
        self._tmux("bind-key", "-n", "Enter", "if-shell", "-F", condition, f"{run_first}; {enter}", enter)

    def shows(self, text: str) -> bool:
        return any(text in line for line in self._on_pane("capture-pane", "-p"))

    def is_running(self) -> bool:
        return self._on_pane("display-message", "-p", _STATE) == _RUNNING

    def paste(self, text: str) -> None:
        """As one bracketed paste, so that a line break in it does not submit it."""
        file = self._home / "prompt.txt"
        file.write_text(text)
        self._tmux("load-buffer", str(file))
        self._on_pane("paste-buffer", "-p", "-r", "-d")

    async def takes_text(self) -> bool:
        """Whether a UI that has just started is at its prompt yet: it then shows what is typed."""
        self._on_pane("send-keys", "-l", "~~")
        await asyncio.sleep(0.5)
        lines = self._on_pane("capture-pane", "-p")
        self.press("C-u")
        return any(" ~~" in line.replace("\xa0", " ") for line in lines)

    def screen(self) -> str:
        """The end of what it shows, as one line for an error message."""
        lines = self._on_pane("capture-pane", "-p", "-S", "-20")
        text = " ".join(lines).replace("─", "")
        return one_line(text[-2000:], 400)

    async def wait_for_exit(self) -> None:
        while await self._next_state() == _RUNNING:
            pass

    async def ended_well(self) -> bool:
        """Whether the program, which has exited, did so without an error."""
        return await self._next_state() in _ENDED_WELL

    def close(self) -> None:
        self._tmux("kill-server")
        self._process.wait()

    async def _next_state(self) -> list[str]:
        await asyncio.sleep(POLL_SECONDS)
        return await asyncio.to_thread(self._on_pane, "display-message", "-p", _STATE)

    def _on_pane(self, command: str, *arguments: str) -> list[str]:
        """Returns the lines that it prints."""
        return self._tmux(command, "-t", self._id, *arguments).stdout


def _start_server(tmux: Path, config: Path, socket: Path) -> subprocess.Popen[bytes]:
    """As a child and not a daemon, so that it ends with the worker even where the sandbox has no process namespace."""
    socket.unlink(missing_ok=True)
    command = [str(tmux), "-D", "-S", str(socket), "-f", str(config)]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    while process.poll() is None and not socket.exists():
        time.sleep(0.002)
    return process
