"""Each harness against a vendor that is strict, that fails, and that caches. `make vendors` runs every pair."""

import json
import os
import subprocess
import sys

import pytest

from omni.core.default_models import DEFAULT_MODELS
from omni.core.script import ModelScript, Step
from omni.harnesses import registry
from tests.support import early_stops
from tests.support.gateway import shell
from tests.support.repo import ROOT, Repo
from tests.support.sessions import fixer, run
from tests.support.strict.vendor import StrictServer

CLAUDE, GPT, GEMINI = DEFAULT_MODELS.values()
DEFAULTS = [(name, registry.get(name).default_model) for name in registry.BUILTIN]
EVERY_PAIR = [*DEFAULTS, *((name, model) for name in ("pi", "opencode") for model in (GPT, GEMINI))]
OTHER_FAMILIES = [
    ("claude-sdk", "claude-haiku-4-5"),
    ("opencode", "claude-haiku-4-5"),
    ("pi", "claude-opus-5-6"),
    ("codex", "gpt-5.5"),
    ("gemini", "gemini-3.1-pro-preview"),
]


def pairs(*quick, whole=EVERY_PAIR):
    if quick and not os.environ.get("OMNI_VENDORS"):
        return pytest.mark.parametrize(("harness", "model"), quick)
    cases = [pytest.param(*pair, marks=pytest.mark.only_with("OMNI_VENDORS")) for pair in whole]
    return pytest.mark.parametrize(("harness", "model"), cases)


class Agent:
    """An agent with reasoning on, and its vendor."""

    def __init__(self, repo, harness, model, server):
        self.repo = repo
        self.server = server
        executor = {"harness": harness, "model": model, "reasoning_effort": "high"}
        agent = {"spec_version": 1, "name": "a", "prompt": "Work.", "executor": executor, "os_env": {}}
        repo.write({"agents/a/config.yaml": json.dumps(agent)}).commit()

    def run(self, *steps, code=0, command=("run", "a"), prompt="First task."):
        self.server.play(ModelScript(steps=steps))
        return self.repo.json(*command, "-p", prompt, env=self.server.env, code=code)

    def resume(self, *steps, flags=(), **options):
        return self.run(*steps, command=("resume", "last", *flags), prompt="Second task.", **options)

    def last_request(self):
        return json.dumps(self.server.requests[-1].body)


@pytest.fixture
def agent(repo, harness, model):
    with StrictServer(registry.get(harness)) as server:
        yield Agent(repo, harness, model, server)
    assert not server.vendor.rejections


def touching(name):
    return Step(say="Working.", calls=(shell(f"touch {name}; echo made-{name}"),))


@pairs(("openai-agents", GPT), whole=EVERY_PAIR + OTHER_FAMILIES)
def test_every_claim_holds_at_a_strict_vendor_with_reasoning_on(repo, harness, model):
    command = [sys.executable, "-m", "tests.support.strict.conformance", harness, model]
    report = json.loads(subprocess.check_output(command, cwd=repo.root, env=repo.env | {"PYTHONPATH": str(ROOT)}))
    assert report["rejections"] == []
    assert [claim for claim, held in report["claims"].items() if not held] == []
    assert report["signatures"] > 20


@pairs(("pi", CLAUDE))
def test_a_rejected_request_fails_the_turn_with_the_vendors_words(agent):
    agent.server.fail(400, {"error": {"message": "The vendor says no."}}, times=99)
    result = agent.run(code=1)
    assert result["status"] == "failed" and "The vendor says no." in result["reason"]


@pairs(whole=[("pi", CLAUDE)])
def test_a_harness_that_gives_up_before_the_gateway_does_fails_the_turn(agent):
    agent.server.fail(500, times=99)
    assert "HTTP 500" in agent.run(code=1)["reason"]


@pairs(("claude-sdk", "claude-fable-5-2"), whole=[*EVERY_PAIR, ("claude-sdk", "claude-fable-5-2")])
def test_a_refusal_fails_the_turn_and_runs_nothing(agent):
    agent.server.fail(edit=early_stops.refuse, times=99)
    result = agent.run(touching("a"), code=1)
    assert result["reason"].startswith("The model refused") and not (agent.repo.root / "a").exists()
    assert len(agent.server.vendor.usages) == 1


@pairs(("codex", GPT))
def test_a_cut_call_is_not_run_and_cut_text_is_no_answer(agent):
    agent.server.fail(edit=early_stops.cut, times=99)
    result = agent.run(touching("a"), *[Step(say="Half an ans")] * 9, code=1)
    assert "cut off" in result["reason"] and not (agent.repo.root / "a").exists()
    assert "your reply ended before the call did" in agent.last_request()

    agent.server.faults.clear()
    agent.resume(Step(say="Whole."))
    assert "This reply was cut off here" in agent.last_request()


@pairs(("claude-sdk", CLAUDE), ("pi", GEMINI))
def test_a_resumed_session_has_its_whole_prefix_cached(agent):
    agent.run(touching("a"), Step(say="First answer."))
    before = agent.server.vendor.usages[-1]
    agent.resume(touching("b"), Step(say="Second answer."))
    resumed, next_call = agent.server.vendor.usages[-2:]

    assert resumed.cache_read_tokens == before.input_tokens and next_call.cache_read_tokens == resumed.input_tokens
    sent = agent.last_request()
    assert [sent.count(text) for text in ("First task.", "First answer.", "Second task.")] == [1, 1, 1]
    assert "signature" in sent.lower() and "earlier_conversation" not in sent
    assert agent.repo.json("cost")["total"]["cache_hit_rate"] > 0.5


@pairs(whole=[("claude-sdk", CLAUDE), ("codex", "gpt-5.5"), ("pi", GEMINI), ("opencode", GPT)])
def test_a_session_that_was_stopped_after_a_call_resumes_from_its_cache(agent):
    agent.run(touching("a"), command=("run", "a", "--max-turns", 1), code=3)
    agent.resume(Step(say="Done."))
    before, resumed = agent.server.vendor.usages
    assert resumed.cache_read_tokens == before.input_tokens
    assert agent.last_request().count("made-a") == 2  # In the call, and in its result.


@pairs(("codex", GPT), whole=[("codex", GPT)])
def test_the_vendors_copy_is_private_and_gives_way_to_new_rules_and_to_a_redaction(agent):
    agent.run(Step(say="The word is hunter2hunter2."))
    (kept,) = (agent.repo.root / ".git/omni/history").iterdir()
    assert kept.stat().st_mode & 0o077 == 0 and "hunter2" in kept.read_text()

    agent.repo.write({"new.yaml": "name: new\nrules: [{id: r, on: tool_call, when: 'false', verdict: deny}]"})
    agent.resume(Step(say="Done."), flags=("--policy", "new.yaml"))
    assert 'encrypted_content": "' not in agent.last_request() and "hunter2" in agent.last_request()

    agent.repo.omni("redact", stdin="hunter2hunter2")
    assert not kept.exists()
    agent.resume(Step(say="Done."))
    assert "hunter2" not in agent.last_request()


CUT_OFF_CODEX = """
    from dataclasses import replace
    from omni.harnesses import codex_server

    class WrongToken(codex_server.Bridge):
        def __init__(self, *args):
            super().__init__(*args)
            self.env = {name: value + "wrong" for name, value in self.env.items()}

    codex_server.Bridge = WrongToken
    HARNESS = replace(codex_server.HARNESS, name="cut-off")
"""


CUT_OFF_CLAUDE = """
    import json, socket
    from dataclasses import replace
    from omni.harnesses import claude_native

    closed, silent = socket.socket(), socket.create_server(("127.0.0.1", 0))
    closed.bind(("127.0.0.1", 0))
    FAULTS = {
        "none": {},
        "refused": {"headers": {}},
        "closed": {"url": f"http://127.0.0.1:{closed.getsockname()[1]}"},
        "silent": {"url": f"http://127.0.0.1:{silent.getsockname()[1]}", "timeout": 0.3},
    }

    class CutOff(claude_native.ClaudeNative):
        async def command(self, history, system_prompt):
            argv, env = await super().command(history, system_prompt)
            place = next(n for n, word in enumerate(argv) if word.startswith("--settings="))
            settings = json.loads(argv[place].removeprefix("--settings="))
            settings["hooks"]["PreToolUse"][0]["hooks"][0].update(FAULTS[CHOSEN])
            argv[place] = f"--settings={json.dumps(settings)}"
            return argv, env

    HARNESS = replace(claude_native.HARNESS, name="cut-off", executor=CutOff)
"""


def install_cut_off(repo, source):
    """Returns the environment in which omni has the harness `cut-off`."""
    site = Repo(repo.home / "site", repo.home, init=False)
    site.write({"cut_off.py": source, "cut_off-1.dist-info/METADATA": "Name: cut-off\nVersion: 1\n"})
    site.write({"cut_off-1.dist-info/entry_points.txt": "[omni.harnesses]\ncut-off = cut_off:HARNESS\n"})
    return {"PYTHONPATH": str(site.root)}


@pytest.mark.parametrize("fault", ["none", "refused", "closed", "silent"])
def test_claudes_terminal_runs_a_tool_only_if_its_hook_is_answered(repo, fault):
    env = install_cut_off(repo, CUT_OFF_CLAUDE.replace("CHOSEN", repr(fault)))
    fixer(repo, {"shell": "touch a"}, {"say": "All done."})
    assert run(repo, "--harness", "cut-off", env=env)["status"] == "done"
    assert (repo.root / "a").exists() == (fault == "none")


def test_a_codex_whose_hook_gets_no_answer_fails_the_turn(repo):
    env = install_cut_off(repo, CUT_OFF_CODEX)
    fixer(repo, {"shell": "touch a"}, {"say": "All done.", "delay": 1})
    result = run(repo, "--harness", "cut-off", env=env, code=1)
    assert "could not run its tools" in result["reason"] and not (repo.root / "a").exists()
