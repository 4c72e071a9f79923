"""A vendor's own terminal UI, in tmux. Events come from its hooks and the gateway, never from the screen."""

import asyncio
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from omni.core.bugs import in_background
from omni.core.harness import (
    MENU_FOLDER,
    Capabilities,
    Compaction,
    Message,
    ToolCallComplete,
    TurnComplete,
    TurnConfig,
    TurnError,
    TurnEvent,
    WorkerHost,
)
from omni.core.model import Json
from omni.core.text import printable
from omni.core.tools import ToolOutput, ToolSpec
from omni.harnesses import enter_key, locate
from omni.harnesses.bridge import Bridge
from omni.harnesses.claude_background import is_notification
from omni.harnesses.lazy_packages import load_on_use
from omni.harnesses.turns import not_a_command, until_turn_ends

if TYPE_CHECKING:
    from omni.harnesses.tmux_pane import TmuxPane

CAPABILITIES = Capabilities(streaming=False, interrupt=False, subagents=True, terminal=True)
SOCKET = "tmux.sock"
"""Used relative to the sandbox's home, since a socket's path may have only about 100 bytes."""
READY = "tmux.ready"
"""A file in the sandbox's home. It is there once the UI is fit for a person to see."""
START_SECONDS = 60
ENTER_SECONDS = 0.05
"""How often Enter is pressed until the UI takes a prompt."""
MAX_ARGUMENT = 100_000
"""A first prompt of this many bytes or more is pasted, as it may not fit on a command line."""
_COMMAND_MARKS = "/!#&?"


def tmux() -> Path:
    """The tmux program. Raises `OmniError`, with the fix, when it is not installed."""
    return locate.program("tmux", "apt install tmux, or brew install tmux")


class Native(ABC):
    """The executor for a terminal UI. A subclass says how to start the vendor's program and how to answer its hook.

    omni types each prompt itself. In an attended turn a person does, and the turn lasts until they leave the UI.
    """

    config: TurnConfig
    bridge: Bridge
    input_mark: str
    """What the first line of the UI's input starts with."""
    projects_slash: str
    """The spelling of `/` with which the UI passes on a command of the project."""

    def __init__(self, host: WorkerHost) -> None:
        # Only the worker needs libtmux, and only one of its modules.
        load_on_use("libtmux")
        from omni.harnesses.tmux_pane import TmuxPane

        self.host = host
        self._new_pane = TmuxPane
        self._pane: TmuxPane | None = None
        self._events: asyncio.Queue[TurnEvent] = asyncio.Queue()
        self._prompt_pending = False
        """omni has a prompt to type, and the UI has not reported it yet."""

    @abstractmethod
    async def command(self, history: Sequence[Message], system_prompt: str) -> tuple[list[str], dict[str, str]]:
        """The arguments, which a first prompt may follow, and the environment that start the UI."""

    @abstractmethod
    async def before_tool(self, hook: Json) -> Json:
        """The answer to a `PreToolUse` hook."""

    @property
    def menu(self) -> Path:
        """The folder with the files of `Harness.menu`. It is empty where there is no command to offer."""
        return Path(self.config.home, MENU_FOLDER)

    async def prepare_for_a_person(self, pane: "TmuxPane") -> None:
        """What is left to do in a UI that has just started, before the person gets to see it."""
        if any(self.menu.iterdir()):
            arguments = [str(tmux()), str(self.menu), self.input_mark, self.projects_slash]
            script = [sys.executable, "-I", "-S", enter_key.__file__]
            pane.before_enter([*script, *arguments], when_a_line_starts=f"{self.input_mark}/")

    def offered(self, tools: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
        """The tools that the bridge serves, given those of the turn."""
        return tools

    async def call_tool(self, name: str, args: Json) -> ToolOutput:
        """Runs one of the `offered` tools."""
        return await self.host.call_tool(name, args)

    def on_answer(self, stop_hook: Json) -> None:
        """The model has answered a prompt that omni typed."""
        self.report(TurnComplete(text=stop_hook.get("last_assistant_message") or ""))

    def report(self, event: TurnEvent) -> None:
        self._events.put_nowait(event)

    async def run_turn(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig
    ) -> AsyncIterator[TurnEvent]:
        self.config = config
        history = list(messages)
        prompt = ""
        if not config.attended:
            typed = printable(history.pop().text).strip()  # The UI would take control characters for keys.
            prompt = not_a_command(typed, _COMMAND_MARKS)
            if is_notification(prompt):
                prompt = f"Task: {prompt}"
        self._prompt_pending = bool(prompt)
        while not self._events.empty():  # They are of a turn that the UI began by itself, and that was refused.
            self._events.get_nowait()

        just_started = self._pane is None
        to_paste = prompt
        if self._pane is None:
            argument = self._first_message()
            if prompt and len(prompt.encode()) < MAX_ARGUMENT:
                argument = prompt
                to_paste = ""
            self._pane = await self._start(history, tools, system_prompt, argument)

        tasks = [in_background(self._report_exit(self._pane))]
        if prompt:
            tasks.append(in_background(self._submit(self._pane, to_paste, just_started)))
        try:
            async for event in until_turn_ends(self._events):
                yield event
        finally:
            for task in tasks:
                task.cancel()

    async def interrupt(self) -> None:
        if self._pane:
            self._pane.press("Escape")

    async def close(self) -> None:
        if self._pane:
            self._pane.close()

    async def on_hook(self, hook: Json) -> Json:
        """The answer to any of the UI's hooks. An empty one lets it go on."""
        match hook["hook_event_name"]:
            case "PreToolUse":
                return await self.before_tool(hook)
            case "PostToolUse":
                self.report(ToolCallComplete(call_id=hook["tool_use_id"], text=str(hook["tool_response"])))
            case "UserPromptSubmit" if self._prompt_pending:  # omni typed it, and it has had its verdict.
                self._prompt_pending = False
            case "UserPromptSubmit" if not hook.get("agent_id"):
                permission = await self.host.submit(hook["prompt"])
                if not permission.allowed:
                    return {"decision": "block", "reason": permission.reason}
            case "PreCompact":
                self.report(Compaction())
            case "Stop" if self.config.attended:
                permission = await self.host.may_stop()
                if not permission.allowed:
                    return {"decision": "block", "reason": permission.reason}
            case "Stop" | "StopFailure" if self.config.attended or self._prompt_pending:
                pass
            case "Stop":
                self.on_answer(hook)
            case "StopFailure":
                cause = hook.get("last_assistant_message") or hook.get("error")
                self.report(TurnError(message=str(cause)))
        return {}

    def _first_message(self) -> str:
        message = printable(self.config.first_message).strip()
        if enter_key.is_command(message, self.menu):
            return self.projects_slash + message.removeprefix("/")
        return message

    async def _start(
        self, history: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, prompt: str
    ) -> "TmuxPane":
        self.bridge = Bridge(self.host.listener, self.offered(tools), self.call_tool, self.on_hook)
        argv, env = await self.command(history, system_prompt)
        if prompt:
            argv += ["--", prompt]

        os.environ.update(env | self.bridge.env)
        home = Path(self.config.home)
        (home / READY).unlink(missing_ok=True)
        pane = self._new_pane(argv, tmux=tmux(), socket=SOCKET, home=home, cwd=self.config.cwd)
        if self.config.attended:
            await self.prepare_for_a_person(pane)
        (home / READY).touch()
        return pane

    async def _submit(self, pane: "TmuxPane", to_paste: str, just_started: bool) -> None:
        """Pastes the prompt, unless it was an argument, and presses Enter until the UI reports it.

        That report is also the proof that hooks are live. Enter also passes Codex's notice at its start.
        """
        for _ in range(round(START_SECONDS / ENTER_SECONDS)):
            await asyncio.sleep(ENTER_SECONDS)
            if not self._prompt_pending:
                return
            if to_paste and (not just_started or await pane.takes_text()):
                pane.paste(to_paste)
                to_paste = ""
            else:
                pane.press("Enter")
        self.report(TurnError(message=f"The terminal did not take the prompt. It shows: {pane.screen()}"))

    async def _report_exit(self, pane: "TmuxPane") -> None:
        await pane.wait_for_exit()
        if self.config.attended and await pane.ended_well():
            self.report(TurnComplete())
        else:
            self.report(TurnError(message=f"It exited: {pane.screen()}"))
