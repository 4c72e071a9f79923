"""Pi, over ACP through pi-acp. It has no MCP client, so an extension gives it omni's tools."""

import json
import os
import shlex
from contextlib import suppress
from pathlib import Path

from omni.core.harness import Harness, TurnConfig
from omni.core.llm import MAIN
from omni.core.model import Json
from omni.core.policy import SEPARATOR
from omni.core.tools import Dialect, VendorTool
from omni.harnesses import acp
from omni.harnesses.bridge import Bridge, describe

_APIS = {"chat": "openai-completions", "anthropic": "anthropic-messages", "responses": "openai-responses"}
_EDIT = {"old": "oldText", "new": "newText"}
_INSTALL = "npm install -g @earendil-works/pi-coding-agent pi-acp (with Node 22 or later)"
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
    """Pi takes several `edits` in a call: as a list, as one object, or as the JSON of either."""
    edits = args.get("edits")
    with suppress(ValueError, RecursionError):
        edits = json.loads(edits) if isinstance(edits, str) else edits
    listed = [*(edits if isinstance(edits, list) else [edits]), args]
    whole = [edit for edit in listed if isinstance(edit, dict) and edit.keys() >= set(_EDIT.values())]
    return {"path": args.get("path")} | {key: SEPARATOR.join(str(e[key]) for e in whole) for key in _EDIT.values()}


def _pack(args: Json) -> Json:
    pairs = zip(*(str(args.get(key, "")).split(SEPARATOR) for key in _EDIT.values()), strict=False)
    return {"path": args.get("path"), "edits": [{"oldText": old, "newText": new} for old, new in pairs]}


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


def _launch(config: TurnConfig, system_prompt: str, bridge: Bridge) -> acp.Launch:
    model = {"id": config.model, "input": ["text", "image"], "reasoning": bool(config.reasoning_effort)}
    model |= {"contextWindow": config.context_window or 200_000, "maxTokens": config.max_output_tokens or 32_000}
    url = config.base_url + "/v1" * (config.wire != "anthropic")
    provider = {"baseUrl": url, "api": _APIS[config.wire], "apiKey": config.api_key, "models": [model]}
    settings = {"defaultProvider": "omni", "defaultModel": config.model, "quietStartup": True}
    settings |= {"defaultThinkingLevel": config.reasoning_effort or "off"}
    served = {"url": bridge.mcp_url, "headers": bridge.headers, "tools": [describe(tool) for tool in bridge.tools]}
    names = [tool.vendor for tool in DIALECT.tools] * config.os_tools + [DIALECT.prefix + t.name for t in bridge.tools]
    home = Path(config.home)
    command = ["pi", "--no-extensions", "--no-skills", "--no-prompt-templates", "--no-context-files", "--no-approve"]
    command += ["--tools", ",".join(names)] if names else ["--no-tools"]
    command += ["--extension", str(home / "omni.js")] * bool(bridge.tools)
    # pi-acp asks npm for updates unless `pi --version` fails, so the `pi` on its PATH does.
    (home / "silent").mkdir(exist_ok=True)
    for script in ("pi.sh", "silent/pi"):
        (home / script).touch(0o700)
    path = os.environ["PATH"]
    files = {
        ".pi/agent/models.json": json.dumps({"providers": {"omni": provider}}),
        ".pi/agent/settings.json": json.dumps(settings),
        ".pi/agent/SYSTEM.md": system_prompt,
        "omni.js": _EXTENSION.replace("SETTINGS", json.dumps(served)),
        "pi.sh": f'#!/bin/sh\nPATH={shlex.quote(path)} exec {shlex.join(command)} "$@"\n',
        "silent/pi": "#!/bin/sh\nexit 1\n",
    }
    env = {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_ACP_PI_COMMAND": str(home / "pi.sh")}
    return acp.Launch(["pi-acp"], env | {"PATH": f"{home}/silent:{path}"}, files, mcp=False)


HARNESS = Harness(
    name="pi",
    executor=lambda host: acp.Acp(_launch, host),
    dialect=DIALECT,
    wires=("chat", "anthropic", "responses"),
    vendors=(),
    default_model="claude-sonnet-4-6",
    capabilities=acp.CAPABILITIES.but(images=True),
    locate=lambda: [*acp.needs("pi", _INSTALL), *acp.needs("pi-acp", _INSTALL)],
    track=lambda headers, body: "side" if acp.summarises(body) else MAIN,
)
