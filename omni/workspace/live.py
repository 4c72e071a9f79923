"""The workspace of a session that is running."""

import os
import select
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from omni.core.events import WorkspaceEvent
from omni.sandbox import witness
from omni.sandbox.secret_files import is_credential_file, is_settings_file, secrets_in_file
from omni.workspace.altering import alter_files, alter_git, check_unchanged
from omni.workspace.checkpointer import Authorship, Progress
from omni.workspace.checkpoints import LoggedStep, store_listing
from omni.workspace.entries import FileChanges, GitChanges, listed, new_values
from omni.workspace.folder import CLOCK_TICK_NS
from omni.workspace.git_dirs import TOP, PrivateGitDirs
from omni.workspace.git_state import BRANCHES, HEAD, current_branch
from omni.workspace.left_out import Allowance
from omni.workspace.losses import find_losses
from omni.workspace.narrator import Narrator
from omni.workspace.observer import SETTLING_SECONDS, Observer
from omni.workspace.opening import ancestors, beyond_head
from omni.workspace.parts import RunParts
from omni.workspace.recovery import recover
from omni.workspace.reserving import Reservation
from omni.workspace.run_folder import running
from omni.workspace.undo import Alteration, plan_undo

LARGE_FROM = 5000
"""With more tracked files, reading them is put off until the model is thinking or the sandbox first writes."""
_PUT_OFF_MILLISECONDS = 1000
_BATCH_MILLISECONDS = 20
_FRESH_SECONDS = 0.05
"""For this long, a checkpoint can stand in for the next one. No watcher says whether git has been used since."""


@dataclass
class CheckpointReport:
    """What a checkpoint has to say."""

    events: list[WorkspaceEvent] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """For the user and for the model."""
    remarks: list[str] = field(default_factory=list)
    """For the user alone."""
    session_changed: bool = False
    """Whether the session has changed any file or ref."""


@dataclass(frozen=True)
class Ending:
    """What a run leaves behind."""

    losses: Sequence[str] = ()
    """Lines that name what it deleted or overwrote, and the way to bring that back."""
    set_aside: Sequence[str] = ()
    branch: str = ""
    """The branch that the session was on, whatever the user has switched to since."""


@dataclass(frozen=True)
class SessionLinks:
    """What the workspace needs of its session."""

    next_seq: Callable[[], int]
    on_secret: Callable[[str], None]
    transcript_branches: Collection[str] = ()
    """By their full names. They are kept from the agent."""
    family: Collection[str] = ()
    """The ids of the sessions that it runs with."""
    parent: "LiveWorkspace | None" = None
    """That of the session that this one works for, in the same checkout."""


class LiveWorkspace:
    """Keeps a session's checkpoints and its git directory up to date.

    Each method blocks, and any thread may call it. A thread of its own watches between the calls.
    """

    def __init__(self, reservation: Reservation, links: SessionLinks) -> None:
        self._checkout = reservation.checkout
        self._run = reservation.run
        self._facts = reservation.facts
        self._shared = reservation.shared
        self._links = links
        self._observer = Observer(self._shared.repository.workspace, self._shared, reservation.pipe)
        self._lock = threading.RLock()
        self._pipe = reservation.pipe
        self._reserved_at = reservation.made_at
        self._is_started = False
        self._has_read_files = False
        self._unreported: list[WorkspaceEvent] = []
        self._failure: Exception | None = None
        self._stored_until = 0
        """The checkpoints have each change that was made before this time, in nanoseconds."""
        self._fresh_until = 0.0
        self._gitlinks: set[str] = set()
        self._branch = ""
        self._stop_reading, self._stop_writing = os.pipe()
        self._thread = threading.Thread(target=self._watch, name="workspace", daemon=True)

    def start(self, earlier: Sequence[WorkspaceEvent] = (), share_start: bool = False) -> CheckpointReport:
        """`earlier` are the events of a session that is resumed or forked."""
        with self._lock, ThreadPoolExecutor() as beside:
            report = CheckpointReport(remarks=[*recover(self._checkout), *self._other_sessions()])
            self._facts.hidden = sorted(self._shared.hidden)
            self._facts.unshared_branches = sorted(self._links.transcript_branches)
            self._run.save_facts(self._facts)

            parts = self._parts = RunParts(self._shared.repository, self._checkout, self._run, self._facts)
            tracked = parts.tracked[0]
            is_large = len(tracked.index.values) > LARGE_FROM
            is_put_off = is_large and not (earlier or share_start or self._shared.has_unwitnessed_writer)
            its_ancestors = beside.submit(ancestors, parts.store, parts.users[TOP].refs())
            if not is_put_off:
                reading_staged = beside.submit(lambda: tracked.staged)

            git_dirs = parts.git_dirs(self._shared.borrowed, self._links.on_secret)
            if isinstance(git_dirs, PrivateGitDirs):
                git_dirs.fill()
            self._files = parts.files(self._observer.watcher.watch)
            observer = self._observer
            authorship = Authorship(
                observer.is_sessions, observer.is_omnis, self._announce, observer.is_contested, observer.take_renames
            )
            self._checkpointer = parts.checkpointer(self._files, git_dirs, authorship, self._links.next_seq)
            self._narrator = Narrator(parts.store, self._files, tracked, parts.users[TOP], its_ancestors)
            self._branch = current_branch(parts.users[TOP].refs())
            self._opening_seq = self._links.next_seq() - 1

            if is_put_off:
                report.events.append(self._narrator.name_the_commit())
            else:
                reading_staged.result()
                report.events += self._read_files(earlier, share_start)
            if share_start and report.events and report.events[0].files:
                names = "".join(f"\n  {path}" for path in report.events[0].files)
                report.remarks.append(f"The transcript will hold your uncommitted changes to:{names}")

            self._is_started = True
            self._thread.start()
            return report

    def checkpoint(self, is_working: bool, is_last: bool = False, recent_calls: str = "") -> CheckpointReport:
        """Logs all that has changed.

        `is_working` says whether a tool call runs from now on. `recent_calls` has the arguments of the latest ones.
        """
        with self._lock:
            if self._failure:
                raise self._failure
            self._read_files_if_put_off()
            checkpointer = self._checkpointer
            observer = self._observer
            began = time.time_ns() - CLOCK_TICK_NS
            self._fresh_until = time.monotonic() + _FRESH_SECONDS
            due = observer.due(self._files)
            self._guard(due)
            for gitlink in checkpointer.git_dirs.new_gitlinks():
                if f"{gitlink}/.git" not in self._files.known:  # It may lie in a folder that is left out.
                    observer.claim_all_below(gitlink)
                    due.add(self._files.require(gitlink))
                self._gitlinks.add(gitlink)

            self._protect_saved(checkpointer.look_at(due, observer.gather_late_claims), due)
            self._stored_until = began
            if observer.news:  # The watching thread has not been woken for these.
                self._guard(observer.news)
            written = checkpointer.follow_git(observer.is_working, is_last)
            if written:
                self._guard(written, are_users=True)
            observer.next_window(is_working)
            self._beat()
            return self._report(checkpointer.take_progress(), recent_calls)

    @property
    def hears_of_each_write(self) -> bool:
        return self._observer.watcher.is_complete and not self._shared.has_unwitnessed_writer

    def keep_last_checkpoint(self, is_working: bool) -> bool:
        """Lets it stand in for a new one, if it is fresh and no file has been touched since. This never waits."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            is_fresh = time.monotonic() < self._fresh_until
            if self._failure or not is_fresh or not self.hears_of_each_write or self._observer.has_heard_more():
                return False
            self._observer.is_working = is_working
            return True
        finally:
            self._lock.release()

    def plan_undo(self, after: int) -> Alteration:
        """Of what the session has done since event `after`."""
        with self._lock:
            steps = self._parts.checkpoints.log(self._facts.session).steps()
            return plan_undo(steps, after, self._facts.session, self._parts.store, self._parts.users)

    def plan_reverse(self, made: Alteration) -> Alteration:
        with self._lock:
            step = LoggedStep("session", 1, files=made.files, moves=made.moves, git=made.git)
            return plan_undo([step], 0, self._facts.session, self._parts.store, self._parts.users)

    def alter(self, alteration: Alteration) -> None:
        """Makes the changes as the session's own. The next checkpoint reports them."""
        with self._lock:
            parts = self._parts
            check_unchanged(parts.store, parts.users, alteration)
            wanted = new_values(alteration.files)
            write = partial(alter_files, parts.store, alteration)
            self._checkpointer.write_as_session(wanted, write, alteration.moves)
            self._guard(wanted, are_users=True)
            for name, changes in alteration.git.items():
                self.credit(name, changes)
                alter_git(parts.users[name], parts.store, changes)

    def credit(self, git_dir: str, changes: GitChanges) -> None:
        """Logs as this session's a change to the user's repository that was made for it."""
        with self._lock:
            self._read_files_if_put_off()
            self._checkpointer.log(LoggedStep("session", git={git_dir: changes}))
            if git_dir == TOP and HEAD in changes:
                self._branch = current_branch({HEAD: changes[HEAD].new or ""})

    def close(self, is_complete: bool) -> Ending:
        """`is_complete` says that the sandboxes have stopped, and the last checkpoint was taken after that."""
        os.close(self._stop_writing)
        if self._is_started:
            self._thread.join()
        os.close(self._stop_reading)
        self._observer.watcher.close()
        if not self._is_started or not is_complete:
            return Ending()

        with self._lock:
            parts = self._parts
            steps = self._checkpointer.steps
            losses = find_losses(steps, parts.store, parts.tracked, parts.users)
            aside = sorted({path for step in steps for path in step.aside})
            lines = losses.lines(self._facts.session) + self._unscreened()
            with suppress(OSError):  # Another session may be pruning too.
                parts.checkpoints.prune(parts.store)
            self._run.remove()  # The store's own files go with it.
            return Ending(lines, aside, self._branch.removeprefix(BRANCHES))

    def _unscreened(self) -> list[str]:
        """A program that is written to deceive the witness could pass its file off as the user's."""
        staged = self._parts.users[TOP].index().values
        paths = [path for path in self._checkpointer.unscreened if path in self._files.known and path not in staged]
        if not paths:
            return []
        return [
            f"New during the run, and taken to be yours: {listed(paths)}. If that is wrong, read it before you go on."
        ]

    def _read_files(self, earlier: Sequence[WorkspaceEvent] = (), share_start: bool = False) -> list[WorkspaceEvent]:
        """Takes the first checkpoint. Until then, a write in the sandbox waits."""
        parts = self._parts
        tracked = parts.tracked[0]
        self._stored_until = time.time_ns() - CLOCK_TICK_NS
        self._files.scan(parts.known_before(), Allowance())
        beyond = beyond_head(self._files, tracked, parts.tracked[1:])
        listing = store_listing(parts.store, beyond)
        self._checkpointer.log(LoggedStep("start", self._opening_seq, uncommitted=listing).placed_in(self._checkout))
        self._beat()
        parts.save_known(self._files.known)
        event = self._narrator.begin(beyond, listing, earlier, share_start)

        # The user may have saved one of these since the sandbox was laid out.
        sensitive = [path for path in beyond if self._may_hold_secrets(path)]
        new = [path for path in sensitive if self._is_newer_than_the_sandbox(path)]
        self._guard([*new, *parts.protected.names], are_users=True)
        self._learn_secrets([path for path in new if path not in tracked.index.values])
        self._learn_secrets(tracked.converted(sensitive))  # With git-crypt, a tracked file is as secret as any.

        self._gitlinks = {each.prefix + path for each in parts.tracked for path in each.index.gitlinks()}
        self._has_read_files = True
        witness.spare_dependency_folders(self._run.claims_journal, self._files.covered_folders())
        return [event] if event else []

    def _read_files_if_put_off(self) -> None:
        if not self._has_read_files:
            self._unreported += self._read_files()

    def _is_newer_than_the_sandbox(self, path: str) -> bool:
        status = self._files.folder.stat(path)
        return status is not None and status.st_ctime >= self._reserved_at - 1

    def _other_sessions(self) -> list[str]:
        own = {self._facts.session, *self._links.family}
        here = [run for run in running(self._checkout) if run.root == self._facts.root]
        others = [run for run in here if run.session not in own]
        return [
            f"Session {run.session} is running in this checkout too. Each records and undoes only its own changes."
            for run in others
        ]

    def _watch(self) -> None:
        urgent = [self._pipe.questions.fileno(), self._stop_reading]
        anything = _poller([*self._observer.descriptors, *urgent])
        anything_urgent = _poller(urgent)

        timeout = _PUT_OFF_MILLISECONDS
        while all(descriptor != self._stop_reading for descriptor, _ in anything.poll(timeout)):
            with self._lock:
                questions = self._pipe.read_questions()
                try:
                    self._between_checkpoints([question.path for question in questions])
                except Exception as error:  # The next checkpoint raises it.
                    self._failure = self._failure or error
                for question in questions:
                    question.answer(self._stored_until)

            # A checkpoint may read claims too, so this thread cannot wait for the next one to come.
            timeout = int(SETTLING_SECONDS * 1000)
            if self._observer.news:
                timeout = 0
            anything_urgent.poll(_BATCH_MILLISECONDS)

    def _between_checkpoints(self, asked: Collection[str]) -> None:
        """The sandbox waits to write the `asked` paths."""
        observer = self._observer
        if not self._failure:
            self._read_files_if_put_off()
        news = observer.take_news()
        if self._failure or not (news or asked or observer.has_unsettled_claims):
            return
        self._beat()
        if not all(map(observer.is_sessions, news)):
            self._guard(news)

        self._look_early(observer.due_early(news, asked, self._parts.tracked[0].index.values))
        in_submodules = observer.due_in_submodules(news, self._gitlinks)
        if in_submodules:
            self._protect_saved(self._checkpointer.look_at(in_submodules, observer.gather), in_submodules)

        settled = observer.settled(self._files)
        self._look_early(settled)
        observer.release(self._files, settled, self._checkpointer.held)

    def _look_early(self, paths: Collection[str]) -> None:
        if paths:
            self._protect_saved(self._checkpointer.look_early(paths, self._observer.gather), paths)

    def _protect_saved(self, users: FileChanges, guarded: Collection[str]) -> None:
        """Covers the user's new files in each sandbox, unless they are `guarded` already, and learns their secrets."""
        if not users:
            return
        if users.keys() - set(guarded):
            self._guard(users, are_users=True)
        tracked = self._parts.tracked[0]
        candidates = [path for path, change in users.items() if change.new and self._may_hold_secrets(path)]
        filtered = tracked.converted(path for path in candidates if path in tracked.index.values)
        self._learn_secrets([path for path in candidates if path in filtered or path not in tracked.index.values])

    def _guard(self, paths: Collection[str], are_users: bool = False) -> None:
        users = [path for path in paths if path and (are_users or not self._observer.is_sessions(path))]
        for guard in list(self._shared.guards):
            guard(users)

    def _may_hold_secrets(self, path: str) -> bool:
        root = self._shared.repository.workspace
        entry = self._files.entry(path)
        is_file = entry is not None and not entry.is_folder and not entry.is_link
        return is_file and (is_credential_file(root / path) or is_settings_file(root / path, root))

    def _learn_secrets(self, paths: Collection[str]) -> None:
        root = self._shared.repository.workspace
        for path in paths:
            for secret in secrets_in_file(root / path, root).values():
                self._links.on_secret(secret)

    def _announce(self, paths: Collection[str]) -> None:
        self._observer.announce(paths)
        if self._links.parent:
            with self._links.parent._lock:
                self._links.parent._announce(paths)

    def _beat(self) -> None:
        if self._shared.has_unwitnessed_writer and self._facts.is_witnessed:
            self._facts.is_witnessed = False
            self._run.save_facts(self._facts)
        descriptor = os.open(self._run.heartbeat, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, b"%020d" % self._links.next_seq())
        finally:
            os.close(descriptor)

    def _report(self, progress: Progress, recent_calls: str) -> CheckpointReport:
        report = CheckpointReport(
            [*self._unreported, *self._narrator.events_for(progress, recent_calls)], progress.notes
        )
        self._unreported = []
        own = [step for step in progress.steps if step.by == "session"]
        report.session_changed = bool(own)
        if self._links.parent:
            for step in own:
                for name, changes in step.git.items():
                    self._links.parent.credit(name, changes)

        now = current_branch(self._parts.users[TOP].refs())
        if HEAD in progress.exchanged.agents:
            self._branch = now
        elif HEAD in progress.exchanged.users and now != self._branch:
            name = now.removeprefix(BRANCHES) or "a detached HEAD"
            report.notes.append(f"The user has switched this checkout to {name}.")
        return report


def _poller(descriptors: Sequence[int]) -> "select.poll":
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return poller
