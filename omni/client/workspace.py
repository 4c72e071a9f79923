"""A checkout's files on their way to a runner and back, as git bundles."""

import os
import shlex
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from omni.client.http import Http
from omni.client.sdk import Client
from omni.core.api import SessionInfo, Submission
from omni.core.errors import OmniError
from omni.git import Checkout, git
from omni.transcript.shadow import NO_HOOKS
from omni.transcript.store import Store
from omni.transcript.workspace import Tracker

_WHO = ("-c", "user.name=omni", "-c", "user.email=omni")


class Snapshot(Tracker):
    """The files as they are, new ones too, less what git ignores and new key files. The repository is not written."""

    def __init__(self, checkout: Checkout, scratch: Path, tracked: str = "") -> None:
        super().__init__(checkout, scratch)
        self.start()
        self._passed_over.clear()
        if tracked:
            self._git.run("read-tree", "--reset", tracked)
        self.omitted = self._stage(*self._listing())
        self.tree, self.head = self._git.tree(), checkout.commit() or ""
        self.run, self.alternates = self._git.run, self._git.dir / "objects/info/alternates"

    def commit(self, tree: str, parent: str = "") -> str:
        return self.run(*_WHO, "commit-tree", "-m", "Files", *(["-p", parent] if parent else []), tree).decode().strip()

    def bundle(self, refs: dict[str, str], known: Iterable[str]) -> Path:
        """The files on HEAD as `refs/omni/files`, and more refs beside it."""
        refs = refs | {"files": self.commit(self.tree, self.head)}
        updates = "".join(f"update refs/omni/{name} {commit}\n" for name, commit in refs.items())
        self.run("update-ref", "--stdin", stdin=updates.encode())
        found = self.run("cat-file", "--batch-check", stdin="".join(f"{commit}\n" for commit in known).encode())
        without = [f"^{line.split()[0]}" for line in found.decode().splitlines() if " commit " in line]
        self.run("bundle", "create", "-q", str(path := self._git.dir / "bundle"), "--glob=refs/omni/*", *without)
        return path


def send(client: Client, checkout: Checkout, agent: str) -> tuple[Submission, list[str]]:
    """Sends what the server lacks. Returns a submission to fill in, and the paths that were too large to send."""
    with tempfile.TemporaryDirectory() as scratch:
        snapshot, pins = Snapshot(checkout, Path(scratch)), {}
        if (pinned := checkout.state / "pinned.git").is_dir():
            with snapshot.alternates.open("a") as alternates:
                print(pinned / "objects", file=alternates)
            listed = git(pinned, "for-each-ref", "--format=%(objectname) %(tree)", "refs/pinned")
            pins = dict(line.split() for line in listed.splitlines())
        carriers, known = {f"pins/{pin}": snapshot.commit(tree) for pin, tree in pins.items()}, client.known_commits()
        try:
            bundle = snapshot.bundle(carriers, known)
        except OmniError:
            if (checkout.common_dir / "shallow").exists():
                fix = "Run `git fetch --unshallow`, or list the repository in the server's runner.yaml."
                raise OmniError("this clone is shallow, and the server lacks its history", fix=fix) from None
            raise
        client.send_commits(bundle)
    branch = checkout.git("symbolic-ref", "--short", "-q", "HEAD", check=False)
    return Submission(
        agent=agent,
        commit=snapshot.head,
        tree=snapshot.tree,
        base=checkout.merge_base() or "",
        branch=branch or "detached",
        pins=pins,
        workspace=str(checkout.root),
        is_home=Path.home().resolve().is_relative_to(checkout.root),
    ), snapshot.omitted


def receive(http: Http, path: str, folder: Path, have: str = "") -> dict[str, str]:
    """Puts a session's commits in a repository, and returns its refs: `start`, `files` and `heads/NAME`."""
    with tempfile.NamedTemporaryFile(delete_on_close=False) as bundle, http.open("GET", path, have=have) as response:
        bundle.writelines(response.iter_bytes())
        bundle.close()
        listed = git(folder, "bundle", "unbundle", bundle.name)
    return {name.split("/", 3)[3]: commit for commit, name in map(str.split, listed.splitlines())}


def fetch_commits(client: Client, info: SessionInfo, checkout: Checkout) -> dict[str, str]:
    """They are kept under `refs/omni/<id>/`."""
    have = info.commit if info.commit and checkout.commit(info.commit) else ""
    refs = receive(client, f"/sessions/{info.id}/bundle", checkout.root, have)
    updates = "".join(f"update refs/omni/{info.id}/{name} {commit}\n" for name, commit in refs.items())
    checkout.git("update-ref", "--create-reflog", "--stdin", stdin=updates.encode(), env=NO_HOOKS)
    return refs


def store_transcripts(transcripts: dict[str, list[str]], checkout: Checkout) -> dict[str, Path]:
    """Appends what this checkout lacks of each, byte for byte."""
    paths = {}
    for id, lines in transcripts.items():
        recorder = Store(checkout).receive(id)
        try:
            for line in lines[recorder.seq :]:
                recorder.append_line(line.encode())
        finally:
            paths[id] = recorder.close()
    return paths


def bring_files_home(client: Client, info: SessionInfo, checkout: Checkout) -> list[str]:
    """Applies the changes that have not come home yet. A file that they clash with is left as it is, with a remark."""
    refs = fetch_commits(client, info, checkout)
    marker = f"refs/omni/{info.id}/applied/{refs['start'][:12]}"
    old, new = checkout.commit(marker) or refs["start"], refs["files"]
    if old == new:
        return []

    def apply(*paths: str) -> bool:
        diff = ("--literal-pathspecs", "diff-tree", "-r", "-p", "--binary", "--no-renames", old, new, "--", *paths)
        patch = os.fsencode(checkout.git(*diff) + "\n")
        for way in ((), ("--reverse", "--check")):
            with suppress(OmniError):
                checkout.git("apply", "--whitespace=nowarn", "--allow-empty", *way, stdin=patch)
                return True
        return False

    changed = [] if apply() else checkout.git("diff-tree", "-r", "-z", "--name-only", old, new).split("\0")[:-1]
    remarks = [
        f"warning: {path} changed here too, and is left as you have it. "
        f"The session's change: git diff {old[:12]} {new[:12]} -- {shlex.quote(path)}"
        for path in changed
        if not apply(path)
    ]
    checkout.git("update-ref", marker, new, env=NO_HOOKS)
    if (head := checkout.commit(f"{new}^")) not in (None, info.commit):
        remarks.append(f"The session's commits end at {head}. Their changes are in your files, uncommitted.")
    return remarks + [f"A branch of the session is at refs/omni/{info.id}/{n}." for n in refs if n.startswith("heads/")]
