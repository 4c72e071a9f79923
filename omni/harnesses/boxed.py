"""An executor in a sandbox, as the session sees it. Whatever comes from inside is untrusted input."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

from pydantic import TypeAdapter

from omni.core.bugs import WorkerBug, in_background, report_bug
from omni.core.harness import LIVE_OUTPUT_BYTES, Host, Message, TurnConfig, TurnError, TurnEvent
from omni.core.inquiry import Inquiry
from omni.core.llm import MAIN
from omni.core.model import Json
from omni.core.text import one_line
from omni.core.tools import ToolCall, ToolOutput, ToolSpec
from omni.harnesses import bytecode, locate
from omni.harnesses.channel import LINE_LIMIT, Channel, ChannelError
from omni.sandbox.box import Sandbox

STDERR_BYTES = 4000
"""How much of the end of the harness's stderr is kept."""
CLOSE_SECONDS = 2
MAX_UNCOMPILED = 10_000


@cache
def _event_parser() -> TypeAdapter[TurnEvent]:
    return TypeAdapter(TurnEvent)


def adapter_source(reference: str) -> Path:
    """The top-level package or single file that defines a harness, given its `module:attribute`."""
    module_name = reference.partition(":")[0]
    top_level = import_module(module_name.partition(".")[0])
    file = Path(top_level.__file__ or "")
    if file.name == "__init__.py":
        return file.parent
    return file


class SandboxedExecutor:
    """Starts `omni.harnesses.worker` in a sandbox, sends it turns, and passes its questions on to `host`."""

    def __init__(self, host: Host, on_stderr: Callable[[bytes], None] = lambda chunk: None) -> None:
        self._host = host
        self._on_stderr = on_stderr
        self._events: asyncio.Queue[TurnEvent | None] = asyncio.Queue()
        """The running turn's events. `None` marks its end."""
        self._in_turn = False
        self._stderr_tail = b""
        self._uncompiled: list[str] = []

    async def start(self, env: dict[str, str], reference: str, sandbox: Sandbox, serves_itself: bool) -> socket.socket:
        """Returns the socket on which the harness expects the gateway."""
        import_root = adapter_source(reference).parent
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = [reference, str(import_root), str(theirs.fileno())]
            self._box = await sandbox.spawn(
                [sys.executable, "-I", "-m", "omni.harnesses.worker_main", *arguments],
                env=env | locate.worker_environment(sandbox.workspace),
                ports=["gateway", "bridge", "self"] if serves_itself else ["gateway", "bridge"],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
            )

        if serves_itself:
            self._box.listeners["self"].close()
        with self._box.listeners["bridge"] as listener, suppress(ConnectionError):  # The channel reports a dead worker.
            socket.send_fds(ours, [b"."], [listener.fileno()])

        reader, writer = await asyncio.open_connection(sock=ours, limit=LINE_LIMIT)
        self._channel = Channel(reader, writer, self._on_request, self._on_notice)
        self._reading_stderr = in_background(self._read_stderr())
        return self._box.listeners["gateway"]

    def run_turn(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig
    ) -> AsyncIterator[TurnEvent]:
        """The turn starts at once, before anyone reads its events."""
        params = {
            "messages": [message.model_dump() for message in messages],
            "tools": [tool.model_dump() for tool in tools],
            "system_prompt": system_prompt,
            "config": config.model_dump(),
        }
        self._turn = in_background(self._request_turn(params))
        return self._events_of_turn()

    async def run_in_sandbox(self, call: ToolCall, cwd: str) -> ToolOutput:
        try:
            output = await self._channel.call("run", name=call.name, args=call.args, cwd=cwd)
        except ChannelError as error:
            return ToolOutput(text=await self._explain(error), is_error=True)
        return ToolOutput(**output)

    async def running_output(self) -> str:
        try:
            output = await self._channel.call("output")
        except ChannelError:
            return ""
        return str(output)[-LIVE_OUTPUT_BYTES:]

    async def catch_up(self) -> None:
        """Returns once the events that the adapter has had so far are delivered."""
        with suppress(ChannelError):
            await self._channel.call("ping")

    async def interrupt(self) -> None:
        with suppress(ChannelError):
            await self._channel.call("interrupt")

    async def close(self, *, gently: bool = False) -> None:
        """`gently` lets the adapter tidy up first, which matters only where no sandbox ends its processes."""
        if gently:
            with suppress(ChannelError, TimeoutError):
                await asyncio.wait_for(self._channel.call("close"), CLOSE_SECONDS)

        await self._box.stop()
        self._channel.close()
        self._reading_stderr.cancel()
        await self._channel.closed
        if self._uncompiled:
            await asyncio.to_thread(bytecode.compile_sources, self._uncompiled)

    async def _events_of_turn(self) -> AsyncIterator[TurnEvent]:
        while event := await self._events.get():
            yield event

    async def _request_turn(self, params: Json) -> None:
        self._in_turn = True
        try:
            await self._channel.call("turn", **params)
        except ChannelError as error:
            self._events.put_nowait(TurnError(message=await self._explain(error)))
        finally:
            self._in_turn = False
            self._events.put_nowait(None)

    async def _explain(self, error: ChannelError) -> str:
        """Why a turn failed: the adapter's own error or, if its process is gone, the last line of its stderr."""
        if not self._channel.closed.done():
            return f"the harness failed: {one_line(str(error), 300)}"

        await asyncio.wait([self._reading_stderr], timeout=1)
        stderr = self._stderr_tail.decode(errors="replace").strip()
        last_line = stderr.rpartition("\n")[2]
        return f"the harness crashed: {one_line(last_line, 300) or error}"

    async def _read_stderr(self) -> None:
        stderr = self._box.process.stderr
        assert stderr
        while chunk := await stderr.read(1 << 20):
            self._stderr_tail = (self._stderr_tail + chunk)[-STDERR_BYTES:]
            self._on_stderr(chunk)

    def _on_notice(self, method: str, params: Json) -> None:
        if method == "bug":
            report_bug(WorkerBug(params["traceback"]))
            return
        if method == "uncompiled":
            self._uncompiled = [str(file) for file in params["files"][:MAX_UNCOMPILED]]
            return

        event = _event_parser().validate_python(params)
        if self._in_turn:  # Between turns nothing reads the queue, so it would only grow.
            self._events.put_nowait(event)

    async def _on_request(self, method: str, params: Json) -> Json:
        if method == "submit":
            permission = await self._host.submit(str(params["text"]))
            return permission.model_dump()
        if method == "may_stop":
            permission = await self._host.may_stop()
            return permission.model_dump()
        if method == "inquire":
            return {"answer": await self._host.inquire(Inquiry(**params))}

        call_id = str(params["call_id"])
        name = str(params["name"])
        args = dict(params["args"])
        if method == "permit":
            track = str(params.get("track", MAIN))
            permission = await self._host.permit(call_id, name, args, track)
            return permission.model_dump()

        output = await self._host.call_tool(name, args, call_id)
        return output.model_dump()
