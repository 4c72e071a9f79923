"""Moves pins to where their tag or branch now is, changing nothing in a file but the commit."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from posixpath import join
from typing import Any

from omni.core.errors import Invalid, OmniError
from omni.git import Checkout, git
from omni.plan.fetch import GIT_PROTOCOLS, fetch_commit
from omni.plan.resolver import layout, pins
from omni.spec import yaml
from omni.spec.place import Place
from omni.spec.tree import Tree, WorkTree, decode, write_like

_MAX_DEPTH = 16
_NAMESPACES = {"tag": "refs/tags", "branch": "refs/heads"}


@dataclass(frozen=True)
class PinMove:
    """A pin that names a tag or a branch. `old` is empty where it had no commit yet."""

    file: str
    line: int
    git: str
    ref: str
    old: str
    new: str


def update_pins(checkout: Checkout) -> list[PinMove]:
    """Fetches the new commits and writes them into the files. If any pin cannot be moved, no file changes."""
    tree = WorkTree(checkout.root)
    commits: dict[tuple[str, str], str] = {}
    moves: list[PinMove] = []
    edited: dict[str, str] = {}

    for file in _files_with_sets(tree):
        text = decode(tree.read(file) or b"", file)
        # A pin's place moves when one above it gains a line, so each is looked up in the text as it then is.
        for index in range(len(list(_following_pins(yaml.load(text, file))))):
            pin = list(_following_pins(yaml.load(text, file)))[index]
            move = _move_of(checkout, pin, commits)
            moves.append(move)
            if move.new != move.old:
                text = _with_commit(text, pin, index, move)
                edited[file] = text

    for file, text in edited.items():
        write_like(tree.read(file) or b"", checkout.root / file, text)
    return moves


def _files_with_sets(tree: Tree) -> list[str]:
    paths = [*layout.CONFIG_FILES, *_yaml_under(tree, "agents")]
    return [path for path in paths if b"policy_sets" in (tree.read(path) or b"")]


def _yaml_under(tree: Tree, folder: str) -> Iterator[str]:
    for name in tree.list(folder):
        path = join(folder, name)
        if name.startswith(".") or name == "node_modules":
            continue
        if name.endswith(layout.YAML):
            yield path
        elif tree.kind(path) == "folder" and path.count("/") < _MAX_DEPTH:
            yield from _yaml_under(tree, path)


def _following_pins(agent: Place) -> Iterator[Place]:
    """The pins with a tag or a branch, those of the sub-agents that are written in the file too."""
    sets = agent / "policy_sets"
    if isinstance(sets.value, list):
        for index in range(len(sets.value)):
            pin = sets / index
            if pin.has("git") and (pin.has("tag") or pin.has("branch")):
                yield pin

    tools = agent / "tools"
    if isinstance(tools.value, dict):
        for name in tools.value:
            yield from _following_pins(tools / name)


def _move_of(checkout: Checkout, pin: Place, commits: dict[tuple[str, str], str]) -> PinMove:
    """`commits` remembers where each ref was, so that all pins to it move to the same commit."""
    key = _following_key(pin)
    url = str(pin.value["git"])
    name = str(pin.value[key])
    ref = f"{_NAMESPACES[key]}/{name}"
    if (url, ref) not in commits:
        commits[url, ref] = _commit_at(checkout, url, ref, pin)
    commit = commits[url, ref]

    tree = pins.pinned(checkout, commit)
    if tree is None:
        fetch_commit(checkout, url, commit)
        tree = pins.pinned(checkout, commit)
    path = str(pin.value.get("path", "")).removeprefix("./")
    if tree is None or tree.kind(path) != "file":
        raise OmniError(f"{key} {name} of {url} has no file `{path}`", file=pin.file, line=pin.line)
    old_commit = str(pin.value.get("commit") or "")
    return PinMove(pin.file, pin.line, url, name, old_commit, commit)


def _following_key(pin: Place) -> str:
    if pin.has("tag") and pin.has("branch"):
        raise OmniError("a pin follows a `tag` or a `branch`, not both", file=pin.file, line=pin.line)
    key = "tag" if pin.has("tag") else "branch"
    if isinstance(pin.value[key], float):  # 1.10 would be taken for 1.1.
        raise OmniError(f"this `{key}` is read as a number", fix="Put it in quotes.", file=pin.file, line=pin.line)
    return key


def _commit_at(checkout: Checkout, url: str, ref: str, pin: Place) -> str:
    peeled = f"{ref}^{{}}"  # The commit that an annotated tag points to.
    try:
        listing = git(checkout.root, "ls-remote", "--", url, ref, peeled, env=GIT_PROTOCOLS)
    except OmniError as error:
        reason = error.message.removeprefix("git ls-remote failed: ").partition("\n")[0]
        fix = "Check the address and your access to it."
        raise OmniError(f"cannot read this pin's repository: {reason}", fix=fix, file=pin.file, line=pin.line) from None

    found = {name: id for id, name in map(str.split, listing.splitlines())}
    commit = found.get(peeled) or found.get(ref)
    if not commit:
        raise OmniError(f"{url} has no {ref}", fix="Check the name, and push it.", file=pin.file, line=pin.line)
    return commit


def _with_commit(text: str, pin: Place, index: int, move: PinMove) -> str:
    """The first way of writing the change that reads back as this change and no other."""
    expected = Place(pin.file, _plain(yaml.load(text).value))
    list(_following_pins(expected))[index].value["commit"] = move.new

    for draft in _drafts(text, pin, move):
        try:
            if yaml.load(draft).value == expected.value:
                return draft
        except Invalid:
            continue
    fix = f"Write `commit: {move.new}` there yourself."
    raise OmniError("this pin cannot be moved without changing something else", fix=fix, file=pin.file, line=pin.line)


def _drafts(text: str, pin: Place, move: PinMove) -> Iterator[str]:
    lines = text.split("\n")
    key = pin / "commit"
    if not pin.has("commit"):
        key = pin / _following_key(pin)
    offset = sum(len(line) + 1 for line in lines[: key.line - 1]) + key.column - 1
    before = text[:offset]
    after = text[offset:]

    for commit in (move.new, f'"{move.new}"'):  # One of digits alone needs its quotes.
        if move.old:
            yield before + after.replace(move.old, commit, 1)
        else:
            yield f"{before}commit: {commit}, {after}"
            yield f"{before}commit: {commit}\n{' ' * (key.column - 1)}{after}"


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value))
