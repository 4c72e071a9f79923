"""Closes the gate where a change may bear on a submodule whose files cannot be read, since it may hold agents."""

from collections.abc import Collection
from typing import NamedTuple

from omni.core.model import digest
from omni.plan.diff.effects import Change
from omni.plan.diff.sides import Side
from omni.plan.diff.submodules import Submodule
from omni.plan.resolver import layout
from omni.plan.resolver.code import SCRIPTS
from omni.spec.conversions import ATTRIBUTES_FILE

_FIX_ON_DISK = " Run `git submodule update --init --recursive`, and plan again."
_FIX_IN_GIT = " Run `git submodule update --init --recursive`, then `git submodule foreach --recursive git fetch`."


class Unseen(NamedTuple):
    """A submodule or a file that cannot be compared."""

    path: str
    change: Change
    digests: list[str | None]
    """Of all that it depends on, before and after. An approval holds for these alone."""


def unseen_submodules(base: Side, head: Side, changed: Collection[str]) -> list[Unseen]:
    """One that stays at its commit counts only if a file changed that an agent in it could take rules or code from."""
    found = []
    for path in sorted(base.submodules.keys() | head.submodules.keys()):
        old = base.submodules.get(path)
        new = head.submodules.get(path)
        has_moved = not (old and new and old.commit == new.commit)
        problem = _problem(old, new, has_moved)
        if not problem:
            continue

        at_stake = sorted(file for file in changed if _may_be_read(base, head, file))
        if has_moved:
            doubt = " This change moves it, and it may hold agents."
        elif at_stake:
            doubt = f" It may hold agents that take rules or code from {at_stake[0]}."
        else:
            continue

        fix = _FIX_IN_GIT
        if not head.tree and new and new.checked_out != new.commit:
            fix = _FIX_ON_DISK
        change = Change("~", "submodule", "cannot be compared", "unknown", problem, details=(doubt, fix))
        digests = [_digest(side, path, at_stake) for side in (base, head)]
        found.append(Unseen(path, change, digests))
    return found


def _problem(old: Submodule | None, new: Submodule | None, has_moved: bool) -> str:
    if new and new.problem:
        return new.problem
    if new and has_moved and new.checked_out not in ("", new.commit):
        return f"{new.checked_out[:12]} is checked out, and the change records {new.commit[:12]}"
    if old:
        return old.problem
    return ""


def _may_be_read(base: Side, head: Side, path: str) -> bool:
    """Whether an agent that omni cannot see could take rules or code from this path, or through it."""
    may_lead_anywhere = any(side.is_link(path) or path in side.submodules for side in (base, head))
    if not may_lead_anywhere and not path.lower().endswith((*layout.YAML, *SCRIPTS, ATTRIBUTES_FILE)):
        return False
    return path in head.submodules or not head.ignores(path)


def _digest(side: Side, path: str, files: Collection[str]) -> str | None:
    if path not in side.submodules:
        return None
    commits = {folder: each.commit for folder, each in side.submodules.items() if folder == path or folder in files}
    sources = side.project.sources
    plain_files = set(files).difference(side.submodules)
    contents = {file: [sources.real(file), sources.stamp(file)] for file in sorted(plain_files)}
    return digest([commits, contents])
