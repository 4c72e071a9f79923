"""Turns a session's checkpoints into `workspace` events, which hold its own changes and nothing else of the user's.

Each file has a public version: the committed one, with the session's changes so far. Patches lead from one public
version to the next, so they apply in any clone, and even their context lines are public. Where the real file also has
uncommitted work of the user's, the session's change is merged into the public version. Where that cannot be done, the
event has the changed lines alone, for reading.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain

from omni.core.events import WorkspaceEvent
from omni.core.key_files import is_key_file
from omni.workspace.entries import FileChanges, PathChange, PathEntry, file_only, parents
from omni.workspace.ignoring import IgnoredFiles
from omni.workspace.patches import excerpt, make_patches
from omni.workspace.private_content import PrivateContent
from omni.workspace.snapshot_repo import SnapshotRepo
from omni.workspace.tracked import Tracked

MAX_FILE_BYTES = 20 << 20
MAX_FILE_PATCH = 1 << 20
MAX_EVENT_PATCH = 5 << 20
MAX_RUN_PATCH = 10 << 20
MAX_DELETED_BYTES = 100 << 10
"""Beyond this, the files that a step deleted are only named. Git has their content."""
MAX_NEW_FILES = 2000
"""Under one top-level folder, in one event."""
MAX_NAMES = 20_000
"""The paths that all the events of one run may name."""


@dataclass
class _Draft:
    """One event in the making."""

    public: dict[str, PathChange[PathEntry]] = field(default_factory=dict)
    excerpted: dict[str, PathChange[PathEntry]] = field(default_factory=dict)
    taken: dict[str, PathEntry | None] = field(default_factory=dict)
    private: dict[str, str] = field(default_factory=dict)
    omitted: list[str] = field(default_factory=list)


class Publisher:
    """Holds each file's public version for one run, and decides what an event may say of a change to it."""

    def __init__(self, repo: SnapshotRepo, tracked: Tracked, content: PrivateContent, known: Collection[str]) -> None:
        """`known` has every path that the work tree holds now."""
        self._repo = repo
        self._tracked = tracked
        self._content = content
        self._known = known
        self._public: dict[str, PathEntry | None] = {}
        """Where it is no longer the committed version."""
        self._ignored: set[str] = set()
        """These stay out whatever becomes of `.gitignore`."""
        self._ignored_now = IgnoredFiles(tracked)
        self._submodules = set(tracked.index.gitlinks())
        self._too_large: set[str] = set()
        self._named_as_omitted: set[str] = set()
        self._bytes_left = MAX_RUN_PATCH
        self._names_left = MAX_NAMES

    def publishable(self, paths: Iterable[str]) -> list[str]:
        """Leaves out ignored files, untracked credential files, transcripts, submodules and nested repositories."""
        candidates = [path for path in paths if path not in self._ignored and not self._is_elsewhere(path)]
        untracked = [path for path in candidates if not self.public_version(path) and not self._is_staged(path)]
        self._ignored.update(filter(is_key_file, untracked))
        self._ignored.update(self._ignored_now.among(untracked))
        return [path for path in candidates if path not in self._ignored]

    def public_version(self, path: str) -> PathEntry | None:
        if path in self._public:
            return self._public[path]
        return self._tracked.committed(path)

    def event_for_versions(self, versions: Mapping[str, PathEntry | None]) -> WorkspaceEvent | None:
        """Publishes these versions as they are."""
        draft = _Draft()
        filtered = self._tracked.converted(versions)
        for path, entry in versions.items():
            if entry and not entry.is_kept:
                draft.omitted.append(path)
            elif path not in filtered:
                self._publish(draft, path, entry and self._as_committed(path, entry.for_git()))
                self._content.made(entry)
        return self._event(draft)

    def event_for(self, changes: FileChanges, users_head: str, from_history: Collection[str]) -> WorkspaceEvent | None:
        """For a step of the session's.

        `users_head` is the last commit that the user checked out or made. In the files `from_history`, git has put what
        one of the user's commits holds.
        """
        files: FileChanges = {}
        for path, (old, new) in changes.items():
            files[path] = PathChange(_in_git_terms(old), _in_git_terms(new))
        paths = self.publishable(path for path, change in files.items() if change.old != change.new)
        draft = _Draft()
        paths = self._within_count(draft, paths, files)
        if not paths:
            return self._event(draft)

        if any(path.endswith(".gitattributes") for path in paths):
            self._tracked.attributes_changed()
        filtered = self._tracked.converted(paths)
        self._catch_up_with_commits(draft, {path: files[path].old for path in paths}, users_head)
        versions = {path: self._versions(path, files[path]) for path in paths}
        sizes = self._repo.sizes_of(chain.from_iterable(versions.values()))
        removed = []
        for path in paths:
            old, new = files[path]
            if old and old.id in sizes and path not in filtered:
                self._content.observe(path, old, self.public_version(path))
                if not new and self._content.lines_of(path):
                    removed.append(path)

        deleted = [self.public_version(path) for path in paths if not files[path].new]
        deleted_bytes = sum(sizes.get(entry.id, 0) for entry in deleted if entry)
        names_deletions = bool(from_history) or deleted_bytes > MAX_DELETED_BYTES

        for path in paths:
            old, new = files[path]
            is_readable = all(_is_readable(entry, sizes) for entry in versions[path])
            if path in from_history or (names_deletions and not new):
                self._take(draft, path, new)
            elif path in filtered:
                draft.private[path] = new.id if new else ""
            elif not new and not is_readable:
                self._take(draft, path, None)
            elif not is_readable or path in self._too_large:
                draft.omitted.append(path)
            else:
                self._decide(draft, path, files[path], removed)
            self._remember(draft, path, new)
        return self._event(draft)

    def _versions(self, path: str, change: PathChange[PathEntry]) -> list[PathEntry]:
        """Those that a patch for this change may have to read."""
        versions = (change.old, change.new, self.public_version(path))
        return [entry for entry in versions if entry]

    def _remember(self, draft: _Draft, path: str, entry: PathEntry | None) -> None:
        """A version that is not public as it is holds something private, wherever it may be copied to."""
        public = self.public_version(path)
        if path in draft.public:
            public = draft.public[path].new
        if entry and public and entry.id == public.id:
            self._content.made(entry)
        elif path in draft.private or self._content.lines_of(path):
            self._content.add({path: entry})

    def _decide(self, draft: _Draft, path: str, change: PathChange[PathEntry], removed: Collection[str]) -> None:
        public = self.public_version(path)
        if change.new is None:
            if public:
                self._publish(draft, path, None)
            else:
                draft.private[path] = ""
            return
        if self._content.brings_back(path, change, removed):
            draft.private[path] = change.new.id
            return

        old = change.old and self._as_committed(path, change.old)
        new = self._as_committed(path, change.new)
        if old is None or (public and old.id == public.id):
            self._publish(draft, path, self._with_mode(new, old, public))
        elif merged := self._merged(old, public, new):
            self._publish(draft, path, self._with_mode(merged, old, public))
        elif self._content.is_free_of_private_lines(path, new):
            self._publish(draft, path, new)
        else:
            draft.excerpted[path] = PathChange(old, new)
            draft.private[path] = change.new.id

    def _merged(self, old: PathEntry, public: PathEntry | None, new: PathEntry) -> PathEntry | None:
        """The public version, with the change from `old` to `new`."""
        if not public or any(entry.is_link for entry in (old, public, new)):
            return None
        merged = self._repo.merge_text(old.id, public.id, new.id)
        if merged is None:
            return None
        return PathEntry(new.mode, self._repo.store(merged))

    def _with_mode(self, new: PathEntry, old: PathEntry | None, public: PathEntry | None) -> PathEntry:
        """A mode that the session did not change stays as it is published."""
        is_unchanged = old is not None and old.mode == new.mode
        if public and is_unchanged and public.is_link == new.is_link:
            return PathEntry(public.mode, new.id)
        return new

    def _as_committed(self, path: str, entry: PathEntry) -> PathEntry:
        """With the line endings that git would store."""
        public = self.public_version(path)
        if (public and public.id == entry.id) or entry.is_link:
            return entry
        data = self._repo.read(entry.id) or b""
        if b"\r\n" not in data or b"\0" in data or not self._tracked.normalises_line_endings(path):
            return entry
        if public and b"\r\n" in (self._repo.read(public.id) or b""):
            return entry
        return PathEntry(entry.mode, self._repo.store(data.replace(b"\r\n", b"\n")))

    def _publish(self, draft: _Draft, path: str, entry: PathEntry | None) -> None:
        if entry != self.public_version(path):
            draft.public[path] = PathChange(self.public_version(path), entry)

    def _take(self, draft: _Draft, path: str, entry: PathEntry | None) -> None:
        if entry != self.public_version(path):
            draft.taken[path] = entry
            self._public[path] = entry

    def _catch_up_with_commits(self, draft: _Draft, olds: Mapping[str, PathEntry | None], head: str) -> None:
        """A file that the user has committed, pulled or switched to since the start is public in that version."""
        if head == self._tracked.head:
            return
        strange = [path for path, old in olds.items() if old and old != self.public_version(path)]
        users = [path for path in strange if not self._content.is_made(olds[path])]
        committed = self._repo.entries_in(head, users)
        for path in strange:
            if path in committed and committed[path] == olds[path]:
                self._take(draft, path, olds[path])

    def _within_count(self, draft: _Draft, paths: list[str], files: FileChanges) -> list[str]:
        by_folder: dict[str, list[str]] = {}
        for path in paths:
            if "/" in path and files[path].old is None:
                by_folder.setdefault(path.partition("/")[0], []).append(path)
        crowded = {folder for folder, new in by_folder.items() if len(new) > MAX_NEW_FILES}
        draft.omitted += [f"{folder}/" for folder in sorted(crowded)]
        left_out = {path for folder in crowded for path in by_folder[folder]}
        kept = [path for path in paths if path not in left_out]

        if len(kept) > self._names_left:
            draft.omitted += sorted({re.sub("/.*", "/", path) for path in kept})[:100]
            kept = []
        self._names_left -= len(kept)
        return kept

    def _event(self, draft: _Draft) -> WorkspaceEvent | None:
        patches = make_patches(self._repo, draft.public)
        for path, patch in make_patches(self._repo, draft.excerpted, context=0).items():
            patches[path] = excerpt(patch, self._content.lines_of(path))

        room = min(MAX_EVENT_PATCH, self._bytes_left)
        kept = {}
        for path, patch in patches.items():
            if len(patch) <= min(MAX_FILE_PATCH, room):
                room -= len(patch)
                kept[path] = patch
            elif path in draft.public and draft.public[path].new is None:
                self._take(draft, path, None)
            else:
                self._too_large.add(path)  # Once a change to a file is missing, no later patch to it would apply.
                draft.omitted.append(path)
        self._public |= {path: draft.public[path].new for path in kept if path in draft.public}
        kept = {path: patch for path, patch in kept.items() if patch}
        self._bytes_left -= sum(map(len, kept.values()))

        omitted = [name for name in draft.omitted if name not in self._named_as_omitted]
        self._named_as_omitted.update(omitted)
        if not (kept or omitted or draft.taken or draft.private):
            return None
        return WorkspaceEvent(
            patch="".join(kept.values()),
            files=tuple(kept),
            taken={path: str(entry) if entry else "" for path, entry in draft.taken.items()},
            private=draft.private,
            omitted=tuple(omitted),
        )

    def _is_staged(self, path: str) -> bool:
        return path in self._tracked.index.values

    def _is_elsewhere(self, path: str) -> bool:
        """Whether it is a transcript, or belongs to another repository."""
        if path.startswith("sessions/") or ".git" in path.lower().split("/"):
            return True
        is_nested = any(folder in self._submodules or f"{folder}/.git" in self._known for folder in parents(path))
        return is_nested and not self._is_staged(path)


def _is_readable(entry: PathEntry, sizes: Mapping[str, int]) -> bool:
    return entry.id in sizes and sizes[entry.id] <= MAX_FILE_BYTES


def _in_git_terms(entry: PathEntry | None) -> PathEntry | None:
    file = file_only(entry)
    return file.for_git() if file else None
