"""A repository's transcripts: starting, publishing, finding and recovering them.

A running session's transcript is in the git directory. When the session stops, it is published to `sessions/`, or to
the branch that omni.yaml names. Where there is no omni.yaml, those of `omni claude` and its kin stay in the git
directory until they are committed.
"""

import os
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from omni.core.errors import OmniError
from omni.core.events import EndEvent, SessionEvent, ToolResultEvent
from omni.core.plan import BARE_AGENT
from omni.git import Checkout
from omni.transcript.branch import SessionBranch
from omni.transcript.catalog import Catalog
from omni.transcript.costs import totals
from omni.transcript.family import child_ids
from omni.transcript.files import Lease, replace
from omni.transcript.folder import SUFFIX, add_guards, ids_in
from omni.transcript.history import INTERRUPTED, unanswered
from omni.transcript.ids import is_id, timestamp
from omni.transcript.ledger import SpendingLedger
from omni.transcript.listing import Outline, outlines
from omni.transcript.places import Places
from omni.transcript.reader import header, read, tail
from omni.transcript.recorder import Recorder
from omni.transcript.secrets import Secrets
from omni.transcript.settings import recording_branch, uses_omni

_SEE_LOG = "`omni log` lists the sessions."


class Store:
    """With `temporary`, the caller deletes what it publishes, so nothing goes to a branch, which would keep it."""

    def __init__(self, checkout: Checkout, temporary: bool = False) -> None:
        self.checkout = checkout
        self.places = Places(checkout)
        self.published = self.places.published
        self.running = self.places.running
        self._temporary = temporary
        self._ledgers: dict[tuple[str, str], SpendingLedger] = {}

    # Writing

    def create(self, header: SessionEvent, secrets: Secrets) -> Recorder:
        """Starts a transcript. A branch that could not take it is refused now, before anything is spent."""
        branch = self._recording_branch(self.checkout.root)
        if branch:
            branch.check()

        recorder = self._open(header.id, secrets, None)
        try:
            if recorder.seq or (self.published / recorder.path.name).exists():
                raise OmniError(f"there is already a session {header.id}")
            recorder.append(header)
        except OmniError:
            if recorder.seq:
                recorder.release()
            else:
                recorder.close()
            raise
        return recorder

    def reopen(self, id: str, secrets: Secrets) -> Recorder:
        path = self.find(id)
        return self._open(path.stem, secrets, path)

    def receive(self, id: str) -> Recorder:
        """For `append_line`: a new transcript, or the one that is here already. Its `seq` says what to send next."""
        return self._open(id, Secrets(), self.stored(id))

    def lease(self, id: str) -> Lease:
        if not is_id(id):
            raise OmniError(f"`{id}` is not a session's id")
        return Lease(self.running / f"{id}.lock", self.published)

    def rewrite(self, path: Path, data: bytes) -> None:
        """Replaces one copy of a transcript, for a redaction. The caller holds the session's lease."""
        if self.is_archived(path):
            self._save(self.archive_branch(), path.stem, data, f"Redact session {path.stem}", forget_unpushed=True)
        else:
            replace(path, data)
        shutil.rmtree(self.places.indexes, ignore_errors=True)

    def release_held(self, path: Path, branch: SessionBranch) -> Path:
        """Moves a transcript that was held back onto the branch. The caller holds the session's lease."""
        cached = self._save(branch, path.stem, path.read_bytes(), f"Record session {path.stem}")
        path.unlink()
        return cached

    def recover(self) -> list[Path]:
        """Ends and publishes the sessions whose process died. One that cannot be published stays readable."""
        recovered = []
        for id in sorted(ids_in(self.running)):
            with suppress(OmniError, OSError):
                recorder = self._open(id, Secrets(), None)
                try:
                    if recorder.seq:
                        _end(recorder)
                        recovered.append(recorder.close())
                    recorder.close()
                finally:
                    recorder.release()
        return recovered

    # Reading

    def all(self, worktrees: bool = False, copies: bool = False) -> list[Path]:
        """Oldest first, archived ones included. `worktrees` adds those of the other worktrees, such as forks.

        A session that lies in several places is given once, unless `copies` is set.
        """
        catalog = self.places.catalog(worktrees)
        if copies:
            return [path for id in catalog.ids() for path in catalog.copies(id)]
        return [catalog.path(id) for id in catalog.ids()]

    def find(self, ref: str) -> Path:
        """The transcript that a user means by an id, a unique prefix of one, a path or `last`."""
        if ref.endswith(SUFFIX) or os.sep in ref:
            return self._find_file(ref)

        catalog = self.places.catalog()
        if ref.lower() == "last":
            return catalog.path(self._last(catalog))
        if ref in catalog:
            return catalog.path(ref)

        prefix = ref.upper()
        matches = [id for id in catalog.ids() if id.upper().startswith(prefix)]
        if not matches or not ref:
            raise OmniError(f"no session `{ref}`", fix=_SEE_LOG)
        if len(matches) > 1:
            some = ", ".join(matches[-5:])
            raise OmniError(f"`{ref}` starts {len(matches)} sessions' ids", fix=f"Give more of it: {some}")
        return catalog.path(matches[0])

    def stored(self, id: str) -> Path | None:
        """A stopped session's transcript, from this checkout's `sessions/` or from a branch."""
        catalog = self.places.catalog(worktrees=False, running=False)
        return catalog.path(id) if id in catalog else None

    def outlines(self, catalog: Catalog) -> dict[str, Outline | None]:
        return outlines(catalog, self.places.indexes, self.checkout.root)

    def is_archived(self, path: Path) -> bool:
        """Whether a path from this store is the cached copy of a transcript on a branch."""
        return path.parent.resolve() == self.places.archived.resolve()

    def is_held(self, path: Path) -> bool:
        """Whether a path from this store is a transcript that a possible secret keeps off its branch."""
        return path.parent.resolve() == self.places.held.resolve()

    def archive_branch(self) -> SessionBranch:
        return SessionBranch(self.checkout, self.places.archive_branch())

    def worktrees(self) -> list[Path]:
        return self.places.worktrees()

    def follow(self, path: Path) -> Iterator[bytes]:
        """A transcript's lines as they are written, until its session has stopped, also by a crash."""
        # Publishing removes the running file, whose last lines stay readable through this handle.
        with path.open("rb") as file:
            while path.parent == self.running and path.exists():
                line = file.readline()
                if line.endswith(b"\n"):
                    yield line
                else:
                    file.seek(-len(line), os.SEEK_CUR)
                    time.sleep(0.1)
                    self.recover()
            yield from file

    def spent(self, actor: str, since: str, exclude: Collection[str] = ()) -> float:
        """Dollars from an ISO time on, in every worktree and on branches. A sub-agent's are in its own transcript."""
        if (actor, since) not in self._ledgers:
            moment = datetime.fromisoformat(since)
            start = timestamp(moment.replace(tzinfo=moment.tzinfo or UTC))
            self._ledgers.setdefault((actor, since), SpendingLedger(self.places, actor, start))  # Threads may race.
        return self._ledgers[actor, since].spent(exclude)

    def _open(self, id: str, secrets: Secrets, earlier: Path | None) -> Recorder:
        """Goes on from what a crash left, or else from the transcript at `earlier`."""
        lease = self.lease(id)
        path = self.running / f"{id}{SUFFIX}"
        crashed = path.exists()
        try:
            if earlier == path and not crashed:  # It was published since it was found.
                earlier = self.stored(id)
            if earlier and not crashed and earlier.exists():
                replace(path, earlier.read_bytes())
            return Recorder(path, lease, secrets, self._publish)
        except BaseException:
            if not crashed:
                path.unlink(missing_ok=True)
            lease.release()
            raise

    def _publish(self, target: Path, data: bytes) -> Path:
        """`target` is in `sessions/` of the worktree that the session ran in. One that is there already stays there."""
        branch = self._recording_branch(target.parents[1])
        if branch and not target.exists():
            return self._publish_to_branch(branch, target.stem, data)

        private = self.places.private / target.name
        is_expected = target.exists() or uses_omni(self.checkout, target.parents[1])
        if not is_expected and self._needs_no_set_up(target.stem):
            replace(private, data)
            return private

        replace(target, data)
        private.unlink(missing_ok=True)
        (self.places.held / target.name).unlink(missing_ok=True)  # It was resumed after the setting had gone.
        if not self._temporary:
            add_guards(target.parent)
        return target

    def _needs_no_set_up(self, id: str) -> bool:
        """Whether a session is one of `omni claude` or its kin, or a sub-agent of such a one."""
        first = header(self.running / f"{id}{SUFFIX}")
        seen = {id}
        while first.parent and first.parent.relation == "child":
            parent = first.parent.session
            catalog = self.places.catalog()
            if parent in seen or parent not in catalog:
                return False
            seen.add(parent)
            first = header(catalog.path(parent))
        return first.plan.get("source") == BARE_AGENT

    def _publish_to_branch(self, branch: SessionBranch, id: str, data: bytes) -> Path:
        """This commits, so a transcript that `omni commit` would stop on is held back for that command."""
        from omni.transcript.suspects import find_suspects  # Its patterns are slow to compile, and seldom needed here.

        held = self.places.held / f"{id}{SUFFIX}"
        replace(held, data)
        child_is_held = not ids_in(held.parent).isdisjoint(child_ids(list(read(held))))
        if child_is_held or find_suspects(self.checkout, [held]):
            return held
        (self.places.private / held.name).unlink(missing_ok=True)  # It was resumed after the setting had come.
        return self.release_held(held, branch)

    def _save(self, branch: SessionBranch, id: str, data: bytes, message: str, forget_unpushed: bool = False) -> Path:
        branch.save(branch.write_blobs([(id, data)]), message, forget_unpushed)
        cached = self.places.archived / f"{id}{SUFFIX}"
        replace(cached, data, durable=False)
        return cached

    def _recording_branch(self, root: Path) -> SessionBranch | None:
        name = recording_branch(self.checkout, root)
        if name and not self._temporary:
            return SessionBranch(self.checkout, name)
        return None

    def _find_file(self, ref: str) -> Path:
        """A path in `sessions/` goes on working once the transcript is archived."""
        path = Path(ref).absolute()
        if path.is_file():
            return path
        if path.parent.resolve() in (self.published, self.places.archived):
            archived = self.stored(path.stem)
            if archived:
                return archived
        raise OmniError("no such transcript", fix=_SEE_LOG, file=ref)

    def _last(self, catalog: Catalog) -> str:
        """The session that was active last, sub-agents' aside."""
        known = self.outlines(catalog)
        candidates = [(outline.updated, id) for id, outline in known.items() if outline and not outline.is_child]
        candidates += [("", id) for id, outline in known.items() if outline is None]
        if not candidates:
            raise OmniError("there are no sessions yet", fix="Start one with `omni run`, or use `omni import`.")
        return max(candidates)[1]


def _end(recorder: Recorder) -> None:
    """Closes what a crash left open."""
    if tail(recorder.path).type == "end":
        return

    events = list(read(recorder.path))
    for call_id in unanswered(events):
        recorder.append(ToolResultEvent(call_id=call_id, text=INTERRUPTED, status="interrupted"))
    usage, cost = totals(events)
    recorder.append(EndEvent(status="interrupted", reason="omni's process died", usage=usage, cost_usd=cost))
