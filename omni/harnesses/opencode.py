"""OpenCode, over ACP."""

import json
from collections.abc import Mapping

from omni.core.harness import Harness, TurnConfig
from omni.core.llm import MAIN
from omni.core.model import Json
from omni.core.tools import Dialect, VendorTool, patched_files
from omni.harnesses import acp
from omni.harnesses.bridge import FOREVER, Bridge

_PACKAGES = {"chat": "@ai-sdk/openai-compatible", "anthropic": "@ai-sdk/anthropic", "responses": "@ai-sdk/openai"}
_OFF = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "PROJECT_CONFIG", "CLAUDE_CODE", "SHARE")


def _patched(args: Json) -> tuple[str, ...]:
    return patched_files(args.get("patchText"))


DIALECT = Dialect(
    prefix="omni_",
    tools=(
        VendorTool("bash", "shell", "shell", {"cwd": "workdir"}, {"description": "Run a command"}),
        VendorTool("read", "read", "read", {"path": "filePath"}),
        VendorTool("write", "write", "write", {"path": "filePath"}),
        VendorTool("edit", "edit", "write", {"path": "filePath", "old": "oldString", "new": "newString"}),
        VendorTool("apply_patch", "patch", "write", {"patch": "patchText"}, paths=_patched),
        VendorTool(
            "task", "subagent", "delegate", {"input": "prompt"}, {"description": "", "subagent_type": "general"}
        ),
    ),
)


def _launch(config: TurnConfig, system_prompt: str, bridge: Bridge) -> acp.Launch:
    allowed = ["omni_*", *["bash", "read", "edit", "external_directory"] * config.os_tools]
    limit = {"context": config.context_window or 200_000, "output": config.max_output_tokens or 32_000}
    # OpenCode takes `write` and `edit` away from a model whose id says GPT, so that name goes in the request alone.
    named: Json = {"options": {"model": config.model}} if "gpt" in config.model.lower() else {"id": config.model}
    model = named | {"limit": limit, "modalities": {"input": ["text", "image"], "output": ["text"]}}
    options = {"baseURL": f"{config.base_url}/v1", "apiKey": config.api_key, "timeout": False}
    effort = {"effort" if config.wire == "anthropic" else "reasoningEffort": config.reasoning_effort}
    build = {"prompt": "{file:~/system.md}"} | (effort if config.reasoning_effort else {})
    settings = {
        "model": "omni/model",
        "provider": {"omni": {"npm": _PACKAGES[config.wire], "options": options, "models": {"model": model}}},
        "enabled_providers": ["omni"],
        "agent": {"build": build, "title": {"disable": True}},
        "permission": {"*": "deny"} | dict.fromkeys(allowed + ["task"] * config.vendor_subagents, "allow"),
        "experimental": {"mcp_timeout": FOREVER * 1000},
        "share": "disabled",
        **dict.fromkeys(("snapshot", "formatter", "lsp"), False),
    }
    env = {f"OPENCODE_DISABLE_{what}": "1" for what in _OFF} | {"OPENCODE_CONFIG_CONTENT": json.dumps(settings)}
    # OpenCode installs its plugin package into its own folder unless the lock file there already has it.
    installed = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    files = {".config/opencode/package-lock.json": json.dumps(installed), ".config/opencode/node_modules/.keep": ""}
    return acp.Launch(["opencode", "acp", "--pure"], env, files | {"system.md": system_prompt})


def _track(headers: Mapping[str, str], body: Json) -> str:
    if acp.summarises(body):
        return "side"
    return f"sub:{headers.get('x-session-affinity')}" if "x-parent-session-id" in headers else MAIN


HARNESS = Harness(
    name="opencode",
    executor=lambda host: acp.Acp(_launch, host),
    dialect=DIALECT,
    wires=("chat", "anthropic"),
    vendors=(),
    default_model="claude-sonnet-4-6",
    capabilities=acp.CAPABILITIES.but(images=True, subagents=True),
    locate=lambda: acp.needs("opencode", "npm install -g opencode-ai"),
    track=_track,
)
