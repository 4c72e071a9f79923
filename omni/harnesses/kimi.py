"""Kimi Code, over ACP."""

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

_INSTALL = "npm install -g @moonshot-ai/kimi-code@2.1.0 (with Node 22 or later)"
_PROVIDER_TYPES = {"chat": "openai", "anthropic": "anthropic", "responses": "openai_responses"}
_EDITS = {
    rb"AGENTS_MD_PLAIN_NAMES = \[.+\]": rb"AGENTS_MD_PLAIN_NAMES = []",
    rb'\(dir, "\.kimi-code", "AGENTS\.md"\)': rb'("/dev/null", "none")',
    rb"(PROJECT_BRAND_DIRS\S*) = \[.+\]": rb"\1 = []",
    rb"(PROJECT_GENERIC_DIRS\S*) = \[.+\]": rb"\1 = []",
    rb'(function sanitizeMcpNamePart.+\n.+)\.replaceAll\(/_\+/g, "_"\)': rb"\1",
}
"""No setting keeps Kimi Code from a repository's instructions, skills and agents. This empties its lists of them.

The last edit keeps the `__` in the name of an MCP server's tool, by which omni knows the tool.
"""
_SHELL = {"cwd": "cwd", "background": "run_in_background"}
DIALECT = Dialect(
    prefix="mcp__omni__",
    envelope=(
        r"Wall time: [\d.]+ seconds\n(?:<system>ERROR: [^\n]*</system>\n)?(?P<text>.*?)"
        r"(?:\n?Command failed with exit code: (?P<code>\d+)\.)?"
    ),
    notification=r"<notification id=.*</notification>",
    notifier="shell",
    tools=(
        VendorTool("Bash", "shell", "shell", _SHELL, {"description": "Run a command"}),
        VendorTool("Read", "read", "read"),
        VendorTool("ReadMediaFile", "read", "read"),
        VendorTool("Write", "write", "write"),
        VendorTool("Edit", "edit", "write", {"old": "old_string", "new": "new_string"}),
        VendorTool("Glob", "glob", "read"),
        VendorTool("Grep", "grep", "read"),
        VendorTool("FetchURL", "vendor_fetch", "fetch"),
        VendorTool("TodoList", "todo", "other"),
        VendorTool("EnterPlanMode", "enter_plan_mode", "other"),
        VendorTool("ExitPlanMode", "exit_plan_mode", "other"),
        VendorTool("Agent", "subagent", "delegate", {"input": "prompt"}, {"description": "A task"}),
        VendorTool("AgentSwarm", "subagent", "delegate", {"input": "prompt_template"}),
    ),
)
_OWN_TURNS = ("CreateGoal", "GetGoal", "SetGoalBudget", "UpdateGoal", "CronCreate", "CronDelete", "CronList")


def _launch(config: TurnConfig, system_prompt: str, bridge: Bridge) -> acp.AgentCommand:
    """The folder stays untrusted, so Kimi Code starts none of its MCP servers."""
    files = {
        ".kimi-code/config.toml": _way_to_model(config) + _tool_settings(config),
        ".kimi-code/SYSTEM.md": system_prompt,
    }
    env = {
        "KIMI_DISABLE_TELEMETRY": "1",
        "KIMI_CODE_NO_AUTO_UPDATE": "1",
        "KIMI_CODE_MODEL_CATALOG_REFRESH_ON_START": "0",
        "KIMI_MCP_TOOL_TIMEOUT_MS": str(FOREVER * 1000),
    }

    return acp.AgentCommand(_command(Path(config.home)), env, files)


def _command(scratch: Path) -> list[str]:
    script = locate.program("kimi", _INSTALL)
    node = edited_node(script.parent.glob("*.mjs"), _EDITS, scratch, _INSTALL)
    return [*node, str(script), "acp"]


def _prepare(folder: Path) -> None:
    compile_node_program(_command(folder), folder)


def _way_to_model(config: TurnConfig) -> str:
    """As TOML, whose strings and lists can be written as JSON."""
    lines = [
        'default_model = "omni"',
        "[providers.omni]",
        f'type = "{_PROVIDER_TYPES[config.wire]}"',
        f"base_url = {json.dumps(acp.sdk_url(config))}",
        f"api_key = {json.dumps(config.api_key)}",
        "[models.omni]",
        'provider = "omni"',
        f"model = {json.dumps(config.model)}",
        f"max_context_size = {config.context_window or acp.USUAL_CONTEXT_WINDOW}",
        f"max_output_size = {config.max_output_tokens or acp.USUAL_OUTPUT_TOKENS}",
    ]
    if config.reasoning_effort:
        effort = json.dumps(config.reasoning_effort)
        lines += ['capabilities = ["image_in", "thinking"]', "[thinking]", f"effort = {effort}"]
    else:
        lines.append('capabilities = ["image_in"]')
    return "\n".join(lines) + "\n"


def _tool_settings(config: TurnConfig) -> str:
    vendors_own = []
    if config.vendor_subagents:
        vendors_own += ["Agent", "AgentSwarm"]
    if config.vendor_fetch:
        vendors_own.append("FetchURL")
    if not config.os_tools:
        return f"[tools]\nenabled = {json.dumps([*vendors_own, 'mcp__omni__*'])}\n"

    withheld = ["Skill", "AskUserQuestion", "WebSearch", *_OWN_TURNS]
    withheld += [name for name in ("Agent", "AgentSwarm", "FetchURL") if name not in vendors_own]
    return f"[tools]\ndisabled = {json.dumps(withheld)}\n"


def _track(headers: Mapping[str, str], body: Json) -> str:
    if "You are about to run out of context. Create a handoff summary" in acp.last_words(body):
        return "side"
    if "You are now running as a subagent." in acp.system_prompt_of(body):
        return acp.track_by_task(body)
    return MAIN


def _bare(config: TurnConfig) -> BareRun:
    files = {".kimi-code/config.toml": _way_to_model(config)}
    return BareRun(
        acp.from_an_editor([*locate.command("kimi", _INSTALL), "acp"]), {"KIMI_DISABLE_TELEMETRY": "1"}, files
    )


_DIFFERENCES = {
    "-tool Skill": reasons.SKILLS,
    "-text ^# Skills$(?s:.*)Path: builtin://.*": reasons.SKILLS,
    "-tool AskUserQuestion": reasons.NO_QUESTIONS,
    f"-tool ({'|'.join(_OWN_TURNS)})": reasons.NO_TIMERS,
    "~tool Agent": "This tool lists the others, and so differs where they do.",
}

HARNESS = Harness(
    name="kimi",
    executor=lambda host: acp.Acp(_launch, host),
    dialect=DIALECT,
    wires=("chat", "anthropic", "responses"),
    vendors=(),
    default_model=DEFAULT_MODELS["anthropic"],
    capabilities=acp.CAPABILITIES.but(images=True, subagents=True),
    locate=lambda: acp.needs("kimi", _INSTALL),
    preparation=Preparation("kimi", _prepare),
    has_own_prompt=True,
    bare=Bare(_bare, _DIFFERENCES),
    track=_track,
)
