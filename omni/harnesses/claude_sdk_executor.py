"""The executor of `claude-sdk`. It imports the Claude Agent SDK, so only the sandboxed worker loads it."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import claude_agent_sdk as sdk
from claude_agent_sdk import ClaudeSDKClient

from omni.core.bugs import in_background
from omni.core.harness import (
    Compaction,
    Host,
    Message,
    TextDelta,
    ToolCallComplete,
    TurnComplete,
    TurnConfig,
    TurnError,
    TurnEvent,
)
from omni.core.model import Json
from omni.core.tools import ToolSpec
from omni.harnesses import claude
from omni.harnesses.bridge import FOREVER
from omni.harnesses.channel import LINE_LIMIT
from omni.harnesses.claude_hooks import ClaudeHooks
from omni.harnesses.claude_output import CommandFiles
from omni.harnesses.tool_server import ToolServer

_UNNAMED_APP = {"CLAUDE_AGENT_SDK_CLIENT_APP": ""}
"""To find a name for its caller, the SDK would read the records of every installed package."""


class ClaudeSdk:
    """Keeps one Claude Code process for the whole session."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._command_files = CommandFiles()
        self._client: ClaudeSDKClient | None = None
        self._draining: asyncio.Task[None] | None = None

    async def run_turn(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig
    ) -> AsyncIterator[TurnEvent]:
        *history, prompt = messages
        if self._client is None:
            self._hooks = ClaudeHooks(self._host, config)
            client = ClaudeSDKClient(self._options(history, tools, system_prompt, config))
            await client.connect()
            self._client = client

        if self._draining and self._draining.cancel():
            await asyncio.wait([self._draining])
        await self._client.query(_as_stream(prompt))

        # A sub-agent in the background has Claude Code answer again when it ends. The last answer ends the turn.
        ending: TurnEvent = TurnComplete()
        async for message in self._client.receive_response():
            for event in _translate(message):
                if isinstance(event, TurnComplete | TurnError):
                    ending = event
                else:
                    yield event
        self._draining = in_background(_drain(self._client))
        yield ending

    def running_output(self) -> str:
        return self._command_files.latest_output()

    async def interrupt(self) -> None:
        if self._client:
            await self._client.interrupt()

    async def close(self) -> None:
        if self._client:
            await self._client.disconnect()

    def _options(
        self, history: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig
    ) -> sdk.ClaudeAgentOptions:
        servers: dict[str, sdk.McpServerConfig] = {}
        if tools:
            server: Any = ToolServer(tools, self._host.call_tool)
            servers["omni"] = {"type": "sdk", "name": "omni", "instance": server}
        before_tool = sdk.HookMatcher(hooks=[self._before_tool], on_failure="block", timeout=FOREVER)

        flags: dict[str, str | None] = {"no-session-persistence": None, **claude.tool_flags(config)}
        prompt: sdk.types.SystemPromptPreset | sdk.types.SystemPromptFile = {"type": "preset", "preset": "claude_code"}
        if not config.vendor_prompt:
            prompt = {"type": "file", "path": claude.write_system_prompt(system_prompt, config)}

        return sdk.ClaudeAgentOptions(
            model=config.model,
            system_prompt=prompt,
            cwd=config.cwd,
            env=claude.environment(config) | _UNNAMED_APP,
            settings=json.dumps(claude.SETTINGS),
            mcp_servers=servers,
            strict_mcp_config=True,
            hooks={"PreToolUse": [before_tool]},
            can_use_tool=self._permission_prompt,
            wait_for_background_agents=True,
            permission_mode="default",
            setting_sources=[],  # The repository's own settings could run hooks or move the model's URL.
            verbatim_prompts=True,  # Otherwise `@file` reads a file with no hook.
            include_partial_messages=True,
            max_buffer_size=LINE_LIMIT,
            resume=claude.write_history(history, config) if history else None,
            extra_args=flags,
        )

    async def _before_tool(self, hook: Any, call_id: str | None, context: object) -> Any:
        self._command_files.begin_command(hook["session_id"])
        return await self._hooks.before_tool(hook)

    async def _permission_prompt(self, name: str, args: Json, context: object) -> sdk.PermissionResult:
        permission = await self._hooks.permission_prompt(name, args)
        if permission.allowed:
            return sdk.PermissionResultAllow(updated_input=permission.args)
        return sdk.PermissionResultDeny(message=permission.reason)


async def _drain(client: ClaudeSDKClient) -> None:
    """Discards what comes between turns, which the next turn would take for its own.

    When a background command ends, Claude Code begins a turn by itself. The gateway refuses that, and the model gets
    the news with the next prompt.
    """
    async for _ in client.receive_messages():
        pass


async def _as_stream(prompt: Message) -> AsyncIterator[Json]:
    """The SDK takes a prompt that has images only as a stream of messages."""
    yield {"type": "user", "message": {"role": "user", "content": claude.blocks(prompt)}}


def _translate(message: object) -> Iterator[TurnEvent]:
    match message:
        case sdk.StreamEvent(parent_tool_use_id=None, event={"delta": {"type": "text_delta", "text": text}}):
            yield TextDelta(text=text)
        case sdk.AssistantMessage(content=list(blocks)) | sdk.UserMessage(content=list(blocks)):
            for block in blocks:
                if isinstance(block, sdk.ToolResultBlock):
                    yield _tool_result(block)
        case sdk.SystemMessage(subtype="compact_boundary"):
            yield Compaction()
        case sdk.ResultMessage(terminal_reason="aborted_streaming" | "aborted_tools"):
            yield TurnComplete()
        case sdk.ResultMessage(is_error=True):
            errors = message.errors or [message.subtype]
            yield TurnError(message=message.result or "; ".join(errors))
        case sdk.ResultMessage():
            yield TurnComplete(text=message.result or "")


def _tool_result(block: sdk.ToolResultBlock) -> ToolCallComplete:
    content = block.content or ""
    if not isinstance(content, str):
        content = "\n".join(part.get("text", "") for part in content)
    return ToolCallComplete(call_id=block.tool_use_id, text=content, is_error=bool(block.is_error))
