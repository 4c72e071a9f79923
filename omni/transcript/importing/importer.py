"""Finds other tools' session files, and stores each as a transcript once."""

import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from omni.core.errors import OmniError
from omni.core.events import EndEvent, Event, ModelCallEvent, SessionEvent
from omni.core.llm import Usage
from omni.core.model import Json
from omni.core.tools import Dialect
from omni.transcript.costs import totals
from omni.transcript.ids import derived_id, timestamp
from omni.transcript.importing import claude, codex, omnigent
from omni.transcript.importing.draft import ImportedSession, Pricer, time_of
from omni.transcript.importing.shared_calls import SharedCalls
from omni.transcript.lines import bare
from omni.transcript.reader import opening, read
from omni.transcript.recorder import Recorder
from omni.transcript.secrets import Secrets
from omni.transcript.store import Store

_COST_UNITS = 10**10
"""Costs are compared as whole numbers of these to the dollar."""


class NoSession(OmniError):
    """A file that holds no conversation."""


@dataclass(frozen=True)
class Imported:
    """What became of one file."""

    file: str
    source: str
    session: str
    transcript: str
    status: Literal["imported", "extended", "unchanged"]
    events: int
    """How many were added."""
    skipped: dict[str, int]


class Importer:
    """Stores other tools' sessions as transcripts, with their secrets removed."""

    def __init__(
        self,
        store: Store,
        dialect: Callable[[str], Dialect],
        price: Pricer,
        secrets: Secrets,
        actor: str,
        agent: str = "",
    ) -> None:
        self.store = store
        self.dialect = dialect
        self.price = price
        self.secrets = secrets
        self.actor = actor
        self.agent = agent
        self._counted: dict[str, str] = {}
        self._shared_calls = SharedCalls(store)
        self._stored_ids = set(store.places.catalog(worktrees=False, running=False).ids())

    def add(self, file: Path) -> Imported:
        """Imports one file. A session that is here already gets only what its source has gained."""
        draft = self._convert(file)
        started = datetime.fromisoformat(draft.events[0].ts)
        header = self._header(derived_id(started, f"{draft.source}:{draft.source_id or file.stem}"), draft)
        events = self._shared_calls.mark(header, draft.events, draft.tokens_before)

        status: Literal["imported", "extended", "unchanged"]
        path = self.store.stored(header.id) if header.id in self._stored_ids else None
        self._stored_ids.add(header.id)
        if path is None:
            status = "imported"
            new = events
            path = _write(self.store.create(header, self.secrets), new, events)
        elif new := _gained(list(read(path)), events, file):
            status = "extended"
            path = _write(self.store.reopen(header.id, self.secrets), new, events)
        else:
            status = "unchanged"

        skipped = dict(draft.skipped.most_common())
        return Imported(str(file), draft.source, header.id, str(path), status, len(new), skipped)

    def _convert(self, file: Path) -> ImportedSession:
        skipped: Counter[str] = Counter()
        rows = _rows(file, skipped)
        readers = [reader for reader in (omnigent, codex, claude) if reader.recognises(rows)]
        if not readers:
            fix = "omni reads the .jsonl files of Claude Code, Codex and `omnigent session export`, in UTF-8."
            raise NoSession("it is not a session that omni can import", fix=fix, file=str(file))

        sub_agent_files = sorted(file.with_suffix("").glob("subagents/**/*.jsonl"))
        sub_agents = [_rows(path, skipped) for path in sub_agent_files]
        rows = list(heapq.merge(rows, *sub_agents, key=time_of))

        draft = ImportedSession(self.dialect, self.price, _start_time(file, rows), self._counted, skipped=skipped)
        readers[0].convert(rows, draft)
        if not draft.events:
            raise NoSession("the session has no messages", file=str(file))
        return draft

    def _header(self, session_id: str, draft: ImportedSession) -> SessionEvent:
        return SessionEvent(
            ts=draft.events[0].ts,
            id=session_id,
            agent=self.agent or draft.agent or draft.source,
            harness=draft.harness or "unknown",
            model=draft.model or "unknown",
            plan={},
            digest="",
            commit=draft.commit,
            actor=self.actor,
            root=draft.root,
            imported_from=draft.source,
            history="native" if draft.is_fork else "",
        )


def _write(recorder: Recorder, new: list[Event], all_events: list[Event]) -> Path:
    """Appends the new events and an `end` with the totals of all. After a failure, nothing is published."""
    usage, cost = totals(all_events)
    if not any(event.type == "model_call" for event in all_events):
        cost = None  # The source does not say what it cost.

    try:
        for event in new:
            recorder.append(event)
        recorder.append(EndEvent(ts=new[-1].ts, status="done", usage=usage, cost_usd=cost))
    except BaseException:
        recorder.close(publish=False)
        raise
    return recorder.close()


def _gained(stored: list[Event], events: list[Event], file: Path) -> list[Event]:
    """The events that the stored transcript lacks.

    Model calls go by what they add up to, since a source may report one late, or only a running total.
    """
    if any(event.type == "resume" for event in stored):
        return []  # It went on in omni, and the source's later events no longer follow.

    known = _conversation(stored)
    for old, new in zip(known, _conversation(events), strict=False):
        if old.type != new.type:
            fix = f"To import it anew, delete the transcript of session {opening(stored[0], str(file)).id}."
            raise OmniError("it no longer starts with the events that were imported", fix=fix, file=str(file))

    paid: dict[str, Counter[str]] = defaultdict(Counter)
    for event in stored:
        if event.type == "model_call":
            paid[event.model] += _amounts(event)

    gained: list[Event] = []
    to_pass_over = len(known)
    for event in events:
        if event.type == "model_call":
            gained += _unpaid_part(event, paid[event.model])
        elif to_pass_over:
            to_pass_over -= 1
        else:
            gained.append(event)
    return gained


def _conversation(events: list[Event]) -> list[Event]:
    return [event for event in events if event.type not in ("session", "model_call", "end", "redaction")]


def _unpaid_part(call: ModelCallEvent, paid: Counter[str]) -> Iterator[ModelCallEvent]:
    """What is left of a call, if anything, once what was stored for its model is set against it. It uses up `paid`."""
    amounts = _amounts(call)
    unpaid = amounts - paid
    paid -= amounts
    cost = unpaid.pop("cost", 0) / _COST_UNITS
    if not unpaid:
        return

    usage = Usage(**unpaid)
    if usage == call.usage:
        yield call
    else:
        yield call.but(usage=usage, cost_usd=None if call.cost_usd is None else cost)


def _amounts(call: ModelCallEvent) -> Counter[str]:
    return Counter(dict(call.usage) | {"cost": round((call.cost_usd or 0) * _COST_UNITS)})


def session_files(folder: Path) -> list[Path]:
    """Oldest first, so that a session comes before its forks. Claude Code's sub-agents are read with their session."""
    files = [path for path in folder.rglob("*.jsonl") if "subagents" not in path.relative_to(folder).parts]
    return sorted(filter(Path.is_file, files), key=_age)


def _age(file: Path) -> tuple[str, float, Path]:
    """Codex names a file for the time when its session began. A session may be written to after its fork."""
    began = file.name if file.name.startswith("rollout-") else ""
    return began, file.stat().st_mtime, file


def _start_time(file: Path, rows: list[Json]) -> str:
    for row in rows:
        if time := time_of(row):
            return time
    return timestamp(datetime.fromtimestamp(file.stat().st_mtime, UTC))


def _rows(file: Path, skipped: Counter[str]) -> list[Json]:
    rows = []
    with file.open("rb") as lines:
        for line in filter(None, map(bare, lines)):
            try:
                row = json.loads(line.decode())
            except (ValueError, RecursionError):
                row = None
            if isinstance(row, dict):
                rows.append(row)
            else:
                skipped["damaged line"] += 1
    return rows
