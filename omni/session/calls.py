"""A tool call's life: announced by the model, judged, run, and answered with a result that rules have seen."""

import asyncio
import os
import secrets
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

from omni.core.events import ToolCallEvent, ToolResultEvent, VerdictEvent
from omni.core.harness import Permission
from omni.core.llm import MAIN, Part, WireCall
from omni.core.model import Json
from omni.core.policy import Action
from omni.core.tools import ToolCall, ToolOutput, ToolSpec
from omni.session.withheld import HEAD
from omni.transcript.history import INTERRUPTED

if TYPE_CHECKING:
    from omni.session.runner import Session

TURNED_DOWN = "The harness did not accept the call."


@dataclass(frozen=True)
class OwnTool:
    """A tool that omni runs, as opposed to one of the harness's."""

    spec: ToolSpec
    run: Callable[[ToolCall], Awaitable[ToolOutput]]
    neutral: Callable[[Json], ToolCall] | None = None


@dataclass
class _Open:
    tool: ToolCall
    refusal: str
    nested: bool
    """Its output travels in other calls' results: a script's (Codex's code mode), or those that poll it."""
    output: ToolOutput | None = None
    whole: str = ""
    """What one of omni's own tools gave. Harnesses cut it, or move it to a file that may be out of reach."""


class Calls:
    def __init__(self, session: "Session", tools: Mapping[str, OwnTool]) -> None:
        self._session, self._dialect, self.tools = session, session.harness.dialect, tools
        self._announced: dict[str, tuple[WireCall, str]] = {}
        self._open: dict[str, _Open] = {}
        self._started: dict[str, asyncio.Task[ToolOutput]] = {}
        self._together: list[list[WireCall]] = []
        """Runs of calls to sub-agents. Each starts whole at its first call: most harnesses would take them in turn."""
        self._running: set[asyncio.Future[ToolOutput]] = set()
        self._nested: list[tuple[ToolCall | None, str]] = []
        self._sources: dict[str, Sequence[tuple[ToolCall | None, str]]] = {}
        """For each result, the calls whose output it holds, each with why that was withheld if it was."""
        self._touched_files = self.has_run = False

    async def announce(self, calls: Sequence[WireCall], track: str) -> None:
        """The calls of a model's reply, before the harness sees them."""
        self._together += [list(run) for delegates, run in groupby(calls, self._delegates) if delegates]
        for call in calls:
            self._announced[call.id] = (call, track)
            if not self._own(call.name) and self._session.harness.capabilities.verdicts == "gateway":
                call.args = self._pinned(call.name, call.args)
                permission = await self.permit(call.id, call.name, call.args, track)
                call.refusal = permission.reason
                call.args = call.args if permission.args is None else permission.args

    async def permit(self, call_id: str, name: str, args: Json, track: str = MAIN) -> Permission:
        if self._own(name):
            return Permission(allowed=True)
        call, refusal, rewritten = await self._judge(self._dialect.neutral(name, args), call_id, track)
        if refusal or not rewritten:
            return Permission(allowed=not refusal, reason=refusal)
        return Permission(allowed=True, args=self._dialect.vendor(call, [name])[1])

    async def call_tool(self, name: str, args: Json, call_id: str = "") -> ToolOutput:
        if not (tool := self.tools.get(name)):
            return ToolOutput(text=f"There is no tool `{name}`.", is_error=True)
        if not call_id:  # MCP does not say which call this is.
            same = (i for i, (call, _) in self._announced.items() if self._own(call.name) is tool and call.args == args)
            call_id = next((i for i in same if i in self._started or i not in self._open), "")
        track = self._announced[call_id][1] if call_id in self._announced else MAIN
        if together := next((run for run in self._together if any(call.id == call_id for call in run)), None):
            self._together.remove(together)
            for call in together:
                running = self._run(self.tools[self._dialect.own(call.name)], call.args, call.id, track)
                self._started[call.id] = asyncio.create_task(running)
        if started := self._started.pop(call_id, None):
            return await started
        return await self._run(tool, args, call_id or f"call_{secrets.token_hex(8)}", track)

    def reported(self, call_id: str, output: ToolOutput) -> None:
        """What the harness says that a call gave. The copy that it sends to the model takes precedence."""
        if call := self._open.get(call_id):
            call.output = call.output or output

    async def clear(self, part: Part, offered: Collection[str]) -> str:
        """A result on its way to the model, as the model may see it."""
        await self._finish_nested()
        announced, call = self._announced.pop(part.call_id, None), self._open.get(part.call_id)
        if call and not self._dialect.is_unfinished(part.text):
            failed = part.is_error or bool(call.output and call.output.is_error)
            text = part.text if call.whole.strip() in part.text else call.whole
            return await self._finish(part.call_id, ToolOutput(text=text, is_error=failed))
        if call:  # The rest of its output will travel in the results of other calls.
            call.nested = True
        elif announced and (part.is_error or announced[0].name not in offered):
            return await self._turned_down(*announced, part.text)
        if announced:
            running = [(call.tool, "") for call in self._open.values() if call.nested]
            own = (self._dialect.neutral(announced[0].name, announced[0].args), "")
            self._sources[part.call_id], self._nested = [*self._nested, *running] or [own], []
        return await self._screen(part.call_id, part.text, part.is_error)

    async def unsent(self, quoting: str) -> dict[str, str]:
        """The results that a text quotes before the model has had them, each as the model may see it."""
        outputs = {call_id: call.output for call_id, call in self._open.items() if call.output}
        quoted = {call_id: output for call_id, output in outputs.items() if output.text[:HEAD] in quoting}
        return {output.text: await self._screen(id, output.text, output.is_error) for id, output in quoted.items()}

    async def _screen(self, call_id: str, text: str, is_error: bool) -> str:
        for tool, withheld in self._sources.get(call_id, [(None, "")]):
            action = Action(phase="tool_result", tool=tool, result=text, is_error=is_error)
            ruling = await self._session.governor.screen(action)
            if refusal := withheld or ruling.refusal:
                return f"The result was withheld. {refusal}"
            text = ruling.action.result
        return text

    def remember(self, calls: Mapping[str, ToolCall]) -> None:
        """Calls of an earlier conversation, whose results today's rules will see."""
        self._sources |= {call_id: [(call, "")] for call_id, call in calls.items()}

    def awaits_reports(self) -> bool:
        return any(not (call.output or call.refusal) for call in self._open.values())

    def touched_files(self) -> bool:
        """Whether a call that could have changed files has finished since the last time of asking."""
        touched, self._touched_files = self._touched_files, False
        return touched

    async def settle(self) -> None:
        """The turn is over: give every call that is still open a result."""
        unfinished = [*self._started.values(), *self._running]
        for task in unfinished:
            if not (isinstance(task, asyncio.Task) and task.cancelling()):
                task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
        for call_id, call in list(self._open.items()):
            if call.refusal or (call.output and self._session.turn.status == "done"):
                await self._finish(call_id, call.output or ToolOutput(text=""))
            else:
                self._session.journal.write(ToolResultEvent(call_id=call_id, text=INTERRUPTED, status="interrupted"))
        for pending in (self._started, self._together, self._open, self._announced, self._nested):
            pending.clear()

    def _own(self, name: str) -> OwnTool | None:
        return self.tools.get(self._dialect.own(name))

    def _delegates(self, call: WireCall) -> bool:
        return (tool := self._own(call.name)) is not None and tool.spec.kind == "delegate"

    def _pinned(self, name: str, args: Json) -> Json:
        """ACP agents drop a path's leading `@`, and look elsewhere for a file to edit. They do neither after `./`."""
        call = self._dialect.neutral(name, args)
        if call.kind not in ("read", "write") or (path := str(call.args.get("path", "/"))).startswith(("/", "~", "./")):
            return args
        missing = call.name == "edit" and not os.path.exists(self._session.driver.sandbox.cwd / path)
        if missing or path.startswith("@"):
            return self._dialect.vendor(call.but(args=call.args | {"path": f"./{path}"}), [name])[1]
        return args

    async def _judge(self, call: ToolCall, call_id: str, track: str) -> tuple[ToolCall, str, bool]:
        turn = self._session.turn
        if turn.halted.is_set():
            return call, f"Denied: the turn has ended. {turn.reason}", False
        await self._session.files.recorded()
        self._open[call_id] = opened = _Open(call, "", nested=call_id not in self._announced)
        try:
            ruling = await self._session.governor.decide(Action(phase="tool_call", tool=call), call_id, track)
        except Exception as error:
            turn.halt("failed", f"A verdict could not be recorded: {error}")
            raise
        opened.tool, opened.refusal = ruling.action.tool or call, ruling.refusal
        self._sources[call_id], self.has_run = [(opened.tool, "")], True
        turn.count_verdict(denied=bool(ruling.refusal))
        return opened.tool, ruling.refusal, ruling.rewritten

    async def _run(self, tool: OwnTool, args: Json, call_id: str, track: str) -> ToolOutput:
        asked = tool.neutral(args) if tool.neutral else ToolCall.of(tool.spec.name, args, tool.spec.kind)
        call, refusal, _ = await self._judge(asked, call_id, track)
        if refusal:
            return ToolOutput(text=refusal, is_error=True)
        running = asyncio.ensure_future(tool.run(call))
        self._running.add(running)
        running.add_done_callback(self._running.discard)
        output = await running
        output = output.but(text=self._session.secrets.scrub_known(output.text))
        if opened := self._open.get(call_id):
            opened.output, opened.whole = output, output.text
        return output

    async def _turned_down(self, call: WireCall, track: str, error: str) -> str:
        """The harness has no such tool, or refused its arguments, and so never asked for a verdict."""
        journal, tool = self._session.journal, self._dialect.neutral(call.name, call.args)
        tool = (await self._session.governor.screen(Action(phase="tool_call", tool=tool))).action.tool or tool
        journal.write(ToolCallEvent(call_id=call.id, tool=tool, track=track))
        journal.write(VerdictEvent(phase="tool_call", call_id=call.id, verdict="deny", reason=TURNED_DOWN))
        self._open[call.id] = _Open(tool, "", nested=False)
        return await self._finish(call.id, ToolOutput(text=error, is_error=True))

    async def _finish_nested(self) -> None:
        for call_id, call in list(self._open.items()):
            if call.nested and (call.output or call.refusal):
                await self._finish(call_id, call.output or ToolOutput(text=""))
                self._nested += self._sources[call_id]

    async def _finish(self, call_id: str, output: ToolOutput) -> str:
        session, call = self._session, self._open.pop(call_id)
        if call.refusal:
            session.journal.write(ToolResultEvent(call_id=call_id, text=call.refusal, status="denied"))
            return call.refusal
        self._touched_files |= call.tool.kind not in ("read", "fetch", "search", "skill")
        before, output, after = self._dialect.unwrap(output)
        text = session.secrets.scrub_known(output.text)
        action = Action(phase="tool_result", tool=call.tool, result=text, is_error=output.is_error)
        ruling = await session.governor.decide(action, call_id)
        if ruling.refusal:
            self._sources[call_id] = [(call.tool, ruling.refusal)]
            text = f"The result was withheld. {ruling.refusal}"
            session.journal.write(ToolResultEvent(call_id=call_id, text=text, status="denied"))
            return text
        stored = await session.governor.as_stored(ruling.action.result)
        session.journal.write(
            ToolResultEvent(call_id=call_id, text=stored, status="error" if output.is_error else "ok")
        )
        return before + ruling.action.result + after
