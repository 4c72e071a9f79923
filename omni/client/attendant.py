"""A runner's frontend: lines and questions go to the server, and its orders come back."""

import asyncio
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from omni.client.link import Link
from omni.core.api import Asked, Entry, Job, Orders, Viewer
from omni.core.egress import is_private, split_host
from omni.core.errors import OmniError
from omni.core.events import Event
from omni.core.frontend import Answer, Frontend, Question
from omni.session.runner import Session

BATCH_SECONDS = 0.02


class Attendant(Frontend):
    def __init__(self, link: Link, job: Job) -> None:
        self._link, self._job, self._loop = link, job, asyncio.get_running_loop()
        self.session: Session | None = None
        self.instructions: deque[Entry] = deque()
        self.instructed = asyncio.Event()
        self.interrupted = 0
        """The number of the last interrupt, which cancels each instruction before it."""
        self.stored: Counter[str] = Counter()
        """How many lines of each transcript the server has."""
        self.park: Callable[[], None] = lambda: None
        self.busy = self.attended = self.used_tools = False
        self._answered, self._questions = list(job.answered), dict[str, asyncio.Future[Answer]]()
        self._tasks: set[asyncio.Task[None]] = set()
        self._viewers = self._holding = 0
        self._active = time.monotonic()
        self.hear(Orders(entries=tuple(order for order in job.orders if order.kind != "answer"), viewers=()))
        self._spawn(self._leave_when_unwatched())

    def hear(self, orders: Orders) -> None:
        for order in orders.entries:
            if order.kind == "instruction":
                self.instructions.append(order)
                self.instructed.set()
            elif order.kind == "interrupt":
                self.interrupted = order.n
                self.instructed.set()  # An idle runner leaves.
                for unanswered in (answer for answer in self._questions.values() if not answer.done()):
                    unanswered.set_result(Answer(outcome="refused", by=order.by))
                if self.session and self.busy:
                    self.session.interrupt()
            elif order.asked and order.asked.answer and (waiting := self._questions.get(order.ref)):
                with suppress(asyncio.InvalidStateError):
                    waiting.set_result(order.asked.answer)
        for viewer in orders.viewers:
            self._spawn(self._show(viewer))

    def report(self, entry: Entry) -> None:
        self._link.unsent.append(entry)
        self._active = time.monotonic()
        self._loop.call_later(BATCH_SECONDS, self._flush_unless_holding)

    def line(self, session: str, line: bytes) -> None:
        if int(line[len(b'{"seq":') : line.index(b",")]) >= self.stored[session]:
            self.stored[session] += 1
            self.report(Entry(kind="line", ref=session, text=line.decode().removesuffix("\n")))

    def event(self, session: str, event: Event) -> None:
        if event.type == "approval" or (event.type == "verdict" and event.phase == "tool_call"):
            self.used_tools = True
            self._link.flush()
        elif event.type == "tool_result" and self.busy:
            self._holding += 1
            self._spawn(self._record_files())

    def notice(self, text: str) -> None:
        self.report(Entry(kind="notice", text=self._scrubbed(text)))

    async def ask(self, question: Question) -> Answer:
        if question.kind == "egress" and is_private(split_host(question.subject.split()[1].partition("/")[0])[0]):
            self.notice(f"{question.subject} is on the runner's own network, which only the server can grant.")
            return Answer(outcome="unattended")
        question = question.but(reason=self._scrubbed(question.reason))
        if earlier := next((asked for asked in self._answered if asked.question == question), None):
            self._answered.remove(earlier)
            return earlier.answer or Answer(outcome="timeout")
        id = os.urandom(8).hex()
        self._questions[id] = self._loop.create_future()
        asked = Asked(question=question, expires=time.time() + self._job.plan.ask_timeout)
        self.report(Entry(kind="question", ref=id, asked=asked))
        try:
            return await self._questions[id]
        finally:
            del self._questions[id]
            self.report(Entry(kind="closed", ref=id))

    def _scrubbed(self, text: str) -> str:
        return self.session.secrets.scrub(text) if self.session else text

    def _flush_unless_holding(self) -> None:
        if not self._holding:
            self._link.flush()

    async def _record_files(self) -> None:
        """A call's result goes home together with what it did to the files, or a new runner would lack those."""
        try:
            if self.session:
                await self.session.files.recorded()
                self.session.files.record_soon()
                await self.session.files.recorded()
        finally:
            self._holding -= 1
            self._flush_unless_holding()

    async def _leave_when_unwatched(self) -> None:
        while True:
            await asyncio.sleep(0.25)
            if self._viewers:
                self._active = time.monotonic()
            elif self.session and self.busy and time.monotonic() - self._active > self._job.idle:
                if self._questions and not any(answer.done() for answer in self._questions.values()):
                    self.park()
                elif self.attended:
                    self.session.turn.halt("interrupted", "Nobody was there, so the runner left.")

    async def _show(self, viewer: Viewer) -> None:
        from websockets.exceptions import WebSocketException

        from omni.session.screen import attached

        while not (session := self.session):
            await asyncio.sleep(0.05)
        self._viewers += 1
        with suppress(OmniError, OSError, WebSocketException):
            async with (
                self._link.socket(f"/runner/terminal/{viewer.id}") as socket,
                attached(session, viewer.columns, viewer.rows, read_only=viewer.read_only) as screen,
            ):

                async def draw() -> None:
                    with suppress(WebSocketException):
                        while output := await screen.read():
                            await socket.send(output)
                    await socket.close()

                drawing = self._spawn(draw())
                try:
                    while True:
                        await screen.type(await socket.recv(decode=False))
                finally:
                    drawing.cancel()
                    await asyncio.wait([drawing])
        self._viewers -= 1

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task
