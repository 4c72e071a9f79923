"""The client's side of the Agent Client Protocol. It imports the ACP SDK, so only the sandboxed worker loads it.

Messages are read as plain JSON, since the SDK's models take longer to load than all else in the worker.
"""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from acp.connection import Connection
from acp.exceptions import RequestError

from omni.core.errors import OmniError
from omni.core.harness import LIVE_OUTPUT_BYTES, Host, TextDelta, ToolCallComplete, TurnEvent
from omni.core.images import Attachment
from omni.core.model import Json
from omni.harnesses import questions
from omni.harnesses.bridge import Bridge

PROTOCOL_VERSION = 1
_CAPABILITIES = {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False}
"""The agent uses its own tools for files and commands."""


class AcpClient:
    """One session with the agent in `process`. What the agent does goes to `report`."""

    def __init__(self, process: asyncio.subprocess.Process, report: Callable[[TurnEvent], None], host: Host) -> None:
        assert process.stdin and process.stdout
        self._host = host
        self._report = report
        self._session_id = ""
        self._answer = ""
        """What the agent has said since its last tool call."""
        self.running_output = ""
        self._agent = Connection(self._on_message, process.stdin, process.stdout)

    async def open_session(self, cwd: str, tool_server: Bridge | None) -> None:
        about = await self._request("initialize", protocolVersion=PROTOCOL_VERSION, clientCapabilities=_CAPABILITIES)
        version = about.get("protocolVersion")
        if version != PROTOCOL_VERSION:
            raise OmniError(f"it speaks version {version} of the protocol, and omni speaks {PROTOCOL_VERSION}")

        servers = []
        if tool_server:
            if not _takes_http_servers(about):
                raise OmniError("it takes no MCP server over HTTP, so it cannot be given this agent's tools")
            headers = [{"name": name, "value": value} for name, value in tool_server.headers.items()]
            servers.append({"type": "http", "name": "omni", "url": tool_server.mcp_url, "headers": headers})

        session = await self._request("session/new", cwd=cwd, mcpServers=servers)
        if "sessionId" not in session:
            raise OmniError("it gave its new session no id")
        self._session_id = session["sessionId"]

    async def prompt(self, text: str, images: Sequence[Attachment]) -> str:
        """Runs one turn, and returns the agent's last answer."""
        blocks = [{"type": "text", "text": text}]
        blocks += [{"type": "image", "data": image.data, "mimeType": image.media_type} for image in images]

        self._answer = ""
        done = await self._request("session/prompt", sessionId=self._session_id, prompt=blocks)
        reason = done.get("stopReason")
        if reason not in ("end_turn", "cancelled"):
            raise OmniError(f"it stopped early ({reason})")

        await asyncio.sleep(0)  # The SDK hands over updates in tasks of their own.
        return self._answer

    async def cancel(self) -> None:
        await self._agent.send_notification("session/cancel", {"sessionId": self._session_id})

    async def _request(self, method: str, **params: object) -> Json:
        result = await self._agent.send_request(method, params)
        if not isinstance(result, dict):
            raise OmniError(f"its answer to {method} is not a JSON object")
        return result

    async def _on_message(self, method: str, params: Any, is_notification: bool) -> Json | None:
        """The SDK logs what this raises, and answers a request with it."""
        if method == "session/update":
            self._on_update(params["update"])
        elif method == "session/request_permission":
            return {"outcome": await self._permission(params["toolCall"], params["options"])}
        elif not is_notification:
            raise RequestError.method_not_found(method)
        return None

    def _on_update(self, update: Json) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self._answer += text
                self._report(TextDelta(text=text))
            case {"toolCallId": call_id, "status": "completed" | "failed"}:
                self.running_output = ""
                self._report(ToolCallComplete(call_id=call_id, text=_text_of(update), is_error=_has_failed(update)))
            case {"sessionUpdate": "tool_call"}:
                self._answer = ""
            case {"sessionUpdate": "tool_call_update", "_meta": {"terminal_output": {"data": str(more)}}}:
                self.running_output = (self.running_output + more)[-LIVE_OUTPUT_BYTES:]
            case {"sessionUpdate": "tool_call_update", "content": list()}:  # It has all of the output so far.
                self.running_output = _text_of(update)[-LIVE_OUTPUT_BYTES:]

    async def _permission(self, tool_call: Json, options: list[Json]) -> Json:
        """Yes: the call has had its verdict, or no rule may depend on one. Only a plan is the person's to approve."""
        wanted = "allow"
        if _leaves_plan_mode(tool_call) and await questions.objection_to_plan(self._host, _plan_of(tool_call)):
            wanted = "reject"

        once_first = sorted(options, key=lambda option: not option["kind"].endswith("once"))
        for option in once_first:
            if option["kind"].startswith(wanted):
                return {"outcome": "selected", "optionId": option["optionId"]}
        return {"outcome": "cancelled"}


def _takes_http_servers(about: Json) -> bool:
    match about:
        case {"agentCapabilities": {"mcpCapabilities": {"http": True}}}:
            return True
    return False


def _leaves_plan_mode(tool_call: Json) -> bool:
    """Gemini CLI gives the call no such kind, but begins its id with the tool's name."""
    return bool(tool_call.get("kind") == "switch_mode" or tool_call["toolCallId"].startswith("exit_plan_mode"))


def _plan_of(tool_call: Json) -> str:
    """Gemini CLI only names the plan's file, which lies where the person cannot open it."""
    title: str = tool_call.get("title") or ""
    file = Path(title.rpartition(": ")[2])
    if file.suffix == ".md" and file.is_file():
        return file.read_text(errors="replace")
    return title


def _text_of(update: Json) -> str:
    texts = []
    for part in update.get("content") or []:
        match part:
            case {"content": {"text": str(text)}}:
                texts.append(text)
    return "\n".join(texts)


def _has_failed(update: Json) -> bool:
    match update:
        case {"rawOutput": {"metadata": {"exit": exit_code}}} if exit_code:
            return True
    return bool(update["status"] == "failed")
