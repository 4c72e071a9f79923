"""Codex, through its app server. In code mode one script makes many tool calls, and the hook sees each."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence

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
from omni.harnesses import codex, responses
from omni.harnesses.bridge import Bridge, describe
from omni.harnesses.channel import Channel, ChannelError

DIALECT = codex.dialect()


class CodexServer:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._channel: Channel | None = None
        self._events: asyncio.Queue[TurnEvent] = asyncio.Queue()
        self._checked: set[str] = set()
        self._thread = self._turn = self._said = ""

    async def run_turn(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig
    ) -> AsyncIterator[TurnEvent]:
        *history, prompt = messages
        self._config, self._tools = config, codex.offered(tools, config)
        channel = self._channel = self._channel or await self._connect(history, system_prompt, config)
        images = [{"type": "image", "url": url} for url in responses.image_urls(prompt)]
        said = [{"type": "text", "text": prompt.text}, *images]
        self._turn = (await channel.call("turn/start", threadId=self._thread, input=said))["turn"]["id"]
        while True:
            yield (event := await self._events.get())
            if isinstance(event, TurnComplete | TurnError):
                return

    async def interrupt(self) -> None:
        if self._channel:
            await self._channel.call("turn/interrupt", threadId=self._thread, turnId=self._turn)

    async def close(self) -> None:
        if self._channel:
            self._channel.close()
            await self._process.wait()

    async def _connect(self, history: Sequence[Message], system_prompt: str, config: TurnConfig) -> Channel:
        self._bridge = await Bridge((), self._host.call_tool, self._on_hook).start()
        env = codex.environment(config) | self._bridge.env
        channel, self._process = await codex.app_server(codex.settings(config, ""), env, self._on_request, self._hear)
        channel.closed.add_done_callback(lambda _: self._events.put_nowait(TurnError(message="Codex crashed.")))
        started = await channel.call(
            "thread/start",
            cwd=config.cwd,
            ephemeral=not config.vendor_subagents,
            developerInstructions=system_prompt or None,
            dynamicTools=[{"type": "function", **describe(tool)} for tool in self._tools],
            config={"hooks.state": await codex.hook_trust(channel, config.cwd)},
        )
        self._thread = started["thread"]["id"]
        await codex.seed(channel, self._thread, history, DIALECT)
        return channel

    async def _on_hook(self, hook: Json) -> Json:
        self._checked.add(hook["tool_use_id"])
        if any(tool.name == hook["tool_name"] for tool in self._tools):
            return {}  # It gets its verdict when Codex asks omni to run it.
        requested = ToolCallRequested(call_id=hook["tool_use_id"], name=hook["tool_name"], args=hook["tool_input"])
        self._events.put_nowait(requested)
        return await codex.before_tool(self._host, self._config, hook)

    async def _on_request(self, method: str, params: Json) -> Json:
        if method != "item/tool/call":
            raise ChannelError(f"omni does not answer {method}")
        call_id, name, args = params["callId"], params["tool"], params["arguments"]
        self._events.put_nowait(ToolCallRequested(call_id=call_id, name=name, args=args))
        output = await codex.call_tool(self._host, self._config, name, args, call_id)
        self._events.put_nowait(ToolCallComplete(call_id=call_id, text=output.text, is_error=output.is_error))
        return {"contentItems": [{"type": "inputText", "text": output.text}], "success": not output.is_error}

    def _hear(self, method: str, params: Json) -> None:
        for event in self._translate(method, params, params.get("threadId") == self._thread):
            self._events.put_nowait(event)

    def _translate(self, method: str, params: Json, main: bool) -> Iterator[TurnEvent]:
        item: Json = params.get("item", {})
        match method, item:
            case "item/agentMessage/delta", _ if main:
                yield TextDelta(text=params["delta"])
            case "item/reasoning/summaryTextDelta", _ if main:
                yield ReasoningDelta(text=params["delta"])
            case "item/started", {"type": "commandExecution" | "fileChange", "id": id} if id not in self._checked:
                yield TurnError(message="Codex ran a tool without asking omni's hook.")
            case "item/completed", {"type": "commandExecution" | "fileChange" | "imageView", "id": id}:
                failed = item.get("status", "completed") != "completed"
                yield ToolCallComplete(call_id=id, text=item.get("aggregatedOutput") or "", is_error=failed)
            case "item/completed", {"type": "agentMessage", "text": text} if main:
                self._said = text
            case "item/completed", {"type": "contextCompaction"}:
                yield Compaction()
            case "turn/started" | "turn/completed", _ if not main:
                yield SubAgent(id=params["threadId"], done=method == "turn/completed")
            case "turn/completed", _:
                error = params["turn"].get("error")
                yield TurnError(message=error["message"]) if error else TurnComplete(text=self._said)


HARNESS = Harness(
    name="codex",
    executor=CodexServer,
    dialect=DIALECT,
    wires=("responses",),
    vendors=("openai",),
    default_model="gpt-5.5",
    capabilities=Capabilities(images=True, subagents=True),
    locate=lambda: [codex.installation()],
    pinned=codex.PINNED,
    track=codex.track,
)
