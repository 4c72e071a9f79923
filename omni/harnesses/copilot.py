"""GitHub Copilot CLI, as the server that its SDKs use. Over ACP it would run a repository's hooks, whatever it is told.

It is given a model provider of its own, the gateway, so it needs no GitHub login.
"""

import asyncio
import json
import os
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from secrets import token_hex
from subprocess import PIPE

from omni.core.bugs import in_background
from omni.core.default_models import DEFAULT_MODELS
from omni.core.errors import OmniError
from omni.core.harness import (
    Bare,
    BareRun,
    Harness,
    Message,
    Preparation,
    TextDelta,
    TurnComplete,
    TurnConfig,
    TurnError,
    TurnEvent,
    WorkerHost,
)
from omni.core.llm import MAIN
from omni.core.model import Json
from omni.core.tools import Dialect, ToolSpec, VendorTool, patched_files
from omni.harnesses import acp, locate, reasons
from omni.harnesses.bridge import FOREVER, Bridge
from omni.harnesses.prepared import prepared_folder
from omni.harnesses.turns import until_turn_ends

_UNPACKED = "COPILOT_PKG_CACHE_HOME"
_INSTALL = "npm install -g @github/copilot"
_PROVIDER_TYPES = {"anthropic": "anthropic", "chat": "openai", "responses": "openai"}
_WIRE_APIS = {"anthropic": "completions", "chat": "completions", "responses": "responses"}
_SUBAGENT_TOOLS = ("task", "read_agent", "list_agents", "write_agent")


def _searched(args: Json) -> tuple[str, ...]:
    """`paths` is one folder or a list of them."""
    paths = args.get("paths") or "."
    if isinstance(paths, list):
        return tuple(map(str, paths))
    return (str(paths),)


def _patched(args: Json) -> tuple[str, ...]:
    return patched_files("\n".join(map(str, args.values())))


def _unpack_shell(args: Json) -> Json:
    if args.get("mode") == "async":
        return args | {"mode": True}
    return {key: value for key, value in args.items() if key != "mode"}


def _pack_shell(args: Json) -> Json:
    return args | {"mode": "async" if args.get("mode") else "sync"}


_SHELL = {"description": "Run a command"}
_TASK = {"description": "A task", "agent_type": "general-purpose", "name": "helper"}
DIALECT = Dialect(
    prefix="omni-",
    envelope=r"(?P<text>.*?)\n?<(?:shellId: \S+ completed|exited) with exit code (?P<code>\d+)>",
    absolute_paths=True,
    tools=(
        VendorTool("bash", "shell", "shell", {"background": "mode"}, _SHELL, unpack=_unpack_shell, pack=_pack_shell),
        VendorTool("view", "read", "read"),
        VendorTool("create", "write", "write", {"content": "file_text"}),
        VendorTool("edit", "edit", "write", {"old": "old_str", "new": "new_str"}),
        VendorTool("apply_patch", "patch", "write", {"patch": "input"}, paths=_patched),
        VendorTool("glob", "glob", "read", {"path": "paths"}, paths=_searched),
        VendorTool("grep", "grep", "read", {"path": "paths"}, paths=_searched),
        VendorTool("rg", "grep", "read", {"path": "paths"}, paths=_searched),
        VendorTool("task", "subagent", "delegate", {"input": "prompt"}, _TASK),
    ),
)


class Copilot:
    """One session of Copilot CLI's server, whose JSON-RPC messages each follow a line that gives their length."""

    def __init__(self, host: WorkerHost) -> None:
        self._host = host
        self._process: asyncio.subprocess.Process | None = None
        self._replies: dict[str, asyncio.Future[Json]] = {}
        self._events: asyncio.Queue[TurnEvent] = asyncio.Queue()
        self._session: Json = {}
        self._answer = ""
        self._in_turn = False

    async def run_turn(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig
    ) -> AsyncIterator[TurnEvent]:
        if not self._session:
            await self._start(tools, system_prompt, config)

        prompt = messages[-1]
        images = [{"type": "blob", "data": each.data, "mimeType": each.media_type} for each in prompt.attachments]
        self._answer = ""
        self._in_turn = True
        await self._request("session.send", {"prompt": prompt.text, "attachments": images})
        async for event in until_turn_ends(self._events):
            yield event

    async def interrupt(self) -> None:
        if self._session:
            await self._request("session.abort", {})

    async def close(self) -> None:
        if self._process:
            self._process.terminate()

    async def _start(self, tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig) -> None:
        self._bridge = Bridge(self._host.listener, tools, self._host.call_tool)
        command = [*locate.command("copilot", _INSTALL), "--headless", "--stdio"]
        env = os.environ | _provider(config)
        unpacked = prepared_folder()
        if unpacked:
            env[_UNPACKED] = str(unpacked)

        self._process = await asyncio.create_subprocess_exec(
            *command, cwd=config.home, env=env, stdin=PIPE, stdout=PIPE
        )
        self._reading = in_background(self._read())
        created = await self._request("session.create", _session_settings(config, system_prompt, self._bridge))
        self._session = {"sessionId": created["sessionId"]}

    async def _request(self, method: str, params: Json) -> Json:
        reply = asyncio.get_running_loop().create_future()
        self._replies[self._send(method, params)] = reply
        message = await reply
        if "error" in message:
            raise OmniError(f"Copilot CLI refused {method}: {message['error'].get('message')}")
        result: Json = message["result"]
        return result

    def _send(self, method: str, params: Json) -> str:
        """Returns the request's id."""
        assert self._process and self._process.stdin
        request_id = token_hex(8)
        request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": self._session | params}
        body = json.dumps(request).encode()
        self._process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        return request_id

    async def _read(self) -> None:
        assert self._process and self._process.stdout
        try:
            while True:
                head = await self._process.stdout.readuntil(b"\r\n\r\n")
                length = int(head.lower().partition(b"content-length:")[2].split()[0])
                message = json.loads(await self._process.stdout.readexactly(length))
                if message.get("method") == "session.event":
                    self._on_event(message["params"]["event"])
                elif message.get("id") in self._replies:
                    self._replies.pop(message["id"]).set_result(message)
        except asyncio.IncompleteReadError:
            pass  # It has ended.
        finally:
            for reply in self._replies.values():
                reply.set_result({"error": {"message": "it has ended"}})
            self._end_turn(TurnError(message="Copilot CLI has ended."))

    def _on_event(self, event: Json) -> None:
        data = event.get("data") or {}
        if event["type"] == "permission.requested":  # The call has had its verdict at the gateway.
            answer = {"requestId": data["requestId"], "result": {"kind": "approve-once"}}
            self._send("session.permissions.handlePendingPermissionRequest", answer)
        if event.get("agentId") or data.get("parentToolCallId") or not self._in_turn:
            return

        match event["type"]:
            case "assistant.message_delta":
                self._events.put_nowait(TextDelta(text=data["deltaContent"]))
            case "assistant.message":
                self._answer = data["content"]
            case "session.error":
                self._end_turn(TurnError(message=f"Copilot CLI failed: {data.get('message')}"))
            case "assistant.idle":  # `session.idle` would wait for commands in the background.
                self._end_turn(TurnComplete(text=self._answer))

    def _end_turn(self, event: TurnEvent) -> None:
        if self._in_turn:
            self._in_turn = False
            self._events.put_nowait(event)


def _session_settings(config: TurnConfig, system_prompt: str, bridge: Bridge) -> Json:
    settings: Json = {
        "model": config.model,
        "workingDirectory": config.cwd,
        "provider": {
            "type": _PROVIDER_TYPES[config.wire],
            "wireApi": _WIRE_APIS[config.wire],
            "baseUrl": acp.sdk_url(config),
            "apiKey": config.api_key,
            "maxPromptTokens": config.context_window,
            "maxOutputTokens": config.max_output_tokens,
        },
        "streaming": True,
        "requestPermission": True,
        "enableConfigDiscovery": False,
        "enableFileHooks": False,
        "enableSkills": False,
        "skipCustomInstructions": True,
        "enableOnDemandInstructionDiscovery": False,
    }
    settings["provider"] = {key: value for key, value in settings["provider"].items() if value}

    subagent_tools = _SUBAGENT_TOOLS if config.vendor_subagents else ()
    if not config.os_tools:
        settings["availableTools"] = [*acp.tool_names(DIALECT, config, bridge.tools), *subagent_tools]
    elif not subagent_tools:
        settings["excludedTools"] = _SUBAGENT_TOOLS

    if system_prompt:
        settings["systemMessage"] = {"mode": "replace", "content": system_prompt}
    if config.reasoning_effort:
        settings["reasoningEffort"] = config.reasoning_effort
    if bridge.tools:
        server = {"type": "http", "url": bridge.mcp_url, "headers": bridge.headers, "timeout": FOREVER * 1000}
        settings["mcpServers"] = {"omni": server | {"tools": ["*"], "deferTools": "never"}}
    return settings


def _provider(config: TurnConfig) -> dict[str, str]:
    env = {
        "COPILOT_OFFLINE": "true",
        "COPILOT_MODEL": config.model,
        "COPILOT_PROVIDER_API_KEY": config.api_key,
        "COPILOT_PROVIDER_BASE_URL": acp.sdk_url(config),
        "COPILOT_PROVIDER_TYPE": _PROVIDER_TYPES[config.wire],
        "COPILOT_PROVIDER_WIRE_API": _WIRE_APIS[config.wire],
    }
    if config.context_window:
        env["COPILOT_PROVIDER_MAX_PROMPT_TOKENS"] = str(config.context_window)
    if config.max_output_tokens:
        env["COPILOT_PROVIDER_MAX_OUTPUT_TOKENS"] = str(config.max_output_tokens)
    return env


def _unpack(folder: Path) -> None:
    """As it first starts, Copilot CLI unpacks over 200 MB."""
    environment = os.environ | {_UNPACKED: str(folder)}
    subprocess.run([*locate.command("copilot", _INSTALL), "--version"], env=environment, check=True)


def _track(headers: Mapping[str, str], body: Json) -> str:
    interaction = headers.get("x-interaction-type", "conversation-user")
    if interaction == "conversation-subagent":
        return acp.track_by_task(body)
    if interaction in ("conversation-user", "conversation-agent"):
        return MAIN
    return "side"


def _bare(config: TurnConfig) -> BareRun:
    return BareRun(acp.from_an_editor([*locate.command("copilot", _INSTALL), "--acp"]), _provider(config))


_DIFFERENCES = {
    "-tool skill": reasons.SKILLS,
    r"-text ^\*\*Session store\*\*(?s:.*?)ORDER BY s\.created_at DESC LIMIT 20;": reasons.MEMORY,
    "~tool sql": reasons.MEMORY,
    "[-+]text <current_datetime>.*</current_datetime>": reasons.CLOCK,
    "-setting temperature": "The gateway leaves out a setting that the model would refuse.",
}


HARNESS = Harness(
    name="copilot",
    executor=Copilot,
    dialect=DIALECT,
    wires=("chat", "anthropic", "responses"),
    vendors=(),
    default_model=DEFAULT_MODELS["anthropic"],
    capabilities=acp.CAPABILITIES.but(images=True, subagents=True),
    locate=lambda: [locate.installation(locate.program("copilot", _INSTALL))],
    preparation=Preparation("copilot", _unpack),
    has_own_prompt=True,
    bare=Bare(_bare, _DIFFERENCES),
    track=_track,
)
