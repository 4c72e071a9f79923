"""Pi. An extension gives it omni's tools, and its own get their verdicts at the gateway, as an ACP agent's do."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from omni.core.default_models import DEFAULT_MODELS
from omni.core.harness import Bare, BareRun, Harness, Preparation, TurnConfig
from omni.core.llm import MAIN
from omni.core.model import Json
from omni.core.policy import SEPARATOR
from omni.core.tools import Dialect, VendorTool
from omni.harnesses import acp, locate
from omni.harnesses.bridge import Bridge
from omni.harnesses.pi_rpc import PiRpc
from omni.harnesses.prepared import compile_node_program
from omni.harnesses.tool_server import describe

_APIS = {
    "chat": "openai-completions",
    "anthropic": "anthropic-messages",
    "responses": "openai-responses",
    "gemini": "google-generative-ai",
}
_EDIT = {"old": "oldText", "new": "newText"}
_INSTALL = "npm install -g @earendil-works/pi-coding-agent (with Node 22 or later)"
_EXTENSION = """
import { request } from "node:http";
import { json } from "node:stream/consumers";
const { url, headers, tools } = SETTINGS;
export default function (pi) {
  for (const { name, description, inputSchema } of tools) pi.registerTool({
    name: `omni_${name}`, label: name, description, parameters: inputSchema,
    async execute(id, args, signal) {
      const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name, arguments: args } });
      const options = { method: "POST", headers, signal, agent: false };
      const { result } = await json(await new Promise((ok, no) => request(url, options, ok).on("error", no).end(body)));
      if (result.isError) throw new Error(result.content[0].text);
      return { content: result.content, details: {} };
    },
  });
}
"""


def _unpack(args: Json) -> Json:
    """Joins the edits of one call, so that rules see them all.

    Pi takes `edits` as a list, as one object or as the JSON of either, and one more edit beside them.
    """
    given = args.get("edits")
    if isinstance(given, str):
        with suppress(ValueError, RecursionError):
            given = json.loads(given)
    listed = given if isinstance(given, list) else [given]

    old_texts = []
    new_texts = []
    for edit in [*listed, args]:
        if isinstance(edit, dict) and "oldText" in edit and "newText" in edit:
            old_texts.append(str(edit["oldText"]))
            new_texts.append(str(edit["newText"]))
    return {"path": args.get("path"), "oldText": SEPARATOR.join(old_texts), "newText": SEPARATOR.join(new_texts)}


def _pack(args: Json) -> Json:
    """The reverse of `_unpack`."""
    old_texts = str(args.get("oldText", "")).split(SEPARATOR)
    new_texts = str(args.get("newText", "")).split(SEPARATOR)
    edits = [{"oldText": old, "newText": new} for old, new in zip(old_texts, new_texts, strict=False)]
    return {"path": args.get("path"), "edits": edits}


DIALECT = Dialect(
    (
        VendorTool("bash", "shell", "shell"),
        VendorTool("read", "read", "read"),
        VendorTool("write", "write", "write"),
        VendorTool("edit", "edit", "write", _EDIT, unpack=_unpack, pack=_pack),
    ),
    prefix="omni_",
    envelope=r"(?P<text>.*)\n\nCommand exited with code (?P<code>\d+)",
)


def _launch(config: TurnConfig, system_prompt: str, bridge: Bridge) -> acp.AgentCommand:
    settings = {
        "defaultProvider": "omni",
        "defaultModel": config.model,
        "defaultThinkingLevel": config.reasoning_effort or "off",
    }
    tools = [describe(tool) for tool in bridge.tools]
    served = {"url": bridge.mcp_url, "headers": bridge.headers, "tools": tools}
    files = {
        ".pi/agent/models.json": json.dumps({"providers": {"omni": _provider(config)}}),
        ".pi/agent/settings.json": json.dumps(settings),
        # Pi would load Babel to translate a `.js` file.
        "omni.mjs": _EXTENSION.replace("SETTINGS", json.dumps(served)),
    }
    if not config.vendor_prompt:
        files[".pi/agent/SYSTEM.md"] = system_prompt

    env = {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
    return acp.AgentCommand(_pi_command(config, bridge), env, files)


def _pi_command(config: TurnConfig, bridge: Bridge) -> list[str]:
    command = [*locate.command("pi", _INSTALL), "--mode", "rpc", "--no-themes"]
    command += ["--no-extensions", "--no-skills", "--no-prompt-templates", "--no-context-files", "--no-approve"]

    names = acp.tool_names(DIALECT, config, bridge.tools)
    if names:
        command += ["--tools", ",".join(names)]
    else:
        command.append("--no-tools")

    if bridge.tools:
        command += ["--extension", f"{config.home}/omni.mjs"]
    return command


def _provider(config: TurnConfig) -> Json:
    model = {
        "id": config.model,
        "input": ["text", "image"],
        "reasoning": bool(config.reasoning_effort),
        "contextWindow": config.context_window or acp.USUAL_CONTEXT_WINDOW,
        "maxTokens": config.max_output_tokens or acp.USUAL_OUTPUT_TOKENS,
    }
    return {
        "baseUrl": acp.sdk_url(config),
        "api": _APIS[config.wire],
        "apiKey": config.api_key,
        "models": [model],
    }


def _prepare(folder: Path) -> None:
    compile_node_program([*locate.command("pi", _INSTALL), "--version"], folder)


def _track(headers: Mapping[str, str], body: Json) -> str:
    return "side" if acp.summarises(body) else MAIN


def _bare(config: TurnConfig) -> BareRun:
    files = {".pi/agent/models.json": json.dumps({"providers": {"omni": _provider(config)}})}
    argv = [*locate.command("pi", _INSTALL), "--provider", "omni", "--model", config.model, "--print"]
    return BareRun(argv, {"PI_OFFLINE": "1"}, files)


HARNESS = Harness(
    name="pi",
    executor=lambda host: PiRpc(_launch, host),
    dialect=DIALECT,
    wires=("chat", "anthropic", "responses", "gemini"),
    vendors=(),
    default_model=DEFAULT_MODELS["anthropic"],
    capabilities=acp.CAPABILITIES.but(images=True),
    locate=lambda: locate.needs("pi", _INSTALL),
    preparation=Preparation("pi", _prepare),
    has_own_prompt=True,
    bare=Bare(_bare),
    track=_track,
)
