"""What Codex's app server and its terminal UI have in common: tool names, settings and the hook."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from omni.core.harness import Host, TurnConfig
from omni.core.llm import MAIN
from omni.core.model import Json
from omni.core.tools import OS_TOOLS, Dialect, ToolOutput, ToolSpec, VendorTool, patched_files
from omni.harnesses import os_tools
from omni.harnesses.bridge import FOREVER, HOOK, SHELL_PROFILES
from omni.harnesses.locate import package
from omni.harnesses.turns import track_of

PINNED = (*SHELL_PROFILES, ".codex/hooks.json", ".codex/config.toml")
FILE_TOOLS = ("read", "write", "edit")
"""Codex has only a shell and patches, so it gets omni's."""
_ENVELOPE = (
    r"(?:Chunk ID: \w+\n)?Wall time: [\d.]+ seconds\n"
    r"(?:Process exited with code (?P<code>-?\d+)\n|Process running with session ID \d+\n)?"
    r"(?:Original token count: \d+\n)?Output:\n(?P<text>.*)"
)
_STILL_RUNNING = r"Chunk ID: .*\nWall time: .*\nProcess running"
_FEATURES_OFF = (
    "apps",
    "plugins",
    "image_generation",
    "browser_use",
    "computer_use",
    "tool_suggest",
    "skill_search",
    "shell_snapshot",
    "daemon_auto_start",
    "unbounded_connection_retries",
    "worktrees",
    "tool_search_always_defer_mcp_tools",
    "enable_request_compression",
    "unified_exec_tty",  # Text typed into a tty fires no hook.
)


def _patched(args: Json) -> tuple[str, ...]:
    return patched_files(args.get("command") or args.get("input"))


def _yielding_soon(args: Json) -> Json:
    """Codex has no background commands as such. A command that outlasts its `yield_time_ms` runs on."""
    rest = {name: value for name, value in args.items() if name != "background"}
    if args.get("background"):
        rest["yield_time_ms"] = 250
    return rest


_EXEC = {"command": "cmd", "cwd": "workdir", "background": "background"}
TOOLS = (
    VendorTool("exec_command", "shell", "shell", _EXEC, pack=_yielding_soon),
    VendorTool("Bash", "shell", "shell", {"cwd": "workdir"}),
    VendorTool("write_stdin", "shell_output", "shell"),
    VendorTool("apply_patch", "patch", "write", {"patch": "command"}, paths=_patched),
    VendorTool("view_image", "view_image", "read"),
    VendorTool("request_user_input", "ask_user", "other"),
    VendorTool("spawn_agent", "subagent", "delegate", {"input": "message"}),
    VendorTool("multi_agent_v1spawn_agent", "subagent", "delegate", {"input": "message"}),
    VendorTool("collaborationspawn_agent", "subagent", "delegate", {"input": "message"}, {"task_name": "task"}),
)


def dialect(prefix: str = "") -> Dialect:
    """Codex's tool names, where it puts `prefix` before the name of each tool that omni gives it."""
    spellings = [prefix]
    if prefix:
        spellings.append(f"{prefix}__")  # Code mode has this one.

    tools = list(TOOLS)
    for spelling in spellings:
        for name in FILE_TOOLS:
            tools.append(VendorTool(spelling + name, name, OS_TOOLS[name]))
    return Dialect(tuple(tools), prefix, envelope=_ENVELOPE, unfinished=_STILL_RUNNING)


def installation() -> Path:
    """The package that holds Codex and the programs that it needs."""
    return package("codex_cli_bin", "Codex", "codex")


def binary() -> str:
    """Codex itself."""
    return str(installation() / "bin" / "codex")


def track(headers: Mapping[str, str], body: Json) -> str:
    """Tells the conversation's model calls from those of sub-agents, titles and compactions."""
    metadata = json.loads(headers.get("x-codex-turn-metadata", "{}"))
    if metadata.get("thread_source") == "thread_title" or metadata.get("request_kind") == "compaction":
        return "side"
    if "x-openai-subagent" in headers:
        return f"sub:{metadata.get('thread_id')}"
    return MAIN


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        pairs = [f"{_toml(key)}={_toml(inner)}" for key, inner in value.items()]
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def flags(settings: Json) -> list[str]:
    """Settings on the command line outrank every file, and nothing in the sandbox can change them."""
    arguments = []
    for key, value in settings.items():
        if value is not None:
            arguments += ["-c", f"{key}={_toml(value)}"]
    return arguments


def settings(config: TurnConfig, system_prompt: str, events: Sequence[str] = ("PreToolUse",)) -> Json:
    """Codex's settings for a session, with omni's hook on each of `events`. `flags` leaves out those that are None."""
    provider = {
        "name": "omni",
        "base_url": f"{config.base_url}/v1",
        "wire_api": "responses",
        "env_key": "OMNI_KEY",
        "stream_idle_timeout_ms": FOREVER * 1000,
        "stream_max_retries": 3,
    }
    features = {
        **dict.fromkeys(_FEATURES_OFF, False),
        "hooks": True,
        "multi_agent": config.vendor_subagents,
        "multi_agent_v2": config.vendor_subagents,
        "goals": config.os_tools and config.attended,  # A goal begins turns by itself.
        "sleep_tool": config.os_tools,
        "shell_tool": config.os_tools,
        "view_image": config.os_tools,
    }
    return {
        "model": config.model,
        "model_provider": "omni",
        "model_providers.omni": provider,
        "model_reasoning_effort": config.reasoning_effort or None,
        "model_context_window": config.context_window,
        "developer_instructions": system_prompt or None,
        "approval_policy": "never",
        "sandbox_mode": "danger-full-access",  # It is already in omni's.
        "allow_login_shell": False,
        "tools.experimental_request_user_input.enabled": config.os_tools,
        "sqlite_home": os.path.join(tempfile.gettempdir(), ".codex"),  # On a disk, making its databases takes 0.2 s.
        "web_search": "disabled",
        "project_doc_max_bytes": 0,
        "check_for_update_on_startup": False,
        "analytics.enabled": False,
        "feedback.enabled": False,
        "skills.bundled.enabled": False,
        "skills.include_instructions": False,
        "agents.enabled": config.vendor_subagents,
        "features": features,
        "projects": {config.cwd: {"trust_level": "untrusted"}},
        "hooks": {event: [HOOK] for event in events},
    }


def environment(config: TurnConfig) -> dict[str, str]:
    """The whole environment that Codex starts with."""
    return {**os.environ, "CODEX_HOME": f"{config.home}/.codex", "OMNI_KEY": config.api_key}


def offered(tools: Sequence[ToolSpec], config: TurnConfig) -> list[ToolSpec]:
    """The tools that omni gives Codex: the file tools that it lacks, and the turn's own."""
    if not config.os_tools:
        return list(tools)
    file_tools = [spec for spec in os_tools.SPECS if spec.name in FILE_TOOLS]
    return [*file_tools, *tools]


async def before_tool(host: Host, config: TurnConfig, hook: Json) -> Json:
    """The answer to a `PreToolUse` hook. To Codex, an `allow` with no new input is a failure: it wants silence."""
    args = hook["tool_input"]
    if hook["tool_name"] == "Bash" and hook["cwd"] != config.cwd:
        args = args | {"workdir": hook["cwd"]}
    caller = track_of(hook.get("agent_id"))
    permission = await host.permit(hook["tool_use_id"], hook["tool_name"], args, caller)

    answer: Json
    if not permission.allowed:
        answer = {"permissionDecision": "deny", "permissionDecisionReason": permission.reason}
    elif permission.args is not None:
        answer = {"permissionDecision": "allow", "updatedInput": permission.args}
    else:
        return {}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **answer}}


async def call_tool(
    host: Host, config: TurnConfig, name: str, args: Json, call_id: str, prefix: str = ""
) -> ToolOutput:
    """Judges and runs one of the `offered` tools."""
    if config.os_tools and name in FILE_TOOLS:
        return await os_tools.judge_and_run(host, call_id, name, args, config.cwd, prefix)
    return await host.call_tool(name, args, call_id)
