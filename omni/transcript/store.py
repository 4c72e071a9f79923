"""Where a repository's transcripts are: running ones in the git directory, stopped ones in `sessions/`."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from omni.core.errors import OmniError
from omni.core.events import EndEvent, SessionEvent, ToolResultEvent
from omni.git import Checkout
from omni.transcript.costs import paid_calls, totals
from omni.transcript.files import Lease, replace
from omni.transcript.ids import is_id, timestamp
from omni.transcript.reader import header, read, tail
from omni.transcript.recorder import Recorder
from omni.transcript.secrets import Secrets


class Store:
    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout
        self.published, self.running = checkout.root / "sessions", checkout.state / "running"

    def create(self, header: SessionEvent, secrets: Secrets) -> Recorder:
        recorder = self._open(header.id, secrets, None)
        try:
            if recorder.seq or (self.published / recorder.path.name).exists():
                raise OmniError(f"there is already a session {header.id}")
            recorder.append(header)
        except OmniError:
            recorder.release() if recorder.seq else recorder.close()
            raise
        return recorder

    def reopen(self, id: str, secrets: Secrets) -> Recorder:
        path = self.find(id)
        return self._open(path.stem, secrets, path)

    def receive(self, id: str) -> Recorder:
        """For `append_line`: a new transcript, or the one that is here already. Its `seq` says what to send next."""
        return self._open(id, Secrets(), self.published / f"{id}.jsonl")

    def lease(self, id: str) -> Lease:
        if not is_id(id):
            raise OmniError(f"`{id}` is not a session's id")
        return Lease(self.running / f"{id}.lock", self.published)

    def all(self, worktrees: bool = False, copies: bool = False) -> list[Path]:
        """Oldest first. `worktrees` adds those of the repository's other worktrees, such as forks.

        A session that lies in several places is given once, unless `copies` is set.
        """
        others = [root / "sessions" for root in self.worktrees() if root != self.checkout.root] if worktrees else []
        found: dict[tuple[str, str], os.DirEntry[str]] = {}
        for folder in (*others, self.published, self.running):
            for entry in _transcripts(folder):
                key = entry.name, str(folder) * copies
                if key not in found or not _went_on(found[key], entry):
                    found[key] = entry
        return [Path(found[key]) for key in sorted(found)]

    def worktrees(self) -> list[Path]:
        if not (self.checkout.common_dir / "worktrees").is_dir():
            return [self.checkout.root]
        listed = self.checkout.git("worktree", "list", "--porcelain").split("\n")
        return [Path(line.removeprefix("worktree ")) for line in listed if line.startswith("worktree ")]

    def find(self, ref: str) -> Path:
        if ref.endswith(".jsonl") or os.sep in ref:
            if not Path(ref).is_file():
                raise OmniError("no such transcript", fix="`omni log` lists the sessions.", file=ref)
            return Path(ref).absolute()
        paths = self.all(worktrees=True)
        if ref.lower() == "last":
            return self._last(paths)
        matches = [p for p in paths if p.stem == ref] or [p for p in paths if p.stem.upper().startswith(ref.upper())]
        if not matches or not ref:
            raise OmniError(f"no session `{ref}`", fix="`omni log` lists the sessions.")
        if len(matches) > 1:
            some = ", ".join(path.stem for path in matches[-5:])
            raise OmniError(f"`{ref}` starts {len(matches)} sessions' ids", fix=f"Give more of it: {some}")
        return matches[0]

    def recover(self) -> list[Path]:
        """End and publish the sessions whose process died. One that cannot be published stays readable where it is."""
        recovered = []
        for entry in _transcripts(self.running):
            with suppress(OmniError, OSError):
                recorder = self._open(Path(entry).stem, Secrets(), None)
                try:
                    if recorder.seq:
                        _end(recorder)
                        recovered.append(recorder.close())
                    recorder.close()
                finally:
                    recorder.release()
        return recovered

    def follow(self, path: Path) -> Iterator[bytes]:
        """A transcript's lines as they are written, until its session has stopped, also by a crash."""
        # Publishing removes the running file, whose last lines stay readable through this handle.
        with path.open("rb") as file:
            while path.parent == self.running and path.exists():
                if (line := file.readline()).endswith(b"\n"):
                    yield line
                else:
                    file.seek(-len(line), os.SEEK_CUR)
                    time.sleep(0.1)
                    self.recover()
            yield from file

    def spent(self, actor: str, since: str, exclude: Collection[str] = ()) -> float:
        """Dollars from an ISO time on, in every worktree. A sub-agent's are in its own transcript."""
        moment = datetime.fromisoformat(since)
        since, total = timestamp(moment.replace(tzinfo=moment.tzinfo or UTC)), 0.0
        for path in self.all(worktrees=True):
            if path.stem in exclude:
                continue
            if not path.exists():  # It was published just now, or discarded.
                path = self.published / path.name
            with suppress(FileNotFoundError):
                if _last_active(path) >= since and header(path).actor == actor:
                    total += sum(max(call.cost_usd or 0, 0) for _, call in paid_calls(read(path)) if call.ts >= since)
        return total

    def _open(self, id: str, secrets: Secrets, earlier: Path | None) -> Recorder:
        lease, path = self.lease(id), self.running / f"{id}.jsonl"
        crashed = path.exists()
        try:
            if earlier and not crashed:
                earlier = self.published / path.name if earlier == path else earlier
                if earlier.exists():
                    replace(path, earlier.read_bytes())
            return Recorder(path, lease, secrets)
        except BaseException:
            if not crashed:
                path.unlink(missing_ok=True)
            lease.release()
            raise

    def _last(self, paths: list[Path]) -> Path:
        """The one that was active last, sub-agents' aside."""
        for path in sorted(paths, key=lambda path: (_last_active(path), path.name), reverse=True):
            parent = header(path).parent
            if not parent or parent.relation != "child":
                return path
        raise OmniError("there are no sessions yet", fix="Start one with `omni run`, or use `omni import`.")


def _transcripts(folder: Path) -> list[os.DirEntry[str]]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        return [entry for entry in entries if entry.name.endswith(".jsonl") and entry.is_file()]
    return []


def _went_on(there: os.DirEntry[str], copy: os.DirEntry[str]) -> bool:
    """Whether a session grew in the worktree that it runs in, as a fork does after `omni commit` copied it."""
    with suppress(OmniError, OSError):
        if there.stat().st_size > copy.stat().st_size:
            path = Path(there)
            return header(path).root == str(path.parents[1]) and path.read_bytes().startswith(Path(copy).read_bytes())
    return False


def _last_active(path: Path) -> str:
    try:
        return tail(path).ts
    except (OmniError, FileNotFoundError):
        return ""


def _end(recorder: Recorder) -> None:
    from omni.transcript.history import INTERRUPTED, unanswered

    if tail(recorder.path).type == "end":
        return
    events = list(read(recorder.path))
    for call_id in unanswered(events):
        recorder.append(ToolResultEvent(call_id=call_id, text=INTERRUPTED, status="interrupted"))
    usage, cost = totals(events)
    recorder.append(EndEvent(status="interrupted", reason="omni's process died", usage=usage, cost_usd=cost))
