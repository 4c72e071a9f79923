"""Claude Code, through the Claude Agent SDK."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from omni.core.harness import (
    Capabilities,
    Compaction,
    Harness,
    Host,
    Message,
    ReasoningDelta,
    SubAgent,
    TextDelta,
    ToolCallComplete,
    ToolCallRequested,
    TurnComplete,
    TurnConfig,
    TurnError,
    TurnEvent,
)
from omni.core.model import Json
from omni.core.tools import ToolSpec
from omni.harnesses import claude
from omni.harnesses.bridge import FOREVER, describe

if TYPE_CHECKING:
    from claude_agent_sdk import ClaudeSDKClient, SdkMcpTool


class ClaudeSdk:
    def __init__(self, host: Host) -> None:
        import claude_agent_sdk  # noqa: F401  (now, while the session is still starting)

        self._host = host
        self._client: ClaudeSDKClient | None = None

    async def run_turn(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig
    ) -> AsyncIterator[TurnEvent]:
        *history, prompt = messages
        self._client = self._client or await self._connect(history, tools, system_prompt, config)

        async def sent() -> AsyncIterator[Json]:
            yield {"type": "user", "message": {"role": "user", "content": claude.blocks(prompt)}}

        await self._client.query(sent())
        async for message in self._client.receive_response():
            for event in _translate(message):
                yield event

    async def interrupt(self) -> None:
        if self._client:
            await self._client.interrupt()

    async def close(self) -> None:
        if self._client:
            await self._client.disconnect()

    async def _connect(
        self, history: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig
    ) -> "ClaudeSDKClient":
        from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, HookMatcher, create_sdk_mcp_server

        async def before_tool(hook: Any, call_id: str | None, context: object) -> Any:
            return await claude.before_tool(self._host, hook)

        served = [self._tool(tool) for tool in tools]
        options = ClaudeAgentOptions(
            model=config.model,
            system_prompt=system_prompt,
            cwd=config.cwd,
            env=claude.environment(config),
            tools=claude.builtin_tools(config),
            mcp_servers={"omni": create_sdk_mcp_server("omni", tools=served)} if served else {},
            strict_mcp_config=True,
            hooks={"PreToolUse": [HookMatcher(hooks=[before_tool], on_failure="block", timeout=FOREVER)]},
            permission_mode="default",
            setting_sources=[],  # The repository's own settings could run hooks or move the model's URL.
            verbatim_prompts=True,  # Otherwise `@file` reads a file with no hook.
            include_partial_messages=True,
            max_buffer_size=64 << 20,
            resume=claude.write_history(history, config) if history else None,
            extra_args={"no-session-persistence": None},
        )
        client = ClaudeSDKClient(options)
        await client.connect()
        return client

    def _tool(self, spec: ToolSpec) -> "SdkMcpTool[Any]":
        from claude_agent_sdk import SdkMcpTool

        async def call(args: Json) -> Json:
            output = await self._host.call_tool(spec.name, args)
            return {"content": [{"type": "text", "text": output.text}], "is_error": output.is_error}

        return SdkMcpTool(spec.name, spec.description, describe(spec)["inputSchema"], call)


def _translate(message: object) -> Iterator[TurnEvent]:
    import claude_agent_sdk as sdk

    match message:
        case sdk.StreamEvent(parent_tool_use_id=None, event={"delta": {"type": "text_delta", "text": text}}):
            yield TextDelta(text=text)
        case sdk.StreamEvent(parent_tool_use_id=None, event={"delta": {"type": "thinking_delta", "thinking": text}}):
            yield ReasoningDelta(text=text)
        case sdk.AssistantMessage(content=list(content)) | sdk.UserMessage(content=list(content)):
            for block in content:
                if isinstance(block, sdk.ToolUseBlock):
                    yield ToolCallRequested(call_id=block.id, name=block.name, args=block.input)
                elif isinstance(block, sdk.ToolResultBlock):
                    said = block.content or ""
                    text = said if isinstance(said, str) else "\n".join(part.get("text", "") for part in said)
                    yield ToolCallComplete(call_id=block.tool_use_id, text=text, is_error=bool(block.is_error))
        case sdk.TaskStartedMessage(task_id=task):
            yield SubAgent(id=task)
        case sdk.TaskNotificationMessage(task_id=task):
            yield SubAgent(id=task, done=True)
        case sdk.SystemMessage(subtype="compact_boundary"):
            yield Compaction()
        case sdk.ResultMessage(terminal_reason="aborted_streaming" | "aborted_tools"):
            yield TurnComplete()
        case sdk.ResultMessage(is_error=True):
            yield TurnError(message=message.result or "; ".join(message.errors or [message.subtype]))
        case sdk.ResultMessage():
            yield TurnComplete(text=message.result or "")


HARNESS = Harness(
    name="claude-sdk",
    executor=ClaudeSdk,
    dialect=claude.DIALECT,
    wires=("anthropic",),
    vendors=("anthropic",),
    default_model="claude-sonnet-4-6",
    capabilities=Capabilities(images=True, subagents=True),
    locate=lambda: [claude.binary()],
    env=claude.ENV,
    track=claude.track,
)
