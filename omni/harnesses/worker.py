"""The process inside the sandbox: it runs one adapter and relays between it and the session."""

import asyncio
import ctypes
import gc
import os
import socket
import sys
import traceback
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from omni.core.bugs import report_bug
from omni.core.errors import OmniError
from omni.core.harness import Harness, Message, Permission, ShowsOutput, TurnConfig
from omni.core.inquiry import Inquiry
from omni.core.llm import MAIN
from omni.core.model import Json
from omni.core.tools import ToolOutput, ToolSpec
from omni.harnesses.bytecode import uncompiled_sources
from omni.harnesses.channel import LINE_LIMIT, Channel, ChannelError, ignore_notice

PR_SET_DUMPABLE = 4
OMNI_FOLDER = Path(__file__).parents[1]


class Worker:
    """The adapter's `WorkerHost`: it passes the adapter's questions to the session, and the session's orders back."""

    def __init__(
        self, harness: Harness, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, listener: socket.socket
    ) -> None:
        self.listener = listener
        self.channel = Channel(reader, writer, self._on_request, ignore_notice)
        asyncio.get_running_loop().set_exception_handler(self._on_loop_error)
        try:
            self.executor = harness.executor(self)
        except Exception as error:
            report_bug(error)
            raise

    async def permit(self, call_id: str, name: str, args: Json, track: str = MAIN) -> Permission:
        return await self._ask_permission("permit", call_id=call_id, name=name, args=args, track=track)

    async def submit(self, text: str) -> Permission:
        return await self._ask_permission("submit", text=text)

    async def may_stop(self) -> Permission:
        try:
            return Permission(**await self.channel.call("may_stop"))
        except ChannelError:
            return Permission(allowed=True)

    async def inquire(self, inquiry: Inquiry) -> str | None:
        try:
            reply = await self.channel.call("inquire", **inquiry.model_dump())
        except ChannelError:
            return None
        answer: str | None = reply["answer"]
        return answer

    async def call_tool(self, name: str, args: Json, call_id: str = "") -> ToolOutput:
        try:
            output = await self.channel.call("call_tool", name=name, args=args, call_id=call_id)
        except ChannelError as error:
            return ToolOutput(text=f"omni could not run the tool: {error}", is_error=True)
        return ToolOutput(**output)

    def _on_loop_error(self, loop: asyncio.AbstractEventLoop, details: dict[str, Any]) -> None:
        """A bug of omni's goes to the session, and fails the turn. The vendor's errors go to stderr."""
        error = details.get("exception")
        if error and _is_omnis_own(error):
            self.channel.notify("bug", traceback="".join(traceback.format_exception(error)))
        else:
            loop.default_exception_handler(details)

    async def _ask_permission(self, method: str, **params: Any) -> Permission:
        try:
            permission = await self.channel.call(method, **params)
            return Permission(**permission)
        except (ChannelError, ValueError, TypeError) as error:
            return Permission(allowed=False, reason=f"Denied, because omni gave no verdict: {error}")

    async def _on_request(self, method: str, params: Json) -> Json | str | None:
        match method:
            case "ping":
                # Lets the running turn send the events that it has, so that they go before the answer.
                await self.channel.drain()
                await asyncio.sleep(0)
            case "output":
                if isinstance(self.executor, ShowsOutput):
                    return self.executor.running_output()
                return ""
            case "run":
                from omni.harnesses.os_tools import run_for_harness  # Few sessions need it.

                output = await run_for_harness(**params)
                return output.model_dump()
            case "interrupt":
                await self.executor.interrupt()
            case "close":
                await self.executor.close()
            case _:
                await self._run_turn(params)
        return None

    async def _run_turn(self, params: Json) -> None:
        messages = [Message(**message) for message in params["messages"]]
        tools = [ToolSpec(**tool) for tool in params["tools"]]
        config = TurnConfig(**params["config"])

        async for event in self.executor.run_turn(messages, tools, params["system_prompt"], config):
            self.channel.notify("event", **event.model_dump())
            await self.channel.drain()
        self.channel.notify("uncompiled", files=uncompiled_sources())


def _is_omnis_own(error: BaseException) -> bool:
    """Whether omni's own code raised it unawares, and not a vendor's SDK, a plugin or the system."""
    if isinstance(error, OmniError | ChannelError | OSError):
        return False
    frames = traceback.extract_tb(error.__traceback__)
    return bool(frames) and Path(frames[-1].filename).is_relative_to(OMNI_FOLDER)


async def serve(harness: Harness, link: socket.socket, listener: socket.socket) -> None:
    """Works for the session at the other end of `link`, and ends the process when that session is gone."""
    reader, writer = await asyncio.open_connection(sock=link, limit=LINE_LIMIT)
    worker = Worker(harness, reader, writer, listener)
    gc.freeze()
    gc.enable()

    await worker.channel.closed
    os._exit(0)


def _hide_from_the_agent(descriptor: int) -> None:
    """The agent's commands run as the same user, and must not read this process or take its socket."""
    os.set_inheritable(descriptor, False)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)


def work(reference: str, import_root: str, descriptor: int) -> None:
    """Runs the harness that `reference` names, for the session at the other end of the socket."""
    sys.path.append(import_root)
    _hide_from_the_agent(descriptor)

    link = socket.socket(fileno=descriptor)
    _, [listener], _, _ = socket.recv_fds(link, 1, 1)
    os.set_inheritable(listener, False)

    harness = resolve_name(reference)
    asyncio.run(serve(harness, link, socket.socket(fileno=listener)))
