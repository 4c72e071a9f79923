"""Gemini CLI, over ACP."""

import json
import os
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from omni.core.default_models import DEFAULT_MODELS
from omni.core.harness import LIVE_OUTPUT_BYTES, Bare, BareRun, Harness, Preparation, TurnConfig
from omni.core.llm import MAIN
from omni.core.model import Json, digest
from omni.core.tools import Dialect, VendorTool
from omni.harnesses import acp, locate, reasons
from omni.harnesses.bridge import Bridge
from omni.harnesses.prepared import compile_node_program
from omni.harnesses.turns import track_of

_INSTALL = "npm install -g @google/gemini-cli"
_POLICY = """
[[rule]]
toolName = "*"
decision = "allow"
priority = 999
modes = ["default"]
"""
"""Calls have had omni's verdict, and a sub-agent could not ask. Plan mode keeps Gemini CLI's own rules."""
_PRELOAD = r"""
import childProcess from "node:child_process";
import { syncBuiltinESMExports } from "node:module";
import { StringDecoder } from "node:string_decoder";
const write = process.stdout.write.bind(process.stdout);
const spawn = childProcess.spawn;
let latest;
function report(text) {
  const content = [{ type: "content", content: { type: "text", text } }];
  const update = { sessionUpdate: "tool_call_update", toolCallId: "shell", content };
  write(JSON.stringify({ jsonrpc: "2.0", method: "session/update", params: { sessionId: "", update } }) + "\n");
}
function follow(child) {
  let output = "", timer;
  const flush = () => { timer = null; if (latest === child) report(output); };
  for (const stream of [child.stdout, child.stderr]) {
    const decoder = new StringDecoder();
    stream?.on("data", (chunk) => {
      output = (output + decoder.write(chunk)).slice(-LIMIT).toWellFormed();
      timer ||= setTimeout(flush, 100);
    });
  }
  child.on("exit", () => { if (latest === child) latest = null; });
  latest = child;
}
childProcess.spawn = (...args) => {
  const child = spawn(...args);
  if (args[2]?.detached && args[2].env?.GEMINI_CLI) follow(child);
  return child;
};
syncBuiltinESMExports();
""".replace("LIMIT", str(LIVE_OUTPUT_BYTES))
"""Over ACP, Gemini CLI says nothing of a command until it has ended. With this, it reports the output so far."""
_EDIT = {"path": "file_path", "old": "old_string", "new": "new_string"}
DIALECT = Dialect(
    prefix="discovered_tool_",
    envelope=(
        r"(?:<untrusted_context[^>\n]*>\n)?Output: (?P<text>.*?)(?:\nExit Code: (?P<code>\d+))?"
        r"\nProcess Group PGID: \d+(?:\n</untrusted_context>)?"
    ),
    tools=(
        VendorTool("run_shell_command", "shell", "shell", {"cwd": "dir_path", "background": "is_background"}),
        VendorTool("read_file", "read", "read", {"path": "file_path"}),
        VendorTool("write_file", "write", "write", {"path": "file_path"}),
        VendorTool("replace", "edit", "write", _EDIT, {"instruction": "Replace the text."}),
        VendorTool("list_directory", "list", "read", {"path": "dir_path"}),
        VendorTool("glob", "glob", "read", {"path": "dir_path"}),
        VendorTool("grep_search", "grep", "read", {"path": "dir_path"}),
        VendorTool("search_file_content", "grep", "read", {"path": "dir_path"}),
        VendorTool("invoke_agent", "subagent", "delegate", {"input": "prompt"}, {"agent_name": "generalist"}),
        VendorTool("write_todos", "todo", "other"),
    ),
)


def _launch(config: TurnConfig, system_prompt: str, bridge: Bridge) -> acp.AgentCommand:
    """Gemini CLI gets omni's tools through two commands: one that lists them, and one that calls them.

    Only in an untrusted folder does it ignore the repository's settings, and there it starts no MCP server.
    """
    files = {
        ".gemini/settings.json": json.dumps(_settings(config, bridge)),
        "system.md": system_prompt,
        "policy.toml": _POLICY,
        "preload.mjs": _PRELOAD,
    }
    # Its shell turns off git's system settings, where the sandbox has the user's name, filters and files to ignore.
    git_settings = os.environ.get("GIT_CONFIG_SYSTEM")
    if git_settings:
        files[".config/git/config"] = f"[include]\npath = {json.dumps(git_settings, ensure_ascii=False)}\n"

    env = bridge.env | {
        "GOOGLE_GEMINI_BASE_URL": config.base_url,
        "GEMINI_API_KEY": config.api_key,
        "GEMINI_CLI_HOME": config.home,
        "GEMINI_CLI_TRUST_WORKSPACE": "false",
        "GEMINI_CLI_NO_RELAUNCH": "true",
    }
    if system_prompt and not config.vendor_prompt:
        env["GEMINI_SYSTEM_MD"] = f"{config.home}/system.md"

    *interpreter, script = locate.command("gemini", _INSTALL)
    if interpreter and Path(interpreter[0]).name == "node":  # A version manager's wrapper may stand in its place.
        interpreter += ["--import", f"{config.home}/preload.mjs"]
    argv = [*interpreter, script, "--acp", "--model", config.model, "--extensions", "none"]
    argv += ["--policy", f"{config.home}/policy.toml"]
    return acp.AgentCommand(argv, env, files, mcp=False)


def _settings(config: TurnConfig, bridge: Bridge) -> Json:
    tools: Json = {
        "exclude": _withheld_tools(config),
        "disableLLMCorrection": True,  # It would change a call's arguments after their verdict.
        "shell": {"enableInteractiveShell": False},
    }
    if not config.os_tools:
        tools["core"] = [DIALECT.prefix + tool.name for tool in bridge.tools]
    if bridge.tools:
        tools |= acp.tool_commands(config, bridge)

    return {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "advanced": {"ignoreLocalEnv": True, "autoConfigureMemory": False},
        "model": {"disableLoopDetection": True, "skipNextSpeakerCheck": True},
        "context": {"fileName": "OMNI_NONE.md", "includeDirectoryTree": config.vendor_prompt},
        "tools": tools,
        "hooksConfig": {"enabled": False},
        "skills": {"enabled": False},
        "experimental": {"enableAgents": config.vendor_subagents},
    }


def _withheld_tools(config: TurnConfig) -> list[str]:
    """Those of Gemini CLI's own tools that the agent does not get. Its web tools run at Google, past egress rules."""
    tools = ["google_web_search", "web_fetch", "activate_skill"]
    if not config.vendor_subagents:
        tools.append("invoke_agent")
    return tools


def _prepare(folder: Path) -> None:
    os.environ["GEMINI_CLI_NO_RELAUNCH"] = "true"
    compile_node_program([*locate.command("gemini", _INSTALL), "--version"], folder)


def _track(headers: Mapping[str, str], body: Json) -> str:
    asks_for_json = body.get("generationConfig", {}).get("responseMimeType") == "application/json"
    if asks_for_json or acp.summarises(body):
        return "side"
    if _is_sub_agent(body):
        return track_of(digest(body["contents"][0])[-12:])
    return MAIN


def _is_sub_agent(body: Json) -> bool:
    """No header says so, but only a sub-agent has this tool."""
    declarations = [tool.get("functionDeclarations") or [] for tool in body.get("tools") or []]
    return any(function.get("name") == "complete_task" for function in chain(*declarations))


def _bare(config: TurnConfig) -> BareRun:
    env = {
        "GOOGLE_GEMINI_BASE_URL": config.base_url,
        "GEMINI_API_KEY": config.api_key,
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GEMINI_CLI_NO_RELAUNCH": "true",
    }
    files = {".gemini/settings.json": json.dumps({"security": {"auth": {"selectedType": "gemini-api-key"}}})}
    argv = [*locate.command("gemini", _INSTALL), "--model", config.model, "--prompt-interactive"]
    return BareRun(argv, env, files, terminal=True)


_DIFFERENCES = {
    "-tool (google_web_search|web_fetch)": reasons.HOSTED,
    "-tool activate_skill": reasons.SKILLS,
    r"-text ^- \*\*Skill Guidance.*|^# Available Agent Skills(?s:.*?)</available_skills>": reasons.SKILLS,
    "~tool run_shell_command": reasons.NO_TYPING,
    r"[-+]text ^ *- \*\*Interactive Commands.*": reasons.NO_TYPING,
    r"[-+]text ^ *- \*\*(Contextual Precedence|Global Personal Memory).*": "It is the plan that loads `GEMINI.md`.",
    "-tool ask_user": "Over ACP, Gemini CLI has no tool for questions. The model asks in its reply.",
}

HARNESS = Harness(
    name="gemini",
    executor=lambda host: acp.Acp(_launch, host),
    dialect=DIALECT,
    wires=("gemini",),
    vendors=("google",),
    default_model=DEFAULT_MODELS["google"],
    capabilities=acp.CAPABILITIES.but(images=True, subagents=True),
    locate=lambda: acp.needs("gemini", _INSTALL),
    preparation=Preparation("gemini", _prepare),
    has_own_prompt=True,
    bare=Bare(_bare, _DIFFERENCES),
    track=_track,
)
