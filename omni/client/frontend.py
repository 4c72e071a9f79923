"""A runner's frontend: it sends a session's lines and questions to the server, and takes the server's orders."""

import asyncio
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

from omni.client.drafts import Drafts
from omni.client.link import Link
from omni.core.api import Asked, Entry, Outcome
from omni.core.bugs import in_background
from omni.core.egress import is_private, split_host
from omni.core.events import Event
from omni.core.frontend import Answer, Frontend, Question
from omni.core.held_call import HeldCall
from omni.core.inquiry import Inquiry
from omni.core.runner_api import Job, Orders, Viewer
from omni.session.session import Session
from omni.transcript.lines import seq_of

BATCH_SECONDS = 0.02
"""How long an entry waits for others, so that they reach the server in one request."""


class RemoteFrontend(Frontend):
    """Stands in for the people who follow a session through a server."""

    def __init__(self, link: Link, job: Job) -> None:
        self._link = link
        self._job = job
        self._loop = asyncio.get_running_loop()
        self._session: Session | None = None
        self._park: Callable[[], None] = lambda: None
        self._save_files: Callable[[bool], None] = lambda with_worktrees: None
        self._stored_lines: Counter[str] = Counter()

        self._instructions: deque[Entry] = deque()
        self._order_arrived = asyncio.Event()
        self.last_interrupt = 0
        """The number of the last interrupt, which cancels each instruction before it."""

        self.in_turn = False
        self.in_native_terminal = False
        """Whether the last instruction opened a native harness's own terminal."""
        self.terminal_is_lasting = asyncio.Event()
        """Unset while a held call may yet be made in a UI of its own, after which the person's UI opens."""
        if not job.held:
            self.terminal_is_lasting.set()

        self.drafts = Drafts(self.report, self._scrubbed)
        self.earlier_answers = list(job.answered)
        self._questions: dict[str, asyncio.Future[Answer]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._viewers = 0
        self._last_activity = time.monotonic()

        for order in job.orders:
            if order.kind != "answer":
                self._take_order(order)
        self._spawn(self._leave_when_unwatched())

    def skip_stored(self, transcripts: Mapping[str, list[str]]) -> None:
        """Notes the lines that the server has already, so that a resumed session does not send them again."""
        for id, lines in transcripts.items():
            self._stored_lines[id] = len(lines)

    def attach(self, session: Session, park: Callable[[], None], save_files: Callable[[bool], None]) -> None:
        """Hands over the started session. `park` ends the runner mid-turn, once a call has waited for long."""
        self._session = session
        self._park = park
        self._save_files = save_files

    def take_orders(self, orders: Orders) -> None:
        for order in orders.entries:
            self._take_order(order)
        for viewer in orders.viewers:
            self._spawn(self._show_terminal(viewer))

    async def next_instruction(self) -> Entry | None:
        """None when there is nothing more to do. A chat first waits a while for its user."""
        if not self._instructions and self._job.submission.chat and not self.in_native_terminal:
            self._order_arrived.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._order_arrived.wait(), self._job.idle)

        if self._instructions:
            return self._instructions.popleft()
        return None

    def report(self, entry: Entry) -> None:
        """Adds an entry to the session's stream, with the next batch."""
        self._link.queue(entry)
        self._last_activity = time.monotonic()
        self._loop.call_later(BATCH_SECONDS, self._link.flush)

    def line(self, session: str, line: bytes) -> None:
        if seq_of(line) >= self._stored_lines[session]:
            self._stored_lines[session] += 1
            self.report(Entry(kind="line", ref=session, text=line.decode().removesuffix("\n")))

    def event(self, session: str, event: Event) -> None:
        """Makes a tool call wait until the server has stored the verdict or approval that lets it run."""
        self.drafts.event(session, event)
        if event.type == "approval" or (event.type == "verdict" and event.phase == "tool_call"):
            self._link.flush()

    def delta(self, session: str, text: str) -> None:
        self.drafts.delta(session, text)

    def notice(self, text: str) -> None:
        self.report(Entry(kind="notice", text=self._scrubbed(text)))

    async def ask(self, question: Question) -> Answer:
        if reaches_private_network(question):
            self.notice(f"{question.subject} is on the runner's own network, which only the server can grant.")
            return Answer(outcome="unattended")

        question = question.but(reason=self._scrubbed(question.reason))
        for earlier in self.earlier_answers:
            if earlier.question.but(task=question.task) == question:  # The agent makes a vendor's sub-agent's call.
                self.earlier_answers.remove(earlier)
                return earlier.answer or Answer(outcome="timeout")

        held = None
        if self._session:
            held = self._session.journal.held_calls.waiting
        if held:  # The call may depend on what those before it have just done.
            await asyncio.to_thread(self._save_files, bool(held.sub_agents))
        return await self._wait_for_answer(question, held)

    async def inquire(self, inquiry: Inquiry) -> str | None:
        answer = await self._wait_for_answer(Question.from_inquiry(inquiry, self._job.plan.name), None)
        return None if answer.outcome == "unattended" else answer.text

    async def _wait_for_answer(self, question: Question, held: HeldCall | None) -> Answer:
        id = os.urandom(8).hex()
        self._questions[id] = self._loop.create_future()
        asked = Asked(question=question, expires=time.time() + self._job.plan.ask_timeout)
        self.report(Entry(kind="question", ref=id, asked=asked, held=held))
        try:
            return await self._questions[id]
        finally:
            del self._questions[id]
            self.report(Entry(kind="closed", ref=id))

    def _take_order(self, order: Entry) -> None:
        if order.kind == "instruction":
            self._instructions.append(order)
            self._order_arrived.set()
        elif order.kind == "interrupt":
            self._interrupt(order)
        elif order.asked and order.asked.answer:
            self._answer(order.ref, order.asked.answer)

    def _interrupt(self, order: Entry) -> None:
        self.last_interrupt = order.n
        self._order_arrived.set()  # An idle runner wakes, finds no instruction and leaves.
        for id in self._questions:
            self._answer(id, Answer(outcome="refused", by=order.by))
        if self._session and self.in_turn:
            self._session.interrupt()

    def _answer(self, id: str, answer: Answer) -> None:
        waiting = self._questions.get(id)
        if waiting and not waiting.done():
            waiting.set_result(answer)

    def _scrubbed(self, text: str) -> str:
        if not self._session:
            return text
        return self._session.context.secrets.scrub(text)

    async def _leave_when_unwatched(self) -> None:
        """Frees the runner's slot when a turn has waited for a person for longer than the server's `--idle`.

        A runner stays where leaving would cut other work short, or the question is not about a tool call.
        """
        while True:
            await asyncio.sleep(0.25)
            if self._viewers:
                self._last_activity = time.monotonic()
                continue

            quiet_seconds = time.monotonic() - self._last_activity
            if not (self._session and self.in_turn and quiet_seconds > self._job.idle):
                continue

            is_waiting = self._questions and not any(answer.done() for answer in self._questions.values())
            can_leave = self._session.journal.held_calls.is_all_that_is_under_way()
            if is_waiting and can_leave and len(self._questions) == 1:
                self._park()
                self._last_activity = time.monotonic()
            elif self.in_native_terminal and not is_waiting:
                self._session.context.turn.halt("interrupted", "Nobody was there, so the runner left.")

    async def _show_terminal(self, viewer: Viewer) -> None:
        from omni.client.terminal import show_terminal  # Only a native harness needs websockets and libtmux.

        while not self._session:
            await asyncio.sleep(0.05)

        self._viewers += 1
        await show_terminal(self._link, self._session, viewer, self.terminal_is_lasting)
        self._viewers -= 1

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs it in the background. The event loop keeps only a weak reference to a task."""
        task = in_background(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def outcome_of(session: Session) -> Outcome:
    """How its last turn ended, as others may see it."""
    turn = session.context.turn
    scrub = session.context.secrets.scrub
    cost = session.journal.total_cost
    return Outcome(status=turn.status, text=scrub(turn.text), reason=scrub(turn.reason), cost_usd=cost)


def reaches_private_network(question: Question) -> bool:
    if question.kind != "egress":
        return False

    target = question.subject.split()[1]  # The subject is `METHOD HOST[:PORT]/PATH`.
    host, _ = split_host(target.partition("/")[0])
    return is_private(host)
