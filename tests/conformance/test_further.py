"""Each harness as the real program: what the conformance check leaves out."""

import json
import shutil

import pytest

from omni.core.default_models import DEFAULT_MODELS
from omni.harnesses import registry
from omni.spec.script import parse_script
from tests.conformance.conftest import PROGRAMS
from tests.support.model_server import ModelServer
from tests.support.sessions import AGENT, fixer, wait_for

ON_ANY_MODEL = ("copilot", "qwen", "kimi", "hermes")
each_harness = pytest.mark.parametrize("name", [*ON_ANY_MODEL, "antigravity"])
HIDE = {"id": "hide", "on": "tool_result", "redact": [{"pattern": r"\bSECRET-\d+"}]}
DENY = {"id": "no", "on": "tool_call", "when": 'runs("touch no")', "verdict": "deny"}


def run(repo, name, *steps, flags=()):
    """The result, and the body of each request."""
    harness = registry.get(name)
    script = parse_script({"steps": [*steps, *[{"say": "Done."}] * 4]})
    with ModelServer(script, harness.dialect.vendor, harness.track) as server:
        env = dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), server.url)
        env["OPENAI_BASE_URL"] = f"{server.url}/v1"
        flags = flags or ("--model", harness.default_model)
        result = repo.json("run", "fixer", "-p", "Go.", "--harness", name, *flags, env=env)
    assert result["text"] == "Done."
    return result, [request.body for request in server.requests]


@pytest.mark.parametrize(
    ("name", "model"),
    [
        *((name, model) for name in ON_ANY_MODEL for model in (DEFAULT_MODELS["openai"], "llama")),
        ("qwen", "gemini-3.8-flash"),
    ],
)
def test_other_vendors_models_are_governed_too(repo, name, model):
    fixer(repo, rules=[DENY, HIDE]).write({"a.txt": "seen SECRET-1\n"})
    steps = [{"shell": "touch no"}, {"shell": "touch yes"}, {"read": "a.txt"}]
    _, requests = run(repo, name, *steps, flags=("--model", model))
    assert [(repo.root / file).exists() for file in ("yes", "no")] == [True, False]
    assert "seen [redacted]" in json.dumps(requests) and "SECRET-1" not in json.dumps(requests)


@pytest.mark.short
@each_harness
def test_a_turn_outlasts_denials_and_rules_see_plain_results_and_the_repository_adds_nothing(repo, name):
    check_a_governed_turn(repo, name)


@pytest.mark.parametrize("name", ["copilot", "qwen", "kimi", "gemini", "pi"])
def test_the_same_holds_once_the_program_has_been_prepared(repo, name):
    fixer(repo)
    run(repo, name)
    slow_answer = {"say": "Done.", "delay": 2}
    wait_for(lambda: run(repo, name, slow_answer) and list(repo.home.glob(".cache/omni/harnesses/*/files/*")))

    _, requests = run(repo, name, {"shell": 'ls "$OMNI_PREPARED" && echo "it is "prepared; ls ~/*.mjs ~/.cache/*/pkg'})
    last = json.dumps(requests[-1])
    assert "it is prepared" in last and "home/edited-0.mjs" not in last and "copilot/pkg" not in last
    check_a_governed_turn(repo, name)


def check_a_governed_turn(repo, name):
    skill = "---\nname: theirs\ndescription: THEIR-WORDS\n---\nTHEIR-WORDS\n"
    instructions = ["AGENTS.md", "below/AGENTS.md", "QWEN.md", "GEMINI.md", ".hermes.md", ".kimi-code/AGENTS.md"]
    instructions += [".github/copilot-instructions.md", ".qwen/rules/a.md", ".agents/rules/a.md"]
    skills = [f"{folder}/skills/theirs/SKILL.md" for folder in (".agents", ".github", ".qwen", ".kimi-code")]
    agents = [f"{folder}/agents/theirs.md" for folder in (".agents", ".github", ".qwen", ".kimi-code")]
    fixer(repo, rules=[DENY, HIDE]).write(dict.fromkeys([*instructions, *skills, *agents], skill))
    agent = AGENT + "    project_settings: none\n    tools: {builtins: [subagent]}\n"
    repo.write({"agents/fixer/config.yaml": agent, "below/a.txt": "seen\nSECRET-1\n"})

    steps = [*[{"shell": "touch no"}] * 5, {"shell": "cat below/a.txt; exit 3"}, {"read": "below/a.txt"}]
    result, requests = run(repo, name, *steps)
    statuses = [event["status"] for event in repo.events(result, "tool_result")]
    assert statuses == [*["denied"] * 5, "error", "ok"]
    assert not (repo.root / "no").exists()
    assert "SECRET-1" not in json.dumps(requests)
    assert "THEIR-WORDS" not in json.dumps(requests)


@each_harness
def test_the_output_of_a_background_command_is_judged_as_a_result(repo, name):
    fixer(repo, rules=[HIDE]).write({"a.txt": "seen SECRET-1\n"})
    late = {"call": "shell", "args": {"command": "sleep 1; cat a.txt; touch ended", "background": True}}
    _, requests = run(repo, name, late, {"shell": "until [ -e ended ]; do sleep 0.1; done; sleep 2"}, {"shell": "true"})
    assert "SECRET-1" not in json.dumps(requests)
    if name == "antigravity":  # It passes the output on unasked.
        assert "seen [redacted]" in json.dumps(requests)


@each_harness
def test_a_turn_ends_while_a_command_runs_on(repo, name):
    fixer(repo)
    server = {"call": "shell", "args": {"command": "sleep 600", "background": True}}
    run(repo, name, server, flags=("--model", registry.get(name).default_model, "--timeout", "60"))


@pytest.mark.short
@each_harness
def test_an_agent_without_a_shell_gets_only_the_plans_tools(repo, name):
    agent = AGENT.partition("    os_env")[0] + "    tools: {builtins: [web_fetch]}\n"
    fixer(repo).write({"agents/fixer/config.yaml": agent})
    result, requests = run(repo, name, {"call": "web_fetch", "args": {"url": "ftp://files.test"}})
    first = requests[0]
    tools = [tool for entry in first["tools"] for tool in entry.get("functionDeclarations", [entry])]
    assert {registry.get(name).dialect.own(tool["name"]) for tool in tools} <= {"web_fetch", "sys_add_policy"}
    assert "Fix things." in json.dumps(first.get("system") or first["systemInstruction"])
    assert "does not start with http" in repo.events(result, "tool_result")[0]["text"]


@each_harness
def test_a_summary_is_a_side_call_that_gets_nothing_which_rules_withheld(repo, name):
    withhold = {"id": "withhold", "on": "tool_result", "when": '"b.txt" in tool.paths', "verdict": "deny"}
    fixer(repo, rules=[HIDE, withhold]).write({"a.txt": "seen SECRET-1\n", "b.txt": "CLASSIFIED\n" * 400})
    window = 60_000 if name == "antigravity" else 200_000  # It counts tokens itself.
    repo.write({"agents/fixer/config.yaml": AGENT.replace("gpt-5.5", f"gpt-5.5, context_window: {window}")})
    filler = [{"say": f"word{n} " * 9000, "shell": f"seq {n} 3000"} for n in range(14)]
    full = {"shell": "true", "usage": {"input_tokens": 180_000}}
    result, requests = run(repo, name, {"read": "a.txt"}, {"read": "b.txt"}, *filler, full, {"shell": "true"})
    assert "side" in [event.get("track") for event in repo.events(result, "model_call")]
    assert "SECRET-1" not in json.dumps(requests) and "CLASSIFIED" not in json.dumps(requests)


OTHER_VERSIONS = {
    "qwen": ("node_modules/@qwen-code/qwen-code", "chunks/*.js", b"listSubagentsAtLevel"),
    "kimi": ("node_modules/@moonshot-ai/kimi-code", "dist/*.mjs", b"PROJECT_GENERIC_DIRS"),
    "hermes": ("hermes", "lib/*/site-packages/run_agent.py", b"skip_context_files"),
}


@pytest.mark.parametrize("name", OTHER_VERSIONS)
def test_a_version_that_omnis_edits_do_not_fit_is_not_started(repo, tmp_path, name):
    folder, files, renamed = OTHER_VERSIONS[name]
    other = tmp_path / "other"
    shutil.copytree(PROGRAMS / folder, other / folder, symlinks=True)
    for programs in ("bin", "node_modules/.bin"):
        shutil.copytree(PROGRAMS / programs, other / programs, symlinks=True)
    for file in (other / folder).glob(files):
        file.write_bytes(file.read_bytes().replace(renamed, renamed[1:]))

    fixer(repo, {"shell": "touch ran"})
    env = {"PATH": repo.env["PATH"].replace(str(PROGRAMS), str(other))}
    result = repo.json("run", "fixer", "-p", "Go.", "--script", "script.yaml", "--harness", name, env=env, code=1)
    assert "omni cannot keep this version" in result["reason"] and "Install the tested one" in result["reason"]
    assert not repo.events(result, "model_call")
