"""`--share URL` and `/share`: a session goes on running here, and others take part through a server."""

import asyncio
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from omni.cli.output.common import note
from omni.core.events import Event
from omni.core.frontend import Answer, Frontend, Question
from omni.core.images import Attachment
from omni.core.inquiry import Inquiry
from omni.core.plan import Plan
from omni.git import Checkout
from omni.session.options import Options, Result

if TYPE_CHECKING:
    from omni.client.shared_session import SharedSession
    from omni.session.session import Session


def check_server(url: str) -> None:
    """Refuses before a session starts, if its user is not signed in there. A server that is away is no reason to."""
    from omni.client.http import Http, Unreachable
    from omni.client.sdk import Client

    client = Client(url)
    try:
        Http(client.url, client.token, timeout=5).call("GET", "/me")
    except Unreachable:
        if not client.token:
            raise


async def run_once_shared(
    plan: Plan, checkout: Checkout, options: Options, prompt: str, attachments: Sequence[Attachment], url: str
) -> Result:
    """`omni run -p --share URL`."""
    from omni.session.start import SessionRun

    sharing = Sharing(options.frontend)
    run = SessionRun(plan, checkout, sharing.within(options))
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(stop, run.interrupt)

    async with run as session:
        if session:
            await sharing.start(session, url)
        if session and not run.context.turn.halted.is_set():
            with sharing.turn():
                await session.prompt(prompt, attachments=attachments)
            await sharing.run_waiting_instructions(session)
    await sharing.finish(run.result)
    return run.result


class Sharing(Frontend):
    """Stands in front of the terminal's frontend. Until `start`, it only passes everything on, and loads no client."""

    def __init__(self, terminal: Frontend) -> None:
        self.shared: SharedSession | None = None
        self._terminal = terminal
        self._is_shared = asyncio.Event()
        self._on_line: Callable[[str, bytes], None] | None = None

    def within(self, options: Options) -> Options:
        self._on_line = options.on_line
        return replace(options, frontend=self, on_line=self._line)

    async def start(self, session: "Session", url: str) -> None:
        """With no URL, it is the server last signed in to."""
        from omni.client.sdk import Client
        from omni.client.shared_session import SharedSession

        if not (self.shared and self.shared.uplink.is_open):
            if self.shared:
                self.shared.stop_waiting()
            self._is_shared.clear()
            self.shared = SharedSession(Client(url), session, self.notice)
            try:
                await self.shared.open()
            except BaseException:
                self.shared = None
                raise
            self._is_shared.set()
        self.notice(f"Shared at {self.shared.link} (its Sharing tab lets others in)")

    async def once_shared(self) -> "SharedSession":
        await self._is_shared.wait()
        assert self.shared
        return self.shared

    async def finish(self, result: Result) -> None:
        if self.shared:
            await self.shared.close(result)

    @contextmanager
    def turn(self, number: int = 0, by: str = "") -> Iterator[None]:
        """Goes round each turn. `number` is that of a colleague's instruction."""
        if self.shared:
            self.shared.begin_turn(number, by)
        try:
            yield
        finally:
            if self.shared:
                self.shared.end_turn(number)

    async def run_waiting_instructions(self, session: "Session") -> None:
        """After the one prompt of `-p`: the messages that colleagues sent meanwhile, for as long as all goes well."""
        shared = self.shared
        while shared and shared.has_instructions and session.context.turn.status == "done":
            order = await shared.next_instruction()
            if order and order.instruction and await shared.take(order):
                note(f"{order.by} > {order.instruction.text}")
                with self.turn(order.n, order.by):
                    await session.prompt(order.instruction.text, order.by, order.instruction.attachments)
            elif shared.is_cut_off:
                return

    def event(self, session: str, event: Event) -> None:
        self._terminal.event(session, event)
        if self.shared:
            self.shared.drafts.event(session, event)

    def delta(self, session: str, text: str) -> None:
        self._terminal.delta(session, text)
        if self.shared:
            self.shared.drafts.delta(session, text)

    def notice(self, text: str) -> None:
        self._terminal.notice(text)

    async def ask(self, question: Question) -> Answer:
        here = self._terminal.ask(question)
        if self.shared:
            return await self.shared.ask(question, here)
        return await here

    async def inquire(self, inquiry: Inquiry) -> str | None:
        here = self._terminal.inquire(inquiry)
        if self.shared:
            return await self.shared.inquire(inquiry, here)
        return await here

    def _line(self, session: str, line: bytes) -> None:
        if self._on_line:
            self._on_line(session, line)
        if self.shared:
            self.shared.uplink.send_line(session, line)
