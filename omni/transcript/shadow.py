"""A git directory of omni's own over a work tree.

It borrows the repository's objects and none of its configuration, so there is no hook, filter, diff driver or
file-system monitor for anything in the work tree to set off, and nothing is written to the user's `.git`.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from pathlib import Path

from omni.core.errors import OmniError
from omni.core.events import Event, WorkspaceEvent
from omni.git import Checkout, program

_HARMLESS = (
    r"^(core\.(autocrlf|eol|filemode|symlinks|ignorecase|precomposeunicode|excludesfile)|extensions\.objectformat)$"
)
_ATTRIBUTES = "* !diff !filter"
_PATIENCE, _PATCHES_A_COMMAND = 60, 100
NO_HOOKS = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.hooksPath", "GIT_CONFIG_VALUE_0": os.devnull}
"""The environment for the few commands that must run in the user's own repository."""


class Shadow:
    def __init__(self, checkout: Checkout, work_tree: Path, scratch: Path) -> None:
        scratch.mkdir(parents=True, exist_ok=True)
        self.dir, self.work_tree = Path(tempfile.mkdtemp(prefix="snapshots-", dir=scratch)).absolute(), work_tree
        found = checkout.git("config", "-z", "--get-regexp", _HARMLESS, check=False)
        settings = dict(entry.partition("\n")[::2] for entry in found.split("\0") if entry)
        hashes = "sha256" if settings.pop("extensions.objectformat", "") == "sha256" else "sha1"
        self._options = [arg for key, value in settings.items() for arg in ("-c", f"{key}={value}" if value else key)]
        for name, text in {
            "HEAD": "ref: refs/heads/none",
            "refs/.keep": "",
            "config": f"[core]\nrepositoryformatversion = 1\nquotePath = false\n[extensions]\nobjectformat = {hashes}",
            "info/attributes": _ATTRIBUTES,
            "objects/info/alternates": str(checkout.common_dir / "objects"),
        }.items():
            (self.dir / name).parent.mkdir(parents=True, exist_ok=True)
            (self.dir / name).write_bytes(os.fsencode(text + "\n"))
        if (excludes := checkout.common_dir / "info/exclude").is_file():
            shutil.copyfile(excludes, self.dir / "info/exclude")
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        self._env |= {"GIT_DIR": str(self.dir), "GIT_WORK_TREE": str(work_tree)}
        self._env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def run(self, *args: str, stdin: bytes = b"", index: str = "index") -> bytes:
        command, env = [program(), *self._options, *args], self._env | {"GIT_INDEX_FILE": str(self.dir / index)}
        try:
            done = subprocess.run(
                command, cwd=self.work_tree, env=env, input=stdin, capture_output=True, timeout=_PATIENCE
            )
        except subprocess.TimeoutExpired:
            fix = "Look for a named pipe called .gitignore or .gitattributes."
            raise OmniError(f"git could not read the workspace in {_PATIENCE} s", fix=fix) from None
        if done.returncode:
            raise OmniError(f"git {args[0]} failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    @contextmanager
    def all_binary(self) -> Iterator[None]:
        (self.dir / "info/attributes").write_text(f"{_ATTRIBUTES} -diff")
        try:
            yield
        finally:
            (self.dir / "info/attributes").write_text(_ATTRIBUTES)

    def paths(self, *args: str) -> list[str]:
        return list(dict.fromkeys(os.fsdecode(self.run("ls-files", "-z", *args)).split("\0")[:-1]))

    def update(self, paths: Iterable[str], *options: str) -> None:
        if listed := b"".join(os.fsencode(path) + b"\0" for path in paths):
            self.run("update-index", *options, "-z", "--stdin", stdin=listed)

    def tree(self, index: str = "index") -> str:
        return self.run("write-tree", "--missing-ok", index=index).decode().strip()

    def rebuild(self, patches: Sequence[WorkspaceEvent], index: str = "rebuilt") -> str:
        """Fill an index with the files as a chain of patches leaves them, and return their tree."""
        self.run("read-tree", *(["--end-of-options", patches[0].base] if patches[0].base else ["--empty"]), index=index)
        for batch in batched((event for event in patches if event.patch), _PATCHES_A_COMMAND):
            self._apply(batch, patches[0], index)
        return self.tree(index)

    def _apply(self, batch: Sequence[WorkspaceEvent], first: WorkspaceEvent, index: str) -> None:
        """A file for each patch: read as one stream, they would leave a file that was changed and then deleted."""
        files = [self.dir / f"patch-{n}" for n in range(len(batch))]
        for file, event in zip(files, batch, strict=True):
            file.write_bytes(event.patch.encode())
        try:
            self.run("apply", "--cached", "--whitespace=nowarn", *map(str, files), index=index)
        except OmniError as error:
            if len(batch) > 1:  # Git applied none of them, and the first that fails is to be named.
                for event in batch:
                    self._apply([event], first, index)
                return
            cause = "a secret was removed from it" if event.redacted else error.message.splitlines()[0]
            fix = f"Fork from before it, with `--at {event.seq - 1}`."
            if event is first:
                fix = f"`omni show --full` prints the patches, to apply by hand on {event.base or 'an empty tree'}."
            raise OmniError(f"the patch of event {event.seq} does not apply: {cause}", fix=fix) from None


def chain(events: Iterable[Event]) -> list[WorkspaceEvent]:
    """The patches from the last one that names a base."""
    patches = [event for event in events if event.type == "workspace"]
    return patches[max((i for i, event in enumerate(patches) if event.base is not None), default=0) :]
