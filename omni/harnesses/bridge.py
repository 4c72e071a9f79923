"""How a vendor's program calls back into its adapter: command hooks, and omni's tools as an MCP server.

The MCP SDK takes longer to import than these programs take to start, and only three of its methods are needed.
"""

import asyncio
import hmac
import json
import secrets
import shlex
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from omni import __version__
from omni.core.model import Json
from omni.core.tools import ToolOutput, ToolSpec

HOOK_COMMAND = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("hook.py"))])
FOREVER = 7 * 24 * 3600
"""Seconds that a hook or a tool may take. omni's own time limits are the ones that count."""
HOOK = {"hooks": [{"type": "command", "command": HOOK_COMMAND, "timeout": FOREVER, "onFailure": "block"}]}
SHELL_PROFILES = (".profile", ".bash_profile", ".bash_login", ".bashrc", ".zshenv", ".zprofile", ".zshrc", ".zlogin")
"""Vendors run hooks through a shell, so an agent that could write these could answer for the hook."""
SETTLE_SECONDS = 0.3
MCP_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")


async def _no_hooks(hook: Json) -> Json:
    raise ValueError("this harness has no hooks")


class Bridge:
    def __init__(
        self,
        tools: Sequence[ToolSpec],
        call_tool: Callable[[str, Json], Awaitable[ToolOutput]],
        on_hook: Callable[[Json], Awaitable[Json]] = _no_hooks,
    ) -> None:
        self.tools, self._call_tool, self._on_hook = tools, call_tool, on_hook
        self._listed = asyncio.Event()
        self._token = secrets.token_hex(16)
        self.headers = {"Authorization": f"Bearer {self._token}"}

    async def start(self) -> "Bridge":
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.mcp_url, self.env = f"http://127.0.0.1:{port}/mcp", {"OMNI_BRIDGE": f"{port} {self._token}"}
        return self

    async def taken_up(self) -> None:
        """Returns once the program has had the list of tools, and a moment to take it in."""
        if self.tools:
            await self._listed.wait()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            status, answer = await self._answer(reader)
        except (ValueError, LookupError, TypeError, EOFError, asyncio.LimitOverrunError) as error:
            status, answer = "400 Bad Request", {"error": repr(error)}
        body = (answer if isinstance(answer, str) else json.dumps(answer)).encode(errors="replace")
        head = f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close"
        writer.write(f"HTTP/1.1 {status}\r\n{head}\r\n\r\n".encode() + body)
        writer.close()

    async def _answer(self, reader: asyncio.StreamReader) -> tuple[str, Json | str]:
        request, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("ascii").strip().split("\r\n")
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        if not request.startswith("POST "):
            return "405 Method Not Allowed", ""
        if not hmac.compare_digest(headers.get("authorization", ""), self.headers["Authorization"]):
            return "403 Forbidden", ""
        message = json.loads(await reader.readexactly(int(headers["content-length"])))
        if request.startswith("POST /hook "):
            return "200 OK", await self._on_hook(message) or ""
        if request.startswith("POST /tool/"):
            return "200 OK", (await self._call_tool(request.split()[1].removeprefix("/tool/"), message)).text
        if not {"id", "method"} <= message.keys():
            return "202 Accepted", ""
        result = await self._mcp(message["method"], message.get("params") or {})
        outcome = {"error": {"code": -32601, "message": "Method not found"}} if result is None else {"result": result}
        return "200 OK", {"jsonrpc": "2.0", "id": message["id"], **outcome}

    async def _mcp(self, method: str, params: Json) -> Json | None:
        if method == "initialize":
            version = params["protocolVersion"] if params["protocolVersion"] in MCP_VERSIONS else MCP_VERSIONS[0]
            server = {"name": "omni", "version": __version__}
            return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": server}
        if method == "tools/list":
            asyncio.get_running_loop().call_later(SETTLE_SECONDS, self._listed.set)
            return {"tools": [describe(tool) for tool in self.tools]}
        if method == "tools/call":
            output = await self._call_tool(params["name"], params.get("arguments") or {})
            return {"content": [{"type": "text", "text": output.text}], "isError": output.is_error}
        return {} if method == "ping" else None


def describe(tool: ToolSpec) -> Json:
    schema = {"type": "object", "properties": {}} | tool.parameters
    return {"name": tool.name, "description": tool.description, "inputSchema": schema}
