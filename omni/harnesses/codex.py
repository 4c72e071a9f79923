"""What Codex's app server and its terminal UI have in common: tool names, settings and the hook."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from omni import __version__
from omni.core.harness import Host, Message, TurnConfig
from omni.core.llm import MAIN
from omni.core.model import Json
from omni.core.tools import OS_TOOLS, Dialect, ToolOutput, ToolSpec, VendorTool, patched_files
from omni.harnesses import os_tools, responses
from omni.harnesses.bridge import FOREVER, HOOK, SHELL_PROFILES
from omni.harnesses.channel import LINE_LIMIT, Channel, ChannelError
from omni.harnesses.locate import package

PINNED = (*SHELL_PROFILES, ".codex/hooks.json", ".codex/config.toml")
FILE_TOOLS = ("read", "write", "edit")
"""Codex has only a shell and patches, so it gets omni's."""
_ENVELOPE = (
    r"(?:Chunk ID: \w+\n)?Wall time: [\d.]+ seconds\n(?:Process exited with code (?P<code>-?\d+)\n)?"
    r"(?:Original token count: \d+\n)?Output:\n(?P<text>.*)"
)
_OFF = (
    *("apps", "plugins", "goals", "image_generation", "browser_use", "computer_use", "tool_suggest", "skill_search"),
    *("sleep_tool", "shell_snapshot", "daemon_auto_start", "unbounded_connection_retries", "worktrees"),
    *("tool_search_always_defer_mcp_tools", "enable_request_compression"),
    "unified_exec_tty",  # Text typed into a tty fires no hook.
)


def _patched(args: Json) -> tuple[str, ...]:
    return patched_files(args.get("command") or args.get("input"))


TOOLS = (
    VendorTool("exec_command", "shell", "shell", {"command": "cmd", "cwd": "workdir"}),
    VendorTool("Bash", "shell", "shell", {"cwd": "workdir"}),
    VendorTool("write_stdin", "shell_output", "shell"),
    VendorTool("apply_patch", "patch", "write", {"patch": "command"}, paths=_patched),
    VendorTool("view_image", "view_image", "read"),
    VendorTool("spawn_agent", "subagent", "delegate", {"input": "message"}),
    VendorTool("multi_agent_v1spawn_agent", "subagent", "delegate", {"input": "message"}),
    VendorTool("collaborationspawn_agent", "subagent", "delegate", {"input": "message"}, {"task_name": "task"}),
)


def dialect(prefix: str = "") -> Dialect:
    spellings = (prefix, f"{prefix}__") if prefix else ("",)  # Code mode has the second.
    files = (VendorTool(start + name, name, OS_TOOLS[name]) for start in spellings for name in FILE_TOOLS)
    return Dialect((*TOOLS, *files), prefix, _ENVELOPE, r"Chunk ID: .*\nWall time: .*\nProcess running")


def installation() -> Path:
    return package("codex_cli_bin", "Codex", "codex")


def binary() -> str:
    return str(installation() / "bin" / "codex")


def track(headers: Mapping[str, str], body: Json) -> str:
    about = json.loads(headers.get("x-codex-turn-metadata", "{}"))
    if about.get("thread_source") == "thread_title" or about.get("request_kind") == "compaction":
        return "side"
    return f"sub:{about.get('thread_id')}" if "x-openai-subagent" in headers else MAIN


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(inner)}" for key, inner in value.items()) + "}"
    return f"[{','.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value, ensure_ascii=False)


def flags(settings: Json) -> list[str]:
    """Settings on the command line outrank every file, and nothing in the sandbox can change them."""
    return [part for key, value in settings.items() if value is not None for part in ("-c", f"{key}={_toml(value)}")]


def settings(config: TurnConfig, system_prompt: str, events: Sequence[str] = ("PreToolUse",)) -> Json:
    provider = {"name": "omni", "base_url": f"{config.base_url}/v1", "wire_api": "responses", "env_key": "OMNI_KEY"}
    features = dict.fromkeys(_OFF, False) | {"hooks": True}
    features |= dict.fromkeys(("multi_agent", "multi_agent_v2"), config.vendor_subagents)
    return {
        "model": config.model,
        "model_provider": "omni",
        "model_providers.omni": provider | {"stream_idle_timeout_ms": FOREVER * 1000, "stream_max_retries": 3},
        "model_reasoning_effort": config.reasoning_effort or None,
        "model_context_window": config.context_window,
        "developer_instructions": system_prompt or None,
        "approval_policy": "never",
        "sandbox_mode": "danger-full-access",  # It is already in omni's.
        "allow_login_shell": False,
        "tools.experimental_request_user_input.enabled": False,
        "web_search": "disabled",
        "project_doc_max_bytes": 0,
        "check_for_update_on_startup": False,
        "analytics.enabled": False,
        "feedback.enabled": False,
        "skills.bundled.enabled": False,
        "skills.include_instructions": False,
        "agents.enabled": config.vendor_subagents,
        "features": features | dict.fromkeys(("shell_tool", "view_image"), config.os_tools),
        "projects": {config.cwd: {"trust_level": "untrusted"}},
        "hooks": {event: [HOOK] for event in events},
    }


def environment(config: TurnConfig) -> dict[str, str]:
    return {**os.environ, "CODEX_HOME": f"{config.home}/.codex", "OMNI_KEY": config.api_key}


async def app_server(
    chosen: Json,
    env: Mapping[str, str],
    on_request: Callable[[str, Json], Awaitable[Any]],
    on_notice: Callable[[str, Json], None],
) -> tuple[Channel, asyncio.subprocess.Process]:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        binary(), "app-server", *flags(chosen), env=env, stdin=pipe, stdout=pipe, limit=LINE_LIMIT
    )
    assert process.stdin and process.stdout
    channel = Channel(process.stdout, process.stdin, on_request, on_notice)
    client = {"name": "omni", "version": __version__}
    await channel.call("initialize", clientInfo=client, capabilities={"experimentalApi": True})
    channel.notify("initialized")
    return channel, process


async def hook_trust(channel: Channel, cwd: str) -> Json:
    """Codex silently skips a hook that it was not told to trust. This trusts omni's, and no other."""
    listed = (await channel.call("hooks/list", cwds=[cwd]))["data"][0]["hooks"]
    ours = {
        h["key"]: {"trusted_hash": h["currentHash"], "enabled": True} for h in listed if h["source"] == "sessionFlags"
    }
    if not ours:
        raise ChannelError("Codex did not load omni's hook, so its tool calls could not be checked")
    return ours


async def seed(channel: Channel, thread: str, history: Sequence[Message], spoken: Dialect) -> None:
    if history:
        await channel.call("thread/inject_items", threadId=thread, items=list(responses.items(history, spoken)))


def offered(tools: Sequence[ToolSpec], config: TurnConfig) -> list[ToolSpec]:
    return [*(spec for spec in os_tools.SPECS if config.os_tools and spec.name in FILE_TOOLS), *tools]


async def before_tool(host: Host, config: TurnConfig, hook: Json) -> Json:
    """The answer to a `PreToolUse` hook. To Codex, an `allow` with no new input is a failure: it wants silence."""
    agent = hook.get("agent_id")
    track = f"sub:{agent}" if agent else MAIN
    elsewhere = {"workdir": hook["cwd"]} if hook["tool_name"] == "Bash" and hook["cwd"] != config.cwd else {}
    permission = await host.permit(hook["tool_use_id"], hook["tool_name"], hook["tool_input"] | elsewhere, track)
    if permission.allowed and permission.args is None:
        return {}
    answer: Json = {"permissionDecision": "allow", "updatedInput": permission.args}
    if not permission.allowed:
        answer = {"permissionDecision": "deny", "permissionDecisionReason": permission.reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **answer}}


async def call_tool(
    host: Host, config: TurnConfig, name: str, args: Json, call_id: str, prefix: str = ""
) -> ToolOutput:
    if config.os_tools and name in FILE_TOOLS:
        return await os_tools.judge_and_run(host, call_id, name, args, config.cwd, prefix)
    return await host.call_tool(name, args, call_id)
