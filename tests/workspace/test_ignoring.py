"""A file that becomes ignored during a run stays out from then on, though git is not asked at each edit."""

import time

import pytest

from omni.workspace.folder import CLOCK_TICK_NS
from omni.workspace.tracked import Tracked
from tests.support.workspace import Run, shell

NOTES = "src/deep/notes.md"


def let_the_clock_tick():
    time.sleep(2 * CLOCK_TICK_NS / 1e9)


def test_git_is_asked_once_for_many_edits(repo, monkeypatch):
    repo.write({NOTES: "mine\n"})
    let_the_clock_tick()
    asked = []
    ignored = Tracked.ignored

    def noting(tracked, paths):
        paths = list(paths)
        asked.extend(paths)
        return ignored(tracked, paths)

    monkeypatch.setattr(Tracked, "ignored", noting)
    with Run(repo) as agent:
        for number in range(3):
            agent.call(f"echo edit {number} >> {NOTES}")

    assert "+edit 2" in agent.published
    assert asked.count(NOTES) == 1


@pytest.mark.parametrize(
    ("before", "new_rule"),
    [
        ("true", "echo notes.md >> .gitignore"),
        ("true", "echo deep/ > src/.gitignore"),
        ("true", "echo '*.md' > src/deep/.gitignore"),
        ("echo '*.md' >> .gitignore; echo '!notes.md' > src/.gitignore", "rm src/.gitignore"),
        ("true", "mkdir -p ~/.config/git; echo notes.md > ~/.config/git/ignore"),
        ("touch ~/all; ln -s all ~/rules; git config core.excludesFile '~/rules'", "echo notes.md > ~/all"),
    ],
)
def test_a_new_rule_holds_from_the_next_edit(repo, before, new_rule):
    shell(repo.write({NOTES: "mine\n"}), before)
    let_the_clock_tick()
    with Run(repo) as agent:
        agent.call(f"echo still open >> {NOTES}")
        shell(repo, new_rule)
        agent.call(f"echo now closed >> {NOTES}")

    assert "+still open" in agent.published
    assert "now closed" not in agent.published
