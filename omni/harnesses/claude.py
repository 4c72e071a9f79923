"""What Claude Code's SDK and its terminal UI have in common: tool names, settings and history files."""

import json
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from omni.core.harness import Message, TurnConfig
from omni.core.model import Json
from omni.core.tools import Dialect, VendorTool
from omni.harnesses.bridge import FOREVER
from omni.harnesses.locate import package
from omni.harnesses.turns import track_of

SHELL_FOLDER = "omni_cwd"
"""Claude Code's shell takes no folder: it stays where the last `cd` left it. The hook adds this argument for rules."""


def without_folder(args: Json) -> Json:
    return {name: value for name, value in args.items() if name != SHELL_FOLDER}


_SHELL = {"cwd": SHELL_FOLDER, "background": "run_in_background"}
DIALECT = Dialect(
    prefix="mcp__omni__",
    notification=r"(?<=<event>).*(?=</event>)",
    changes_only_read_files=True,  # With some models.
    tools=(
        VendorTool("Bash", "shell", "shell", _SHELL, pack=without_folder),
        VendorTool("Monitor", "monitor", "shell", {"cwd": SHELL_FOLDER}, pack=without_folder),
        VendorTool("Read", "read", "read", {"path": "file_path"}),
        VendorTool("Write", "write", "write", {"path": "file_path"}),
        VendorTool("Edit", "edit", "write", {"path": "file_path", "old": "old_string", "new": "new_string"}),
        VendorTool("MultiEdit", "edit", "write", {"path": "file_path"}),
        VendorTool("NotebookEdit", "edit", "write", {"path": "notebook_path", "new": "new_source"}),
        VendorTool("Glob", "glob", "read"),
        VendorTool("Grep", "grep", "read"),
        VendorTool("WebFetch", "vendor_fetch", "fetch", defaults={"prompt": "What does it say?"}),
        VendorTool("WebSearch", "vendor_search", "search"),
        VendorTool("Agent", "subagent", "delegate", {"input": "prompt"}, {"description": "Sub-agent"}),
        VendorTool("Task", "subagent", "delegate", {"input": "prompt"}),
        VendorTool("Workflow", "workflow", "delegate"),
        VendorTool("Skill", "vendor_skill", "skill", {"name": "skill"}),
        VendorTool("TaskCreate", "todo_create", "other"),
        VendorTool("TaskUpdate", "todo_update", "other"),
        VendorTool("TaskGet", "todo_get", "other"),
        VendorTool("TaskList", "todo_list", "other"),
        VendorTool("TaskStop", "stop_background", "other"),
        VendorTool("EnterPlanMode", "enter_plan_mode", "other"),
        VendorTool("ExitPlanMode", "exit_plan_mode", "other"),
        VendorTool("AskUserQuestion", "ask_user", "other"),
    ),
)
_SUBAGENT_TOOLS = ("Agent", "Workflow", "ListAgents", "SendMessage", "Skill")
"""Claude Code's bundled skills are here because several of them start sub-agents."""
_TIMER_TOOLS = ("CronCreate", "CronDelete", "CronList", "ScheduleWakeup")
"""They begin a turn later, which works only while a person keeps the terminal UI open."""
SETTINGS: Json = {
    "skipWebFetchPreflight": True,  # Otherwise Anthropic is asked about each host that is fetched.
    "permissions": {"disableAutoMode": "disable"},  # Its safety check runs at Anthropic, and rules take its place.
}

ENV = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
    "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",  # They tell side calls from the conversation.
    "CLAUDE_CODE_MAX_RETRIES": "4",
    "CLAUDE_CODE_TOTAL_TOKENS_REMINDER": "off",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
    "MCP_TOOL_TIMEOUT": str(FOREVER * 1000),
    "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": str(FOREVER * 1000),
    "CLAUDE_CODE_SDK_MCP_TOOL_IDLE_TIMEOUT": str(FOREVER * 1000),
    "ENABLE_TOOL_SEARCH": "false",
}


def binary() -> Path:
    """Claude Code itself, which comes inside the SDK's package."""
    return package("claude_agent_sdk", "The Claude Agent SDK", "claude") / "_bundled" / "claude"


def track(headers: Mapping[str, str], body: Json) -> str:
    """Tells the conversation's model calls from sub-agents', and from side calls such as the reading of a page."""
    if "x-claude-code-compaction" in headers or headers.get("x-claude-code-request-class") == "auxiliary":
        return "side"
    return track_of(headers.get("x-claude-code-agent-id"))


def withheld_tools(config: TurnConfig) -> list[str]:
    """Those of Claude Code's own tools that an agent with `os_tools` does not get. It gets all the others."""
    tools = ["WebSearch"]  # It runs at Anthropic, where no egress rule holds.
    if not config.vendor_subagents:
        tools += _SUBAGENT_TOOLS
    if not config.vendor_fetch:
        tools.append("WebFetch")
    if not config.attended:
        tools += _TIMER_TOOLS
    return tools


def tool_flags(config: TurnConfig) -> dict[str, str]:
    """The flags, without their dashes, that choose among Claude Code's own tools."""
    if config.os_tools:
        return {"disallowed-tools": ",".join(withheld_tools(config))}

    tools = []
    if config.vendor_subagents:
        tools.append("Agent")
    if config.vendor_fetch:
        tools.append("WebFetch")
    return {"tools": ",".join(tools)}


def environment(config: TurnConfig) -> dict[str, str]:
    """The variables that send Claude Code to the gateway, with the plan's model and limits."""
    env = {
        "ANTHROPIC_BASE_URL": config.base_url,
        "ANTHROPIC_AUTH_TOKEN": config.api_key,
        "CLAUDE_CONFIG_DIR": f"{config.home}/.claude",
        "CLAUDE_CODE_SUBAGENT_MODEL": config.model,
        "CLAUDE_CODE_TMPDIR": tempfile.gettempdir(),  # On macOS it ignores TMPDIR, and /tmp is closed.
    }
    for size in ("HAIKU", "SONNET", "OPUS"):
        env[f"ANTHROPIC_DEFAULT_{size}_MODEL"] = config.model  # The gateway serves no other model.

    if not config.vendor_subagents:
        env["CLAUDE_CODE_DISABLE_BUNDLED_SKILLS"] = "1"
    if config.max_output_tokens:
        env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(config.max_output_tokens)
    if config.context_window:
        env["CLAUDE_CODE_AUTO_COMPACT_WINDOW"] = str(config.context_window)
    if config.reasoning_effort:
        env["CLAUDE_CODE_EFFORT_LEVEL"] = config.reasoning_effort
    return env


def no_dialogs(config: TurnConfig) -> Json:
    """The `.claude.json` with which the terminal UI starts at its prompt."""
    return {"hasCompletedOnboarding": True, "projects": {config.cwd: {"hasTrustDialogAccepted": True}}}


def write_system_prompt(text: str, config: TurnConfig) -> str:
    """Writes a prompt that replaces Claude Code's, and returns its path. It may be too long for a command line."""
    path = Path(config.home, "system.md")
    path.write_text(text)
    return str(path)


def blocks(message: Message) -> list[Json]:
    """A message's content as Anthropic's API has it."""
    if message.role == "tool":
        result = {"tool_use_id": message.call_id, "content": message.text, "is_error": message.is_error}
        return [{"type": "tool_result", **result}]

    content: list[Json] = []
    for image in message.attachments:
        if image.data:
            source = {"type": "base64", "media_type": image.media_type, "data": image.data}
            content.append({"type": "image", "source": source})

    if message.text.strip():
        content.append({"type": "text", "text": message.text})

    for call_id, call in message.calls.items():
        name, args = DIALECT.vendor(call)
        content.append({"type": "tool_use", "id": call_id, "name": name, "input": args})
    return content


def write_history(messages: Sequence[Message], config: TurnConfig) -> str:
    """Writes a session file that `--resume` takes, and returns its path."""
    session_id = str(uuid.uuid4())
    previous_id = None
    lines = []
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        row_id = str(uuid.uuid4())
        row = {
            "type": role,
            "uuid": row_id,
            "parentUuid": previous_id,
            "sessionId": session_id,
            "timestamp": datetime.now(UTC).isoformat(),
            "message": {"role": role, "content": blocks(message)},
        }
        lines.append(json.dumps(row) + "\n")
        previous_id = row_id

    path = Path(config.home, f"{session_id}.jsonl")
    path.write_text("".join(lines))
    return str(path)
