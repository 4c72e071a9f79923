"""One of an editor's sessions, from its first prompt to its end."""

import asyncio
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from dataclasses import dataclass, replace
from typing import Literal

import typer

from omni.cli.chat.commands import BUILT_IN, SLASH_COMMAND, SlashCommands
from omni.cli.chat.mentions import Mentions
from omni.cli.editor.content import Block, is_exit, read_prompt
from omni.cli.editor.frontend import EditorFrontend
from omni.cli.editor.project import EditorProject
from omni.cli.launch import options_of, report
from omni.cli.output.common import note
from omni.cli.prompt_input import attachments_of
from omni.core.errors import OmniError
from omni.core.images import Attachment
from omni.core.plan import Plan
from omni.harnesses import registry
from omni.sandbox import index_consent, powers
from omni.session.options import Options, Result
from omni.session.session import Session
from omni.session.start import SessionRun

StopReason = Literal["end_turn", "cancelled"]
_TERMINAL_COMMANDS = ("compact", "share", "help")
_EXIT = "End the session, so that `omni accept` and `omni undo` work on it. Your next message resumes it."


@dataclass
class _QueuedPrompt:
    """A prompt that waits for its turn, or has it."""

    blocks: Sequence[Block]
    outcome: asyncio.Future[StopReason]
    is_cancelled: bool = False


class Conversation:
    """A task of its own runs the session, so that it ends in good order whatever becomes of the editor's requests.

    The session starts with the first prompt. After a failure or `/exit`, the next prompt resumes it.
    """

    def __init__(
        self, session_id: str, project: EditorProject, frontend: EditorFrontend, servers_left_out: Sequence[str]
    ) -> None:
        self.frontend = frontend
        self._id = session_id
        self._project = project
        self._servers_left_out = servers_left_out
        self._unsent_attachments: Sequence[Attachment] = attachments_of(project.flags)
        self._command_summaries = BUILT_IN
        self._queue: asyncio.Queue[_QueuedPrompt | None] = asyncio.Queue()
        """None ends the conversation."""
        self._unanswered: list[_QueuedPrompt] = []
        """The first is the one under way."""
        self._run: SessionRun | None = None
        self._is_closing = False
        self._task = asyncio.create_task(self._serve())

    async def prompt(self, blocks: Sequence[Block]) -> StopReason:
        """Prompts that come during a turn wait for it."""
        if self._is_closing:
            raise OmniError("this session has been closed")
        request = _QueuedPrompt(blocks, asyncio.get_running_loop().create_future())
        self._unanswered.append(request)
        self._queue.put_nowait(request)
        try:
            return await request.outcome
        except asyncio.CancelledError:
            self.cancel()
            raise
        finally:
            await self.frontend.flush()

    def cancel(self) -> None:
        """Interrupt the turn under way, and drop the prompts that wait."""
        for request in self._unanswered:
            request.is_cancelled = True
        if self._run and self._unanswered and not is_exit(self._unanswered[0].blocks):
            self._run.interrupt()
        self.frontend.withdraw_questions()

    async def close(self) -> None:
        self._is_closing = True
        self.cancel()
        self._queue.put_nowait(None)
        await asyncio.shield(self._task)

    def offer_commands(self) -> None:
        """Those of the agent and the project are known once the session has started."""
        summaries = {**self._command_summaries, "exit": _EXIT}
        self.frontend.offer_commands({name: summaries[name] for name in summaries if name not in _TERMINAL_COMMANDS})

    async def _serve(self) -> None:
        while await self._next_request():
            try:
                await self._run_session()
            except Exception as error:
                self._settle(error)
            self._run = None
        await self.frontend.close()

    async def _next_request(self) -> _QueuedPrompt | None:
        while request := await self._queue.get():
            if not request.is_cancelled:
                return request
            self._settle("cancelled")
        self._queue.put_nowait(None)  # Whoever asks next must hear of the end too.
        return None

    def _settle(self, outcome: StopReason | Exception) -> None:
        """Answer the request under way. An editor that has gone no longer waits for that."""
        request = self._unanswered.pop(0) if self._unanswered else None
        if not request or request.outcome.cancelled():
            if isinstance(outcome, Exception):
                _log(f"error: {outcome}")
        elif request.is_cancelled:
            request.outcome.set_result("cancelled")
        elif isinstance(outcome, Exception):
            request.outcome.set_exception(outcome)
        else:
            request.outcome.set_result(outcome)

    async def _run_session(self) -> None:
        """Start a session for the request under way, and answer that one and all that follow."""
        if is_exit(self._unanswered[0].blocks):
            self.frontend.notice("The session is not running.")
            self._settle("end_turn")
            return

        with self._notes_shown():
            plan = self._project.plan(self._id)
        await self._confirm_powers(plan)
        await self._ask_for_index_logins(plan)
        if self._unanswered[0].is_cancelled:
            self._settle("cancelled")
            return

        run = self._run = SessionRun(plan, self._project.checkout, self._options(plan))
        has_exited = False
        async with run as session:
            if session:
                has_exited = await self._converse(session)
        self._report(run.result)
        if not session:
            raise OmniError(run.result.reason)
        if has_exited:
            self._settle("end_turn")

    async def _confirm_powers(self, plan: Plan) -> None:
        checkout = self._project.checkout
        if powers.confirmed(checkout, plan):
            return
        if not await self.frontend.confirm_powers(plan.name, powers.host_powers(plan, checkout.root)):
            raise OmniError("the agent's powers on this machine are not confirmed, so it has not started")
        powers.confirm(checkout, plan)

    async def _ask_for_index_logins(self, plan: Plan) -> None:
        """A refusal is not kept, since closing the question looks the same."""
        checkout = self._project.checkout
        wanted = index_consent.unanswered(checkout, plan)
        if wanted and await self.frontend.confirm_powers(plan.name, wanted):
            index_consent.record(checkout, plan.name, wanted, is_agreed=True)

    def _options(self, plan: Plan) -> Options:
        checkout = self._project.checkout
        has_own_terminal = registry.get(plan.harness, plan.acp).capabilities.terminal
        return replace(
            options_of(self._project.flags, checkout),
            frontend=self.frontend,
            id=self._id,
            resume=self._project.past(self._id) is not None,
            chat=not has_own_terminal,  # There, a chat would mean that the person sits at the vendor's UI.
            offer_ports=True,
            personal_checkout=checkout.root if plan.is_bare else None,
        )

    async def _converse(self, session: Session) -> bool:
        """Returns whether `/exit` ended it. That request is answered once the session has stopped."""
        commands = SlashCommands(session, self.frontend.notice)
        self._command_summaries = commands.summaries
        self.offer_commands()
        if self._servers_left_out:
            names = ", ".join(self._servers_left_out)
            self.frontend.notice(f"Your editor's MCP servers are left out, since the agent does not list them: {names}")

        request: _QueuedPrompt | None = self._unanswered[0]
        while request and not is_exit(request.blocks):
            try:
                self._settle(await self._answer(request, session, commands))
            except OmniError as error:
                self._settle(error)
            if request.is_cancelled and self._is_closing:
                session.finish("interrupted", "Interrupted.")
                return False
            request = await self._next_request()
        session.finish("done")
        return request is not None

    async def _answer(self, request: _QueuedPrompt, session: Session, commands: SlashCommands) -> StopReason:
        text, attachments = await read_prompt(request.blocks, Mentions(session), session.context.checkout.root)
        command = SLASH_COMMAND.fullmatch(text)
        if command and command["name"] in _TERMINAL_COMMANDS:
            raise OmniError(f"/{command['name']} works only in omni's own chat")
        if command and not request.is_cancelled:
            expanded = await commands.run(command["name"], command["rest"] or "")
            if not expanded:
                return "end_turn"
            text = expanded
        if request.is_cancelled:
            return "cancelled"

        attachments = [*self._unsent_attachments, *attachments]
        self._unsent_attachments = ()
        try:
            turn = await session.prompt(commands.undoing.begin_turn(text), attachments=attachments)
        finally:
            self.frontend.end_turn()

        if turn.status == "failed":
            raise OmniError(turn.reason)
        if turn.status == "denied":  # The protocol's `refusal` would say that the turn is forgotten, and it is not.
            self.frontend.notice(turn.reason)
        return "cancelled" if turn.status == "interrupted" else "end_turn"

    def _report(self, result: Result) -> None:
        """Say how the session ended, as `omni run` does, and commit it if asked."""
        with self._notes_shown(), suppress(typer.Exit):
            report(result, self._project.flags, said=True)

    @contextmanager
    def _notes_shown(self) -> Iterator[None]:
        """Show in the editor what a command prints on stderr. Nothing may be awaited meanwhile."""
        notes = io.StringIO()
        try:
            with redirect_stderr(notes):
                yield
        finally:
            text = "\n".join(dict.fromkeys(notes.getvalue().splitlines()))
            if text:
                self.frontend.notice(text)
                _log(text)


def _log(text: str) -> None:
    with suppress(OSError):  # An editor that has gone has closed stderr too.
        note(text)
