"""A checkpoint that was taken ahead stands in for the next one only while nothing can have been missed."""

import asyncio

import pytest

from omni.session.files import SessionFiles
from omni.workspace import live
from tests.support.session_parts import Parts, in_event_loop
from tests.support.sessions import wait_for
from tests.support.workspace import Run, shell

WAIT = "while [ ! -e /tmp/go ]; do sleep 0.01; done"


@pytest.fixture(autouse=True)
def always_fresh(monkeypatch):
    monkeypatch.setattr(live, "_FRESH_SECONDS", 1000)


def is_kept(agent):
    with agent.workspace._lock:  # The watching thread may hold it for a moment.
        return agent.workspace.keep_last_checkpoint(False)


def test_it_stands_while_nothing_happens(repo):
    with Run(repo) as agent:
        agent.call("echo two >> a.txt")
        assert is_kept(agent)


@pytest.mark.parametrize("save", ["echo mine >> a.txt", "rm src/b.txt", "mkdir new", "chmod +x a.txt"])
def test_it_falls_when_the_user_saves(repo, save):
    with Run(repo) as agent:
        agent.call("true")
        shell(repo, save)
        assert not is_kept(agent)


def test_it_falls_even_when_the_watching_thread_has_dealt_with_the_save(repo):
    with Run(repo) as agent:
        agent.call("true")
        shell(repo, "echo mine >> a.txt")
        wait_for(lambda: any("a.txt" in step.files for step in agent.workspace._checkpointer.steps))
        assert not is_kept(agent)


def test_it_falls_when_the_call_writes_once_more(repo):
    with Run(repo) as agent:
        agent.begin("echo late >> a.txt")
        agent.wait()
        assert not is_kept(agent)


def test_it_never_stands_while_a_job_holds_a_file_open(repo):
    with Run(repo) as agent:
        agent.call(f"exec 3>> a.txt; ({WAIT}) > /dev/null 2>&1 &")
        assert not is_kept(agent)


def test_it_falls_with_time_since_no_watcher_reports_the_use_of_git(repo, monkeypatch):
    monkeypatch.setattr(live, "_FRESH_SECONDS", 0)
    with Run(repo) as agent:
        agent.call("true")
        assert not is_kept(agent)


def test_it_never_stands_without_a_witness(repo):
    with Run(repo, type="none") as agent:
        agent.call("true")
        assert not is_kept(agent)


class QuietWorkspace:
    hears_of_each_write = True

    def __init__(self, error=None):
        self.taken = 0
        self._error = error

    def checkpoint(self, is_working, is_last, recent_calls):
        self.taken += 1
        if self._error:
            raise self._error
        return live.CheckpointReport()

    def keep_last_checkpoint(self, is_working):
        return True


def files_on(workspace):
    parts = Parts()
    return SessionFiles(parts.context, parts.journal, workspace), parts.context.turn


@in_event_loop
async def test_it_stands_in_for_one_checkpoint_only():
    files, _ = files_on(workspace := QuietWorkspace())
    files.checkpoint_ahead()
    await files.checkpoint(is_working=True)
    assert workspace.taken == 1
    await files.checkpoint()
    assert workspace.taken == 2


@in_event_loop
async def test_it_does_not_outlast_a_hook():
    files, _ = files_on(workspace := QuietWorkspace())
    await files.checkpoint(is_working=True)
    files.checkpoint_ahead()
    async with files.working():
        await asyncio.sleep(0)
    await files.checkpoint()
    assert workspace.taken == 3


@in_event_loop
async def test_its_failure_fails_the_turn_with_the_cause_and_lets_no_call_run():
    files, turn = files_on(QuietWorkspace(OSError("No space left")))
    files.checkpoint_ahead()
    assert not await files.checkpoint_or_fail(is_working=True)
    assert turn.status == "failed" and "No space left" in turn.reason
