"""`omni run` without a prompt: a conversation."""

import asyncio
import signal
from collections.abc import Sequence

from rich.text import Text

from omni.cli.chat import shell
from omni.cli.chat.commands import SLASH_COMMAND, SlashCommands
from omni.cli.chat.input import ChatCompleter, Input
from omni.cli.chat.mentions import Mentions
from omni.cli.chat.native import NativeChat
from omni.cli.chat.screen import Screen, markdown
from omni.cli.chat.scrollback import above_the_input
from omni.cli.chat.waiting import WaitingLines
from omni.cli.sharing import Sharing
from omni.core.bugs import in_background
from omni.core.errors import OmniError
from omni.core.images import Attachment
from omni.core.plan import Plan
from omni.core.text import dollars, one_line, printable
from omni.git import Checkout
from omni.harnesses import registry
from omni.session.options import Options, Result
from omni.session.session import Session
from omni.session.start import SessionRun
from omni.session.turn import Turn

SUMMARY_PROMPT = (
    "Write a summary of this conversation, from which you will go on without the rest of it. Give the user's requests "
    "and standing instructions, the decisions made, the files changed and how, what failed, and what is left to do. "
    "Keep exact names, paths and commands. Use no tool, and answer with the summary alone."
)
_REFRESH_SECONDS = 0.25


async def chat(
    plan: Plan, checkout: Checkout, options: Options, attachments: Sequence[Attachment], share: str = ""
) -> Result:
    """Hold a conversation until the person leaves: in the vendor's own terminal UI if it has one, else in omni's.

    `share` is the server to share it on from the start.
    """
    native = registry.get(plan.harness, plan.acp).capabilities.terminal
    if native and attachments:
        raise OmniError(f"{plan.harness}'s own terminal takes no --attach", fix="Add -p TEXT.")

    frontend = NativeChat() if native else Screen()
    sharing = Sharing(frontend)
    run = SessionRun(plan, checkout, sharing.within(options))
    stopped = asyncio.Event()

    def stop() -> None:
        stopped.set()
        run.interrupt()

    for name in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(name, stop)

    async with run as session:
        if session and share:
            await sharing.start(session, share)
        if session and not stopped.is_set():
            if isinstance(frontend, NativeChat):
                with sharing.turn():
                    await frontend.run(session)
            else:
                with above_the_input() as scrollback:
                    frontend.drawn = scrollback.draw
                    await _Chat(session, frontend, sharing, attachments).run(stopped)
    await sharing.finish(run.result)
    return run.result


class _Chat:
    """omni's own chat. Lines are read all the time. Each steers the running turn, or waits for its own."""

    def __init__(self, session: Session, screen: Screen, sharing: Sharing, attachments: Sequence[Attachment]) -> None:
        self._session = session
        self._screen = screen
        self._sharing = sharing
        self._one_at_a_time = asyncio.Lock()
        """Held for a line of the person's, or for a colleague's message."""
        self._unsent_attachments = attachments
        self._commands = SlashCommands(session, screen.notice)
        self._mentions = Mentions(session)
        self._lines = WaitingLines()
        self._unsent_reports: list[str] = []
        """Of the commands that the person has run since their last message."""
        self._own_command: asyncio.Task[str] | None = None
        self._in_turn = False

    async def run(self, stopped: asyncio.Event) -> None:
        """Until the person leaves, or a signal sets `stopped`."""
        history = self._session.context.checkout.state / "chat-history"
        completer = ChatCompleter(self._commands.summaries, self._commands.aliases, self._mentions)
        typing = Input(self._screen, self._lines, history, completer, self._status, self._interrupt)
        self._session.model_calls.steering.take_messages = self._take_steering
        self._show_last_answer()
        if first_message := self._session.context.options.first_message:
            self._lines.put(first_message)

        works = (self._answer_lines(), self._answer_colleagues(), typing.read(), stopped.wait())
        tasks = [asyncio.create_task(work) for work in works]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        cut_short = self._interrupt() or stopped.is_set()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        if not stopped.is_set():
            done.pop().result()  # Raises what ended the chat, if that was a failure.

        if cut_short:
            self._session.finish("interrupted", "Interrupted.")
        else:
            self._session.finish("done")

    def _show_last_answer(self) -> None:
        """A resumed or forked session shows where it stopped."""
        conversation = self._session.journal.conversation()
        answers = [message.text for message in conversation if message.role == "assistant" and message.text]
        if answers:
            self._screen.print(markdown(answers[-1]))

    def _status(self) -> str:
        """The line under the input."""
        parts = [dollars(self._session.journal.total_cost)]
        if self._screen.question:
            parts.append("waiting for you")
        elif self._in_turn or self._own_command:
            parts.append("working, Ctrl-C interrupts")
        else:
            parts.append("/help")

        if self._lines:
            parts.append(f"{len(self._lines)} queued")

        context = self._session.context
        parts.append(f"{context.plan.model} (scripted)" if context.scripted else context.plan.model)
        return one_line(" · ".join(parts), 200)

    def _interrupt(self) -> bool:
        """Drop the waiting lines, and interrupt the turn or the person's command. Returns whether there was one."""
        for line in self._lines.take_while(lambda line: True):
            self._screen.notice(f"Not sent: {one_line(line)}")
        if self._own_command:
            self._own_command.cancel()
        elif self._in_turn:
            self._session.interrupt()
        return self._in_turn or self._own_command is not None

    async def _answer_lines(self) -> None:
        while (line := await self._lines.next()) not in ("/exit", "/quit"):
            self._echo(line)
            try:
                async with self._one_at_a_time:
                    await self._answer(line)
            except OmniError as error:
                self._screen.show(Text(printable(f"error: {error}"), "red"))
            self._mentions.forget_files()
            self._screen.changed()

    async def _answer_colleagues(self) -> None:
        """What they send is only ever a prompt: it cannot be one of the chat's commands, or mention a file."""
        while True:
            shared = await self._sharing.once_shared()
            order = await shared.next_instruction()
            async with self._one_at_a_time:
                message = order.instruction if order else None
                if order and message and message.text and await shared.take(order):
                    self._echo(f"({order.by}) {message.text}")
                    text = self._commands.undoing.begin_turn(message.text)
                    await self._run_turn(text, message.attachments, order.by, order.n)
                    self._screen.changed()

    def _echo(self, line: str) -> None:
        echoed = printable(line).replace("\n", "\n  ")
        self._screen.print(Text(f"\n› {echoed}\n", "bold cyan"))

    async def _answer(self, line: str) -> None:
        command = SLASH_COMMAND.fullmatch(line)
        if line.startswith("!"):
            await self._run_own_command(line.removeprefix("!").strip())
        elif not command:
            await self._send(line, typed=line)
        elif command["name"] == "share":
            await self._sharing.start(self._session, (command["rest"] or "").strip())
        elif command["name"] == "compact":
            await self._compact(command["rest"] or "")
        else:
            prompt = await self._commands.run(command["name"], command["rest"] or "")
            if command["name"] == "clear":
                self._unsent_reports.clear()
            if prompt:
                await self._send(prompt, typed=line)

    def _take_steering(self) -> list[str]:
        """Commands, and messages with files, wait for the turn to end."""

        def is_plain(line: str) -> bool:
            return not (line.startswith("!") or SLASH_COMMAND.fullmatch(line) or self._mentions.files_in(line))

        lines = self._lines.take_while(is_plain)
        for line in lines:
            self._echo(line)
        return lines

    async def _send(self, prompt: str, typed: str) -> None:
        """Only what the person typed can mention a file; a skill's text cannot."""
        attachments = list(self._unsent_attachments)
        for file in self._mentions.files_in(typed):
            try:
                attachments.append(await self._mentions.attachment(file))
            except OmniError as error:
                fix = "Nothing was sent. Up brings the message back; without the `@` it goes as plain text."
                raise OmniError(str(error).rstrip("."), fix=fix) from None
        for attachment in attachments:
            self._screen.notice(f"Attached {attachment.name}")

        text = "\n\n".join([*self._unsent_reports, prompt])
        self._unsent_attachments = ()
        self._unsent_reports = []
        await self._run_turn(self._commands.undoing.begin_turn(text), attachments)

    async def _compact(self, focus: str) -> None:
        """The model writes the summary in a turn like any other, so that it is judged, metered and recorded."""
        if not self._session.journal.conversation():
            raise OmniError("there is nothing to summarise yet")

        turn = await self._run_turn(f"{SUMMARY_PROMPT}\n\n{focus}".strip())
        if turn.status == "done" and turn.text.strip():
            await self._session.restart_conversation(turn.text)
        else:
            self._screen.notice("There is no summary, so the conversation stays as it was.")

    async def _run_own_command(self, command: str) -> None:
        running = asyncio.create_task(shell.run_for_person(self._session, command, self._screen.show_output))
        self._own_command = running
        self._screen.changed()
        try:
            await asyncio.wait([running])
        finally:
            self._own_command = None
            if not running.done():  # The chat is ending, and has cancelled it.
                await asyncio.wait([running])
            self._screen.show_output("")

        if running.cancelled():
            self._screen.show(Text("Interrupted.", "yellow"))
            return
        output = running.result()
        self._screen.show(Text(printable(output or "(no output)")))
        self._unsent_reports.append(await shell.report_for_model(self._session, command, output))

    async def _run_turn(self, text: str, attachments: Sequence[Attachment] = (), by: str = "", number: int = 0) -> Turn:
        """`by` and `number` are given for a colleague's message."""
        self._in_turn = True
        following = in_background(self._follow_output())
        try:
            with self._sharing.turn(number, by):
                turn = await self._session.prompt(text, by, attachments)
        finally:
            following.cancel()
            self._in_turn = False
            self._screen.end_turn()

        shown_by_a_verdict = turn.reason.startswith("Denied")
        if turn.status != "done" and not shown_by_a_verdict:
            colour = "yellow" if turn.status == "interrupted" else "red"
            self._screen.show(Text(printable(turn.reason), colour))
        return turn

    async def _follow_output(self) -> None:
        """No rule has seen this output yet. It is shown to the person alone, and not kept."""
        session = self._session
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            output = ""
            if session.tool_calls.awaits_reports() and not self._screen.question:
                output = await session.process.running_output()
            self._screen.show_output(session.context.secrets.scrub(output))
