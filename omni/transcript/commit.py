"""Commits transcripts, and nothing else that is staged."""

from functools import partial
from pathlib import Path

from omni.core.errors import OmniError
from omni.core.text import one_line
from omni.git import Checkout
from omni.transcript.files import replace
from omni.transcript.reader import read
from omni.transcript.shadow import NO_HOOKS
from omni.transcript.store import Store
from omni.transcript.summary import summarise
from omni.transcript.verify import check


def commit(checkout: Checkout, path: Path) -> str | None:
    """Commit a session with its sub-agents' sessions. Returns the commit, or None where git already has them."""
    import fcntl

    store, summary = Store(checkout), summarise(read(path))
    family, elsewhere = {summary.header.id: path}, {other.stem: other for other in store.all(worktrees=True)}
    waiting = list(summary.children)
    while waiting:
        if (id := waiting.pop(0)) not in family and id in elsewhere:
            family[id] = elsewhere[id]
            waiting += summarise(read(family[id])).children
    names = [_bring(store, id, source) for id, source in family.items()]
    subject = one_line(f"Record {summary.header.agent} session: {summary.task}".removesuffix(": "), 72)
    trailers = "\n".join(f"Omni-Session: {id}" for id in family)
    with (checkout.state / "commit.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # git's own lock fails a second writer instead of making it wait.
        # Hooks and what they run may lie in the work tree, where the agent has just been writing.
        run = partial(checkout.git, env=NO_HOOKS)
        run("add", "--force", "--", *names)  # Whoever ignores sessions/ and names one of them means it.
        if not run("diff", "--cached", "--name-only", "--", *names):
            return None
        try:
            run("commit", "--only", "-m", f"{subject}\n\n{trailers}", "--", *names)
        except OmniError:
            run("reset", "--quiet", "--", *names, check=False)
            raise
        return checkout.commit()


def _bring(store: Store, id: str, source: Path) -> str:
    """Check a transcript, and copy it here if it lies, or has grown, in another worktree."""
    with store.lease(id):
        data, target = source.read_bytes(), store.published / f"{id}.jsonl"
        check(data.splitlines(keepends=True), str(source))
        if (here := target.read_bytes() if target.exists() else b"") != data:
            if not data.startswith(here):
                fix = f"Run `omni commit {id}`."
                raise OmniError(f"it differs from sessions/{target.name}", fix=fix, file=str(source))
            replace(target, data)
    return f"sessions/{target.name}"
