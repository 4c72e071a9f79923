"""Makes the git patches that a transcript holds."""

import os
import re
from collections.abc import Collection
from difflib import SequenceMatcher
from itertools import groupby

from omni.workspace.entries import FileChanges
from omni.workspace.single_hunk import single_hunk_patch
from omni.workspace.snapshot_repo import SnapshotRepo

CONTEXT_LINES = 3
PRIVATE_LINE = b"[a line that is not committed]"
"""Stands in an excerpt for a line of the user's that the session removed."""
_SIMILAR = 0.6
_MAX_COMPARED = 2000


def sections(patch: str) -> list[str]:
    """One for each file. A file that became a link has two under one heading, which stay together."""
    parts = re.split(r"(?m)^(?=diff --git )", patch)[1:]
    return ["".join(group) for _, group in groupby(parts, key=_first_line)]


def _first_line(text: str) -> str:
    return text.partition("\n")[0]


def make_patches(repo: SnapshotRepo, changes: FileChanges, context: int = CONTEXT_LINES) -> dict[str, str]:
    """Each file's patch. Text that is not UTF-8 cannot be stored in JSON, so it gets a binary patch."""
    if len(changes) == 1:
        [(path, change)] = changes.items()
        quick = single_hunk_patch(repo, path, change, context)
        if quick and _is_utf8(quick):
            return {path: quick}

    patches = _diff(repo, changes, context)
    foreign = [path for path, patch in patches.items() if not _is_utf8(patch)]
    if foreign:
        attributes = repo.dir / "all-binary"
        attributes.write_text("* -diff\n")
        options = ("-c", f"core.attributesFile={attributes}", "-c", "core.quotePath=true")
        patches |= _diff(repo, {path: changes[path] for path in foreign}, context, options)
    return patches


def excerpt(patch: str, private_lines: Collection[bytes]) -> str:
    """A patch without context, less each private line that was removed and not just corrected. Empty if binary."""
    heading, *hunks = re.split(r"(?m)^(?=@@ )", patch)
    if not hunks:
        return ""
    return heading + "".join(_masked(hunk, private_lines) for hunk in hunks)


def _masked(hunk: str, private_lines: Collection[bytes]) -> str:
    position, *lines = hunk.removesuffix("\n").split("\n")
    added = [line[1:] for line in lines if line.startswith("+")]
    shown = [position[: position.index("@@", 2) + 2]]  # After it, git quotes a line from above.
    for number, line in enumerate(lines):
        replacement = added[number] if number < len(added) else ""
        is_private = line.startswith("-") and line[1:].encode().strip() in private_lines
        if is_private and not _is_correction(line[1:], replacement):
            line = f"-{PRIVATE_LINE.decode()}"
        shown.append(line)
    return "".join(f"{line}\n" for line in shown)


def _is_correction(old: str, new: str) -> bool:
    return len(old) + len(new) <= _MAX_COMPARED and SequenceMatcher(None, old, new).ratio() >= _SIMILAR


def _diff(
    repo: SnapshotRepo,
    changes: FileChanges,
    context: int,
    options: tuple[str, ...] = (),
) -> dict[str, str]:
    if not changes:
        return {}
    old = repo.store_tree({path: change.old for path, change in changes.items() if change.old})
    new = repo.store_tree({path: change.new for path, change in changes.items() if change.new})
    how = ("-r", "-z", "--raw", "--binary", "--full-index", f"-U{context}", "--no-renames", "--ignore-submodules")
    command = (*options, "diff-tree", *how, old, new)
    output = repo.run(*command, index="none", env=repo.without_work_tree())

    listing, _, text = output.partition(b"\0\0")
    paths = os.fsdecode(listing).split("\0")[1::2]
    return dict(zip(paths, sections(text.decode(errors="surrogateescape")), strict=True))


def _is_utf8(text: str) -> bool:
    return re.search("[\udc80-\udcff]", text) is None
