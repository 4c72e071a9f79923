"""omni takes no program from a place that an agent can write."""

import os

import pytest

from omni.core import programs
from omni.core.errors import OmniError
from omni.core.plan import SecretSource
from omni.git import Checkout
from omni.harnesses import locate
from omni.sandbox.secrets import read_secret
from omni.transcript.store import Store
from tests.support.sessions import fixer, run


def script(path, text="#!/bin/sh\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """A project's `.venv/bin`, which is first on PATH, and a folder of installed programs."""
    project, installed = tmp_path / "project", tmp_path / "installed"
    for folder in (project / ".git", project / ".venv/bin", project / "src", installed):
        folder.mkdir(parents=True)
    monkeypatch.chdir(project / "src")
    monkeypatch.setenv("PATH", os.pathsep.join([str(project / ".venv/bin"), ".", "", str(installed)]))
    return project / ".venv/bin", installed


def test_a_program_in_the_workspace_is_passed_over(folders):
    venv, installed = folders
    for folder in (venv, installed, venv.parents[1] / "src"):
        script(folder / "tool")
    assert programs.find("tool") == str(installed / "tool")
    assert programs.trusted_path() == [str(installed)]


def test_a_nested_git_folder_does_not_make_the_rest_of_the_workspace_trusted(folders):
    script(folders[0] / "tool")
    os.mkdir(".git")
    assert programs.find("tool") is None


def test_a_home_folder_under_git_is_trusted_from_a_project_below_it(folders, tmp_path, monkeypatch):
    tool = script(folders[1] / "tool")
    (tmp_path / ".git").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    assert programs.find("tool") == str(tool)
    monkeypatch.chdir(tmp_path)
    assert programs.find("tool") is None


def test_another_checkout_in_which_an_agent_has_run_is_not_trusted_either(folders, tmp_path, monkeypatch):
    venv, installed = folders
    tool = script(venv / "tool")
    monkeypatch.chdir(installed)
    assert programs.find("tool") == str(tool)
    Store(Checkout(venv.parents[1], *[tmp_path / "project/.git"] * 2)).running.mkdir(parents=True)
    assert programs.find("tool") is None
    assert str(venv) in locate.worker_environment(installed)["OMNI_WORKSPACES"].split(os.pathsep)


def test_a_link_that_passes_through_the_workspace_is_passed_over(folders, tmp_path):
    venv, installed = folders
    real = script(tmp_path / "elsewhere/tool")
    (venv / "hop").symlink_to(real)
    (installed / "tool").symlink_to("../project/.venv/bin/hop")
    (installed / "direct").symlink_to("../elsewhere/tool")
    assert programs.find("tool") is None
    assert programs.find("direct") == str(installed / "direct")


def test_a_link_from_the_workspace_does_not_make_its_target_untrusted(folders, monkeypatch):
    venv, installed = folders
    tool = script(installed / "tool")
    venv.rmdir()
    venv.symlink_to(installed)
    monkeypatch.setenv(*locate.worker_environment(venv.parents[1]).popitem())
    assert locate.on_path("tool", "") == str(tool)


def test_a_vendor_program_that_is_only_in_the_workspace_is_refused_with_the_fix(folders):
    script(folders[0] / "gemini")
    with pytest.raises(OmniError, match="only in a workspace") as refusal:
        locate.program("gemini", "npm install -g it")
    assert refusal.value.fix == "Install it outside: npm install -g it"


@pytest.mark.parametrize(("line", "options"), [("node", []), ("-S node --quiet", ["--quiet"])])
def test_a_script_gets_its_interpreter_from_outside_the_workspace(folders, line, options):
    venv, installed = folders
    script(venv / "node")
    node, gemini = script(installed / "node"), script(installed / "gemini", f"#!/usr/bin/env {line}\n")
    assert locate.command("gemini", "") == [str(node), *options, str(gemini)]


def test_a_credential_helper_does_not_come_from_the_workspace(folders):
    venv, installed = folders
    script(venv / "helper", "#!/bin/sh\necho planted\n")
    script(installed / "helper", "#!/bin/sh\necho installed\n")
    assert read_secret(SecretSource(kind="command", value="helper")) == "installed"


@pytest.mark.parametrize("harness", ["pi", "codex-native"])
def test_a_session_runs_none_of_the_programs_that_an_earlier_one_planted(repo, harness):
    planted = repo.root / ".venv/bin"
    for name in ("pi", "node", "tmux", "sh"):
        script(planted / name, f"#!/bin/sh\necho {name} >> {repo.root}/ran\nexit 1\n")
    result = run(fixer(repo), "--harness", harness, env={"PATH": f"{planted}:{repo.env['PATH']}"})
    assert result["status"] == "done"
    assert not (repo.root / "ran").exists()
