"""Who makes a waiting call once its runner has gone, for every tool of every harness that comes with omni."""

import pytest

from omni.core.held_call import CallAsMade
from omni.core.tools import ToolCall
from omni.harnesses import registry
from omni.session.holding import next_maker

ARGUMENTS = {
    "shell": {"command": "date"},
    "monitor": {"command": "date"},
    "read": {"path": "a.txt"},
    "write": {"path": "a.txt", "content": "late"},
    "edit": {"path": "a.txt", "old": "early", "new": "late"},
    "delete": {"path": "a.txt"},
    "subagent": {"input": "Date it."},
}
LOST_WITH_THE_RUNNER = {
    "claude-sdk": {"TaskStop"},
    "claude-native": {"TaskStop"},
    "codex": {"write_stdin"},
    "codex-native": {"write_stdin"},
    "antigravity": {"manage_task"},
}
"""Each goes to a background command. docs/runner.md names every call that only its own runner can make."""


def maker_of(name, tool, args, root):
    harness = registry.get(name)
    made = CallAsMade(call_id="1", name=tool, args=args)
    return next_maker(harness, made, harness.dialect.neutral(tool, args), (), root)


@pytest.mark.parametrize("name", registry.BUILTIN | registry.FURTHER)
def test_every_tools_call_outlasts_its_runner(name, tmp_path):
    (tmp_path / "a.txt").write_text("early")
    dialect = registry.get(name).dialect
    lost = set()
    for tool in dialect.tools:
        call = ToolCall.of(tool.neutral, ARGUMENTS.get(tool.neutral, {}), tool.kind)
        if maker_of(name, *dialect.vendor(call, [tool.vendor]), tmp_path) == "nobody":
            lost.add(tool.vendor)
    assert lost == LOST_WITH_THE_RUNNER.get(name, set())


@pytest.mark.parametrize(
    ("name", "tool", "args", "maker"),
    [
        ("claude-sdk", "Write", {"file_path": "new.txt", "content": "late"}, "harness"),
        ("claude-sdk", "Write", {"file_path": "a.txt", "content": "late"}, "omni"),
        ("qwen", "edit", {"file_path": "a.txt", "old_string": "early", "new_string": ""}, "omni"),
        ("claude-sdk", "NotebookEdit", {"notebook_path": "a.txt", "new_source": "late"}, "nobody"),
        ("claude-sdk", "Monitor", {"command": "date", "omni_cwd": "below"}, "nobody"),
        ("cursor", "Write", {"file_path": "a.png", "content": ""}, "nobody"),
        ("cursor", "Write", {"file_path": "~/a.txt", "content": "late"}, "nobody"),
        ("cursor", "ReadLints", {"file_path": "a.txt"}, "nobody"),
        ("kimi", "ANewTool", {}, "harness"),
    ],
)
def test_a_call_goes_only_to_one_who_would_make_it_rightly(name, tool, args, maker, tmp_path):
    (tmp_path / "a.txt").write_text("early")
    assert maker_of(name, tool, args, tmp_path) == maker
