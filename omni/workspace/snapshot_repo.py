"""A git directory of omni's own, for working with a repository's objects.

It borrows those objects and none of the repository's settings, so there is no hook, filter, diff driver or file-system
monitor for anything in the work tree to set off, and nothing is written to the user's objects or index.
"""

import hashlib
import os
import re
import secrets
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from omni.core.errors import OmniError
from omni.git import Checkout, c_quoted, program
from omni.sandbox.repository import GitSetting, read_settings
from omni.workspace.entries import PathEntry

PATIENCE_SECONDS = 600
_WORK_TREE_PATIENCE_SECONDS = 60
_READS_WORK_TREE = ("ls-files", "check-ignore", "check-attr")
_HARMLESS = re.compile(r"core\.(autocrlf|eol|filemode|symlinks|ignorecase|precomposeunicode|(excludes|attributes)file)")
_REMEMBERED_OBJECTS = 16
_UNCOMPRESSED_FROM = 1 << 20
"""Large files are mostly compressed already, and a tool call waits for them to be stored."""


class SnapshotRepo:
    """`scratch` must be out of the agent's reach. New objects go to `objects`, by default a folder in `scratch`."""

    def __init__(
        self,
        checkout: Checkout,
        scratch: Path,
        objects: Path | None = None,
        settings: Sequence[GitSetting] | None = None,
    ) -> None:
        if settings is None:
            settings = read_settings(checkout.git("config", "-z", "--list", "--show-scope", check=False))
        values = {each.key: each.value for each in settings}
        scratch.mkdir(parents=True, exist_ok=True)

        self.checkout = checkout
        self.all_settings = settings
        self.settings = values
        """The last value of each key."""
        self.dir = Path(tempfile.mkdtemp(prefix="snapshots-", dir=scratch)).absolute()
        self.objects = objects or self.dir / "objects"
        self.borrowed = [checkout.common_dir / "objects"]
        """Further object stores to read."""
        self.hash_name = values.get("extensions.objectformat", "sha1")
        self.no_object = "0" * len(self.hash(b""))
        harmless = [key for key in values if _HARMLESS.fullmatch(key)]
        self._options = [f"{key}={values[key]}" for key in harmless]
        self._lately_used: dict[str, bytes] = {}
        self._make_git_dir()

    @property
    def work_tree(self) -> Path:
        """An empty folder stands in for one that has been removed."""
        if self.checkout.root.is_dir():
            return self.checkout.root
        return self.dir / "refs"

    @property
    def is_partial(self) -> bool:
        """Whether the repository gets some of its objects only when it needs them."""
        return any(re.fullmatch(r"extensions\.partialclone|remote\..*\.promisor", key) for key in self.settings)

    def run(
        self,
        *args: str,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | None = None,
        index: str = "index",
        env: Mapping[str, str] | None = None,
        succeeds_with: Sequence[int] = (0,),
    ) -> bytes:
        """One git command. `index` names an index file of this directory."""
        reads_work_tree = args[0] in _READS_WORK_TREE
        environment = self._environment(index) | dict(env or {})
        try:
            done = subprocess.run(
                self._command(args),
                cwd=environment["GIT_WORK_TREE"],
                env=environment,
                input=stdin if isinstance(stdin, bytes) else None,
                stdin=None if isinstance(stdin, bytes) else stdin,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
                timeout=_WORK_TREE_PATIENCE_SECONDS if reads_work_tree else PATIENCE_SECONDS,
                start_new_session=True,  # Ctrl-C ends the turn, and must not cut its checkpoint short.
            )
        except subprocess.TimeoutExpired as error:
            fix = ""
            if reads_work_tree:
                fix = "Look for a named pipe called .gitignore or .gitattributes."
            raise OmniError(f"git {args[0]} did not finish in {error.timeout:g} s", fix=fix) from None
        if done.returncode not in succeeds_with:
            raise OmniError(f"git {args[0]} failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout or b""

    def text(self, *args: str, stdin: Iterable[str] = (), index: str = "index") -> str:
        """The output of a command that takes lines."""
        lines = os.fsencode("".join(f"{line}\n" for line in stdin))
        return os.fsdecode(self.run(*args, stdin=lines, index=index)).removesuffix("\n")

    def records(self, *args: str, stdin: Iterable[str] = (), index: str = "index") -> list[str]:
        """The output of a command that takes and gives records that end in NUL. It may find nothing."""
        output = self.run(*args, stdin=joined(stdin), index=index, succeeds_with=(0, 1))
        return os.fsdecode(output).split("\0")[:-1]

    def hash(self, data: bytes, kind: str = "blob") -> str:
        digest = hashlib.new(self.hash_name, f"{kind} {len(data)}\0".encode(), usedforsecurity=False)
        digest.update(data)
        return digest.hexdigest()

    def has_stored(self, id: str) -> bool:
        return os.path.exists(f"{self.objects}/{id[:2]}/{id[2:]}")

    def store(self, data: bytes, kind: str = "blob") -> str:
        """Writes a loose object. Git itself would have to open the file, and would follow a link put in its place."""
        id = self.hash(data, kind)
        if not self.has_stored(id):
            self._write_loose(id, data, kind)
        self._remember(id, data)
        return id

    def store_tree(self, files: Mapping[str, PathEntry]) -> str:
        """A tree with just these files, at a cost that does not depend on the size of the repository."""
        folders: dict[str, dict[str, PathEntry]] = {}
        rows = {}
        for path, entry in files.items():
            name, is_nested, rest = path.partition("/")
            if is_nested:
                folders.setdefault(name, {})[rest] = entry
            else:
                rows[os.fsencode(name)] = (entry.mode, entry.id)
        for name, inner in folders.items():
            rows[os.fsencode(f"{name}/")] = (0o40000, self.store_tree(inner))

        # Git sorts a folder's name as if it ended in a slash.
        parts = []
        for row_name, (mode, id) in sorted(rows.items()):
            parts.append(b"%o %b\0%b" % (mode, row_name.rstrip(b"/"), bytes.fromhex(id)))
        return self.store(b"".join(parts), "tree")

    def read(self, id: str) -> bytes | None:
        data = self._lately_used.get(id)
        if data is not None:
            return data
        data = next(self.read_each([id]))
        if data is not None:
            self._remember(id, data)
        return data

    def read_each(self, ids: Sequence[str]) -> Iterator[bytes | None]:
        """Each object's content, one at a time; None for one that is missing."""
        if all(map(self.has_stored, ids)):
            for id in ids:
                stored = zlib.decompress(self._loose_file(id).read_bytes())
                yield stored.partition(b"\0")[2]
            return

        with tempfile.TemporaryFile(dir=self.dir) as output:
            self.run("cat-file", "--batch", "--buffer", stdin="\n".join(ids).encode(), stdout=output)
            output.seek(0)
            for _ in ids:
                header = output.readline().split()
                if len(header) == 3:
                    size = int(header[2])
                    yield output.read(size)
                    output.read(1)  # The newline that ends each object.
                else:
                    yield None

    def sizes(self, ids: Iterable[str]) -> dict[str, int]:
        """Of those objects that are here."""
        asked = list(ids)
        if not asked:
            return {}
        listed = self.text("cat-file", "--buffer", "--batch-check=%(objectname) %(objectsize)", stdin=asked)
        return {id: int(size) for id, size in re.findall(r"(?m)^(\w+) (\d+)$", listed)}

    def sizes_of(self, entries: Iterable[PathEntry | None]) -> dict[str, int]:
        """Of the files whose content is here. The size of a stored one is read without starting git."""
        ids = {entry.id for entry in entries if entry and entry.id and entry.is_kept}
        found = {id: len(data) for id, data in self._lately_used.copy().items() if id in ids}
        stored = set(filter(self.has_stored, ids - found.keys()))
        found |= self.sizes(ids - found.keys() - stored)
        for id in stored:
            with self._loose_file(id).open("rb") as file:
                header = zlib.decompressobj().decompress(file.read(512), 32)
            found[id] = int(header.partition(b"\0")[0].split()[1])
        return found

    def entries_in(self, commit: str, paths: Iterable[str]) -> dict[str, PathEntry]:
        """What a commit or a tree holds at these paths and below them."""
        wanted = list(paths)
        if not commit or not wanted:
            return {}
        few = wanted if len(wanted) <= 200 else []  # Git compares each path of the tree with each that it is given.
        found = {}
        for row in self.records("--literal-pathspecs", "ls-tree", "-rz", commit, "--", *few):
            about, _, path = row.partition("\t")
            mode, _, id = about.split()
            found[path] = PathEntry(int(mode, 8), id)
        return found

    def merge_text(self, base: str, ours: str, theirs: str) -> bytes | None:
        """Both sides' changes to the object `base`; None where they clash, or the files are not text."""
        contents = self.read_each([ours, base, theirs])
        with tempfile.TemporaryDirectory(dir=self.dir) as folder:
            files = [f"{folder}/ours", f"{folder}/base", f"{folder}/theirs"]
            for name, data in zip(files, contents, strict=True):
                Path(name).write_bytes(data or b"")
            with suppress(OmniError):
                return self.run("merge-file", "--stdout", "--quiet", *files)
        return None

    def without_work_tree(self) -> dict[str, str]:
        """The environment for a command that the work tree's `.gitattributes` must not steer."""
        return {"GIT_WORK_TREE": str(self.dir / "refs")}

    def _write_loose(self, id: str, data: bytes, kind: str) -> None:
        level = 0 if len(data) >= _UNCOMPRESSED_FROM else 1
        folder = self.objects / id[:2]
        folder.mkdir(exist_ok=True)
        draft = folder / f"tmp_obj_{secrets.token_hex(6)}"
        try:
            draft.write_bytes(zlib.compress(f"{kind} {len(data)}\0".encode() + data, level))
            draft.rename(folder / id[2:])
        except OSError:
            draft.unlink(missing_ok=True)
            raise

    def _remember(self, id: str, data: bytes) -> None:
        """A checkpoint reads the same few versions several times."""
        if len(self._lately_used) >= _REMEMBERED_OBJECTS:
            self._lately_used.clear()
        if len(data) < _UNCOMPRESSED_FROM:
            self._lately_used[id] = data

    def _loose_file(self, id: str) -> Path:
        return self.objects / id[:2] / id[2:]

    def _make_git_dir(self) -> None:
        (self.objects / "pack").mkdir(parents=True, exist_ok=True)
        (self.dir / "refs").mkdir()
        (self.dir / "info").mkdir()
        (self.dir / "HEAD").write_text("ref: refs/heads/none\n")
        config = (
            f"[core]\nrepositoryformatversion = 1\nquotePath = false\n[extensions]\nobjectformat = {self.hash_name}\n"
        )
        (self.dir / "config").write_text(config)
        for name in ("info/exclude", "info/attributes"):
            with suppress(FileNotFoundError):
                shutil.copyfile(self.checkout.common_dir / name, self.dir / name)

    def _command(self, args: Sequence[str]) -> list[str]:
        options = [word for option in self._options for word in ("-c", option)]
        return [program(), *options, *args]

    def _environment(self, index: str) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        return inherited | {
            "GIT_DIR": str(self.dir),
            "GIT_WORK_TREE": str(self.work_tree),
            "GIT_INDEX_FILE": str(self.dir / index),
            "GIT_OBJECT_DIRECTORY": str(self.objects),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": os.pathsep.join(c_quoted(str(store)) for store in self.borrowed),
            "GIT_SHALLOW_FILE": str(self.checkout.common_dir / "shallow"),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }


def joined(records: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{record}\0" for record in records))
