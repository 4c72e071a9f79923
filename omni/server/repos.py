"""The commits that users send. Each user has a bare repository, which borrows from the server's mirrors."""

import hashlib
import re
import tempfile
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from omni.core.api import Submission
from omni.core.errors import OmniError
from omni.core.events import Event
from omni.git import AS_OMNI, Checkout, git
from omni.transcript.shadow import Shadow, chain


def bare(path: Path) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        git(path.parent, "init", "-q", "--bare", "--template=", path.name)
    return path


class Repo:
    """A session's refs are `start` (the files as submitted, on their commit), `files` (as last saved) and `heads/`."""

    def __init__(self, data: Path, user: str) -> None:
        self._mirrors = data / "mirrors.git"
        self.path = data / "repos" / f"{hashlib.sha256(user.encode()).hexdigest()[:32]}.git"
        if not (alternates := self.path / "objects/info/alternates").exists():
            bare(self.path)
            alternates.write_text("../../../mirrors.git/objects\n")

    def known(self) -> list[str]:
        newest = ("for-each-ref", "--count=100", "--sort=-committerdate")
        own = git(self.path, *newest, "--format=%(parent)", "refs/sessions/*/start")
        return sorted({*own.split(), *git(self._mirrors, *newest, "--format=%(objectname)").split()})

    def receive(self, bundle: str, session: str = "") -> None:
        for line in git(self.path, "bundle", "unbundle", bundle).splitlines():
            commit, _, name = line.partition(" refs/omni/")
            if session and (name == "files" or name.startswith("heads/")):
                git(self.path, "update-ref", f"refs/sessions/{session}/{name}", commit)

    def snapshot(self, submission: Submission) -> str:
        parent = ["-p", submission.commit] if submission.commit else []
        tree = submission.tree or f"{submission.commit}^{{tree}}"
        try:
            return git(self.path, "commit-tree", "--no-gpg-sign", "-m", "As submitted", *parent, tree, env=AS_OMNI)
        except OmniError:
            raise OmniError("the server does not have that commit", fix="Send a bundle to /v1/commits.") from None

    def begin(self, session: str, start: str) -> None:
        refs = "".join(f"update refs/sessions/{session}/{name} {start}\n" for name in ("start", "files"))
        git(self.path, "update-ref", "--stdin", stdin=refs.encode())

    def bundle(self, session: str, have: str, path: str) -> None:
        without = [f"^{have}"] if have else []
        git(self.path, "bundle", "create", "-q", path, f"--glob=refs/sessions/{session}/*", *without)

    def forget(self, session: str) -> None:
        refs = git(self.path, "for-each-ref", "--format=delete %(refname)", f"refs/sessions/{session}/")
        git(self.path, "update-ref", "--stdin", stdin=f"{refs}\n".lstrip().encode())
        git(self.path, "gc", "--auto", "--quiet", check=False)

    def changes(self, events: Sequence[Event]) -> dict[str, str]:
        """Each file's whole diff, from the transcript, and so without its secrets."""
        patches = chain(events)
        if len(patches) < 2:
            return {}
        with tempfile.TemporaryDirectory() as scratch:
            shadow = Shadow(Checkout(self.path, self.path, self.path), Path(scratch), Path(scratch))
            diff = ("diff-tree", "-r", shadow.rebuild(patches[:1]), shadow.rebuild(patches))
            paths = shadow.run(*diff, "-z", "--name-only").decode(errors="replace").split("\0")[:-1]
            sections = re.split(r"(?m)^(?=diff --git )", shadow.run(*diff, "-p").decode(errors="replace"))[1:]
        # A file that became a link has two sections with one heading.
        by_file = groupby(sections, lambda section: section.partition("\n")[0])
        return {path: "".join(parts) for path, (_, parts) in zip(paths, by_file, strict=True)}
