"""How a vendor's program calls back into its adapter: hooks, and omni's tools as an MCP server."""

import asyncio
import json
import secrets
import shlex
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence
from http import HTTPStatus
from pathlib import Path

from omni.core.bugs import in_background
from omni.core.model import Json
from omni.core.tools import ToolOutput, ToolSpec
from omni.harnesses.tool_server import ToolServer

HOOK_COMMAND = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("hook.py"))])
FOREVER = 7 * 24 * 3600
"""Seconds that a hook or a tool may take. omni's own time limits are the ones that count."""
HOOK = {"hooks": [{"type": "command", "command": HOOK_COMMAND, "timeout": FOREVER, "onFailure": "block"}]}
SHELL_PROFILES = (".profile", ".bash_profile", ".bash_login", ".bashrc", ".zshenv", ".zprofile", ".zshrc", ".zlogin")
"""Vendors run hooks through a shell, so an agent that could write these could answer for the hook."""
SETTLE_SECONDS = 0.1
"""The time for a program to register the tools that it has just been told of. With none, Claude Code can miss them."""


async def _no_hooks(hook: Json) -> Json:
    raise ValueError("this harness has no hooks")


class Bridge:
    """A server on `listener`, a port of the sandbox's loopback. A program may connect as soon as it is made.

    An MCP client needs `mcp_url` and `headers`. A program that runs `HOOK_COMMAND` needs `env`, and one that posts its
    hooks itself needs `hook_url` and `headers`.
    """

    def __init__(
        self,
        listener: socket.socket,
        tools: Sequence[ToolSpec],
        call_tool: Callable[[str, Json], Awaitable[ToolOutput]],
        on_hook: Callable[[Json], Awaitable[Json]] = _no_hooks,
    ) -> None:
        self.tools = tools
        self._call_tool = call_tool
        self._tool_server = ToolServer(tools, call_tool)
        self._on_hook = on_hook
        self._tools_registered = asyncio.Event()

        port = listener.getsockname()[1]
        token = secrets.token_hex(16)
        self.mcp_url = f"http://127.0.0.1:{port}/mcp"
        self.hook_url = f"http://127.0.0.1:{port}/hook"
        self.headers = {"Authorization": f"Bearer {token}"}
        self.env = {"OMNI_BRIDGE": f"{port} {token}"}
        self._server = in_background(self._start_server(listener))

    async def wait_for_tools(self) -> None:
        """Returns once the program has had the list of tools, and a moment to register them."""
        if self.tools:
            await self._tools_registered.wait()

    async def close(self) -> None:
        """Stops listening. An adapter need not call it, since the bridge ends with the worker's process."""
        server = await self._server
        server.close()

    async def _start_server(self, listener: socket.socket) -> asyncio.Server:
        # As a task, this runs once the adapter has started the vendor's program, so the import delays nothing.
        from omni.harnesses import bridge_http

        return await bridge_http.start(listener, self.headers["Authorization"], self._handle)

    async def _handle(self, path: str, body: bytes) -> tuple[HTTPStatus, str]:
        try:
            message = json.loads(body)
            if not isinstance(message, dict):
                raise TypeError("the request is not a JSON object")
            return await self._route(path, message)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            return HTTPStatus.BAD_REQUEST, json.dumps({"error": repr(error)})

    async def _route(self, path: str, message: Json) -> tuple[HTTPStatus, str]:
        if path == "/hook":
            answer = await self._on_hook(message)
            return HTTPStatus.OK, json.dumps(answer) if answer else ""

        if path.startswith("/tool/"):
            output = await self._call_tool(path.removeprefix("/tool/"), message)
            return HTTPStatus.OK, output.text

        response = await self._tool_server.handle(message)
        if response is None:
            return HTTPStatus.ACCEPTED, ""
        if message["method"] == "tools/list":
            asyncio.get_running_loop().call_later(SETTLE_SECONDS, self._tools_registered.set)
        return HTTPStatus.OK, json.dumps(response)
