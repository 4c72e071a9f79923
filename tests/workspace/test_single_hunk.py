"""The patch that omni writes by itself is the one that git would write."""

import random

import pytest

from omni.git import Checkout
from omni.workspace.entries import PathChange, PathEntry
from omni.workspace.patches import CONTEXT_LINES, make_patches
from omni.workspace.single_hunk import single_hunk_patch
from omni.workspace.snapshot_repo import SnapshotRepo

KINDS = ("def f{}():", "    indented {}", "-- {}", "{} crlf\r", "long {} " + "é" * 60)


@pytest.mark.parametrize("context", [CONTEXT_LINES, 0])
def test_random_changes_give_the_patches_of_git(repo, tmp_path, context):
    store = SnapshotRepo(Checkout.require(repo.root), tmp_path / "scratch")
    chance = random.Random(0)

    def lines(first, most):
        return [chance.choice(KINDS).format(first + number) + "\n" for number in range(chance.randint(0, most))]

    def stored(text):
        return PathEntry(0o100644, store.store("".join(text).encode())) if text else None

    changes = {}
    for number in range(300):
        before = lines(0, 14)
        start = chance.randint(0, len(before))
        after = before[:start] + lines(100, 3) + before[start + chance.randint(0, 3) :]
        if after and after != before:
            changes[f"src/{number}.py"] = PathChange(stored(before), stored(after))

    own = {path: single_hunk_patch(store, path, change, context) for path, change in changes.items()}
    assert own == make_patches(store, changes, context)
