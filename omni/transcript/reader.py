"""Reads transcripts. A damaged line is named, and a torn last line is passed over."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import BinaryIO, cast

from omni.core.errors import OmniError
from omni.core.events import FORMAT, Event, SessionEvent
from omni.transcript.lines import bare, decode, is_torn, newer_format, numbered


def read(path: Path) -> Iterator[Event]:
    with path.open("rb") as file:
        yield from parse(file, str(path), ended=True)


def parse(lines: Iterable[bytes], name: str, ended: bool = False) -> Iterator[Event]:
    """The lines may come without their endings. Where they are known to be `ended`, none is read ahead."""
    events = (decode(line, name, number) for number, line in numbered(lines if ended else _ended(lines)))
    yield opening(next(events, None), name)
    yield from events


def header(path: Path) -> SessionEvent:
    return cast(SessionEvent, next(read(path)))


def tail(path: Path) -> Event:
    """The last thing that the session did, read from the file's end. A later redaction does not count."""
    with path.open("rb") as file:
        for index, raw in enumerate(_backwards(file)):
            line = bare(raw)
            if line and (index or not is_torn(line)):
                try:
                    event = decode(line, str(path))
                except OmniError:
                    break
                if event.type != "redaction":
                    return event
    return list(read(path))[-1]  # Names the damaged line.


def opening(event: Event | None, name: str) -> SessionEvent:
    """Checks what a transcript starts with."""
    if event is None:
        raise OmniError("it holds no whole event, so it is not a transcript", file=name, line=1)
    if event.type != "session":
        raise OmniError("a transcript starts with a `session` event", file=name, line=1)
    if event.format != FORMAT:
        raise newer_format(event.format, name)
    return event


def _ended(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Only the last line can be torn."""
    for line, following in pairwise(chain(lines, [None])):
        yield cast(bytes, line) + (b"" if following is None else b"\n")


def _backwards(file: BinaryIO) -> Iterator[bytes]:
    """What follows the last newline comes first, even if it is empty."""
    position, rest, size = file.seek(0, os.SEEK_END), b"", 2048
    while position:
        size = min(size * 2, position)
        position = file.seek(position - size)
        rest, *lines = (file.read(size) + rest).split(b"\n")
        yield from reversed(lines)
    yield rest
