"""A session's entries, stored and then fanned out. Each reader has only a cursor, so a slow one holds nobody up."""

import asyncio
import json
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from weakref import WeakValueDictionary

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from omni.core.api import Entry, SessionInfo, Viewer
from omni.server.db import EntryRow, SessionRow

PAGE, PING_SECONDS = 200, 15
PAUSE_A_READER = 0.001
"""A crowd gets its entries in batches, so that sending them leaves the server time to take more."""


class Channel:
    """It lives for as long as somebody listens."""

    def __init__(self) -> None:
        self.recent: deque[tuple[int, bytes]] = deque(maxlen=PAGE)
        self.readers: Counter[str] = Counter()
        self.viewers: list[Viewer] = []
        """Terminals that the runner has not been told of."""
        self.changed = asyncio.Event()

    def wake(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    async def wait(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self.changed.wait()
        return False

    @contextmanager
    def present(self, name: str) -> Iterator[None]:
        self.readers[name] += 1
        if self.readers[name] == 1:
            self.wake()
        try:
            yield
        finally:
            self.readers -= Counter([name])
            if name not in self.readers:
                self.wake()


class Streams:
    """Like the database, it is used only from the event loop, with no `await` inside a transaction."""

    def __init__(self, db: Session) -> None:
        self._db = db
        self._channels: WeakValueDictionary[str, Channel] = WeakValueDictionary()
        self._unsent: list[EntryRow] = []
        self.revocations = self.stored = 0

    def channel(self, id: str) -> Channel:
        return self._channels.get(id) or self._channels.setdefault(id, Channel())

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            yield
            self._db.commit()
        except BaseException:
            self._db.rollback()
            raise
        finally:
            rows, self._unsent = self._unsent, []
        self.stored += len(rows)
        for row in rows:
            channel = self.channel(row.session)
            channel.recent.append((row.n, _frame(row.kind, row.data, row.n)))
            channel.wake()

    def append(self, session: SessionRow, entry: Entry) -> Entry:
        session.last += 1
        private = entry.instruction and entry.instruction.model_dump_json()
        entry = entry.but(n=session.last, instruction=None)
        row = EntryRow(session=session.id, n=entry.n, kind=entry.kind, data=_json(entry), instruction=private)
        self._db.add(row)
        self._unsent.append(row)
        return entry

    def entries(self, id: str, *kinds: str, after: int = 0) -> tuple[Entry, ...]:
        """With the instructions that are still to be done."""
        rows = self._db.scalars(self._after(id, after).where(EntryRow.kind.in_(kinds)))
        return tuple(Entry(**json.loads(row.data), instruction=json.loads(row.instruction or "null")) for row in rows)

    def transcripts(self, id: str) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for entry in self.entries(id, "line"):
            found.setdefault(entry.ref, []).append(entry.text)
        return found

    @contextmanager
    def revoking(self) -> Iterator[None]:
        """A transaction after which every listener checks its access again."""
        with self.transaction():
            yield
        self.revocations += 1
        for channel in list(self._channels.values()):
            channel.wake()

    async def follow(
        self, session: SessionRow, info: SessionInfo, name: str, after: int, forever: bool, allowed: Callable[[], bool]
    ) -> AsyncIterator[bytes]:
        channel, checked, present = self.channel(info.id), -1, tuple[str, ...]()
        with channel.present(name):
            yield _frame("snapshot", _json(Entry(kind="snapshot", info=info)))
            while checked == self.revocations or allowed():
                checked = self.revocations
                if present != (now := tuple(sorted(channel.readers))):
                    yield _frame("presence", _json(Entry(kind="presence", present=(present := now))))
                elif after < session.last:
                    frames = self._frames(channel, info.id, after)
                    after += len(frames)
                    yield b"".join(frames)
                    await asyncio.sleep(channel.readers.total() * PAUSE_A_READER)
                elif session.state == "stopped" and not forever:
                    yield b"data: [DONE]\n\n"
                    return
                elif not await channel.wait(PING_SECONDS):
                    checked = -1  # A token may have expired.
                    yield b": ping\n\n"

    def _frames(self, channel: Channel, id: str, after: int) -> list[bytes]:
        if channel.recent and (skip := after + 1 - channel.recent[0][0]) >= 0:
            return [frame for _, frame in islice(channel.recent, skip, None)]
        return [_frame(row.kind, row.data, row.n) for row in self._db.scalars(self._after(id, after).limit(PAGE))]

    def _after(self, id: str, n: int) -> Select[EntryRow]:
        return select(EntryRow).where(EntryRow.session == id, EntryRow.n > n).order_by(EntryRow.n)


def _json(entry: Entry) -> str:
    return entry.model_dump_json(exclude_defaults=True)


def _frame(kind: str, data: str, n: int = 0) -> bytes:
    return f"{f'id: {n}\n' if n else ''}event: {kind}\ndata: {data}\n\n".encode()
