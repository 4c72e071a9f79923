"""Closes the gate where a change to `.gitattributes` lets `omni run` read something that no commit shows.

No agent is built from a file that git converts, so a plan passes over one. That is sound only while every checkout
still takes the file to be converted.
"""

import posixpath
from collections.abc import Collection, Iterator, Sequence

from omni.core.model import digest
from omni.plan.diff.effects import Change
from omni.plan.diff.sides import Side
from omni.plan.diff.unseen import Unseen
from omni.plan.resolver import layout
from omni.plan.resolver.code import SCRIPTS
from omni.spec.conversions import ATTRIBUTES_FILE

_READ_BY_AGENTS = (*layout.YAML, *SCRIPTS, ".md", ".json")
_CONVERTED_ATTRIBUTES = (
    " A checkout would have other attributes than the commit, and could run files that were not compared.",
    f" Add the line `{ATTRIBUTES_FILE} -filter -ident -working-tree-encoding` to it.",
)
_LEFT_CONVERTED = (
    " Existing checkouts keep the converted file, which agents could then be built from.",
    " Run `git add --renormalize` on it, and commit that too.",
)


def unseen_through_attributes(base: Side, head: Side, changed: Collection[str]) -> list[Unseen]:
    """Attributes that git itself converts, and files that it stops converting while their content stays."""
    if not any(path.endswith(ATTRIBUTES_FILE) or path.rstrip("/") in head.submodules for path in changed):
        return []
    before = _attribute_files(base)
    after = _attribute_files(head)
    if before == after:
        return []

    def unseen(path: str, note: str, details: tuple[str, ...]) -> Unseen:
        change = Change("~", "file", "cannot be compared", "unknown", note, details=details)
        return Unseen(path, change, [digest(before), digest([after, head.project.tree.fingerprint(path)])])

    found = []
    for path in after:
        if head.project.sources.is_converted(path):
            found.append(unseen(path, "git converts it on checkout", _CONVERTED_ATTRIBUTES))
    for path in _left_converted(base, head):
        found.append(unseen(path, "git no longer converts it", _LEFT_CONVERTED))
    return found


def _left_converted(base: Side, head: Side) -> Iterator[str]:
    paths = [entry.path for entry in base.git_tree.paths().ending_in(_READ_BY_AGENTS)]
    for path in (*paths, *_in_submodules(base, _READ_BY_AGENTS)):
        if not base.project.tree.conversion(path) or head.project.tree.conversion(path):
            continue
        content = base.project.tree.fingerprint(path)
        if content and content == head.project.tree.fingerprint(path) and base.project.sources.is_converted(path):
            yield path


def _attribute_files(side: Side) -> dict[str, str]:
    """Each with its fingerprint."""
    tree = side.project.tree
    paths = [ATTRIBUTES_FILE, *tree.named((ATTRIBUTES_FILE,)), *_in_submodules(side, (ATTRIBUTES_FILE,))]
    named_so = [path for path in paths if posixpath.basename(path) == ATTRIBUTES_FILE]
    return {path: tree.fingerprint(path) for path in sorted(named_so) if tree.kind(path) == "file"}


def _in_submodules(side: Side, suffixes: Sequence[str]) -> Iterator[str]:
    for folder, submodule in side.submodules.items():
        if submodule.files:
            yield from (f"{folder}/{entry.path}" for entry in submodule.files.paths().ending_in(suffixes))
