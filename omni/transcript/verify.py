"""Checks a transcript's schema and chain, and that it only grew since an earlier version."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from omni.core.errors import OmniError
from omni.core.events import Event, RedactionEvent
from omni.transcript.lines import RESTORE, bare, decode, is_torn, link, numbered
from omni.transcript.reader import opening
from omni.transcript.scrub import STRUCTURE
from omni.transcript.secrets import MARK


@dataclass
class Checked:
    id: str = ""
    events: int = 0
    head: str = ""
    """The hash of the last line, which vouches for all before it."""
    torn: int = 0
    """The number of a last line that was cut short."""
    redactions: list[RedactionEvent] = field(default_factory=list)


def check(raw_lines: Iterable[bytes], name: str, into: list[Event] | None = None) -> Checked:
    """Raises at the first line that is invalid or out of the chain. The events are added to `into`."""
    found, seq, prev = Checked(), 0, ""
    for number, raw in enumerate(raw_lines, 1):
        if not (line := bare(raw)):
            continue
        if raw[-1] != 10 and is_torn(line):
            found.torn = number
            break
        event = decode(line, name, number)
        if not seq:
            found.id = opening(event, name).id
        elif event.type == "redaction":
            found.redactions.append(event)
        elif event.type == "session":
            raise OmniError("a second `session` event", fix=RESTORE, file=name, line=number)
        if event.seq != seq or event.prev != prev or not event.ts:
            raise OmniError(_break(event.seq, seq, event.ts), fix=RESTORE, file=name, line=number)
        if into is not None:
            into.append(event)
        seq, prev = seq + 1, link(line)
    if not seq:
        opening(None, name)
    found.events, found.head = seq, prev
    return found


def _break(seq: int, expected: int, ts: str) -> str:
    if seq != expected:
        return f"the chain is broken: event {seq} stands where {expected} should"
    return "the chain is broken: the line before this one was changed" if ts else "the event has no `ts`"


def check_growth(before: bytes, now: bytes, name: str, redactions: Iterable[RedactionEvent]) -> None:
    """Raises unless `now` is `before` with lines added, and with values removed as its new redactions declare."""
    if before.endswith(b"\n") and now.startswith(before):
        return
    old, new = (list(numbered(data.splitlines(keepends=True))) for data in (before, now))
    declared = [event for event in redactions if event.seq >= len(old)]
    redacted = {seq for event in declared for seq in event.seqs}
    if len(new) < len(old):
        raise OmniError(f"it had {len(old)} events and has {len(new)}", fix=RESTORE, file=name, line=len(new))
    for seq, ((_, was), (number, line)) in enumerate(zip(old, new, strict=False)):
        if was == line:
            continue
        a, b = (decode(text, name, number).but(prev="").model_dump() for text in (was, line))
        if a["type"] == "workspace" and b.get("redacted") and seq in redacted:
            a["redacted"] = True
        if not declared or not (_only_removes(a, b, top=True) if seq in redacted else a == b):
            fix = "Only `omni redact` may change a committed transcript."
            raise OmniError(f"event {seq} was rewritten", fix=fix, file=name, line=number)


def _only_removes(old: Any, new: Any, top: bool = False) -> bool:
    if isinstance(old, str) and isinstance(new, str):
        return old == new or _masks(old, new)
    if isinstance(old, dict) and isinstance(new, dict):
        fixed = top and any(old[key] != new.get(key) for key in STRUCTURE & old.keys())
        return not fixed and _only_removes(list(old.items()), list(new.items()))
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        return len(old) == len(new) and all(map(_only_removes, old, new))
    return bool(old == new)


def _masks(old: str, new: str) -> bool:
    """Whether `new` is `old` with pieces replaced by the mark."""
    first, *rest = new.split(MARK)
    if not rest or not old.startswith(first):
        return False
    at = len(first)
    for piece in rest[:-1]:
        if (at := old.find(piece, at + 1)) < 0:
            return False
        at += len(piece)
    return old[at + 1 :].endswith(rest[-1]) and at < len(old)
