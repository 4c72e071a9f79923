"""A local session while it is shared: what goes to the server, and what colleagues send back."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from omni.client.backlog import PATIENCE_SECONDS, Backlog, send_stored
from omni.client.drafts import Drafts
from omni.client.frontend import outcome_of, reaches_private_network
from omni.client.http import Unreachable
from omni.client.sdk import Client
from omni.client.uplink import RETRY_SECONDS, Uplink
from omni.core.api import Asked, Entry, Outcome
from omni.core.bugs import in_background
from omni.core.errors import OmniError
from omni.core.frontend import Answer, Question
from omni.core.inquiry import Inquiry
from omni.core.runner_api import LocalSession, Orders
from omni.session.options import Result
from omni.session.session import Session
from omni.transcript.store import Store


class SharedSession:
    """The server gets the transcript, the drafts and the questions. It gets no file, and none of omni's notices."""

    def __init__(self, client: Client, session: Session, say: Callable[[str], None]) -> None:
        self.link = f"{client.url}/s/{session.context.id}"
        self._client = client
        self._session = session
        self._say = say
        self._loop = asyncio.get_running_loop()

        self._described = _describe(session)
        self._backlog = Backlog(session.context.checkout, client)
        self.uplink = Uplink(client, self._described, self._from_thread(self._take_orders), self._from_thread(say))
        self.drafts = Drafts(self.uplink.send, session.context.secrets.scrub)

        self._instructions = asyncio.Queue[Entry | None]()
        self._put_back: Entry | None = None
        self._answers: dict[str, asyncio.Future[Answer]] = {}
        self._in_turn = False

        context = session.context
        send_stored(self.uplink, Store(context.checkout), context.id, session.journal.recorder.path)

    async def open(self) -> None:
        """Raises if the server refuses."""
        await asyncio.to_thread(self.uplink.open)
        self._backlog.add(self._described)
        self._catching_up = in_background(self._catch_up())

    async def close(self, result: Result) -> None:
        await self._catching_up
        outcome = Outcome.model_validate(result, from_attributes=True)
        if await asyncio.to_thread(self.uplink.close, outcome, PATIENCE_SECONDS):
            self._backlog.remove(result.session)
        else:
            command = f"omni share {result.session} --runner {self._client.url}"
            self._say(f"warning: the server lacks the end of this session. The next share sends it, or: {command}")

    def begin_turn(self, number: int, by: str) -> None:
        self._in_turn = True
        self.uplink.send(Entry(kind="began", ref=str(number), by=by))

    def end_turn(self, number: int) -> None:
        self._in_turn = False
        self.drafts.end_turn()
        self.uplink.send(Entry(kind="ended", ref=str(number), outcome=outcome_of(self._session)))

    @property
    def has_instructions(self) -> bool:
        return self._put_back is not None or not self._instructions.empty()

    @property
    def is_cut_off(self) -> bool:
        """Whether the last instruction could not begin for want of the server."""
        return self._put_back is not None

    def stop_waiting(self) -> None:
        """Makes `next_instruction` give None, when the session is about to be shared anew."""
        self._instructions.put_nowait(None)

    async def next_instruction(self) -> Entry | None:
        order = self._put_back
        if not order:
            return await self._instructions.get()
        await asyncio.sleep(RETRY_SECONDS)
        self._put_back = None
        return order

    async def take(self, order: Entry) -> bool:
        """Whether it may begin now. While the server cannot say whether it was withdrawn, it keeps its place."""
        try:
            return await asyncio.to_thread(self.uplink.take, order.n)
        except Unreachable:
            self._put_back = order
            return False

    async def ask(self, question: Question, here: Coroutine[Any, Any, Answer]) -> Answer:
        """Asks the owner and their colleagues at once. Only the owner can let the agent into their own network."""
        if reaches_private_network(question) or not self.uplink.is_open:
            return await here

        context = self._session.context
        shown = question.but(reason=context.secrets.scrub(question.reason), always="")
        asked = Asked(question=shown, expires=time.time() + context.plan.ask_timeout)
        id = os.urandom(8).hex()
        remote: asyncio.Future[Answer] = self._loop.create_future()
        self._answers[id] = remote
        local = asyncio.create_task(here)
        self.uplink.send(Entry(kind="question", ref=id, asked=asked))
        try:
            await asyncio.wait([local, remote], return_when=asyncio.FIRST_COMPLETED)
            if local.done() and local.result().outcome != "unattended":
                return local.result()
            return await remote
        finally:
            local.cancel()
            del self._answers[id]
            self.uplink.send(Entry(kind="closed", ref=id))

    async def inquire(self, inquiry: Inquiry, here: Coroutine[Any, Any, str | None]) -> str | None:
        """Puts the agent's own question to the owner and their colleagues at once."""

        async def answer_here() -> Answer:
            text = await here
            if text is None:
                return Answer(outcome="unattended")
            return Answer(outcome="approved", text=text)

        answer = await self.ask(Question.from_inquiry(inquiry, self._session.context.plan.name), answer_here())
        return None if answer.outcome == "unattended" else answer.text

    def _take_orders(self, orders: Orders) -> None:
        for order in orders.entries:
            if order.kind == "instruction":
                self._instructions.put_nowait(order)
            elif order.kind == "interrupt":
                self._interrupt(order.by)
            elif order.asked and order.asked.answer and order.asked.answer.outcome != "unattended":
                self._answer(order.ref, order.asked.answer.but(always=False))

    def _interrupt(self, by: str) -> None:
        for id in self._answers:
            self._answer(id, Answer(outcome="refused", by=by))
        if self._in_turn:
            self._say(f"{by} interrupted the turn.")
            self._session.interrupt()

    def _answer(self, id: str, answer: Answer) -> None:
        waiting = self._answers.get(id)
        if waiting and not waiting.done():
            waiting.set_result(answer)

    async def _catch_up(self) -> None:
        try:
            await asyncio.to_thread(self._backlog.catch_up, self._from_thread(self._say))
        except OmniError as error:
            self._say(f"warning: an earlier session could not be sent: {error}")

    def _from_thread[T](self, action: Callable[[T], None]) -> Callable[[T], None]:
        def hand_over(value: T) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(action, value)

        return hand_over


def _describe(session: Session) -> LocalSession:
    context = session.context
    root = context.checkout.root
    in_native_terminal = context.options.chat and context.harness.capabilities.terminal
    return LocalSession(
        id=context.id,
        agent=context.plan.name,
        source=context.plan.source,
        harness=context.plan.harness,
        model=context.plan.model,
        workspace=str(root),
        is_home=Path.home().resolve().is_relative_to(root),
        chat=context.options.chat,
        scripted=context.scripted,
        takes_messages=not in_native_terminal,
    )
