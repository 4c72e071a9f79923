"""What one session leaves to make the next start sooner: a vendor's prepared files, and the worker's bytecode."""

import json
import sys

import pytest

from omni.harnesses.bytecode import compile_sources
from tests.support.sessions import AGENT, fixer, run

PLUGIN = """
import os
from omni.core.harness import Harness, Preparation, TurnComplete
from omni.harnesses import registry
from omni.harnesses.prepared import prepared_folder

def fill(folder):
    (folder / "made").write_text(f"saw the workspace: {os.path.exists(WORKSPACE)}")
    assert not FAILS

class Executor:
    def __init__(self, host):
        from . import only_in_the_worker

    async def run_turn(self, messages, tools, system_prompt, config):
        folder = prepared_folder()
        found = "unprepared"
        if folder:
            found = f"{(folder / 'made').read_text()}, writable: {os.access(folder, os.W_OK)}"
        with open("found", "w") as file:
            file.write(found)
        yield TurnComplete()

dialect = registry.get("codex").dialect
HARNESS = Harness("eager", Executor, dialect, ("responses",), (), "gpt-5.5", preparation=Preparation("true", fill))
"""
PATIENT = """
import asyncio
from omni.session import start

async def wait(task):
    await asyncio.wait([task])

start.cancel_and_wait = wait
"""
"""Has a session outlast its preparation, as one with a real model does."""


def install_plugin(repo, fails=False):
    site = repo.home / "site-packages"
    files = {
        "eager/__init__.py": f"WORKSPACE = {str(repo.root / 'script.yaml')!r}\nFAILS = {fails}\n{PLUGIN}{PATIENT}",
        "eager/only_in_the_worker.py": "",
        "eager-1.dist-info/METADATA": "Name: eager\nVersion: 1\n",
        "eager-1.dist-info/entry_points.txt": "[omni.harnesses]\neager = eager:HARNESS\n",
    }
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    repo.env["PYTHONPATH"] = str(site)
    fixer(repo)
    return site


def found_by_a_session(repo):
    run(repo, "--harness", "eager")
    return (repo.root / "found").read_text()


def test_a_program_is_prepared_at_its_second_use_with_no_workspace_and_then_only_read(repo):
    site = install_plugin(repo)
    assert [found_by_a_session(repo) for _ in range(3)] == [
        "unprepared",
        "unprepared",
        "saw the workspace: False, writable: False",
    ]
    assert list(site.glob("eager/__pycache__/only_in_the_worker.*.pyc"))


def test_a_preparation_that_fails_is_not_used(repo):
    install_plugin(repo, fails=True)
    assert [found_by_a_session(repo) for _ in range(3)] == ["unprepared"] * 3


def test_an_agent_that_may_write_the_cache_folder_cannot_plant_prepared_files(repo):
    cache = repo.home / ".cache"
    cache.mkdir(exist_ok=True)
    line = f"cd {cache}; touch allowed; mv omni moved; mkdir -p omni/harnesses; touch omni/harnesses/planted"
    fixer(repo, {"shell": line}, {"say": "Done."})
    repo.write({"agents/fixer/config.yaml": AGENT.replace("[.]", json.dumps([".", str(cache)]))})

    assert run(repo, "--yes")["status"] == "done"
    assert (cache / "allowed").exists() and not list(cache.rglob("planted"))


@pytest.mark.parametrize(("name", "is_compiled"), [("site-packages/own.py", True), ("other.py", False)])
def test_the_worker_can_have_only_installed_files_compiled(tmp_path, monkeypatch, name, is_compiled):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / name).write_text("raise SystemExit")
    (tmp_path / "site-packages/link.py").symlink_to(tmp_path / name)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")

    compile_sources([str(tmp_path / name), str(tmp_path / "site-packages/link.py"), "\0", f"x\n{tmp_path}"])
    assert len(list(tmp_path.rglob("*.pyc"))) == int(is_compiled)
