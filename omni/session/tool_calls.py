"""The first half of a tool call's life: it is announced by the model, judged, and run if it is omni's own."""

import asyncio
import secrets
import shlex
from collections.abc import Sequence
from functools import partial
from itertools import groupby

from omni.core.bugs import report_bug
from omni.core.errors import OmniError
from omni.core.harness import Permission
from omni.core.held_call import CallAsMade
from omni.core.llm import MAIN, WireCall
from omni.core.model import Json
from omni.core.policy import Action
from omni.core.tools import ToolCall, ToolOutput
from omni.session.call_record import CallRecord, CallRecords
from omni.session.context import SessionContext
from omni.session.conventions import Conventions
from omni.session.files import NOT_RECORDED, SessionFiles
from omni.session.holding import hold, omni_can_run
from omni.session.judge import Clearance, Judge
from omni.session.own_tools import OwnTool
from omni.session.tool_results import ToolResults


class ToolCalls:
    """Follows every call of a session, so that each gets one verdict. `results` takes over once it has run."""

    def __init__(
        self,
        context: SessionContext,
        judge: Judge,
        files: SessionFiles,
        records: CallRecords,
        conventions: Conventions,
        results: ToolResults,
        own_tools: Sequence[OwnTool],
    ) -> None:
        self.own_tools = {tool.spec.name: tool for tool in own_tools}
        self.results = results
        self._context = context
        self._dialect = context.harness.dialect
        self._judge = judge
        self._files = files
        self._records = records
        self._conventions = conventions

    def announce(self, calls: Sequence[WireCall], track: str) -> None:
        """Take note of the calls in a model's reply, before the harness sees them."""
        self._records.forget_finished()
        for call in calls:
            record = self._records.of(call.id)
            record.announced = call
            record.reply = calls
            record.track = track

        for delegates, adjacent in groupby(calls, self._is_delegation):
            if delegates:
                batch = list(adjacent)
                for call in batch:
                    self._records.of(call.id).batch = batch

    def get_ready(self) -> None:
        """Uses the time that the harness takes to come for its first verdict on a reply."""
        waiting = [record.announced for record in self._records if record.announced]
        if not waiting or self._records.opened():
            return
        self._judge.read_ahead(self._dialect.neutral(waiting[0].name, waiting[0].args))
        self._files.checkpoint_ahead()

    def is_own(self, vendor_name: str) -> bool:
        """Whether omni runs the tool that the harness knows by this name."""
        return self._own_tool(vendor_name) is not None

    async def permit(self, call_id: str, name: str, args: Json, track: str = MAIN) -> Permission:
        """The verdict on a call that the harness is about to run."""
        if self.is_own(name):  # It gets its verdict in `call_tool`.
            return Permission(allowed=True)

        made = CallAsMade(call_id=call_id, name=name, args=args)
        clearance = await self._judge_call(self._dialect.neutral(name, args), made, track)
        if clearance.refusal:
            return Permission(allowed=False, reason=clearance.refusal)
        if clearance.rewritten and clearance.action.tool:
            _, rewritten_args = self._dialect.vendor(clearance.action.tool, [name])
            return Permission(allowed=True, args=rewritten_args)
        return Permission(allowed=True)

    async def allowed_form(self, call_id: str, name: str, args: Json) -> ToolCall | None:
        """Like `permit`, for a call that omni is about to run in the harness's place. None if it may not or cannot run.

        Where the harness's tool has a command that does the same, that command is returned.
        """
        neutral = self._dialect.neutral(name, args)
        if not omni_can_run(self._dialect, neutral):
            return None

        clearance = await self._judge_call(neutral, CallAsMade(call_id=call_id, name=name, args=args), MAIN)
        call = clearance.action.tool
        if clearance.refusal or not call:
            return None

        as_command = self._dialect.command_for(call.name)
        if as_command:
            return ToolCall.of("shell", {"command": shlex.join(as_command(call.args))})
        return call

    async def call_tool(self, name: str, args: Json, call_id: str = "") -> ToolOutput:
        """Judge and run one of omni's own tools."""
        tool = self.own_tools.get(name)
        if not tool:
            return ToolOutput(text=f"There is no tool `{name}`.", is_error=True)

        call_id = call_id or self._find_announced(tool, args) or f"call_{secrets.token_hex(8)}"
        record = self._records.of(call_id)
        track = record.track if record.announced else MAIN
        self._start_batch(record.batch, track)

        started = record.started_early
        if started:
            record.started_early = None
            return await started
        return await self._run(tool, args, call_id, track)

    def reported(self, call_id: str, output: ToolOutput) -> None:
        """What the harness says that a call gave. The copy that it sends to the model takes precedence."""
        record = self._records.find(call_id)
        if not record or not record.opened or record.output:
            return
        record.output = output
        is_more_to_run = self.awaits_reports() or self._conventions.has_hooks_after_calls
        if not record.refusal and not is_more_to_run:
            self._files.checkpoint_ahead()

    def awaits_reports(self) -> bool:
        """Whether a call was allowed whose outcome has not been heard of."""
        return self._records.awaits_reports()

    async def end_turn(self) -> None:
        """Stop omni's own tools, and give every call that is still open a result."""
        await self._cancel_running()
        await self._files.checkpoint_or_fail(is_working=False)
        await self.results.close_all()
        self._records.clear()

    def _own_tool(self, vendor_name: str) -> OwnTool | None:
        return self.own_tools.get(self._dialect.own(vendor_name))

    def _is_delegation(self, call: WireCall) -> bool:
        tool = self._own_tool(call.name)
        return tool is not None and tool.spec.kind == "delegate" and not call.refusal

    def _find_announced(self, tool: OwnTool, args: Json) -> str:
        """MCP does not say which call it is making. This gives the id of the first match that has yet to be made."""
        for record in self._records:
            call = record.announced
            matches = call and self._own_tool(call.name) is tool and call.args == args
            if matches and (record.started_early or not record.opened):
                return record.id
        return ""

    def _start_batch(self, batch: Sequence[WireCall], track: str) -> None:
        for call in batch:
            tool = self.own_tools[self._dialect.own(call.name)]
            record = self._records.of(call.id)
            record.batch = []
            record.started_early = asyncio.create_task(self._run(tool, call.args, call.id, track))

    async def _judge_call(self, call: ToolCall, made: CallAsMade, track: str) -> Clearance:
        call_id = made.call_id
        action = Action(phase="tool_call", tool=call)
        turn = self._context.turn
        if turn.halted.is_set():
            return Clearance(action, refusal=f"Denied: the turn has ended. {turn.reason}")

        record = self._records.of(call_id)
        record.open(call, nested=record.announced is None)
        as_held = partial(hold, self._context, made, self._waiting_before(record))
        try:
            clearance = await self._judge.decide(action, call_id, track, as_held)
        except OmniError as error:
            turn.halt("failed", f"A verdict could not be recorded: {error}")
            raise

        judged_call = clearance.action.tool or call
        if record.opened:  # Its result may have come during the wait for an approval.
            record.opened = judged_call
            record.refusal = clearance.refusal
        self.results.expect(call_id, judged_call, is_refused=bool(clearance.refusal))
        turn.count_verdict(denied=bool(clearance.refusal))
        if clearance.refusal or clearance.needed_approval:
            self._files.forget_checkpoint_ahead()
        if clearance.refusal:
            return clearance
        if await self._files.checkpoint_or_fail(is_working=True):
            self._conventions.call_allowed(judged_call, track)
            return clearance

        record.refusal = f"Denied: {NOT_RECORDED} {turn.reason}"
        return Clearance(action, refusal=record.refusal)

    def _waiting_before(self, record: CallRecord) -> list[WireCall]:
        """Where the gateway judges a reply, none of its calls runs until all have their verdicts."""
        call = record.announced
        if not call or self._context.harness.capabilities.verdicts != "gateway" or self.is_own(call.name):
            return []

        before = record.reply[: record.reply.index(call)]
        return [earlier for earlier in before if not earlier.refusal]

    async def _run(self, tool: OwnTool, args: Json, call_id: str, track: str) -> ToolOutput:
        call = tool.call_with(args)
        made = CallAsMade(call_id=call_id, name=tool.spec.name, args=args, is_own=True)
        clearance = await self._judge_call(call, made, track)
        if clearance.refusal:
            return ToolOutput(text=clearance.refusal, is_error=True)

        record = self._records.of(call_id)
        running = asyncio.ensure_future(tool.run(clearance.action.tool or call))
        record.running.add(running)
        running.add_done_callback(record.running.discard)
        output = await running

        images = output.images
        output = output.but(text=self._context.secrets.scrub_known(output.text), images=())
        if record.opened:
            record.images = images
            record.output = output
            record.full_text = output.text
        return output

    async def _cancel_running(self) -> None:
        unfinished: list[asyncio.Future[ToolOutput]] = []
        for record in self._records:
            if record.started_early:
                unfinished.append(record.started_early)
            unfinished += record.running

        for work in unfinished:
            already_cancelled = isinstance(work, asyncio.Task) and work.cancelling()
            if not already_cancelled:
                work.cancel()
        for outcome in await asyncio.gather(*unfinished, return_exceptions=True):
            if isinstance(outcome, Exception):
                report_bug(outcome)
