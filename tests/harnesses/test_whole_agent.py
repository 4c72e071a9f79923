"""The vendor's agent keeps its prompt and its tools. What holds on every harness is in the conformance check."""

import json

import pytest

from omni.cli.output.terminal import parse_choice
from omni.core.inquiry import Inquiry
from omni.harnesses import registry
from omni.plan.resolve import Project
from omni.spec.script import parse_script
from omni.spec.tree import WorkTree
from omni.testing import parity
from tests.support.model_server import ModelServer
from tests.support.repo import ROOT
from tests.support.sessions import AGENT, Pty, fixer, run, wait_for

CLAUDES_OWN_WORDS = "IMPORTANT: Assist with"
QUESTION = {
    "question": "Which colour?",
    "header": "Colour",
    "multiSelect": False,
    "options": [{"label": "Red", "description": "warm"}, {"label": "Blue", "description": "cold"}],
}


def call(name, **args):
    return {"call": name, "args": args}


def requests_of(repo, name, *steps):
    """The result of a run, and what its model was sent."""
    harness = registry.get(name)
    script = parse_script({"steps": [*steps, *[{"say": "Done."}] * 3]})
    with ModelServer(script, harness.dialect.vendor, harness.track) as server:
        env = {"ANTHROPIC_BASE_URL": server.url}
        result = repo.json("run", "fixer", "-p", "hello", "--harness", name, env=env)
    return result, [request.body for request in server.requests]


def results(repo, result):
    return [(event["status"], event["text"]) for event in repo.events(result, "tool_result")]


def test_instructions_follow_the_vendors_prompt_which_a_rule_on_personal_data_lets_pass(repo):
    fixer(repo, rules=[{"id": "pii", "use": "deny_pii_in_llm_request"}])
    _, [request] = requests_of(repo, "claude-sdk")
    prompt = request["system"][-1]["text"]
    assert CLAUDES_OWN_WORDS in prompt and prompt.endswith("Fix things.")

    tools = {tool["name"] for tool in request["tools"]}
    assert {"NotebookEdit", "EnterPlanMode", "AskUserQuestion"} <= tools
    assert not tools & {"Agent", "Workflow", "WebFetch", "WebSearch"}


def test_replace_sends_the_instructions_alone(repo):
    replacing = AGENT.replace("model: gpt-5.5", "model: gpt-5.5, system_prompt_mode: replace")
    fixer(repo).write({"agents/fixer/config.yaml": replacing})
    _, [request] = requests_of(repo, "claude-sdk")
    assert request["system"][-1]["text"] == "Fix things."


def test_the_default_mode_is_no_part_of_a_digest(repo):
    plan = Project(WorkTree(fixer(repo).root)).resolve("fixer")
    assert "system_prompt_mode" not in plan.content()
    assert not registry.get("claude").keeps_its_prompt(plan.but(os_env=None))


@pytest.mark.parametrize("name", ["claude-sdk", "claude-native"])
def test_claude_keeps_its_folder_its_protected_files_and_plan_mode(repo, name):
    guard = {"id": "guard", "on": "tool_call", "when": '"web/key" in tool.paths', "verdict": "deny"}
    fixer(
        repo,
        {"write": {"path": ".vscode/settings.json", "content": "{}"}},
        {"write": {"path": ".gitmodules", "content": ""}},
        call("enter_plan_mode"),
        {"write": {"path": "too-early", "content": "x"}},
        call("exit_plan_mode"),
        call("ask_user", questions=[QUESTION]),
        {"shell": "cd web"},
        {"shell": "pwd"},
        {"shell": "touch key"},
        {"read": "key"},
        rules=[guard],
    ).write({"web/index.html": ""})
    told = results(repo, run(repo, "--harness", name))

    assert [status for status, _ in told] == ["ok", "ok", "ok", "error", "ok", "error", "ok", "ok", "denied", "denied"]
    assert "Nobody answered" in told[5][1]
    assert told[7][1].startswith(f"{repo.root}/web")
    assert (repo.root / ".gitmodules").exists() and not (repo.root / "too-early").exists()


def test_a_session_that_used_the_vendors_own_tools_replays_the_same(repo):
    steps = [
        call("enter_plan_mode"),
        call("exit_plan_mode"),
        call("shell", command="sleep 60", background=True),
        {"shell": "cd web"},
        {"shell": "pwd"},
    ]
    fixer(repo, *steps).write({"web/index.html": ""}).commit()
    result = run(repo, "--harness", "claude")
    assert repo.json("replay", result["session"], code=None)["difference"] is None


@pytest.mark.parametrize("name", ["claude-sdk", "claude-native"])
def test_a_turn_waits_for_a_sub_agent_in_the_background(repo, name):
    steps = [call("subagent", input="Look."), {"say": "Waiting."}, {"say": "It has looked."}]
    slowly = [{"shell": "sleep 2; touch looked"}, {"say": "Looked."}]
    repo.write({"script.yaml": json.dumps({"steps": steps, "subagent": slowly})})
    result = repo.json("claude", "--harness", name, "-p", "Go.", "--script", "script.yaml")
    assert result["text"] == "It has looked." and (repo.root / "looked").exists()


def test_the_chat_shows_geminis_plan_and_a_no_keeps_it_planning(repo):
    plan = {"write": {"path": "plan.md", "content": "Paint the shed."}}
    leave = call("exit_plan_mode", plan_filename="plan.md")
    fixer(repo, call("enter_plan_mode"), plan, leave, {"write": {"path": "shed", "content": "red"}}, {"say": "Over."})
    with Pty(repo, "run", "fixer", "--harness", "gemini", "--script", "script.yaml") as terminal:
        terminal.expect("›")
        terminal.type("Go.\r")
        terminal.expect("The agent asks")
        terminal.expect("Paint the shed.")
        terminal.expect("your own answer")
        terminal.type("2\r")
        terminal.expect("Over.")
    assert not (repo.root / "shed").exists()


def test_a_monitors_output_is_judged_as_a_result(repo):
    fixer(repo, rules=[{"id": "no", "on": "tool_result", "when": 'result.contains("CLASSIFIED")', "verdict": "deny"}])
    repo.write({"log": "CLASSIFIED\n"})
    watch = call("monitor", command="cat log; touch seen", description="The log", timeout_ms=9000)
    _, requests = requests_of(repo, "claude-sdk", watch, {"shell": "until [ -e seen ]; do sleep 0.1; done; sleep 1"})
    sent = json.dumps(requests[-1]["messages"])
    assert "withheld" in sent and "CLASSIFIED" not in sent


def test_the_chat_asks_the_agents_questions_and_outlasts_a_background_command(repo):
    late = call("shell", command="until [ -e go ]; do sleep 0.1; done; touch ended", background=True)
    asking = call("ask_user", questions=[QUESTION])
    fixer(repo, asking, late, {"say": "First answer."}, {"say": "Second answer."})
    with Pty(repo, "run", "fixer", "--harness", "claude", "--script", "script.yaml") as terminal:
        terminal.expect("›")
        terminal.type("Go.\r")
        terminal.expect("your own answer")
        terminal.type("2\r")
        terminal.expect("First answer.")
        assert '"Blue"' in terminal.seen

        (repo.root / "go").touch()
        wait_for((repo.root / "ended").exists)
        terminal.type("Again.\r")
        terminal.expect("Second answer.")


@pytest.mark.parametrize(("typed", "answer"), [("2\n", "Blue"), ("1, 2", "Red, Blue"), ("3", "3"), ("Teal\n", "Teal")])
def test_an_answer_is_a_choice_or_the_persons_own_words(typed, answer):
    assert parse_choice(Inquiry(text="Which?", choices=("Red", "Blue")), typed) == answer


@pytest.mark.parametrize("name", registry.BUILTIN)
def test_an_unknown_tool_is_never_taken_for_a_read(name):
    unknown = registry.get(name).dialect.neutral("ReadEverything", {"path": "a", "file_path": "a"})
    assert (unknown.kind, unknown.name, unknown.paths) == ("other", "ReadEverything", ())


def test_the_comparison_names_each_difference_that_is_not_meant():
    alone = {"system": "One.\nTwo.\nThree.", "tools": [{"name": "A"}, {"name": "B"}, {"name": "C"}], "max_tokens": 1}
    governed = {"system": "One.\nFour.", "tools": [{"name": "C", "description": "x"}], "max_tokens": 2}
    found = parity.compare(alone, governed, {"-tool A": "Meant.", "-text Two.*": "Meant."})
    assert found.explained == {"Meant.": ["-text Two.", "-tool A"]}
    assert found.unexplained == ["-text Three.", "+text Four.", "-tool B", "~tool C", "~setting max_tokens"]


@pytest.mark.parametrize("name", [*registry.BUILTIN, *registry.FURTHER])
def test_the_manual_has_every_reason_for_a_difference(name):
    manual = " ".join((ROOT / "docs/harnesses.md").read_text().split())
    bare = registry.get(name).bare
    reasons = bare.differences.values() if bare else ()
    assert [reason for reason in reasons if reason not in manual] == []
