"""Claude Code's own terminal UI."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from omni.core.harness import Message, WorkerHost
from omni.core.model import Json
from omni.core.project import MENU_PREFIX
from omni.harnesses import claude, claude_bare, claude_menu, claude_sdk, native
from omni.harnesses.bridge import FOREVER, SHELL_PROFILES
from omni.harnesses.claude_background import BackgroundCalls, awaits_sub_agents, is_notification
from omni.harnesses.claude_hooks import RULES_DECIDE, ClaudeHooks

NEWS_SECONDS = 5
"""How long to wait for Claude Code to pass on that a background task has ended."""
_HOOKS = ("PreToolUse", "PermissionRequest", "UserPromptSubmit", "PreCompact", "Stop", "StopFailure")
_STATUS_LINE = {"type": "command", "command": "echo 'omni: sandboxed; your rules decide what runs and what asks'"}
_ENV = {
    "CLAUDE_CODE_DISABLE_FILE_MENTIONS": "1",  # `@file` would read a file with no hook.
    "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1",
    "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    "MCP_CONNECTION_NONBLOCKING": "false",
}


class ClaudeNative(native.Native):
    """Runs `claude` with omni's hooks, and with none of the user's or the repository's settings."""

    input_mark = "❯\N{NO-BREAK SPACE}"
    projects_slash = f"/{MENU_PREFIX}:"

    def __init__(self, host: WorkerHost) -> None:
        super().__init__(host)
        self._background = BackgroundCalls()
        self._ending: asyncio.TimerHandle | None = None
        """Ends the turn, unless the news of a background task comes first."""

    async def command(self, history: Sequence[Message], system_prompt: str) -> tuple[list[str], dict[str, str]]:
        config = self.config
        env = claude.environment(config)

        folder = Path(env["CLAUDE_CONFIG_DIR"])
        folder.mkdir(exist_ok=True)
        (folder / ".claude.json").write_text(json.dumps(claude.no_dialogs(config)))

        self._hooks = ClaudeHooks(self.host, config)
        settings = claude.SETTINGS | {
            "disableAllHooks": False,
            "hooks": {event: [self._hook()] for event in _HOOKS},
            "statusLine": _STATUS_LINE,
        }
        argv = [
            str(claude.binary()),
            "--strict-mcp-config",
            f"--settings={json.dumps(settings)}",
            "--setting-sources=",  # The repository's own settings could switch hooks off or move the model's URL.
            f"--permission-mode={RULES_DECIDE}",
            f"--model={config.model}",
            f"--mcp-config={json.dumps(self._mcp_config())}",
        ]
        argv += [f"--{flag}={value}" for flag, value in claude.tool_flags(config).items()]
        argv += claude_menu.flags(self.menu)
        if not config.vendor_prompt:
            argv.append(f"--system-prompt-file={claude.write_system_prompt(system_prompt, config)}")
        if history:
            argv.append(f"--resume={claude.write_history(history, config)}")
        return argv, env

    async def on_hook(self, hook: Json) -> Json:
        await self.bridge.wait_for_tools()  # Or its first model call would go without omni's tools.
        if hook["hook_event_name"] == "PermissionRequest":
            return await self._permission_prompt(hook["tool_name"], hook["tool_input"])
        if hook["hook_event_name"] == "UserPromptSubmit" and is_notification(hook["prompt"]):
            self._background.note_notification(hook["prompt"])
            if self._ending:
                self._ending.cancel()
            return {}  # Nobody typed it. Rules see it on its way to the model.
        return await super().on_hook(hook)

    def on_answer(self, stop_hook: Json) -> None:
        if awaits_sub_agents(stop_hook):
            return
        if self._background.has_news(stop_hook):
            self._ending = asyncio.get_running_loop().call_later(NEWS_SECONDS, self._end_without_news, stop_hook)
        else:
            super().on_answer(stop_hook)

    def _end_without_news(self, stop_hook: Json) -> None:
        self._background.forget()
        super().on_answer(stop_hook)

    async def before_tool(self, hook: Json) -> Json:
        answer = await self._hooks.before_tool(hook)
        if answer["hookSpecificOutput"].get("permissionDecision") != "deny":
            self._background.note_call(hook)
        return answer

    async def _permission_prompt(self, name: str, args: Json) -> Json:
        if self._hooks.is_for_the_terminal(name):
            return {}

        permission = await self._hooks.permission_prompt(name, args)
        decision: Json = {"behavior": "deny", "message": permission.reason}
        if permission.allowed:
            decision = {"behavior": "allow"}
        if permission.args is not None:
            decision["updatedInput"] = permission.args
        return {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}}

    def _hook(self) -> Json:
        """Claude Code posts it itself, which spares each tool call a process."""
        request = {"type": "http", "url": self.bridge.hook_url, "headers": self.bridge.headers}
        return {"hooks": [request | {"timeout": FOREVER, "onFailure": "block"}]}

    def _mcp_config(self) -> Json:
        if not self.bridge.tools:
            return {"mcpServers": {}}
        server = {"type": "http", "url": self.bridge.mcp_url, "headers": self.bridge.headers, "alwaysLoad": True}
        return {"mcpServers": {"omni": server}}


HARNESS = replace(
    claude_sdk.HARNESS,
    name="claude-native",
    executor=ClaudeNative,
    capabilities=native.CAPABILITIES,
    locate=lambda: [claude.binary(), native.tmux()],
    env=claude.ENV | _ENV,
    bare=claude_bare.IN_TERMINAL,
    pinned=SHELL_PROFILES,
    menu=claude_menu.files,
)
