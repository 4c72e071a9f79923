"""A repository's files, on disk or at a commit. A tree is a snapshot: make a new one to see later changes."""

import codecs
import hashlib
import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from omni.core.errors import OmniError
from omni.git import git
from omni.git_trees import EntryKind, GitFiles, GitTree, LeftOut, TooLarge
from omni.spec.conversions import (
    ATTRIBUTES_FILE,
    IDENT,
    LFS,
    LOCAL_ATTRIBUTES,
    conversions,
    local_attributes,
    may_convert,
)
from omni.spec.tracking import GitStanding, Tracking, paths_named

MAX_BYTES = 1_000_000
MAX_LINKS = 16
CONVERTED = "converted-file"
FETCHED_TOGETHER = ("agents", "policies")
"""A partial clone that lacks one file of a plan is likely to lack more of these."""


class UnreadableFile(OmniError):
    """A file that omni refuses or fails to read. `code` is its diagnostic's."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        fix: str = "",
        file: str = "",
        line: int = 0,
    ) -> None:
        super().__init__(message, fix=fix, file=file, line=line)
        self.code = code


def decode(data: bytes, file: str) -> str:
    """A user's file as text with `\\n` line ends."""
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnreadableFile(
            "encoding", "this file is not UTF-8", fix="Save it as UTF-8.", file=file, line=line
        ) from None


def like_original(original: bytes, text: str) -> bytes:
    """With the byte order mark and the line ends that the file had."""
    if b"\r\n" in original:
        text = text.replace("\n", "\r\n")
    encoding = "utf-8-sig" if original.startswith(codecs.BOM_UTF8) else "utf-8"
    return text.encode(encoding)


def write_like(original: bytes, path: Path, text: str) -> None:
    """Writes a user's file in the form that it had."""
    path.write_bytes(like_original(original, text))


class _Place(NamedTuple):
    """Where a path leads once its links are followed, and what is there."""

    path: str
    kind: EntryKind | None


class Tree(ABC):
    """Paths are relative to the root, with `/`. Links are followed for as long as they stay inside."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._folders: dict[str, dict[str, EntryKind]] = {}
        self._attribute_files: dict[str, dict[str, bytes]] = {}
        self._conversions: dict[str, dict[str, str]] = {}
        self._places = {"": _Place("", "folder")}

    @abstractmethod
    def _scan(self, folder: str) -> dict[str, EntryKind]:
        """The names in a folder that exists, with what each is."""

    @abstractmethod
    def _bytes(self, path: str) -> bytes:
        """The content of a file that exists. Raises `TooLarge` past the limit."""

    @abstractmethod
    def _target(self, link: str) -> str:
        """What a link points to, as it is written."""

    @abstractmethod
    def _standing(self, path: str) -> GitStanding:
        """Whether git tracks or ignores a file."""

    @abstractmethod
    def _is_repository(self, folder: str) -> bool:
        """Whether a folder below the root is a repository of its own, such as a submodule."""

    @abstractmethod
    def named(self, names: tuple[str, ...]) -> Sequence[str]:
        """The tracked files that have one of these names, in any folder below the root."""

    def standing(self, path: str) -> GitStanding:
        """What git makes of a file, given by its real path. Any filter but that of LFS is taken to encrypt."""
        conversion = self.conversion(path)
        if conversion.startswith("filter=") and conversion != LFS:
            return "encrypted"
        return self._standing(path)

    def repository_of(self, path: str) -> str:
        """The innermost folder above a real path that is a repository of its own; empty if there is none."""
        folder = path.rpartition("/")[0]
        if not folder or self._is_repository(folder):
            return folder
        return self.repository_of(folder)

    def conversion(self, path: str) -> str:
        """The attribute by which git converts the file at a real path when it checks it out; empty if there is none."""
        folder, _, name = path.rpartition("/")
        if self._find(folder).kind != "folder":
            return ""
        attribute_files = self._attributes_for(folder)
        if not may_convert(attribute_files.values(), name):
            return ""

        inner_folder = folder.removeprefix(self.repository_of(path)).removeprefix("/")
        if folder not in self._conversions:
            paths = [posixpath.join(inner_folder, each) for each in self._entries(folder)]
            self._conversions[folder] = conversions(attribute_files, paths)
        return self._conversions[folder].get(posixpath.join(inner_folder, name), "")

    def kind(self, path: str) -> EntryKind | None:
        return self._find(path).kind

    def is_link(self, path: str) -> bool:
        """Whether a path itself is a link. False also where a link lies on the way to it."""
        folder = ""
        *steps, name = path.split("/")
        for step in steps:
            if self._entries(folder).get(step) != "folder":
                return False
            folder = posixpath.join(folder, step)
        return self._entries(folder).get(name) == "link"

    def real(self, path: str) -> str:
        """Where a path leads once its links are followed."""
        return self._find(path).path

    def read(self, path: str) -> bytes | None:
        """None when there is no such file."""
        place = self._find(path)
        if place.kind != "file":
            return None
        if _is_private(place.path):
            raise UnreadableFile(
                "private-file", f"`{place.path}` may hold secrets, so no agent is built from it", file=path
            )

        try:
            return self._unconverted_bytes(place.path, path)
        except OSError as error:
            raise UnreadableFile("unreadable", f"cannot read this file: {error.strerror}", file=path) from None
        except TooLarge:
            raise UnreadableFile("limit", f"this file is over the limit of {MAX_BYTES:,} bytes", file=path) from None

    def fingerprint(self, path: str) -> str:
        """Tells whether a file has changed, converted or not. Empty for one that is missing or empty."""
        place = self._find(path)
        if place.kind != "file":
            return ""
        try:
            content = self._bytes(place.path)
        except (OSError, TooLarge):
            return "unreadable"
        return hashlib.sha256(content).hexdigest() if content else ""

    def list(self, folder: str = "") -> list[str]:
        """The names in a folder, sorted; none when there is no such folder."""
        place = self._find(folder)
        if place.kind == "folder":
            return sorted(self._entries(place.path))
        return []

    def _unconverted_bytes(self, real_path: str, path: str) -> bytes:
        conversion = self.conversion(real_path)
        if not conversion:
            return self._bytes(real_path)
        if conversion == IDENT and b"$Id" not in self._bytes(real_path):
            return self._bytes(real_path)

        message = f"git converts this file with `{conversion}`, so `omni plan` cannot see what it holds"
        fix = f"Take it out of that rule in {ATTRIBUTES_FILE}, and run `git add --renormalize` on it."
        raise UnreadableFile(CONVERTED, message, fix=fix, file=path)

    def _attributes_for(self, folder: str) -> dict[str, bytes]:
        """The files of attributes that bear on a folder, by their paths in the repository that it belongs to."""
        if folder in self._attribute_files:
            return self._attribute_files[folder]

        repository = self.repository_of(f"{folder}/")
        if folder == repository:
            files = {LOCAL_ATTRIBUTES: local_attributes(self.root / folder)}
        else:
            files = dict(self._attributes_for(posixpath.dirname(folder)))

        path = posixpath.join(folder, ATTRIBUTES_FILE)
        if self._entries(folder).get(ATTRIBUTES_FILE) == "file":
            try:
                files[path.removeprefix(repository).removeprefix("/")] = self._bytes(path)
            except (OSError, TooLarge):
                message = f"cannot read this file, or it is over the limit of {MAX_BYTES:,} bytes"
                raise UnreadableFile("unreadable", message, file=path) from None
        self._attribute_files[folder] = files
        return files

    def _entries(self, folder: str) -> dict[str, EntryKind]:
        if folder not in self._folders:
            self._folders[folder] = self._scan(folder)
        return self._folders[folder]

    def _find(self, path: str, hops: int = 0) -> _Place:
        if path in self._places:
            return self._places[path]

        above, _, name = path.rpartition("/")
        folder = self._find(above, hops)
        real_path = f"{folder.path}/{name}" if folder.path else name
        kind = None
        if folder.kind == "folder":
            kind = self._entries(folder.path).get(name)
        if kind == "link":
            self._places[path] = self._follow(real_path, hops)
        else:
            self._places[path] = _Place(real_path, kind)
        return self._places[path]

    def _follow(self, link: str, hops: int) -> _Place:
        target = self._target(link)
        path = posixpath.normpath(posixpath.join(posixpath.dirname(link), target))
        if os.path.isabs(target) or path.split("/")[0] == "..":
            fix = "Copy the file in, or use a relative link to a file inside."
            raise UnreadableFile("link-escape", f"this link leaves the repository, for {target}", fix=fix, file=link)

        if hops < MAX_LINKS:
            place = self._find("" if path == "." else path, hops + 1)
            holds_the_link = f"{link}/".startswith(f"{place.path}/".lstrip("/"))
            if place.kind and not holds_the_link:
                return place
        raise UnreadableFile("missing-file", f"this link to {target} leads nowhere, or round in a circle", file=link)


class WorkTree(Tree):
    """The files on disk. Those that a sparse checkout leaves out are read from git, so no rule goes missing."""

    @cached_property
    def left_out(self) -> LeftOut:
        return LeftOut(self.root, FETCHED_TOGETHER)

    @cached_property
    def _tracking(self) -> Tracking:
        return Tracking(self.root)

    def _standing(self, path: str) -> GitStanding:
        return self._tracking.standing(path)

    def _is_repository(self, folder: str) -> bool:
        return os.path.lexists(f"{self.root}/{folder}/.git")

    def named(self, names: tuple[str, ...]) -> Sequence[str]:
        return self._tracking.named(names)

    def _scan(self, folder: str) -> dict[str, EntryKind]:
        kinds = _kinds_in(self.left_out, folder)
        if kinds and not os.path.isdir(f"{self.root}/{folder}"):
            return kinds

        with os.scandir(f"{self.root}/{folder}") as entries:
            for entry in entries:
                if entry.is_symlink():
                    kinds[entry.name] = "link"
                elif entry.is_dir():
                    kinds[entry.name] = "folder"
                elif entry.is_file():
                    kinds[entry.name] = "file"
        return kinds

    def _bytes(self, path: str) -> bytes:
        if self._is_left_out(path):
            return _content(self.left_out, path)

        with open(f"{self.root}/{path}", "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise TooLarge
            return file.read()

    def _target(self, link: str) -> str:
        if self._is_left_out(link):
            return _link_target(self.left_out, link)
        return os.readlink(self.root / link).replace(os.sep, "/")

    def _is_left_out(self, path: str) -> bool:
        return self.left_out.find(path) is not None and not os.path.lexists(self.root / path)


class RefTree(Tree):
    """A commit or tree, read from git's objects with no checkout."""

    def __init__(self, root: Path, ref: str) -> None:
        super().__init__(root)
        self.ref = ref
        self.git_tree = GitTree(root, ref, FETCHED_TOGETHER)

    def _standing(self, path: str) -> GitStanding:
        return "tracked"

    def _is_repository(self, folder: str) -> bool:
        return False

    def named(self, names: tuple[str, ...]) -> Sequence[str]:
        listing = git(self.root, "ls-tree", "-rz", "--full-tree", "--name-only", self.git_tree.id)
        return paths_named(f"\0{listing}", names)

    def _scan(self, folder: str) -> dict[str, EntryKind]:
        return _kinds_in(*self._holder(folder))

    def _bytes(self, path: str) -> bytes:
        return _content(*self._holder(path))

    def _target(self, link: str) -> str:
        return _link_target(*self._holder(link))

    def _holder(self, path: str) -> tuple[GitFiles, str]:
        """The files that a path lies among, and its path there."""
        return self.git_tree, path


def _is_private(path: str) -> bool:
    return any(name == ".git" or name.startswith(".env") for name in path.lower().split("/"))


def _kinds_in(files: GitFiles, folder: str) -> dict[str, EntryKind]:
    return {name: entry.kind for name, entry in files.entries(folder).items()}


def _content(files: GitFiles, path: str) -> bytes:
    folder, _, name = path.rpartition("/")
    return files.read(files.entries(folder)[name], MAX_BYTES)


def _link_target(files: GitFiles, link: str) -> str:
    try:
        return os.fsdecode(_content(files, link))
    except TooLarge:
        return ""
