"""Cursor, by its SDK. Its agent loop and its models run at Cursor, so they cannot pass the gateway.

Only its tools run here, and each asks omni's hook first. The key is added at the egress proxy.
"""

import json
import os
import sys
from collections.abc import AsyncIterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from omni.core.default_models import CURSOR_MODEL
from omni.core.harness import (
    Capabilities,
    Harness,
    Message,
    TextDelta,
    ToolCallComplete,
    TurnComplete,
    TurnConfig,
    TurnError,
    TurnEvent,
    WorkerHost,
)
from omni.core.model import Json
from omni.core.tools import Dialect, ToolSpec, VendorTool
from omni.harnesses import locate, reasons
from omni.harnesses.bridge import FOREVER, HOOK_COMMAND, SHELL_PROFILES, Bridge
from omni.harnesses.tool_server import describe

_NO_KEY = (
    "Cursor has no key. In an agent file, add api2.cursor.sh and api.cursor.com to the sandbox's `egress_rules`, "
    "and give both CURSOR_API_KEY under `credential_proxy`. docs/harnesses.md has the whole file."
)
_CANNOT_REWRITE = "Denied: a rule rewrites this call, and Cursor would run it unchanged."
_REWRITABLE = ("command", "cwd", "file_path", "pattern", "url")
"""The only arguments that Cursor takes back from a hook."""
_AT_CURSOR = ("webSearch", "webFetch", "semSearch", "generateImage")
"""These tools run where no hook and no egress rule holds."""
_PRELOAD = "import { Cursor } from SDK;\nCursor.configure({ local: { useHttp1ForAgent: true } });\n"
"""Over HTTP/2 it would not use the proxy, and the Python SDK has no setting for that."""
_HOOK = [{"command": HOOK_COMMAND, "timeout": FOREVER, "failClosed": True}]
_HOOKS = {"version": 1, "hooks": dict.fromkeys(("preToolUse", "postToolUse", "postToolUseFailure"), _HOOK)}
_OWN_PREFIX = "omni_"
_FILE = {"path": "file_path"}
_GREP_MODES = {"files_with_matches": "--files-with-matches", "count": "--count"}


def _grep_command(args: Json) -> list[str]:
    """With the ripgrep that comes with the SDK. With no pattern, the call is a search for files by their names."""
    (ripgrep,) = _package().glob("_vendor/bridge/node_modules/@cursor/sdk-*/bin/rg")
    command = [str(ripgrep), "--no-config", "--hidden", "--with-filename"]
    if args.get("glob"):
        command.append(f"--glob={args['glob']}")
    command.append("--glob=!.git")

    if args.get("pattern"):
        mode = _GREP_MODES.get(str(args.get("output_mode")), "--line-number")
        command += [mode, f"--regexp={args['pattern']}"]
    else:
        command.append("--files")
    return [*command, _as_operand(args)]


def _list_command(args: Json) -> list[str]:
    command = ["find", "-H", _as_operand(args), "-mindepth", "1", "-maxdepth", "1"]
    for pattern in args.get("ignore") or ():
        command += ["!", "-name", str(pattern)]
    return [*command, "-exec", "ls", "-dp", "{}", "+"]


def _fetch_command(args: Json) -> list[str]:
    program = Path(__file__).with_name("fetch_page.py")
    return [sys.executable, "-I", "-S", str(program), str(args.get("url", ""))]


def _as_operand(args: Json) -> str:
    """The call's path, in a form that no program takes for an option."""
    return os.path.join(".", str(args.get("path") or ""))


DIALECT = Dialect(
    prefix=f"MCP:{_OWN_PREFIX}",
    tools=(
        VendorTool("Shell", "shell", "shell", {"cwd": "cwd"}),
        VendorTool("Read", "read", "read", _FILE),
        VendorTool("Write", "write", "write", _FILE),
        VendorTool("Delete", "delete", "write", _FILE),
        VendorTool("Grep", "grep", "read", _FILE, command=_grep_command),
        VendorTool("List", "list", "read", _FILE, command=_list_command),
        VendorTool("Fetch", "vendor_fetch", "fetch", command=_fetch_command),
    ),
)


class Cursor:
    """Drives one of the SDK's local agents, and answers its hooks."""

    def __init__(self, host: WorkerHost) -> None:
        self._sdk: Any = import_module("cursor_sdk")  # Only the worker needs it.
        self._host = host
        self._client: Any = None
        self._agent: Any = None
        self._run: Any = None
        self._unreported_results: list[ToolCallComplete] = []

    async def run_turn(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig
    ) -> AsyncIterator[TurnEvent]:
        if not os.environ.get("CURSOR_API_KEY"):
            yield TurnError(message=_NO_KEY)
            return

        hooks_file = Path(config.home, ".cursor/hooks.json")
        hooks_file.parent.mkdir(exist_ok=True)
        hooks_file.write_text(json.dumps(_HOOKS))

        text = messages[-1].text
        if self._agent is None:
            await self._start(tools, config)
            text = f"{system_prompt}\n\n{text}".lstrip()  # Only some accounts may set a system prompt.

        self._run = await self._agent.send(text)
        async for message in self._run.stream():
            while self._unreported_results:
                yield self._unreported_results.pop(0)
            if message.type == "assistant":
                yield TextDelta(text="".join(block.text for block in message.message.content if block.type == "text"))

        result = await self._run.wait()
        if result.status in ("finished", "cancelled"):
            yield TurnComplete(text=result.result)
        else:
            yield TurnError(message=f"Cursor failed: {result.error_message or result.status}")

    async def interrupt(self) -> None:
        if self._run:
            await self._run.cancel()

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def _start(self, tools: Sequence[ToolSpec], config: TurnConfig) -> None:
        """It reads the settings in `$HOME`, which are omni's, and none of the repository's."""
        self._bridge = Bridge(self._host.listener, (), self._host.call_tool, self._on_hook)
        os.environ.update(self._bridge.env)
        self._client = await self._sdk.AsyncClient.launch_bridge(
            _runtime_command(config), workspace=config.cwd, timeout=FOREVER, client_timeout=None
        )

        withheld = [*_AT_CURSOR, "askQuestion", "task"]
        own_tools = {_OWN_PREFIX + spec.name: self._tool(spec) for spec in tools}
        options = self._sdk.AgentOptions(
            model=config.model,
            api_key=os.environ["CURSOR_API_KEY"],
            local=self._sdk.LocalAgentOptions(cwd=config.cwd, setting_sources=["user"], custom_tools=own_tools or None),
            tools=None if config.os_tools else ["mcp"],
            disallowed_tools=withheld,
        )
        self._agent = await self._client.create_agent(options)

    def _tool(self, spec: ToolSpec) -> Any:
        async def execute(args: Json, context: Any) -> Json:
            output = await self._host.call_tool(spec.name, dict(args))
            return {"content": [{"type": "text", "text": output.text}], "isError": output.is_error}

        return self._sdk.CustomTool(execute, spec.description, describe(spec)["inputSchema"])

    async def _on_hook(self, hook: Json) -> Json:
        if hook["hook_event_name"] == "preToolUse":
            return await self._verdict(hook["tool_use_id"], hook["tool_name"], hook["tool_input"])

        failed = hook["hook_event_name"] == "postToolUseFailure"
        text = str(hook.get("error_message" if failed else "tool_output", ""))
        self._unreported_results.append(ToolCallComplete(call_id=hook["tool_use_id"], text=text, is_error=failed))
        return {"additional_context": ""}  # No answer at all would count as a failure.

    async def _verdict(self, call_id: str, name: str, args: Json) -> Json:
        if name == "WriteShellStdin":  # The hook is told only the length of the text.
            return _denial(f"Denied. {reasons.NO_TYPING}")

        permission = await self._host.permit(call_id, name, args)
        if not permission.allowed:
            return _denial(permission.reason)
        if permission.args is None:
            return {"permission": "allow"}
        fixed = {key: value for key, value in args.items() if key not in _REWRITABLE}
        if any(permission.args.get(key) != value for key, value in fixed.items()):
            return _denial(_CANNOT_REWRITE)
        return {"permission": "allow", "updated_input": permission.args}


def _denial(reason: str) -> Json:
    return {"permission": "deny", "user_message": reason, "agent_message": reason}


def _package() -> Path:
    return locate.package("cursor_sdk", "Cursor's SDK", "cursor")


def _runtime_command(config: TurnConfig) -> list[str]:
    """Starts the Node.js program that comes with the SDK."""
    runtime = _package() / "_vendor/bridge"
    library = runtime / "node_modules/@cursor/sdk/dist/esm/index.js"
    preload = Path(config.home, "preload.mjs")
    preload.write_text(_PRELOAD.replace("SDK", json.dumps(library.as_uri())))
    return [str(runtime / "bin/node"), "--import", str(preload), str(runtime / "dist/bin/cursor-sdk-bridge.js")]


HARNESS = Harness(
    name="cursor",
    executor=Cursor,
    dialect=DIALECT,
    wires=("chat",),
    vendors=(),
    default_model=CURSOR_MODEL,
    capabilities=Capabilities(seeding="preamble", phases=("request", "tool_call"), cost=False),
    locate=lambda: [_package()],
    pinned=(".cursor/mcp.json", ".claude/settings.json", *SHELL_PROFILES),
)
