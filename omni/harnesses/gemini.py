"""Gemini CLI, over ACP."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path

from omni.core.harness import Harness, TurnConfig
from omni.core.llm import MAIN
from omni.core.model import Json
from omni.core.tools import Dialect, VendorTool
from omni.harnesses import acp
from omni.harnesses.bridge import HOOK_COMMAND, Bridge

_EDIT = {"path": "file_path", "old": "old_string", "new": "new_string"}
DIALECT = Dialect(
    prefix="discovered_tool_",
    envelope=(
        r"(?:<untrusted_context>\n)?Output: (?P<text>.*?)(?:\nExit Code: (?P<code>\d+))?"
        r"\nProcess Group PGID: \d+(?:\n</untrusted_context>)?"
    ),
    tools=(
        VendorTool("run_shell_command", "shell", "shell", {"cwd": "dir_path"}),
        VendorTool("read_file", "read", "read", {"path": "file_path"}),
        VendorTool("write_file", "write", "write", {"path": "file_path"}),
        VendorTool("replace", "edit", "write", _EDIT, {"instruction": "Replace the text."}),
    ),
)


def _launch(config: TurnConfig, system_prompt: str, bridge: Bridge) -> acp.Launch:
    # Only in an untrusted folder does Gemini CLI ignore the repository's settings, and there it starts no MCP server.
    declared = [
        {"name": t.name, "description": t.description, "parametersJsonSchema": t.parameters} for t in bridge.tools
    ]
    home = Path(config.home)
    (home / "call.sh").touch(0o700)
    commands = {"discoveryCommand": shlex.join(["cat", str(home / "tools.json")]), "callCommand": str(home / "call.sh")}
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "advanced": {"ignoreLocalEnv": True, "autoConfigureMemory": False},
        "model": {"disableLoopDetection": True, "skipNextSpeakerCheck": True},
        "context": {"fileName": "OMNI_NONE.md", "includeDirectoryTree": False},
        "tools": {
            "core": [tool.vendor for tool in DIALECT.tools] * config.os_tools
            + [DIALECT.prefix + t.name for t in bridge.tools],
            **(commands if declared else {}),
            "useRipgrep": False,
            "disableLLMCorrection": True,  # It would change a call's arguments after their verdict.
            "shell": {"enableInteractiveShell": False},
        },
        "hooksConfig": {"enabled": False},
        "skills": {"enabled": False},
        "experimental": {"enableAgents": False},
    }
    env = bridge.env | {
        "GOOGLE_GEMINI_BASE_URL": config.base_url,
        "GEMINI_API_KEY": config.api_key,
        "GEMINI_CLI_HOME": config.home,
        "GEMINI_CLI_TRUST_WORKSPACE": "false",
        "GEMINI_CLI_NO_RELAUNCH": "true",
    }
    if system_prompt:
        env["GEMINI_SYSTEM_MD"] = f"{config.home}/system.md"
    files = {".gemini/settings.json": json.dumps(settings), "system.md": system_prompt}
    files |= {"tools.json": json.dumps(declared), "call.sh": f'#!/bin/sh\nexec {HOOK_COMMAND} "$1"\n'}
    return acp.Launch(["gemini", "--acp", "--model", config.model, "--extensions", "none"], env, files, mcp=False)


def _track(headers: Mapping[str, str], body: Json) -> str:
    asks_for_json = body.get("generationConfig", {}).get("responseMimeType") == "application/json"
    return "side" if asks_for_json or acp.summarises(body) else MAIN


HARNESS = Harness(
    name="gemini",
    executor=lambda host: acp.Acp(_launch, host),
    dialect=DIALECT,
    wires=("gemini",),
    vendors=("google",),
    default_model="gemini-2.5-pro",
    capabilities=acp.CAPABILITIES.but(images=True),
    locate=lambda: acp.needs("gemini", "npm install -g @google/gemini-cli"),
    track=_track,
)
