"""The executor for Pi, over its own protocol: one JSON command or event a line."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Sequence

from omni.core.bugs import in_background
from omni.core.harness import (
    LIVE_OUTPUT_BYTES,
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
from omni.core.tools import ToolSpec
from omni.harnesses.acp import AgentCommand, start_agent
from omni.harnesses.bridge import Bridge
from omni.harnesses.channel import LINE_LIMIT
from omni.harnesses.turns import not_a_command, until_turn_ends

_COMMAND_MARKS = "/"


class PiRpc:
    """Keeps one Pi for the whole session. `launch` is given the turn's settings, the system prompt and the bridge."""

    def __init__(self, launch: Callable[[TurnConfig, str, Bridge], AgentCommand], host: WorkerHost) -> None:
        self._launch = launch
        self._host = host
        self._events: asyncio.Queue[TurnEvent] = asyncio.Queue()
        self._process: asyncio.subprocess.Process | None = None
        self._last_reply: Json = {}
        self._output = ""

    async def run_turn(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig
    ) -> AsyncIterator[TurnEvent]:
        if self._process is None:
            self._bridge = Bridge(self._host.listener, tools, self._host.call_tool)
            self._process = await start_agent(self._launch(config, system_prompt, self._bridge), config)
            self._listening = in_background(self._listen(self._process))

        prompt = messages[-1]
        images = [{"type": "image", "data": image.data, "mimeType": image.media_type} for image in prompt.attachments]
        self._last_reply = {}
        self._send({"type": "prompt", "message": not_a_command(prompt.text, _COMMAND_MARKS), "images": images})
        async for event in until_turn_ends(self._events):
            yield event

    def running_output(self) -> str:
        return self._output

    async def interrupt(self) -> None:
        self._send({"type": "abort"})

    async def close(self) -> None:
        if self._process and self._process.returncode is None:
            self._process.terminate()

    def _send(self, command: Json) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.write(json.dumps(command).encode() + b"\n")

    async def _listen(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout
        try:
            async for line in process.stdout:
                self._on_record(json.loads(line))
        except ValueError:
            failure = f"Pi sent a line that is not JSON, or is over {LINE_LIMIT >> 20} MB."
        else:
            failure = "Pi crashed."
        self._events.put_nowait(TurnError(message=failure))

    def _on_record(self, record: Json) -> None:
        match record:
            case {"type": "message_update", "assistantMessageEvent": {"type": "text_delta", "delta": text}}:
                self._events.put_nowait(TextDelta(text=text))
            case {"type": "message_end", "message": {"role": "assistant"} as reply}:
                self._last_reply = reply
            case {"type": "tool_execution_update", "partialResult": so_far}:
                self._output = _text_of(so_far)[-LIVE_OUTPUT_BYTES:]
            case {"type": "tool_execution_end", "toolCallId": call_id, "result": result, "isError": failed}:
                self._output = ""
                self._events.put_nowait(ToolCallComplete(call_id=call_id, text=_text_of(result), is_error=failed))
            case {"type": "response", "success": False, "error": error}:
                self._events.put_nowait(TurnError(message=f"Pi failed: {error}"))
            case {"type": "agent_settled"}:
                self._events.put_nowait(self._end_of_turn(was_interrupted=record.get("aborted", False)))

    def _end_of_turn(self, *, was_interrupted: bool) -> TurnEvent:
        reply = self._last_reply
        if reply.get("stopReason") == "error" and not was_interrupted:
            return TurnError(message=f"Pi failed: {reply.get('errorMessage')}")
        return TurnComplete(text=_text_of(reply))


def _text_of(message: Json) -> str:
    """The text of a reply, or of a tool's result."""
    return "".join(part["text"] for part in message.get("content") or [] if part["type"] == "text")
