"""Sessions as `omni log` lists them, from the two ends of each file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from omni.core.events import SessionEvent
from omni.transcript.reader import opening, read, tail

_FIRST_PROMPT_WITHIN = 6


@dataclass(frozen=True)
class Row:
    header: SessionEvent
    transcript: Path
    updated: str
    status: str
    events: int
    cost_usd: float | None
    task: str


def row(path: Path, running: bool) -> Row:
    events, last = read(path), tail(path)
    header = opening(next(events), str(path))
    task = next((event.text for event in islice(events, _FIRST_PROMPT_WITHIN) if event.type == "message"), "")
    status, cost = (last.status, last.cost_usd) if last.type == "end" else ("interrupted", None)
    return Row(header, path, last.ts, "running" if running else status, last.seq + 1, cost, task[:500])


def tree(rows: Sequence[Row]) -> Iterator[tuple[str, Row]]:
    """Each row under its parent, with the lines to draw before it."""
    ids, below = {row.header.id for row in rows}, defaultdict(list)
    for row in rows:
        parent = row.header.parent
        below[parent.session if parent and parent.session in ids else ""].append(row)
    # Rows come last as roots too, or those whose parents form a loop would be lost.
    stack, drawn = [("", "", row) for row in reversed([*below[""], *rows])], set()
    while stack:
        branch, indent, row = stack.pop()
        if id(row) not in drawn:
            drawn.add(id(row))
            yield branch, row
            for later, child in enumerate(below[row.header.id]):
                stack.append((indent + ("├ " if later else "└ "), indent + ("│ " if later else "  "), child))
