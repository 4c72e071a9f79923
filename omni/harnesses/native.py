"""A vendor's own terminal UI, in tmux. Events come from its hooks and the gateway, never from reading the screen."""

import asyncio
import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from omni.core.harness import (
    Capabilities,
    Compaction,
    Host,
    Message,
    ToolCallComplete,
    ToolCallRequested,
    TurnComplete,
    TurnConfig,
    TurnError,
    TurnEvent,
)
from omni.core.model import Json
from omni.core.text import one_line, printable
from omni.core.tools import ToolOutput, ToolSpec
from omni.harnesses import locate
from omni.harnesses.bridge import Bridge

if TYPE_CHECKING:
    from libtmux import Pane

CAPABILITIES = Capabilities(streaming=False, interrupt=False, subagents=True, terminal=True)
SOCKET = "tmux.sock"
"""Used relative to the sandbox's home, since a socket's path may have only about 100 bytes."""
START_SECONDS = 60
MAX_ARGUMENT = 100_000
_TMUX_CONFIG = "set -g status off\nset -g remain-on-exit on\nset -g escape-time 10\nset -g default-shell /bin/sh\n"


def tmux() -> Path:
    return locate.program("tmux", "apt install tmux, or brew install tmux")


class Native(ABC):
    """With no new prompt in `messages`, a turn lasts until the person leaves the UI."""

    def __init__(self, host: Host) -> None:
        import libtmux  # noqa: F401  (now, while the session is still starting)

        self.host = host
        self._pane: Pane | None = None
        self._events: asyncio.Queue[TurnEvent] = asyncio.Queue()
        self.report = self._events.put_nowait
        self._submitted = asyncio.Event()
        self._typing = self._attended = False

    @abstractmethod
    async def command(
        self, history: Sequence[Message], system_prompt: str, bridge: Bridge
    ) -> tuple[list[str], dict[str, str]]:
        """The arguments, which a first prompt may follow, and the environment that start the UI."""

    @abstractmethod
    async def before_tool(self, hook: Json) -> Json: ...

    def offered(self, tools: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
        return tools

    async def call_tool(self, name: str, args: Json) -> ToolOutput:
        return await self.host.call_tool(name, args)

    async def run_turn(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig
    ) -> AsyncIterator[TurnEvent]:
        self.config, self._attended = config, config.attended
        history, text = (messages, "") if config.attended else (messages[:-1], _as_text(messages[-1].text))
        self._typing = bool(text)
        self._submitted.clear()
        fresh = self._pane is None
        as_argument = fresh and len(text.encode()) < MAX_ARGUMENT
        pane = self._pane = self._pane or await self._start(history, tools, system_prompt, text * as_argument)
        watchers = [asyncio.create_task(self._watch(pane))]
        if text:
            watchers.append(asyncio.create_task(self._submit(pane, "" if as_argument else text, fresh)))
        try:
            while True:
                yield (event := await self._events.get())
                if isinstance(event, TurnComplete | TurnError):
                    return
        finally:
            for watcher in watchers:
                watcher.cancel()

    async def interrupt(self) -> None:
        if self._pane:
            self._pane.cmd("send-keys", "Escape")

    async def close(self) -> None:
        if self._pane:
            self._pane.server.kill()

    async def _start(
        self, history: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, prompt: str
    ) -> "Pane":
        from libtmux import Pane, Server

        home = Path(self.config.home)
        self.bridge = bridge = await Bridge(self.offered(tools), self.call_tool, self.on_hook).start()
        argv, env = await self.command(history, system_prompt, bridge)
        os.environ.update(env | bridge.env)
        (home / "tmux.conf").write_text(_TMUX_CONFIG)
        line = shlex.join(argv + ["--", prompt] * bool(prompt))
        (home / "start.sh").write_text(f"unset TMUX TMUX_PANE\ncd {shlex.quote(self.config.cwd)} && exec {line}")
        os.chdir(home)
        server = Server(socket_path=SOCKET, config_file=str(home / "tmux.conf"))
        size, start = ("-x", "160", "-y", "50"), ("sh", str(home / "start.sh"))
        made = server.cmd("new-session", "-d", "-P", "-F", "#{pane_id}", *size, *start)
        if not made.stdout:
            raise OSError(f"tmux did not start: {' '.join(made.stderr)}")
        return Pane(server=server, pane_id=made.stdout[0])

    async def _submit(self, pane: "Pane", paste: str, fresh: bool) -> None:
        """The prompt's hook is also the proof that hooks are live. Enter also passes Codex's notice at its start."""
        for _ in range(START_SECONDS * 10):
            await asyncio.sleep(0.1)
            if self._submitted.is_set():
                return
            if paste and (not fresh or await _takes_text(pane)):
                file = Path(self.config.home, "prompt.txt")
                file.write_text(paste)
                pane.server.cmd("load-buffer", str(file))
                pane.cmd("paste-buffer", "-p", "-r", "-d")
                paste = ""
            else:
                pane.cmd("send-keys", "Enter")
        self.report(TurnError(message=f"The terminal did not take the prompt. It shows: {_screen(pane)}"))

    async def _watch(self, pane: "Pane") -> None:
        async def state() -> list[str]:
            await asyncio.sleep(0.3)
            fields = "#{pane_dead}:#{pane_dead_status}:#{pane_dead_signal}"
            return (await asyncio.to_thread(pane.cmd, "display-message", "-p", fields)).stdout

        while await state() == ["0::"]:
            pass
        left = self._attended and await state() in (["1:0:"], ["1::"])  # tmux learns the status later, or never.
        self.report(TurnComplete() if left else TurnError(message=f"It exited: {_screen(pane)}"))

    async def on_hook(self, hook: Json) -> Json:
        match hook["hook_event_name"]:
            case "PreToolUse":
                id, name = hook["tool_use_id"], hook["tool_name"]
                self.report(ToolCallRequested(call_id=id, name=name, args=hook["tool_input"]))
                return await self.before_tool(hook)
            case "PostToolUse":
                self.report(ToolCallComplete(call_id=hook["tool_use_id"], text=str(hook["tool_response"])))
            case "UserPromptSubmit" if self._typing:  # omni typed it, and it has had its verdict.
                self._typing = False
                self._submitted.set()
            case "UserPromptSubmit" if not hook.get("agent_id"):
                permission = await self.host.submit(hook["prompt"])
                return {} if permission.allowed else {"decision": "block", "reason": permission.reason}
            case "PreCompact":
                self.report(Compaction())
            case "Stop" if not self._attended:
                self.report(TurnComplete(text=hook.get("last_assistant_message") or ""))
            case "StopFailure" if not self._attended:
                self.report(TurnError(message=str(hook.get("last_assistant_message") or hook.get("error"))))
        return {}


def _as_text(prompt: str) -> str:
    """A prompt that the UI can take neither for keys nor for a command."""
    text = printable(prompt).strip()
    return "Task: " * text.startswith(tuple("/!#&?")) + text


async def _takes_text(pane: "Pane") -> bool:
    """Whether a UI that has just started is at its prompt yet: it then shows what is typed."""
    pane.cmd("send-keys", "-l", "~~")
    await asyncio.sleep(0.5)
    shown = any(" ~~" in line.replace("\xa0", " ") for line in pane.cmd("capture-pane", "-p").stdout)
    pane.cmd("send-keys", "C-u")
    return shown


def _screen(pane: "Pane") -> str:
    return one_line(" ".join(pane.cmd("capture-pane", "-p", "-S", "-20").stdout).replace("─", "")[-2000:], 400)
