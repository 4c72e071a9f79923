"""Has the workspace take a checkpoint before and after each tool call, and puts what it finds in the transcript."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

from omni.core.bugs import in_background, report_bug
from omni.core.errors import OmniError
from omni.core.events import Event, WorkspaceEvent
from omni.core.policy import rules_in
from omni.policy import patterns
from omni.session.context import SessionContext
from omni.session.journal import Journal
from omni.workspace.live import CheckpointReport, Ending, LiveWorkspace
from omni.workspace.rebuild import workspace_events

NOT_RECORDED = "The changes to the files cannot be recorded."


class SessionFiles:
    """An agent that cannot see the workspace has none, and then nothing here does anything."""

    def __init__(self, context: SessionContext, journal: Journal, workspace: LiveWorkspace | None) -> None:
        self.workspace = workspace
        self.ending = Ending()
        """There once it is closed."""
        self._context = context
        self._journal = journal
        self._pending: list[asyncio.Future[CheckpointReport]] = []
        self._notes: list[str] = []
        self._has_failed = False
        self._call_runs = False
        self._hooks_running = 0
        self._is_ahead = False

    def start(self, earlier: Sequence[Event]) -> None:
        """It goes on in the background. `recorded` waits for it."""
        if self.workspace:
            self._begin(partial(self.workspace.start, workspace_events(earlier), self._context.options.share_start))

    async def checkpoint(self, is_working: bool = False) -> None:
        """`is_working` says whether a tool call runs from now on."""
        self._call_runs = is_working
        await self.recorded()
        was_taken_ahead = self._is_ahead
        self._is_ahead = False
        if not self.workspace or self._has_failed:
            return

        is_working = is_working or self._hooks_running > 0
        if was_taken_ahead and self.workspace.keep_last_checkpoint(is_working):
            return
        self._begin(partial(self._checkpoint, self.workspace, is_working, False))
        await self.recorded()

    async def checkpoint_or_fail(self, is_working: bool) -> bool:
        """Whether the workspace's changes are on record. If they cannot be, the turn fails."""
        return await self._or_fail(self.checkpoint(is_working))

    def checkpoint_ahead(self) -> None:
        """Takes the next checkpoint while the harness is still busy. It is taken again if there is news by then."""
        workspace = self.workspace
        if not workspace or not workspace.hears_of_each_write:
            return
        if self._has_failed or self._pending or self._hooks_running:
            return
        self._is_ahead = True
        self._begin(partial(self._checkpoint, workspace, self._call_runs, False))
        in_background(self._or_fail(self.recorded()))

    def forget_checkpoint_ahead(self) -> None:
        """For when somebody has had a turn since, and may have used git, which no watcher reports."""
        self._is_ahead = False

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """For a hook, whose changes are the session's even where it runs outside any tool call."""
        self._hooks_running += 1
        self.forget_checkpoint_ahead()
        try:
            if not self._call_runs:
                await self.checkpoint()
            yield
        finally:
            self._hooks_running -= 1
            if not self._call_runs:
                await self.checkpoint()

    def take_notes(self) -> list[str]:
        """What the model has yet to be told."""
        notes = self._notes
        self._notes = []
        return notes

    async def recorded(self) -> None:
        """Waits for the work under way. What a cancelled caller leaves, the next one records."""
        while self._pending:
            first = self._pending[0]
            await asyncio.wait([first])
            if first not in self._pending:
                continue
            self._pending.remove(first)
            if first.exception():
                self._has_failed = True
            self._record(first.result())

    @property
    def has_failed(self) -> bool:
        """Whether changes can no longer be recorded, so that no tool may run."""
        return self._has_failed

    async def close(self) -> None:
        """Once every sandbox has stopped. After a failure, the next omni command takes the last checkpoint."""
        workspace = self.workspace
        if not workspace:
            return
        try:
            await self.recorded()
            if not self._has_failed:
                self._begin(partial(self._checkpoint, workspace, False, True))
                await self.recorded()
        finally:
            self.ending = await asyncio.to_thread(workspace.close, not self._has_failed)

    async def _or_fail(self, recording: Awaitable[None]) -> bool:
        turn = self._context.turn
        try:
            await recording
        except (OmniError, OSError) as error:
            turn.halt("failed", f"{NOT_RECORDED} {error}")
        except Exception as error:
            report_bug(error)
        if self.has_failed:
            turn.halt("failed", NOT_RECORDED)
        return not self.has_failed

    def _checkpoint(self, workspace: LiveWorkspace, is_working: bool, is_last: bool) -> CheckpointReport:
        calls = self._journal.recent_calls.copy()
        arguments = [str(value) for call in calls for value in call.tool.args.values()]
        report = workspace.checkpoint(is_working, is_last, "\n".join(arguments))
        if report.session_changed and self._context.options.on_files_changed:
            self._context.options.on_files_changed()
        return report

    def _begin(self, work: Callable[[], CheckpointReport]) -> None:
        self._pending.append(asyncio.get_running_loop().run_in_executor(None, work))

    def _record(self, report: CheckpointReport) -> None:
        for remark in (*report.remarks, *report.notes):
            self._context.frontend.notice(remark)
        self._notes += [f"omni: {note}" for note in report.notes]
        for event in report.events:
            self._journal.write(self._redacted(event))

    def _redacted(self, event: WorkspaceEvent) -> WorkspaceEvent:
        """What a rule keeps from the model must not reach the transcript by being copied into a file."""
        patch = event.patch
        for rule in rules_in(self._journal.engine.sets):
            if rule.on == ("tool_call",):
                continue
            for redaction in rule.redact:
                patch = patterns.replace(redaction.pattern, redaction.replacement, patch)
        if patch == event.patch:
            return event
        return event.but(patch=patch, redacted=True)
