import json
import shutil
import sys

import pytest

from omni.harnesses.registry import BUILTIN
from tests.support.repo import ROOT
from tests.support.sessions import fixer


def checked(repo, *args, **options):
    [row] = repo.json("harnesses", "--check", *args, code=None, **options)["harnesses"]
    assert not row.get("error"), row["error"]
    assert len(row["checks"]) >= 15
    return [claim for claim, held in row["checks"].items() if not held]


@pytest.mark.parametrize("harness", BUILTIN)
def test_every_claim_of_a_harness_holds(repo, harness):
    assert checked(repo, harness) == []


@pytest.mark.parametrize("harness", ["codex", "opencode"])
def test_the_claims_hold_for_a_model_that_gets_other_tools(repo, harness):
    """Codex goes into code mode, and OpenCode would offer only patches."""
    assert checked(repo, harness, "--model", "gpt-6-sol") == []


@pytest.fixture
def plugin(tmp_path):
    """The example plugin, laid out as an installed distribution."""
    site = tmp_path / "site"
    (info := site / "omni_tiny_harness-0.1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: omni-tiny-harness\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text("[omni.harnesses]\ntiny = tiny_harness:HARNESS\n")
    shutil.copy(ROOT / "examples/harness-plugin/tiny_harness.py", site)
    return site


def test_a_plugin_of_one_file_conforms(repo, plugin):
    assert checked(repo, "tiny", env={"PYTHONPATH": str(plugin)}) == []


def test_a_false_claim_fails_the_check(repo, plugin):
    source = plugin / "tiny_harness.py"
    source.write_text(source.read_text().replace("streaming=False", "streaming=True"))
    done = repo.omni("harnesses", "--check", "tiny", env={"PYTHONPATH": str(plugin)}, code=1)
    assert "do not hold: streaming" in done.stdout


def test_an_unknown_harness_names_a_near_one_and_plugins(repo):
    error = repo.omni("harnesses", "codx", code=1).stderr
    assert "`codex`" in error
    assert "plugin" in error


ACP_AGENT = """
    import json, os, subprocess, sys, urllib.request

    def send(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

    def say(text, kind="agent_message_chunk"):
        update = {"sessionUpdate": kind, "content": {"type": "text", "text": text}}
        send(method="session/update", params={"sessionId": "s", "update": update})

    def think(messages):
        tools = [{"type": "function", "function": {"name": "sh", "parameters": {}}}]
        body = json.dumps({"model": os.environ["OMNI_MODEL"], "messages": messages, "tools": tools}).encode()
        key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, key)
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]

    for line in sys.stdin:
        request = json.loads(line)
        if request["method"] == "session/prompt":
            say("x" * 6_000_000, "agent_thought_chunk")
            messages = [{"role": "user", "content": request["params"]["prompt"][0]["text"]}]
            while "OPENAI_BASE_URL" in os.environ and (reply := think(messages)).get("tool_calls"):
                call = reply["tool_calls"][0]
                if call["function"]["name"] == "sh":
                    subprocess.run(json.loads(call["function"]["arguments"])["line"], shell=True)
                messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": "ran"}]
            say("Greeting: " + os.environ["GREETING"][:5])
        results = {"initialize": {"protocolVersion": 1}, "session/new": {"sessionId": "s"}}
        send(id=request["id"], result=results.get(request["method"], {"stopReason": "end_turn"}))
"""


def configure(repo, rules, **acp):
    fixer(repo, {"shell": "touch yes"}, {"shell": "touch no"}, {"say": "Done."}, rules=rules)
    mine = {"command": [sys.executable, "agent.py"], "env": {"GREETING": "${GREETING}"}, **acp}
    repo.write({"agent.py": ACP_AGENT, "omni.yaml": json.dumps({"acp": {"mine": mine}})})
    return ["run", "fixer", "-p", "Go.", "--script", "script.yaml", "--yes"]


DENY = [{"id": "no", "on": "tool_call", "when": 'runs("touch no")', "verdict": "deny"}]
GREETING = {"GREETING": "hello-there-secret"}


@pytest.mark.parametrize("name", ["acp:mine", "mine"])
def test_a_configured_acp_agent_is_governed_and_may_send_a_line_of_6_mb(repo, name):
    command = configure(repo, DENY, wire="chat", tools={"sh": {"name": "shell", "args": {"command": "line"}}})
    result = repo.json(*command, "--harness", name, env=GREETING)
    assert [(repo.root / name).exists() for name in ("yes", "no")] == [True, False]
    assert [event["verdict"] for event in repo.events(result, "verdict")] == ["allow", "deny"]


def test_an_acp_agent_past_the_gateway_runs_with_an_unknown_cost(repo):
    result = repo.json(*configure(repo, []), "--harness", "acp:mine", env=GREETING)
    assert (result["text"], result["cost_usd"]) == ("Greeting: hello", None)


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ('{"protocolVersion": 1}', "None", "its answer to initialize is not a JSON object"),
        ('{"sessionId": "s"}', "{}", "it gave its new session no id"),
        ('{"stopReason": "end_turn"}', "{}", "it stopped early"),
    ],
)
def test_an_acp_agent_that_breaks_the_protocol_is_told_apart_from_a_bug(repo, right, wrong, said):
    command = configure(repo, [])
    repo.write({"agent.py": ACP_AGENT.replace(right, wrong)})
    done = repo.omni(*command, "--harness", "acp:mine", env=GREETING, code=1)
    assert f"The ACP agent failed: {said}" in done.stderr and "bug" not in done.stderr


def test_an_acp_agent_past_the_gateway_is_refused_a_rule_on_tool_calls(repo):
    done = repo.omni(*configure(repo, DENY), "--harness", "acp:mine", env=GREETING, code=1)
    assert "tool_call" in done.stderr
    assert not (repo.root / "yes").exists()
