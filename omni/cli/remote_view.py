"""A remote session in this terminal: its stream, its questions, what is typed, and a native harness's screen."""

import asyncio
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from omni.cli.output.common import note
from omni.cli.output.draft import DraftOnScreen
from omni.cli.output.terminal import TerminalFrontend, at_terminal
from omni.client.sdk import Client
from omni.core.api import Access, Entry, Instruction, Outcome, SessionInfo
from omni.core.errors import OmniError
from omni.core.frontend import Answer, Question
from omni.core.inquiry import Inquiry
from omni.core.llm import MAIN
from omni.core.text import one_line
from omni.transcript.lines import decode

STDIN = 0
_BETWEEN_TURNS = ("idle", "stopped")


class RemoteView:
    """Shows a session's stream as it comes, and sends the server what the user types and answers.

    `mine` is the number of the instruction to wait for, or 0. With `typing`, each line is an instruction. `started`
    says that this command started the run, which lets Ctrl-C interrupt it.
    """

    def __init__(self, client: Client, info: SessionInfo, format: str, mine: int, typing: bool, started: bool) -> None:
        self._client = client
        self._info = info
        self._format = format
        self._terminal = TerminalFrontend(format)
        self._draft = DraftOnScreen()
        self._mine = mine
        self._typing = typing
        self._started = started

        self._outcome = info.outcome
        self._present: tuple[str, ...] = ()
        self._working = info.state not in _BETWEEN_TURNS
        self._idle = False
        self._closing = False
        """Whether the user has left their own chat, and it is yet to stop."""

        self._asking: dict[str, asyncio.Task[None]] = {}
        self._native = info.terminal and at_terminal() and format == "text" and not mine and self._working
        """Whether the harness's own screen is shown in place of the stream."""
        self._screen: asyncio.Task[None] | None = None

    async def watch(self, after: int) -> Outcome | None:
        """Shows the entries past `after`. Returns how the session ended, or None if the user left and it goes on."""
        self._loop = asyncio.get_running_loop()
        self._result: asyncio.Future[Outcome | None] = self._loop.create_future()
        if os.name == "posix":
            for number in (signal.SIGINT, signal.SIGTERM):
                self._loop.add_signal_handler(number, self._guarded, self._interrupt)
        threading.Thread(target=self._listen, args=(after,), daemon=True).start()

        if self._takes_instructions:
            note("Type an instruction and press Enter. Ctrl-C interrupts a turn, and Ctrl-D leaves.")
        self._hand_over_keyboard()
        try:
            return await self._result
        finally:
            self._typing = False

    @property
    def _takes_instructions(self) -> bool:
        return self._typing and not self._native

    def _listen(self, after: int) -> None:
        """Reads the stream in a thread of its own, and hands each entry to the event loop."""

        def in_loop(action: Callable[[], object]) -> None:
            self._loop.call_soon_threadsafe(self._guarded, action)

        with suppress(RuntimeError):  # The loop has closed.
            try:
                live = self._format == "text" and sys.stderr.isatty()
                for entry in self._client.stream(self._info.id, after, self._takes_instructions, live):
                    in_loop(partial(self._take, entry))
                in_loop(lambda: self._result.set_result(self._outcome or Outcome(status="done")))
            except OmniError as error:
                in_loop(partial(self._result.set_exception, error))

    def _guarded(self, action: Callable[[], object]) -> None:
        """Runs a callback, unless `watch` is over. Its exception ends `watch`, where the loop would only log it."""
        try:
            if not self._result.done():
                action()
        except Exception as error:
            self._result.set_exception(error)

    def _take(self, entry: Entry) -> None:
        is_news = entry.n > self._info.last  # The others are history, from before the snapshot.
        self._outcome = entry.outcome or self._outcome
        self._track(entry, is_news)

        if not self._native:
            self._show(entry, is_news)
        elif not self._screen:
            self._screen = asyncio.create_task(self._show_screen())
        self._present = entry.present or self._present

    def _track(self, entry: Entry, is_news: bool) -> None:
        """Opens and closes questions, follows the state, and ends `watch` once the awaited turn is over."""
        if entry.info:
            self._info = entry.info
            for id, asked in entry.info.questions.items():
                if not asked.answer:
                    self._open_question(id, asked.question)
        elif entry.kind == "question" and entry.asked and is_news:
            self._open_question(entry.ref, entry.asked.question)
        elif entry.kind in ("answer", "closed") and entry.ref in self._asking:
            self._asking[entry.ref].cancel()
        elif entry.kind == "ended" and entry.ref == str(self._mine) and self._info.chat:
            self._result.set_result(entry.outcome)
        elif entry.kind == "began" and 0 < self._mine < int(entry.ref) and not self._started:
            # Someone else's turn has begun. Had none followed, this would wait for the transcript's end.
            self._result.set_result(self._outcome)
        elif entry.kind == "state":
            self._working = entry.state not in _BETWEEN_TURNS
            self._idle = entry.state == "idle"
            if self._closing and not self._idle:
                self._leave()

    def _show(self, entry: Entry, is_news: bool) -> None:
        if entry.kind == "line":
            self._show_line(entry)
        elif entry.kind == "draft":
            if entry.ref == self._info.id:
                self._draft.grow(entry.text)
        elif entry.kind == "ended":
            self._draft.abandon()
            self._note_held(entry, is_news)
        elif entry.kind == "comment":
            note(f"{entry.by} commented on {entry.ref}.")
        elif entry.kind == "presence":
            has_company = len(entry.present) + len(self._present) > 2  # Now, or until just now.
            if entry.present != self._present and has_company:
                note(f"Here now: {', '.join(entry.present)}")
        elif entry.text and (is_news or entry.kind == "notice"):
            note(entry.text)

    def _show_line(self, entry: Entry) -> None:
        event = decode(entry.text.encode(), entry.ref)
        if self._format == "jsonl":
            self._terminal.line(entry.ref, f"{entry.text}\n".encode())

        if self._format == "text" and entry.ref == self._info.id and event.type == "message" and event.role == "user":
            typed_here = self._started and event.by == self._info.owner
            if not typed_here:
                note(f"{event.by} > {event.text}")

        is_answer = event.type == "message" and event.role == "assistant" and event.track == MAIN
        is_own_answer = is_answer and entry.ref == self._info.id
        if event.type == "message" and is_own_answer and self._draft.finish(event.text):
            return
        self._terminal.event(entry.ref, event)

    def _note_held(self, ended: Entry, is_news: bool) -> None:
        if not is_news or not ended.outcome or ended.outcome.status == "done" or not self._typing:
            return
        for message in self._client.pending(self._info.id):
            if message.held and message.text and str(message.n) == ended.ref:
                note(f"Not sent, and kept on the session's page: {one_line(message.text)}")

    def _open_question(self, id: str, question: Question) -> None:
        # Away from a terminal the answer is that nobody is there. Only the run that started the session may say so.
        may_answer = self._info.access >= Access.EDIT and (self._started or at_terminal())
        if may_answer and id not in self._asking:
            self._asking[id] = asyncio.create_task(self._ask(id, question))
            self._asking[id].add_done_callback(lambda _: self._hand_over_keyboard())

    async def _ask(self, id: str, question: Question) -> None:
        if self._screen:
            self._screen.cancel()
            await asyncio.wait([self._screen])

        answer = await self._answer_at_terminal(question)
        outcome = "refused" if answer.outcome == "timeout" else answer.outcome
        try:
            details = answer.model_dump(include={"for_session", "reason", "text"})
            self._client.answer(self._info.id, id, outcome, **details)
        except OmniError as error:
            note(f"warning: {error}")
            del self._asking[id]  # If it is still open, the next snapshot asks again.

    async def _answer_at_terminal(self, question: Question) -> Answer:
        if question.kind != "inquiry":
            return await self._terminal.ask(question)

        text = await self._terminal.inquire(Inquiry(text=question.subject, choices=question.choices))
        if text is None:
            return Answer(outcome="unattended")
        return Answer(outcome="approved", text=text)

    def _hand_over_keyboard(self) -> None:
        """Once no question needs the keyboard, gives it to the native screen, or else to instructions."""
        if self._result.done() or not all(task.done() for task in self._asking.values()):
            return

        if self._screen and self._screen.cancelled():
            self._screen = asyncio.create_task(self._show_screen())
        elif self._takes_instructions:
            self._loop.add_reader(STDIN, self._guarded, self._send_typed_line)

    def _send_typed_line(self) -> None:
        line = os.read(STDIN, 65536).decode(errors="replace")
        if not line:  # Ctrl-D.
            self._leave()
        elif line.strip():
            self._client.instruct(self._info.id, Instruction(text=line.strip()))

    def _interrupt(self) -> None:
        if self._working and (self._started or self._typing):
            self._working = False  # A second Ctrl-C leaves.
            self._client.interrupt(self._info.id)
        else:
            self._leave()

    def _leave(self) -> None:
        """Leaving one's own chat between turns first ends it, so that a whole transcript comes home."""
        if self._started and self._idle and not self._closing:
            self._closing = True
            self._loop.remove_reader(STDIN)
            self._client.interrupt(self._info.id)
        elif self._typing and not self._working:
            self._result.set_result(self._outcome)
        else:
            self._result.set_result(None)

    async def _show_screen(self) -> None:
        """Relays a native harness's terminal. It connects again whenever this terminal changes its size."""
        # Only a native harness needs these, and the relay needs a POSIX terminal.
        from websockets.exceptions import WebSocketException

        from omni.cli.chat.relay import relay

        with suppress(WebSocketException, OSError):
            resized = True
            while resized:
                columns, rows = shutil.get_terminal_size()
                path = f"/sessions/{self._info.id}/terminal?columns={columns}&rows={rows}"
                async with self._client.socket(path) as socket:
                    resized = await relay(lambda: socket.recv(decode=False), socket.send)

        await asyncio.sleep(2)  # If the harness has ended, the stream is about to say so.
        self._guarded(self._leave)
