"""Writes the patch for the commonest change, one run of lines in one text file, without starting git.

That start would be a third of the time that omni adds to an editing call.
"""

import re
from collections.abc import Iterable

from omni.workspace.entries import PathChange, PathEntry
from omni.workspace.snapshot_repo import SnapshotRepo

_MAX_BYTES = 256 << 10
_MAX_TITLE_BYTES = 80
_NEEDS_NO_QUOTES = re.compile(r"[\w./@+-]+", re.ASCII)
_STARTS_A_DEFINITION = re.compile(rb"[A-Za-z_$]")


def single_hunk_patch(repo: SnapshotRepo, path: str, change: PathChange[PathEntry], context: int) -> str | None:
    """In git's format. None for any other change."""
    old, new = change
    if not new or new.is_link or (old and old.mode != new.mode) or not _NEEDS_NO_QUOTES.fullmatch(path):
        return None
    before = _lines(repo, old)
    after = _lines(repo, new)
    if before is None or after is None:
        return None
    hunk = _hunk(before, after, context)
    if not hunk:
        return None

    heading = [f"diff --git a/{path} b/{path}"]
    if old:
        heading += [f"index {old.id}..{new.id} {new.mode:o}", f"--- a/{path}"]
    else:
        heading += [f"new file mode {new.mode:o}", f"index {repo.no_object}..{new.id}", "--- /dev/null"]
    heading.append(f"+++ b/{path}")
    body = b"\n".join(hunk).decode(errors="surrogateescape")
    return "\n".join([*heading, body, ""])


def _lines(repo: SnapshotRepo, entry: PathEntry | None) -> list[bytes] | None:
    """None unless it is a small text whose last line is ended."""
    if not entry:
        return []
    data = repo.read(entry.id)
    if not data or len(data) > _MAX_BYTES or b"\0" in data or not data.endswith(b"\n"):
        return None
    return data.split(b"\n")[:-1]


def _hunk(before: list[bytes], after: list[bytes], context: int) -> list[bytes]:
    """Empty if the changed parts have a line in common, which a shorter patch would keep."""
    start = _alike(before, after)
    alike_at_end = _alike(reversed(before[start:]), reversed(after[start:]))
    end = len(before) - alike_at_end
    removed = before[start:end]
    added = after[start : len(after) - alike_at_end]
    if not (removed or added) or not set(removed).isdisjoint(added):
        return []

    first = max(start - context, 0)
    above = before[first:start]
    below = before[end : end + context]
    kept = len(above) + len(below)
    position = b"@@ -%b +%b @@" % (_span(first, kept + len(removed)), _span(first, kept + len(added)))

    rows = [position + _title(before[:first])]
    for mark, lines in ((b" ", above), (b"-", removed), (b"+", added), (b" ", below)):
        rows += [mark + line for line in lines]
    return rows


def _alike(one: Iterable[bytes], other: Iterable[bytes]) -> int:
    """How many lines they start with that are the same."""
    count = 0
    for line, other_line in zip(one, other, strict=False):
        if line != other_line:
            break
        count += 1
    return count


def _span(skipped: int, length: int) -> bytes:
    if length == 0:
        return b"%d,0" % skipped
    if length == 1:
        return b"%d" % (skipped + 1)
    return b"%d,%d" % (skipped + 1, length)


def _title(lines_above: list[bytes]) -> bytes:
    """The definition that the hunk lies in, cut at a whole character."""
    for line in reversed(lines_above):
        if _STARTS_A_DEFINITION.match(line):
            return b" " + line[:_MAX_TITLE_BYTES].decode(errors="ignore").encode().rstrip()
    return b""
