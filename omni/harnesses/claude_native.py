"""Claude Code's own terminal UI."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from omni.core.harness import Message
from omni.core.model import Json
from omni.harnesses import claude, claude_sdk, native
from omni.harnesses.bridge import HOOK, SHELL_PROFILES, Bridge

_HOOKS = ("PreToolUse", "UserPromptSubmit", "PreCompact", "Stop", "StopFailure")
_ENV = {
    "CLAUDE_CODE_DISABLE_FILE_MENTIONS": "1",  # `@file` would read a file with no hook.
    "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1",
    "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",
    "CLAUDE_CODE_DISABLE_BUNDLED_SKILLS": "1",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    "MCP_CONNECTION_NONBLOCKING": "false",
}


class ClaudeNative(native.Native):
    async def command(
        self, history: Sequence[Message], system_prompt: str, bridge: Bridge
    ) -> tuple[list[str], dict[str, str]]:
        config, env = self.config, claude.environment(self.config)
        folder = Path(env["CLAUDE_CONFIG_DIR"])
        folder.mkdir(exist_ok=True)
        seen = {"hasCompletedOnboarding": True, "projects": {config.cwd: {"hasTrustDialogAccepted": True}}}
        (folder / ".claude.json").write_text(json.dumps(seen))
        (folder / "system.md").write_text(system_prompt)
        settings = {"disableAllHooks": False, "hooks": {event: [HOOK] for event in _HOOKS}}
        server = {"type": "http", "url": bridge.mcp_url, "headers": bridge.headers, "alwaysLoad": True}
        options = {
            "settings": json.dumps(settings),
            "setting-sources": "",  # The repository's own settings could switch hooks off or move the model's URL.
            "permission-mode": "default",
            "model": config.model,
            "system-prompt-file": str(folder / "system.md"),
            "tools": ",".join(claude.builtin_tools(config)),
            "mcp-config": json.dumps({"mcpServers": {"omni": server} if bridge.tools else {}}),
            **({"resume": claude.write_history(history, config)} if history else {}),
        }
        return [str(claude.binary()), "--strict-mcp-config", *(f"--{k}={v}" for k, v in options.items())], env

    async def on_hook(self, hook: Json) -> Json:
        await self.bridge.taken_up()  # Or its first model call would go without omni's tools.
        return await super().on_hook(hook)

    async def before_tool(self, hook: Json) -> Json:
        return await claude.before_tool(self.host, hook)


HARNESS = replace(
    claude_sdk.HARNESS,
    name="claude-native",
    executor=ClaudeNative,
    capabilities=native.CAPABILITIES,
    locate=lambda: [claude.binary(), native.tmux()],
    env=claude.ENV | _ENV,
    pinned=SHELL_PROFILES,
)
