"""Starts a session and ends it.

The harness is started before anything else, because importing its vendor's SDK is the longest part of a start. The
other parts are imported and made meanwhile, in `assembly.py`.
"""

import asyncio
import os
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from omni.core.bugs import cancel_and_wait, in_background
from omni.core.errors import OmniError
from omni.core.events import EndEvent
from omni.core.images import Attachment
from omni.core.plan import Plan, SandboxSpec
from omni.git import Checkout
from omni.harnesses import registry
from omni.harnesses.boxed import adapter_source
from omni.plan.machine_floor import read_floor
from omni.sandbox.box import Sandbox
from omni.session.bug_reporter import BugReporter
from omni.session.context import Family, SessionContext
from omni.session.egress_pool import EgressPool
from omni.session.harness_process import HarnessProcess, make_sandbox
from omni.session.model_access import ModelAccess
from omni.session.options import Options, Result
from omni.session.preparing import PreparedFiles
from omni.session.scratch import scratch_folder
from omni.session.tracing import Tracing
from omni.telemetry import settings as telemetry
from omni.transcript.settings import uses_omni
from omni.workspace.reserving import Reservation, reserve

if TYPE_CHECKING:
    from omni.session.assembly import Assembly, Transcript
    from omni.session.files import SessionFiles
    from omni.session.session import Session
    from omni.workspace.live import LiveWorkspace


@dataclass(frozen=True)
class ParentSession:
    """What a sub-agent takes from the session that starts it."""

    family: Family
    bugs: BugReporter
    transcript: "Transcript"
    reservation: Reservation | None = None
    workspace: "LiveWorkspace | None" = None
    """These two are given only to a sub-agent that works in the same checkout."""


class SessionRun:
    """A session from its start to its result.

        run = SessionRun(plan, checkout, options)
        async with run as session:
            if session:
                await session.prompt("Fix the tests.")
        print(run.result)

    What fails once the transcript exists is not raised: it ends the session, and `result` says why. If that happens
    while starting, `session` is None.
    """

    result: Result
    """There once the session has ended."""

    def __init__(self, plan: Plan, checkout: Checkout, options: Options, parent: ParentSession | None = None) -> None:
        harness = registry.get(plan.harness, plan.acp)
        self._tracing: Tracing | None = None
        if parent:
            ancestors_sets = parent.transcript.journal.engine.sets
            self.context = SessionContext(plan, checkout, options, harness, parent.family, ancestors_sets)
        else:
            plan = read_floor().under(plan)
            if telemetry.is_wanted():
                self._tracing = Tracing(options)
                options = self._tracing.options
            self.context = SessionContext(plan, checkout, options, harness, Family(plan))
        self._parent = parent
        self._bugs = BugReporter(self.context, parent.bugs if parent else None)
        self._closing = AsyncExitStack()
        self._transcript: Transcript | None = None
        self._reservation: Reservation | None = None
        self._files: SessionFiles | None = None

    def interrupt(self) -> None:
        """Interrupt the turn under way, or the start."""
        self.context.turn.interrupt()

    async def once(self, text: str, attachments: Sequence[Attachment] = ()) -> Result:
        """Start the session, run one prompt, and end it."""
        async with self as session:
            if session and not self.context.turn.halted.is_set():
                await session.prompt(text, attachments=attachments)
        return self.result

    async def __aenter__(self) -> "Session | None":
        try:
            return await self._start()
        except BaseException as error:
            if self._transcript and isinstance(error, Exception):
                self._bugs.report(error)
                return None
            await self.__aexit__(type(error), error, None)
            raise

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """An exception goes on its way. A bug does so as an `OmniError` that names its log."""
        if isinstance(error, Exception):
            self.context.begin_turn()
            self._bugs.report(error)
        elif error:
            self.context.begin_turn().interrupt()
        turn = self.context.turn

        try:
            await self._close_parts()
            if self._transcript:
                self.result = self._end_transcript(self._transcript)
                if self._tracing:
                    self._tracing.send()
        finally:
            if self._transcript:
                self._transcript.journal.recorder.release()
        if isinstance(error, Exception) and not isinstance(error, OmniError | OSError):
            raise OmniError(turn.reason) from error

    async def _start(self) -> "Session | None":
        context = self.context
        self._closing.enter_context(self._bugs.listening())
        scratch = self._closing.enter_context(scratch_folder())
        egress = EgressPool(context, scratch, is_sub_agent=self._parent is not None)
        self._closing.push_async_callback(egress.close)
        model_access = ModelAccess(context)
        self._closing.push_async_callback(model_access.close)

        try:
            process = await self._start_harness(scratch, egress, model_access)
        except OmniError:
            if context.options.records_failed_start:
                self._open_transcript(scratch, egress, model_access)
            raise
        assembly, transcript = self._open_transcript(scratch, egress, model_access)
        return await context.turn.unless_halted(self._assemble(assembly, transcript, process))

    async def _start_harness(self, scratch: Path, egress: EgressPool, model_access: ModelAccess) -> HarnessProcess:
        context = self.context
        is_private = context.plan.is_bare and not uses_omni(context.checkout, context.checkout.root)
        if context.plan.agents and not self._parent and not is_private:
            # Sub-agents publish there, and only what exists can be guarded.
            (context.checkout.root / "sessions").mkdir(exist_ok=True)

        # These must be known before the first event, which holds the plan's copies of code.
        for agent in context.plan.family():
            for name in agent.variables():
                if name in os.environ:
                    context.secrets.add(os.environ[name])

        self._reserve_workspace(scratch)
        shared = self._reservation.shared if self._reservation else None
        sandbox = make_sandbox(context, scratch, egress.egress_for(context.plan.sandbox), shared)
        process = HarnessProcess(context, sandbox, model_access, self._bugs.log.hear_stderr)
        self._closing.push_async_callback(process.stop)
        model_access.check_key()
        self._use_prepared_files(process, scratch)
        # This runs as soon as the sandbox has been spawned, and fills the wait for it.
        asyncio.get_running_loop().call_soon(import_module, "omni.session.assembly")
        await process.start()

        for value in sandbox.secrets().values():
            context.secrets.add(value)
        return process

    def _use_prepared_files(self, process: HarnessProcess, scratch: Path) -> None:
        """Or has them made for later sessions."""
        context = self.context
        preparation = context.harness.preparation
        if not preparation or process.sandbox.backend == "none":
            return

        reference = registry.reference(context.plan.harness, context.plan.acp)
        files = PreparedFiles(reference, preparation)
        was_used = files.note_use()
        if files.folder.is_dir():
            process.use_prepared_files(files.folder)
        elif was_used:
            spec = SandboxSpec(type=context.plan.sandbox.type)
            readable = [*context.harness.locate(), adapter_source(reference)]
            alone = Sandbox(spec, context.checkout.root, scratch, sees_workspace=False, readable=readable)
            self._closing.push_async_callback(cancel_and_wait, in_background(files.make(alone)))

    def _reserve_workspace(self, scratch: Path) -> None:
        context = self.context
        family = [*context.family.root_plan.family(), context.plan_with_ancestors]
        governing = {name for plan in family for name in plan.governing_files()}
        parent = self._parent.reservation if self._parent else None
        self._reservation = reserve(context.checkout, context.id, context.plan, sorted(governing), scratch, parent)
        if self._reservation:
            self._closing.callback(self._reservation.release)

    def _open_transcript(
        self, scratch: Path, egress: EgressPool, model_access: ModelAccess
    ) -> tuple["Assembly", "Transcript"]:
        from omni.session.assembly import Assembly

        assembly = Assembly(self.context, self._bugs, scratch, egress, model_access, self._reservation, self._closing)
        self._transcript = assembly.open_transcript(self._parent.transcript if self._parent else None)
        return assembly, self._transcript

    async def _assemble(self, assembly: "Assembly", transcript: "Transcript", process: HarnessProcess) -> "Session":
        def start_child(plan: Plan, checkout: Checkout, options: Options) -> SessionRun:
            parent = ParentSession(self.context.family, self._bugs, transcript)
            if checkout == self.context.checkout:
                parent = replace(parent, reservation=self._reservation, workspace=files.workspace)
            return SessionRun(plan, checkout, options, parent)

        assembly.take_up(transcript)
        files = self._files = assembly.files(transcript, self._parent.workspace if self._parent else None)
        session = await assembly.session(transcript, process, files, start_child)
        self._closing.push_async_callback(process.stop)  # It stops first, while all that it may call still works.
        return session

    async def _close_parts(self) -> None:
        try:
            await self._closing.aclose()
        except Exception as error:  # The other parts have been closed all the same.
            self._bugs.report(error)

    def _end_transcript(self, transcript: "Transcript") -> Result:
        """Write the last event, and publish the transcript."""
        context = self.context
        journal = transcript.journal
        turn = context.turn
        ending = self._files.ending if self._files else None
        set_aside = tuple(ending.set_aside) if ending else ()
        end = EndEvent(
            status=turn.status,
            reason=turn.reason,
            usage=journal.usage,
            cost_usd=journal.own_cost,
            created=set_aside,
        )
        end = journal.write(end, sync=True)
        path = journal.recorder.close(context.options.publish)

        return Result(
            session=context.id,
            transcript=path,
            workspace=context.checkout.root,
            status=turn.status,
            text=context.secrets.scrub(turn.text),
            cost_usd=journal.total_cost,
            reason=end.reason,
            scripted=context.scripted,
            created=set_aside,
            losses=ending.losses if ending else (),
            branch=ending.branch if ending else None,
        )
