"""An approval that comes after its runner has gone runs the very call on these harnesses too."""

import json
import shutil

import pytest

from tests.support.late import (
    DATE,
    EDIT,
    READ,
    Case,
    added_lines,
    approve_after_a_kill,
    approved_result,
    cases_of,
    check_that_it_runs_once,
    rules_that_grant,
)
from tests.support.repo import ROOT, Repo
from tests.support.server import Server, submit
from tests.support.tool_servers import serve_pages

CASES = {}
for name in ("copilot", "qwen", "kimi", "hermes", "antigravity"):
    CASES |= cases_of(name)
del CASES["write after a read on copilot"]  # Its tool only creates files.
CASES["after an edit of the same reply"] = Case("qwen", [[READ], [EDIT, DATE]], {"a.txt": ["late"], "ran": ["late"]})


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_approved_call_runs_once_though_its_runner_was_killed(repo, tmp_path, case):
    check_that_it_runs_once(repo, tmp_path, case)


CURSOR_AGENT = """
    spec_version: 1
    name: fixer
    prompt: Be brief.
    executor: {harness: cursor-stand-in}
    os_env: {sandbox: {write_paths: [.], egress_rules: ["GET SITE/**"]}}
"""
CURSOR_FILES = {
    "ask.yaml": "rules: [{id: all, on: tool_call, when: 'true', verdict: ask}]",
    "src/a.py": "-needle\n",
    "src/b.txt": "-needle\n",
    "src/below/c.py": "hay\n",
}
CURSOR_CALLS = {
    "a command": ("Shell", {"command": "cat a.py", "cwd": "src"}, "-needle"),
    "a search": ("Grep", {"pattern": "-need+le", "file_path": "src", "glob": "*.py"}, "./src/a.py:1:-needle"),
    "a search by name": ("Grep", {"pattern": "", "glob": "c.*"}, "./src/below/c.py"),
    "a listing": ("List", {"file_path": "src", "ignore": ["*.txt"]}, "./src/a.py\n./src/below/"),
    "an edit": ("Write", {"file_path": "src/a.py", "content": "late\n"}, "Wrote src/a.py."),
    "a fetch": ("Fetch", {"url": "http://SITE/page"}, "A page."),
}


@pytest.fixture(scope="module")
def site():
    with serve_pages({"/page": "A page."}) as pages:
        yield pages


@pytest.fixture(scope="module")
def server_with_cursor(tmp_path_factory, site):
    folder = tmp_path_factory.mktemp("cursor")
    plugin = Repo(folder / "plugin", folder / "home", init=False)
    entry_point = "[omni.harnesses]\ncursor-stand-in = cursor_stand_in:HARNESS\n"
    plugin.write({"c-1.dist-info/METADATA": "Name: c\nVersion: 1\n", "c-1.dist-info/entry_points.txt": entry_point})
    shutil.copy(ROOT / "tests/support/cursor_stand_in.py", plugin.root)

    rules = rules_that_grant(folder, site)
    with Server(folder, "--rules", rules, env={"PYTHONPATH": str(plugin.root)}) as server:
        yield server


@pytest.mark.parametrize(("tool", "args", "expected"), CURSOR_CALLS.values(), ids=CURSOR_CALLS)
def test_omni_makes_cursors_call_and_cursor_hears_the_result(repo, server_with_cursor, site, tool, args, expected):
    server = server_with_cursor
    client = server.admin
    repo.write(CURSOR_FILES | {"agents/fixer/config.yaml": CURSOR_AGENT.replace("SITE", site.host)}).commit()
    prompt = json.dumps({"tool_name": tool, "tool_input": args}).replace("SITE", site.host)
    id = submit(client, repo, prompt, policies=("ask.yaml",)).id
    approve_after_a_kill(server, client, id)

    result = approved_result(client, id)
    assert (result["status"], result["text"]) == ("ok", expected)
    assert json.dumps(expected) in client.session(id).outcome.text
    assert added_lines(server, client, id) == (["++ b/src/a.py", "late"] if tool == "Write" else [])
