"""The client's side of the Agent Client Protocol. It imports the ACP SDK, so only the sandboxed worker loads it."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from acp import Client, connect_to_agent, schema

from omni.core.errors import OmniError
from omni.core.harness import LIVE_OUTPUT_BYTES, Host, TextDelta, ToolCallComplete, TurnEvent
from omni.core.images import Attachment
from omni.core.model import Json
from omni.harnesses import questions
from omni.harnesses.bridge import Bridge

PROTOCOL_VERSION = 1
_MESSAGES = (
    schema.InitializeRequest,
    schema.InitializeResponse,
    schema.NewSessionRequest,
    schema.NewSessionResponse,
    schema.PromptRequest,
    schema.PromptResponse,
    schema.SessionNotification,
    schema.AgentMessageChunk,
    schema.RequestPermissionRequest,
)


def build_validators() -> None:
    """Those of every session's messages. Otherwise the agent would wait for each when it is first used."""
    for model in _MESSAGES:
        model.model_rebuild()


class AcpClient:
    """One session with the agent in `process`. What the agent does goes to `report`."""

    def __init__(self, process: asyncio.subprocess.Process, report: Callable[[TurnEvent], None], host: Host) -> None:
        self._host = host
        self._report = report
        self._session_id = ""
        self._answer = ""
        """What the agent has said since its last tool call."""
        self.running_output = ""
        # It lacks the methods for files and terminals, which omni does not offer to the agent.
        self._agent = connect_to_agent(cast(Client, self), process.stdin, process.stdout)

    async def open_session(self, cwd: str, tool_server: Bridge | None) -> None:
        about = await self._agent.initialize(protocol_version=PROTOCOL_VERSION)
        if about.protocol_version != PROTOCOL_VERSION:
            raise OmniError(
                f"it speaks version {about.protocol_version} of the protocol, and omni speaks {PROTOCOL_VERSION}"
            )

        servers: list[Any] = []
        if tool_server:
            mcp = about.agent_capabilities.mcp_capabilities if about.agent_capabilities else None
            if not (mcp and mcp.http):
                raise OmniError("it takes no MCP server over HTTP, so it cannot be given this agent's tools")
            headers = [schema.HttpHeader(name=name, value=value) for name, value in tool_server.headers.items()]
            servers.append(schema.HttpMcpServer(type="http", name="omni", url=tool_server.mcp_url, headers=headers))

        session = await self._agent.new_session(cwd=cwd, mcp_servers=servers)
        self._session_id = session.session_id

    async def prompt(self, text: str, images: Sequence[Attachment]) -> str:
        """Runs one turn, and returns the agent's last answer."""
        blocks: list[Any] = [schema.TextContentBlock(type="text", text=text)]
        for image in images:
            blocks.append(schema.ImageContentBlock(type="image", data=image.data, mime_type=image.media_type))

        self._answer = ""
        done = await self._agent.prompt(session_id=self._session_id, prompt=blocks)
        if done.stop_reason not in ("end_turn", "cancelled"):
            raise OmniError(f"it stopped early ({done.stop_reason})")

        await asyncio.sleep(0)  # The SDK hands over updates in tasks of their own.
        return self._answer

    async def cancel(self) -> None:
        await self._agent.cancel(session_id=self._session_id)

    # The SDK calls the next two for the agent.

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        fields = update.model_dump()
        match fields:
            case {"session_update": "agent_message_chunk", "content": {"text": str(text)}}:
                self._answer += text
                self._report(TextDelta(text=text))
            case {"tool_call_id": _, "status": "completed" | "failed"}:
                self.running_output = ""
                self._report(_tool_result(fields))
            case {"session_update": "tool_call"}:
                self._answer = ""
            case {"session_update": "tool_call_update", "field_meta": {"terminal_output": {"data": str(more)}}}:
                self.running_output = (self.running_output + more)[-LIVE_OUTPUT_BYTES:]
            case {"session_update": "tool_call_update", "content": list()}:  # It has all of the output so far.
                self.running_output = _tool_result(fields).text[-LIVE_OUTPUT_BYTES:]

    async def request_permission(
        self, options: list[schema.PermissionOption], session_id: str, tool_call: Any, **_: Any
    ) -> schema.RequestPermissionResponse:
        """Yes: the call has had its verdict, or no rule may depend on one. Only a plan is the person's to approve."""
        wanted = "allow"
        if _leaves_plan_mode(tool_call) and await questions.objection_to_plan(self._host, _plan_of(tool_call)):
            wanted = "reject"

        once_first = sorted(options, key=lambda option: not option.kind.endswith("once"))
        for option in once_first:
            if option.kind.startswith(wanted):
                chosen = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))


def _leaves_plan_mode(tool_call: Any) -> bool:
    """Gemini CLI gives the call no such kind, but begins its id with the tool's name."""
    return bool(tool_call.kind == "switch_mode" or tool_call.tool_call_id.startswith("exit_plan_mode"))


def _plan_of(tool_call: Any) -> str:
    """Gemini CLI only names the plan's file, which lies where the person cannot open it."""
    title: str = tool_call.title or ""
    file = Path(title.rpartition(": ")[2])
    if file.suffix == ".md" and file.is_file():
        return file.read_text(errors="replace")
    return title


def _tool_result(update: Json) -> ToolCallComplete:
    texts = []
    for part in update["content"] or []:
        content = part.get("content") or {}
        texts.append(content.get("text") or "")

    failed = update["status"] == "failed"
    match update["raw_output"]:
        case {"metadata": {"exit": exit_code}} if exit_code:
            failed = True
    return ToolCallComplete(call_id=update["tool_call_id"], text="\n".join(texts), is_error=failed)
