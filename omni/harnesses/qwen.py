"""Qwen Code, over ACP."""

import json
from collections.abc import Mapping
from pathlib import Path

from omni.core.default_models import DEFAULT_MODELS
from omni.core.harness import Bare, BareRun, Harness, Preparation, TurnConfig
from omni.core.llm import MAIN
from omni.core.model import Json
from omni.core.tools import Dialect, VendorTool
from omni.harnesses import acp, locate, reasons
from omni.harnesses.bridge import FOREVER, Bridge
from omni.harnesses.node_edits import edited_node
from omni.harnesses.prepared import compile_node_program

_INSTALL = "npm install -g @qwen-code/qwen-code@0.24.4 (with Node 22 or later)"
_AUTH_TYPES = {"chat": "openai", "anthropic": "anthropic", "responses": "openai-responses", "gemini": "gemini"}
_EDITS = {rb"async listSubagentsAtLevel\(level\) \{": rb'\g<0> if (level !== "builtin") return [];'}
"""Qwen Code loads the sub-agents even of a repository that it does not trust. With this, it has only its own."""
_EDIT = {"path": "file_path", "old": "old_string", "new": "new_string"}
_NOTEBOOK = {"path": "notebook_path", "new": "new_source"}
_TASK = {"description": "A task", "subagent_type": "general-purpose", "run_in_background": False}
DIALECT = Dialect(
    prefix="omni_",
    envelope=(
        r"Command: .*?\nDirectory: [^\n]*\nOutput: (?P<text>.*)\nError: [^\n]*\nExit Code: (?P<code>\d+)"
        r"\nSignal: [^\n]*\nProcess Group PGID: [^\n]*"
    ),
    notification=r"<output-tail .*</output-tail>",
    notifier="shell",
    stops_at_unknown_tools=True,
    absolute_paths=True,
    changes_only_read_files=True,
    tools=(
        VendorTool("run_shell_command", "shell", "shell", {"cwd": "directory", "background": "is_background"}),
        VendorTool("read_file", "read", "read", {"path": "file_path"}),
        VendorTool("zoom_image", "read", "read", {"path": "file_path"}),
        VendorTool("write_file", "write", "write", {"path": "file_path"}),
        VendorTool("edit", "edit", "write", _EDIT),
        VendorTool("notebook_edit", "edit", "write", _NOTEBOOK),
        VendorTool("glob", "glob", "read"),
        VendorTool("grep_search", "grep", "read"),
        VendorTool("web_fetch", "vendor_fetch", "fetch"),
        VendorTool("agent", "subagent", "delegate", {"input": "prompt"}, _TASK),
        # It takes these older names too.
        VendorTool("replace", "edit", "write", _EDIT),
        VendorTool("search_file_content", "grep", "read"),
        VendorTool("task", "subagent", "delegate", {"input": "prompt"}, _TASK),
    ),
)
_OWN_TURNS = ("get_goal", "update_goal", "propose_goal", "cron_create", "cron_delete", "cron_list", "loop_wakeup")
_SUMMARY_WORDS = "You are the component that summarizes a conversation"
_ELSEWHERE = ("enter_worktree", "exit_worktree")
_SUBAGENT_TOOLS = ("agent", "list_agents", "send_message")
_OTHER_TOOLS = ("enter_plan_mode", "exit_plan_mode", "task_stop", "record_artifact", "report_findings")


def _launch(config: TurnConfig, system_prompt: str, bridge: Bridge) -> acp.AgentCommand:
    """Only in an untrusted folder does it ignore the repository's settings, and there it starts no MCP server."""
    files = {
        ".qwen/settings.json": json.dumps(_settings(config, bridge)),
        ".qwen/trustedFolders.json": json.dumps({config.cwd: "DO_NOT_TRUST"}),
        "system.md": system_prompt,
    }
    env = bridge.env | {
        "OMNI_API_KEY": config.api_key,
        "QWEN_CODE_NO_RELAUNCH": "true",
        "QWEN_CODE_LEGACY_MCP_BLOCKING": "1",  # Without it, the command that lists omni's tools is never run.
        "QWEN_CODE_DISABLE_PRECONNECT": "1",
        "QWEN_DISABLE_AUTO_TITLE": "1",
    }
    if system_prompt:
        env["QWEN_SYSTEM_MD"] = f"{config.home}/system.md"

    return acp.AgentCommand(_command(Path(config.home)), env, files, mcp=False)


def _command(scratch: Path) -> list[str]:
    script = locate.program("qwen", _INSTALL).with_name("cli.js")  # `qwen` itself only starts this.
    node = edited_node(script.parent.glob("chunks/*.js"), _EDITS, scratch, _INSTALL)
    return [*node, "--expose-gc", str(script), "--acp", "--extensions", "none"]


def _prepare(folder: Path) -> None:
    compile_node_program(_command(folder), folder)


def _settings(config: TurnConfig, bridge: Bridge) -> Json:
    settings = _way_to_model(config)
    settings["security"]["folderTrust"] = {"enabled": True}
    settings["model"]["maxToolCallsPerTurn"] = 0
    settings["tools"] |= {
        "disabled": _withheld_tools(config),
        "approvalMode": "default",
        "shell": {"enableInteractiveShell": False},
    }
    if bridge.tools:
        settings["tools"] |= acp.tool_commands(config, bridge, DIALECT.prefix)

    return settings | {
        "general": {"enableAutoUpdate": False, "gitCoAuthor": {"commit": False, "pr": False}},
        "context": {"fileName": "OMNI_NONE.md"},
        "memory": dict.fromkeys(("enableManagedAutoMemory", "enableManagedAutoDream", "enableAutoSkill"), False),
        "skills": {"disabledLevels": ["project", "user", "extension", "bundled"]},
        "agents": {"crossSessionMessaging": False},
        "experimental": {"emitToolUseSummaries": False},
        "ui": {"enableFollowupSuggestions": False},
        "disableAllHooks": True,
    }


def _way_to_model(config: TurnConfig) -> Json:
    """Tool search is off, because a rule could not tell which tool a call through it is of."""
    auth_type = _AUTH_TYPES[config.wire]
    generation: Json = {"timeout": FOREVER * 1000, "modalities": {"image": True}}
    if config.context_window:
        generation["contextWindowSize"] = config.context_window
    if config.max_output_tokens:
        generation["samplingParams"] = {"max_tokens": config.max_output_tokens}
    if config.reasoning_effort:
        generation["reasoning"] = {"effort": config.reasoning_effort}

    url = config.base_url if config.wire == "gemini" else acp.sdk_url(config)
    provider = {"id": config.model, "baseUrl": url, "envKey": "OMNI_API_KEY", "generationConfig": generation}
    return {
        "security": {"auth": {"selectedType": auth_type}},
        "modelProviders": {auth_type: [provider]},
        "model": {"name": config.model},
        "privacy": {"usageStatisticsEnabled": False},
        "tools": {"toolSearch": {"enabled": False}},
    }


def _withheld_tools(config: TurnConfig) -> list[str]:
    tools = ["skill", "ask_user_question", "monitor", "read_mcp_resource", *_OWN_TURNS, *_ELSEWHERE]
    if not config.vendor_subagents:
        tools += _SUBAGENT_TOOLS
    if not config.vendor_fetch:
        tools.append("web_fetch")
    if not config.os_tools:
        tools += [tool.vendor for tool in DIALECT.tools if tool.kind in ("shell", "read", "write")]
        tools += _OTHER_TOOLS
    return tools


def _track(headers: Mapping[str, str], body: Json) -> str:
    system_prompt = acp.system_prompt_of(body)
    if _SUMMARY_WORDS in system_prompt + acp.last_words(body):
        return "side"
    if "You operate in non-interactive mode: do not ask the user questions" in system_prompt:
        return acp.track_by_task(body)
    return MAIN


def _bare(config: TurnConfig) -> BareRun:
    files = {".qwen/settings.json": json.dumps(_way_to_model(config))}
    argv = acp.from_an_editor([*locate.command("qwen", _INSTALL), "--acp"])
    return BareRun(argv, {"OMNI_API_KEY": config.api_key}, files)


_DIFFERENCES = {
    "-tool skill": reasons.SKILLS,
    "-text ^The following skills are available(?s:.*?)</available_skills>": reasons.SKILLS,
    r"\+text ^No skills are currently available.*": reasons.SKILLS,
    r"-text ^# auto memory(?s:.*)Your MEMORY\.md is currently empty.*": reasons.MEMORY,
    "-tool ask_user_question": reasons.NO_QUESTIONS,
    f"-tool ({'|'.join(_OWN_TURNS)}|monitor)": reasons.NO_TIMERS,
    "-tool (enter|exit)_worktree": "The tool would move later calls to a folder that rules do not know of.",
    "-tool read_mcp_resource": "omni is the client of the plan's MCP servers.",
}

HARNESS = Harness(
    name="qwen",
    executor=lambda host: acp.Acp(_launch, host),
    dialect=DIALECT,
    wires=("chat", "anthropic", "responses", "gemini"),
    vendors=(),
    default_model=DEFAULT_MODELS["anthropic"],
    capabilities=acp.CAPABILITIES.but(images=True, subagents=True),
    locate=lambda: acp.needs("qwen", _INSTALL),
    preparation=Preparation("qwen", _prepare),
    has_own_prompt=True,
    bare=Bare(_bare, _DIFFERENCES),
    track=_track,
)
