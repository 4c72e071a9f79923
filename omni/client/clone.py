"""A runner's copy of the workspace: as it was last saved, and then as the transcript says it became."""

import os
from collections.abc import Sequence

from omni.client.link import Link
from omni.client.workspace import Snapshot, receive, store_transcripts
from omni.core.api import Job
from omni.core.events import Event, WorkspaceEvent
from omni.git import Checkout, git
from omni.transcript.reader import read
from omni.transcript.shadow import Shadow, chain
from omni.transcript.workspace import restore


class Clone:
    def __init__(self, link: Link, job: Job) -> None:
        self._link, root, submission = link, link.scratch / "workspace", job.submission
        git(link.scratch, "init", "-q", "--template=", f"--initial-branch={submission.branch}", root.name)
        self.checkout = Checkout(root, root / ".git", root / ".git")
        refs = link.patiently(receive, link, "/runner/files", root)
        self._saved = refs["files"]
        head = self.checkout.commit(f"{self._saved}^")
        wanted = {f"refs/{name}": commit for name, commit in refs.items() if name.startswith("heads/")}
        wanted |= {f"refs/heads/{submission.branch}": head or "", "refs/remotes/origin/main": submission.base}
        updates = "".join(f"update {name} {commit}\n" for name, commit in wanted.items() if commit)
        git(root, "update-ref", "--stdin", stdin=updates.encode())
        git(root, "read-tree", "-u", "--reset", self._saved)
        git(root, "read-tree", *(["--reset", head] if head else ["--empty"]))
        with (root / ".git/config").open("a") as config:
            config.write(f"[user]\nname = {job.owner}\nemail = {job.owner}\n")
        self.transcripts: dict[str, list[str]] = link.patiently(link.call, "GET", "/runner/transcripts")
        self.events: list[Event] = []
        if self.transcripts:
            self._catch_up(job)

    def save(self) -> list[str]:
        """Unlike the transcript's patches, this is exact: nothing is redacted, and the agent's commits are in it."""
        snapshot = Snapshot(self.checkout, self._link.scratch, self._saved)
        listed = self.checkout.git("for-each-ref", "--format=%(refname:lstrip=1) %(objectname)", "refs/heads/omni/")
        bundle = snapshot.bundle(dict(map(str.split, listed.splitlines())), [self._saved])
        self._link.patiently(self._link.call, "PUT", "/runner/files", [bundle.read_bytes()])
        return snapshot.omitted

    def _catch_up(self, job: Job) -> None:
        paths = store_transcripts(self.transcripts, self.checkout)
        self.events = list(read(paths.pop(job.id)))
        self._replay(chain(self.events), job.saved_at)
        for id, path in paths.items():
            events, worktree = list(read(path)), self.checkout.worktree_for(id)
            if events[0].type == "session" and events[0].root.endswith(f".worktrees/{id}"):
                restore(self.checkout, events, worktree)

    def _replay(self, patches: Sequence[WorkspaceEvent], since: int) -> None:
        if touched := {path for event in patches if event.seq >= since and not event.initial for path in event.files}:
            shadow = Shadow(self.checkout, self.checkout.root, self._link.scratch)
            shadow.run("read-tree", "--reset", self._saved)
            listed = shadow.run("ls-tree", "-rz", shadow.rebuild(patches)).split(b"\0")
            kept = [row for row in listed if os.fsdecode(row.partition(b"\t")[2]) in touched]
            shadow.update(touched, "--force-remove")
            shadow.run("update-index", "-z", "--index-info", stdin=b"".join(row + b"\0" for row in kept))
            tree = shadow.tree()
            shadow.run("read-tree", "--reset", self._saved)
            shadow.run("read-tree", "-u", "--reset", tree)
