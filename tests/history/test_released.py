"""`released/` holds what omni 0.1.0 wrote: a session, its child, a fork and a saved plan. Never write it again."""

import json
import shutil
from pathlib import Path
from typing import get_args

import pytest

from omni.core.events import Event
from omni.transcript.reader import read
from tests.support.history import script

RELEASED = Path(__file__).with_name("released")
PARENT, CHILD, FORK = FILES = sorted(RELEASED.glob("sessions/*.jsonl"))
STORED = {path.stem: [json.loads(line) for line in path.read_bytes().splitlines()] for path in FILES}


@pytest.fixture
def repo(repo):
    shutil.copytree(RELEASED / "repository", repo.root, dirs_exist_ok=True)
    repo.env |= dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2027-01-01T00:00:00Z")
    assert repo.commit() == STORED[PARENT.stem][0]["commit"]
    shutil.copytree(RELEASED / "sessions", repo.root / "sessions")
    repo.commit()
    return repo


def test_every_field_of_every_type_of_event_is_read():
    events = [event for path in FILES for event in read(path)]
    assert {type(event) for event in events} == set(get_args(get_args(Event)[0]))
    read_back = [event.model_dump(mode="json", exclude_unset=True) for event in events]
    assert read_back == [event for stored in STORED.values() for event in stored]


def test_they_are_verified_shown_and_exported(repo):
    reports = repo.json("verify", "--base", "HEAD")["transcripts"]
    assert {r["session"]: r["events"] for r in reports} == {id: len(stored) for id, stored in STORED.items()}
    shown = repo.omni("show", FORK.stem, "--full").stdout
    assert f"fork of {PARENT.stem}" in shown and "guard/after-taint: Tainted." in shown and "+Bye" in shown
    exported = json.loads(repo.omni("export", PARENT.stem).stdout)
    assert exported["steps"][-1]["message"] == "Added."
    assert [sub["trajectory_id"] for sub in exported["subagent_trajectories"]] == [CHILD.stem]


def test_they_are_backtested(repo):
    guard = repo.root / "policies/guard.yaml"
    guard.write_text(guard.read_text().replace("verdict: deny", "verdict: ask"))
    flips = repo.json("plan")["backtest"]["flips"]
    assert [(flip["session"], flip["before"], flip["after"]) for flip in flips] == [(PARENT.stem, "deny", "ask")]


def test_the_fork_forks_under_the_saved_plan_with_its_files_and_state(repo):
    flags = ("--plan", RELEASED / "plan.json", "-p", "Go on.", *script(repo, {"shell": "whoami"}, "Done."))
    result = repo.json("fork", FORK.stem, *flags)
    assert repo.events(result)[0]["digest"] == STORED[FORK.stem][0]["digest"]
    assert repo.events(result, "verdict")[-1]["rule"] == "guard/after-taint"
    files = [Path(result["workspace"], name).read_bytes() for name in ("hello.txt", "logo.bin")]
    assert files == [b"Hello\nBye\n", b"\0\1\2"]
