"""Gathers, as they happen, the paths that change in a work tree and the claims that say which are the session's."""

import os
import time
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from omni.sandbox import witness
from omni.sandbox.shared import SharedCheckout
from omni.workspace.claims import Claims, ClaimsPipe, Rename, is_open_for_writing
from omni.workspace.entries import is_within, parents
from omni.workspace.files import WorkTreeFiles
from omni.workspace.watcher import Watcher
from omni.workspace.write_count import WriteCount

_EARLY_LOOKS = 20
"""How often an untracked path is stored between two checkpoints. A busy log then waits until it is asked for."""
SETTLING_SECONDS = 0.5
"""A claim comes before its write. After this long, the write is taken to have been made."""


class Observer:
    """A checkpoint begins with `due` and ends with `next_window`."""

    def __init__(self, root: Path, shared: SharedCheckout, pipe: ClaimsPipe) -> None:
        self.watcher = Watcher(root)
        self.is_working = False
        """Whether a tool call is under way. Where writes have no witness, that is all there is to go by."""
        self._shared = shared
        self._pipe = pipe
        self._claims = Claims()
        self._carried: list[bytes] = []
        """The reports that count for the next checkpoint too."""
        self._omnis: set[str] = set()
        self._changed: set[str] = set()
        """The paths that have changed since they were last looked at."""
        self.news: set[str] = set()
        """Those of them that `take_news` has not returned yet."""
        self._put_off: set[str] = set()
        """Those of them that the user changes too often to store each version."""
        self._early_looks = Counter[str]()
        self._claimed_at: dict[str, float] = {}
        """When each path was last claimed, oldest first."""
        self._writes = WriteCount()
        self._seen_to_change: set[str] = set()
        """Those of the settled paths whose write was seen. That of the others may have failed, or be late."""
        self._contested: set[str] = set()
        """The claimed paths that the user has written too."""
        self._contested_when_due: set[str] = set()
        """The same, for those that are being looked at."""
        self._has_heard_more = False

    @property
    def descriptors(self) -> list[int]:
        """One of these is readable whenever there is something to `gather`."""
        return [descriptor for descriptor in (self.watcher.descriptor, self._pipe.reading) if descriptor is not None]

    @property
    def has_unsettled_claims(self) -> bool:
        return bool(self._claimed_at)

    def gather(self) -> list[bytes]:
        """Returns the new reports. A claim comes before its change, so claims are read last."""
        changed = self.watcher.changed()
        self._changed |= changed
        self.news |= changed

        reports = self._pipe.read()
        if changed or reports:
            self._has_heard_more = True
        for report in reports:
            self._writes.begin(report[:1], os.fsdecode(report[1:]))
        self._writes.note_changes(changed)
        self._add_claims(reports)

        for write in self.watcher.take_writes():
            is_sessions_write = self._writes.finish(write)
            if not is_sessions_write and self._claims.covers(write.path) and self._is_witnessed:
                self._contested.add(write.path)
        return reports

    def has_heard_more(self) -> bool:
        """Whether there is a change or a claim that the last checkpoint has not dealt with."""
        self.gather()
        return self._has_heard_more or bool(self._carried)

    def gather_late_claims(self) -> None:
        """These came while a checkpoint was reading the files, and count for the next one too."""
        self._carried += [report for report in self.gather() if not report.startswith(witness.MOVED)]

    def take_news(self) -> set[str]:
        """The paths that have changed since the last call."""
        self.gather()
        news = self.news
        self.news = set()
        return news

    def take_renames(self) -> list[Rename]:
        renames = self._claims.renames
        self._claims.renames = []
        return renames

    def is_sessions(self, path: str) -> bool:
        if self._claims.covers(path) or path in self._omnis:
            return True
        return self.is_working and not self._is_witnessed

    def is_contested(self, path: str) -> bool:
        """Whether the user wrote it after the session did, and before the session's version could be read."""
        return path in self._contested_when_due or path in self._contested

    def is_omnis(self, path: str) -> bool:
        return path in self._omnis

    def announce(self, paths: Collection[str]) -> None:
        """omni is about to write these for the session."""
        self._omnis.update(paths)

    def claim_all_below(self, folder: str) -> None:
        self._claims.trees.add(folder)

    def due_early(self, news: Collection[str], asked: Collection[str], tracked: Collection[str]) -> set[str]:
        """What the user has saved, and the agent could overwrite. The sandbox is about to write the `asked` paths."""
        users = {path for path in news if path and not self.is_sessions(path)}
        due = {path for path in users if path in tracked or self._early_looks[path] < _EARLY_LOOKS}
        self._early_looks.update(due)
        self._put_off |= users

        for top in asked:
            due.update(path for path in self._put_off if is_within(path, top) or is_within(top, path))
        has_missed_changes = "" in self._changed or not self.watcher.is_complete
        if has_missed_changes:
            due.update(path for path in asked if not self.is_sessions(path))
        return self._take_due(due)

    def due_in_submodules(self, news: Collection[str], gitlinks: Collection[str]) -> set[str]:
        """What cannot wait to be screened: the user's git may at any moment look into the repository at a gitlink."""
        if not gitlinks:
            return set()
        return self._take_due({path for path in news if _is_git_dir_of(path, gitlinks)})

    def settled(self, files: WorkTreeFiles) -> set[str]:
        """The claimed paths that the session has finished with. Look at them, and then `release` them.

        The next checkpoint may be hours away, and what the user saves in them until then must not be the session's.
        """
        quiet = self._take_quiet()
        if not quiet:
            return set()
        self._claim_if_open(files, quiet)
        self.gather()  # Now that they are known to be closed, this has the end of each write.

        finished = [path for path in quiet if path not in self._claimed_at]
        for path in finished:
            self._writes.forget(path)
        claimed = self._claims.paths.intersection(finished)
        self._seen_to_change = claimed & self._changed
        return self._take_due(claimed)

    def release(self, files: WorkTreeFiles, paths: Collection[str], changed: Collection[str]) -> None:
        """Ends the claims to these paths, but for those that were made again while they were looked at.

        `changed` are the paths in which the session's changes have been found.
        """
        for path in paths:
            is_written = path in changed or path in self._seen_to_change
            if path in self._claimed_at or not is_written:
                continue
            covered = [path]
            if path in self._claims.trees:
                covered = list(files.paths_at(path))
                self._add_claims(self._still_open(files, covered))
            if path not in self._claimed_at:
                self._claims.release(path)
            self._claims.paths.update(filter(files.is_too_large, covered))

    def due(self, files: WorkTreeFiles) -> set[str]:
        """The paths that a checkpoint has to look at."""
        self.gather()
        # Asked before the files are read, since a job can write its last line and end at any moment after that.
        opened = [path for path in self._claims.opened_files() if not files.is_left_out(path)]
        self._carried = self._under_way(files)
        self._carried += self._still_open(files, opened)
        self.gather_late_claims()

        self.news = set()
        self._has_heard_more = False
        due = self._take_due(set(self._changed))
        return due if self.watcher.is_complete else {""}

    def next_window(self, is_working: bool) -> None:
        """Forgets the claims whose writes have been logged."""
        late_renames = self.take_renames()
        self._claims = Claims()
        self._claims.renames = late_renames
        self._omnis = set()
        self._early_looks.clear()
        self.is_working = is_working
        self._claims.add(self._carried)
        for path in self._claims.paths:
            self._claimed_at.setdefault(path, time.monotonic())

    @property
    def _is_witnessed(self) -> bool:
        return not self._shared.has_unwitnessed_writer and not self._claims.is_partial

    def _take_due(self, paths: set[str]) -> set[str]:
        """Adds the contested paths, and counts them all as looked at."""
        self._contested_when_due = self._contested - self._omnis
        self._contested = set()
        due = paths | self._contested_when_due
        self._changed -= due
        self._put_off -= due
        return due

    def _still_open(self, files: WorkTreeFiles, paths: Collection[str]) -> list[bytes]:
        """Reports for the files that a background job holds open, and so can write again without a word."""
        still_open = [path for path in paths if is_open_for_writing(files.folder, path)]
        for path in still_open:
            self._writes.keep_open(path)
        return [witness.OPENED + os.fsencode(path) for path in still_open]

    def _under_way(self, files: WorkTreeFiles) -> list[bytes]:
        """Reports for the writes that were claimed a moment ago, in a watched folder, and are yet to be seen."""
        reports = []
        for path in self._claims.paths:
            if path not in self._claimed_at or not self._writes.is_under_way(path):
                continue
            folder = files.entry(path.rpartition("/")[0])
            if "/" not in path or (folder and folder.is_kept):
                reports.append(witness.OPENED + os.fsencode(path))
            else:
                self._writes.forget(path)
        return reports

    def _take_quiet(self) -> list[str]:
        limit = time.monotonic() - SETTLING_SECONDS
        quiet = []
        for path, moment in self._claimed_at.items():
            if moment > limit:
                break
            quiet.append(path)
        for path in quiet:
            del self._claimed_at[path]
        return quiet

    def _claim_if_open(self, files: WorkTreeFiles, paths: Collection[str]) -> None:
        for path in paths:
            may_be_open = self._writes.may_be_open(path)
            if not (may_be_open or path in self._claims.paths) or files.is_left_out(path):
                continue
            is_open = is_open_for_writing(files.folder, path)
            if is_open or (is_open is None and may_be_open):
                self._add_claims([witness.OPENED + os.fsencode(path)])

    def _add_claims(self, reports: list[bytes]) -> None:
        self._claims.add(reports)
        now = time.monotonic()
        for report in reports:
            path = os.fsdecode(report[1:])
            if path in self._claims.paths:
                self._claimed_at.pop(path, None)
                self._claimed_at[path] = now


def _is_git_dir_of(path: str, gitlinks: Collection[str]) -> bool:
    names = (path, *parents(path))
    return path in gitlinks or any(name.endswith("/.git") and name.removesuffix("/.git") in gitlinks for name in names)
