"""What a harness may ask of its session."""

from omni.core.harness import Permission
from omni.core.inquiry import Inquiry
from omni.core.llm import MAIN
from omni.core.model import Json
from omni.core.tools import ToolOutput
from omni.session.prompts import Prompts
from omni.session.terminal_turns import TerminalTurns
from omni.session.tool_calls import ToolCalls


class SessionHost:
    """The `Host` of a live session."""

    def __init__(self, tool_calls: ToolCalls, prompts: Prompts, terminal_turns: TerminalTurns) -> None:
        self._tool_calls = tool_calls
        self._prompts = prompts
        self._terminal_turns = terminal_turns

    async def permit(self, call_id: str, name: str, args: Json, track: str = MAIN) -> Permission:
        return await self._tool_calls.permit(call_id, name, args, track)

    async def call_tool(self, name: str, args: Json, call_id: str = "") -> ToolOutput:
        return await self._tool_calls.call_tool(name, args, call_id)

    async def submit(self, text: str) -> Permission:
        return await self._terminal_turns.submit(text)

    async def may_stop(self) -> Permission:
        return await self._terminal_turns.may_stop()

    async def inquire(self, inquiry: Inquiry) -> str | None:
        return await self._prompts.inquire(inquiry)
