import os
import shutil
from functools import partial

import pytest

from omni.core.errors import OmniError
from omni.git import Checkout
from omni.transcript import shadow, workspace
from omni.transcript.reader import read
from omni.transcript.secrets import Secrets
from omni.transcript.workspace import Tracker, restore
from tests.support.repo import Repo
from tests.support.transcripts import record

TOKEN = "correct-horse-battery"


@pytest.fixture
def repo(repo):
    repo.write({"a.txt": "one\n", "src/b.txt": "two\n", ".gitignore": "build/\n*.log\n"}).commit()
    return repo


def start(repo, events=()):
    tracker = Tracker(Checkout.require(repo.root), repo.home / "scratch")
    return tracker, tracker.start(events)


def files(root):
    found = [p for p in root.rglob("*") if not {".git", "sessions"} & set(p.relative_to(root).parts)]
    return {
        str(p.relative_to(root)): os.readlink(p) if p.is_symlink() else (p.read_bytes(), p.stat().st_mode & 0o100)
        for p in found
        if p.is_symlink() or p.is_file()
    }


def restored(repo, *events, secrets=None, into=None):
    """The files and notes that come back from a stored transcript."""
    path, destination = record(repo, *filter(None, events), secrets=secrets), repo.root.parent / "fork"
    notes = restore(Checkout.require((into or repo).root), read(path), destination)
    return files(destination), notes


def test_every_kind_of_change_comes_back(repo):
    tracker, first = start(repo)
    repo.write({"a.txt": b"no newline", "bin": bytes(range(256)), "latin": b"caf\xe9\n", "crlf": b"a\r\nb\r\n"})
    repo.write({'naïve "name".txt': "diff --git a/x b/x\n", "empty": "", os.fsdecode(b"\xff"): "x\n", "-n": "x\n"})
    second = tracker.changes()
    (repo.root / "src").rename(repo.root / "lib")
    (repo.root / "src").symlink_to("lib")
    (repo.root / "crlf").chmod(0o755)
    (repo.root / "a.txt").unlink()
    (repo.root / "a.txt").symlink_to("bin")
    (repo.root / "empty").unlink()
    repo.write({"empty/now-a-folder": "x\n", "latin": b"th\xe9\n"})
    third = tracker.changes()
    assert tracker.changes() is None
    assert restored(repo, first, second, third) == (files(repo.root), [])


def test_patches_apply_in_turn_however_many_go_to_one_command(repo, monkeypatch):
    monkeypatch.setattr(shadow, "_PATCHES_A_COMMAND", 3)
    tracker, first = start(repo)
    events, file = [first], repo.root / "a.txt"
    write, executable = partial(file.write_text, "x\n"), partial(file.chmod, 0o755)
    for change in (write, executable, file.unlink, write, file.unlink, partial(file.symlink_to, "src"), file.unlink):
        change()
        events.append(tracker.changes())
    assert restored(repo, *events) == (files(repo.root), [])


def test_a_rewrite_of_the_same_size_is_noticed_at_once(repo):
    tracker, _ = start(repo)
    for word in ("aaa", "bbb", "ccc"):
        repo.write({"a.txt": word + "\n"})
        assert f"+{word}" in tracker.changes().patch


def test_what_the_session_never_touched_or_must_not_share_stays_out(repo):
    repo.write({"notes.txt": "mine\n", "draft.txt": "old\n", "build/old": "x", "logs/a.log": "x", ".env": "A=1\n"})
    tracker, first = start(repo)
    assert first.files == ()
    assert tracker.changes() is None
    repo.write({"draft.txt": "new\n", "build/new": "x", "sessions/x.jsonl": "x", ".env": "A=2\n", "k/id_rsa": "x"})
    repo.write({".env.example": "A=\n", "logs/README": "x\n"})
    assert tracker.changes().files == (".env.example", "draft.txt", "logs/README")
    repo.write({".gitignore": ""})
    assert tracker.changes().files == (".gitignore",)


def test_the_users_index_and_objects_are_left_alone(repo):
    before = files(repo.root / ".git/objects"), (repo.root / ".git/index").read_bytes()
    tracker, _ = start(repo)
    repo.write({"new.txt": "x\n"})
    assert tracker.changes().files == ("new.txt",)
    assert (files(repo.root / ".git/objects"), (repo.root / ".git/index").read_bytes()) == before


def test_a_clone_without_the_branch_gets_the_files(repo, tmp_path):
    base = repo.git("rev-parse", "HEAD")
    clone = Repo(tmp_path / "clone", repo.home, init=False)
    clone.git("clone", "-q", "--no-local", str(repo.root), ".")
    repo.git("switch", "-qc", "feature")
    repo.write({"feature.txt": "x\n"}).commit()
    repo.write({"a.txt": "uncommitted\n"})
    _, first = start(repo)
    assert (first.base, first.initial, first.files) == (base, True, ("a.txt", "feature.txt"))
    assert restored(repo, first, into=clone)[0] == files(repo.root)


def test_a_missing_start_commit_is_explained(repo, tmp_path):
    other = Repo(tmp_path / "other", repo.home)
    with pytest.raises(OmniError, match=r"does not have.*git fetch origin"):
        restored(repo, start(repo)[1], into=other)


def test_a_repository_with_no_commit_works(tmp_path):
    repo = Repo(tmp_path / "new", tmp_path / "home")
    tracker, first = start(repo)
    repo.write({"a.txt": "x\n"})
    assert restored(repo, first, tracker.changes())[0] == files(repo.root)


def test_resuming_records_only_what_changed_meanwhile(repo):
    tracker, first = start(repo)
    repo.write({"made.txt": "by the agent\n"})
    events = [first, tracker.changes()]
    assert start(repo, events)[1] is None
    repo.write({"a.txt": "by the user\n"})
    _, third = start(repo, events)
    assert (third.base, third.initial, third.files) == (None, True, ("a.txt",))
    repo.commit()
    _, fourth = start(repo, [*events, third])
    assert (fourth.base, fourth.patch) == (repo.git("rev-parse", "HEAD"), "")
    assert restored(repo, *events, third, fourth)[0] == files(repo.root)


def test_what_is_too_large_is_named_and_the_rest_still_applies(repo, monkeypatch):
    monkeypatch.setattr(workspace, "MAX_NEW_FILES", 5)
    tracker, first = start(repo)
    repo.write({"big.txt": "line\n" * 300_000, "a.txt": "small\n", **{f"vendor/{n}": "x" for n in range(6)}})
    with (repo.root / "huge").open("wb") as file:
        file.truncate(workspace.MAX_FILE + 1)
    second = tracker.changes()
    assert (second.files, sorted(second.omitted)) == (("a.txt",), ["big.txt", "huge", "vendor/"])
    assert tracker.changes() is None
    repo.write({"big.txt": "line\n" * 300_001})
    found, notes = restored(repo, first, second, tracker.changes())
    assert found["a.txt"][0] == b"small\n"
    assert "The changes to big.txt were too large to record." in notes


def test_nothing_in_the_workspace_makes_the_hosts_git_run_code(repo, tmp_path):
    ran = tmp_path / "ran"
    command = f"touch {ran}; cat"
    nested = Repo(repo.root / "nested", repo.home).write({"f": "x\n"})
    nested.commit()
    repo.commit()
    for each in (repo, nested):
        for key in ("filter.x.clean", "filter.x.smudge", "diff.x.textconv", "core.fsmonitor"):
            each.git("config", key, command)
    repo.git("config", "core.hooksPath", str(repo.root / "hooks"))
    tracker, first = start(repo)
    for hook in ("post-index-change", "post-checkout", "reference-transaction"):
        repo.write({f"hooks/{hook}": f"#!/bin/sh\ntouch {ran}\n"})
        (repo.root / "hooks" / hook).chmod(0o755)
    for each in (repo, nested):
        each.write({".gitattributes": "* filter=x diff=x\n", "f": "y\n"})
    shutil.copytree(nested.root, repo.root / "another")
    second = tracker.changes()
    assert "f" in second.files
    assert not [path for path in second.files if path.startswith(("nested", "another"))]
    restored(repo, first, second)
    assert start(repo, [first, second])[1] is None
    assert not ran.exists()


def known():
    secrets = Secrets()
    secrets.add(TOKEN)
    return secrets


def test_a_secret_in_a_text_file_comes_back_as_the_mark(repo):
    tracker, first = start(repo)
    repo.write({"conf": f"key={TOKEN}\n"})
    found, notes = restored(repo, first, tracker.changes(), secrets=known())
    assert found["conf"][0] == b"key=[redacted]\n"
    assert "A secret was removed" in notes[0]


def test_a_secret_in_a_binary_file_is_not_stored_and_the_way_on_is_given(repo):
    tracker, first = start(repo)
    steps = {"a.txt": "before\n"}, {"db": b"\0\1" + TOKEN.encode()}, {"a.txt": "after\n"}
    events = [repo.write(step) and tracker.changes() for step in steps]
    with pytest.raises(OmniError, match=r"a secret was removed.*--at 2"):
        restored(repo, first, *events, secrets=known())
    assert not (repo.root.parent / "fork").exists()
