"""An approval that comes after its runner has gone runs the very call, with a model that would never repeat it."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from omni.client.takeover import LOST_CALL
from omni.core.script import ModelScript, Step
from omni.core.tools import ToolCall
from omni.harnesses import registry
from omni.session.held_calls import CARRY_ON
from omni.spec.script import parse_script
from tests.support import tool_servers
from tests.support.delegation import SHELL, agent, send, session, write_lead
from tests.support.history import Window
from tests.support.late import (
    ASK_DATE,
    ASK_WRITES,
    DATE,
    EDIT,
    WORKSPACE,
    Case,
    approve_after_a_kill,
    approved_result,
    cases_of,
    check_that_it_runs_once,
    notices,
    rules_that_grant,
    shell,
)
from tests.support.model_server import ModelServer
from tests.support.server import (
    AGENT,
    Server,
    end,
    prompts,
    question_of,
    recorded,
    runners_of,
    submit,
    until,
)
from tests.support.tool_servers import serve_pages

EVERY = ("claude-sdk", "openai-agents", "codex", "gemini", "opencode", "pi")
NATIVE = ("claude-native", "codex-native")
HARNESSES = EVERY if os.environ.get("OMNI_STRESS") else EVERY[:1]
CLAUDE = registry.get("claude-sdk")
PASSWORD_URL = "postgres://app:fake-Passw0rd@db.example.com/app"
RULES = """
    state: {dated: false}
    rules:
      - {id: date, on: tool_call, when: 'runs("date")', verdict: ask, set: {dated: true}}
      - {id: dated, on: tool_call, when: 'runs("true") && state.dated', verdict: deny}
"""


@pytest.mark.parametrize("name", HARNESSES)
def test_the_call_runs_once_as_it_was_through_a_restart(project, tmp_path, name):
    harness = registry.get(name)
    call = ToolCall.of("shell", {"command": f"date +{PASSWORD_URL} >> ran"})
    script = ModelScript(steps=(Step(calls=(call,)), Step(say="Done.")))
    project.write({"ask.yaml": RULES})
    model = ModelServer(script, harness.dialect.vendor, harness.track)
    with model, Server(tmp_path, "--idle", 0.5, env=model.env) as server:
        client = server.admin
        id = submit(client, project, policies=("ask.yaml",), harness=name).id
        until(lambda: client.session(id).state in ("waiting", "stopped"))
        end(server.process)
        server.start()
        client.answer(id, question_of(client, id), "approved")
        assert list(client.stream(id))[-1].outcome.text == "Done."

        assert client.call("GET", f"/sessions/{id}")["questions"] == {}
        with server.http(client) as http:
            assert http.get(f"/v1/sessions/{id}/patch").text.count(f"+{PASSWORD_URL}\n") == 1
            assert "fake-Passw0rd" not in http.get(f"/v1/sessions/{id}/stream").text
        (made,), (approval,), (result,) = (
            recorded(client, id, type) for type in ("tool_call", "approval", "tool_result")
        )
        assert made["call_id"] == approval["call_id"] == result["call_id"] and result["status"] == "ok"
        assert prompts(client, id) == ["Go."]

        # What the approval set is still set when the transcript is taken up again.
        again = project.home / "again.json"
        again.write_text('[{"shell": "true"}, {"say": "Over."}]')
        project.omni(
            "resume", id, "-p", "More.", "--script", again, "--runner", server.url, env={"OMNI_TOKEN": client.token}
        )
        assert recorded(client, id, "verdict")[-1]["rule"] == "ask/dated"


def test_a_killed_runners_call_is_asked_about_again_and_can_be_refused(server, owner, project):
    id = submit(owner, project, steps=[{"shell": "date > ran"}, {"say": "Done."}], policies=("ask.yaml",)).id
    first = question_of(owner, id)
    for pid in runners_of(server.process):
        os.kill(pid, signal.SIGKILL)
    until(lambda: question_of(owner, id) != first)
    owner.answer(id, question_of(owner, id), "refused", reason="Not now.")
    list(owner.stream(id))
    (result,) = recorded(owner, id, "tool_result")
    assert result["status"] == "denied" and "Not now." in result["text"] and owner.files(id) == {}


def test_a_runner_with_installed_packages_stays_for_the_answer(project, tmp_path):
    project.write({".gitignore": "packages/\n"}).commit()
    steps = [{"shell": "mkdir packages; echo installed > packages/one"}, {"shell": "date; cat packages/one"}]
    with Server(tmp_path, "--idle", 0.2) as server:
        client = server.admin
        id = submit(client, project, steps=[*steps, {"say": "Done."}], policies=("ask.yaml",)).id
        question = question_of(client, id)
        time.sleep(2)
        client.answer(id, question, "approved")
        list(client.stream(id))
        assert "installed" in recorded(client, id, "tool_result")[-1]["text"] and not recorded(client, id, "resume")


REWRITE = "{id: hide, on: tool_call, redact: [{pattern: late, replacement: later}]}"
WRITE = ToolCall.of("write", {"path": "ran", "content": "late\n"})

READ_IN_FULL = ToolCall.of("read", {"path": f"{WORKSPACE}/a.txt"})
EDIT_IN_FULL = ToolCall.of("edit", EDIT.args | READ_IN_FULL.args)
PATCH = ToolCall.of("patch", {"patch": "*** Begin Patch\n*** Add File: ran\n+late\n*** End Patch"}, "write")
CASES = {
    "after a cd": Case("claude-sdk", [[shell("mkdir in; cd in")], [DATE]], {"in/ran": ["late"]}),
}
if os.environ.get("OMNI_STRESS"):
    for name in (*EVERY, *NATIVE):
        CASES |= cases_of(name)
    CASES |= {
        "rewritten": Case("openai-agents", [[DATE]], {"ran": ["later"]}, (REWRITE, ASK_DATE)),
        "a write": Case("claude-sdk", [[WRITE]], {"ran": ["late"]}, (ASK_WRITES,)),
        "an edit of a file that was read in the old workspace": Case(
            "claude-sdk", [[READ_IN_FULL], [EDIT_IN_FULL]], {"a.txt": ["late"]}, (ASK_WRITES,), model="claude-haiku-4-5"
        ),
        "a patch": Case("codex", [[PATCH]], {"ran": ["late"]}, (ASK_WRITES,)),
        "a vendor's sub-agent's": Case(
            "claude-sdk",
            [[ToolCall.of("subagent", {"input": "Date it.", "prompt": "Date it."}, "delegate")]],
            {"ran": ["late"]},
            of_vendors_sub_agent=(DATE,),
        ),
    }


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_approved_call_runs_once_though_its_runner_was_killed(repo, tmp_path, case):
    check_that_it_runs_once(repo, tmp_path, case)


def test_a_workers_approved_call_runs_in_its_worktree_though_the_runner_was_killed(server, owner, project):
    write_lead(project, {"worker": agent(**SHELL)}, **SHELL)
    work = [{"shell": "echo early > ran"}, {"shell": "date +late >> ran; cat ran"}, {"say": "Dated."}]
    lead = [send("worker", title="dates", worktree=True), session("read", "dates"), {"say": "Done."}]
    script = {"steps": lead, "agents": {"worker": {"steps": work}}}
    id = submit(owner, project, steps=script, agent="lead", policies=("ask.yaml",)).id
    approve_after_a_kill(server, owner, id)

    worker = recorded(owner, id, "child")[0]["session"]
    events = [json.loads(line) for line in owner.transcripts(id)[worker]]
    assert [event["text"].strip() for event in events if event["type"] == "tool_result"][1:] == ["early\nlate"]
    assert sum(event["type"] == "tool_call" for event in events) == 2
    assert worker in prompts(owner, id)[-1] and "Dated." in recorded(owner, id, "tool_result")[-1]["text"]


def test_a_call_for_a_terminal_keeps_its_runner_and_after_a_kill_is_said_not_to_have_run(project, tmp_path):
    project.write({"agents/fixer/config.yaml": AGENT + "    terminals: {sh: {command: bash, args: [--norc]}}\n"})
    launch = {"call": "sys_terminal_launch", "args": {"terminal": "sh"}}
    send = {"call": "sys_terminal_send", "args": {"terminal": "sh", "text": "date > ran"}}
    model = ModelServer(parse_script([launch, send, {"say": "Done."}]), CLAUDE.dialect.vendor, CLAUDE.track)
    with model, Server(tmp_path, "--idle", 0.01, env=model.env) as server:
        client = server.admin
        id = submit(client, project, policies=("ask.yaml",)).id
        question_of(client, id)
        time.sleep(1)  # A runner that may leave does so within a quarter of a second.
        assert client.session(id).state == "running"

        approve_after_a_kill(server, client, id)
        assert LOST_CALL.format(call="date > ran") in notices(client, id)
        assert client.files(id) == {}


OWN_TOOLS = {
    "a function": (ToolCall.of("stamp", {"word": "late"}), "stamped late"),
    "an MCP tool": (ToolCall.of("notes__add", {"a": 1, "b": 4}), "5"),
    "a fetch": (ToolCall.of("web_fetch", {"url": "http://SITE/page"}), "A page."),
}
WITH_OWN_TOOLS = """
    spec_version: 1
    name: fixer
    prompt: Be brief.
    executor: {harness: claude-sdk}
    os_env: {sandbox: {egress_rules: ["GET SITE/**"]}}
    tools:
      stamp: {type: function, callable: stamps.stamp}
      notes: {type: mcp, command: python, args: [notes.py], tools: [add]}
      builtins: [web_fetch]
"""


@pytest.mark.only_with("OMNI_STRESS")
@pytest.mark.parametrize("name", ["claude-sdk", "pi"])
@pytest.mark.parametrize(("call", "expected"), OWN_TOOLS.values(), ids=OWN_TOOLS)
def test_omni_makes_the_call_of_its_own_tool(repo, tmp_path, name, call, expected):
    harness = registry.get(name)
    with serve_pages({"/page": "A page."}) as site:
        files = {
            "agents/fixer/config.yaml": WITH_OWN_TOOLS.replace("SITE", site.host),
            "ask.yaml": "rules: [{id: all, on: tool_call, when: 'true', verdict: ask}]",
            "stamps.py": "def stamp(word: str):\n    return f'stamped {word}'\n",
            "notes.py": Path(tool_servers.__file__).read_text(),
        }
        repo.write(files).commit()
        call = ToolCall.model_validate_json(call.model_dump_json().replace("SITE", site.host))
        script = ModelScript(steps=(Step(calls=(call,)), Step(say="Done.")))
        model = ModelServer(script, harness.dialect.vendor, harness.track)
        with model, Server(tmp_path, "--rules", rules_that_grant(tmp_path, site), env=model.env) as server:
            client = server.admin
            id = submit(client, repo, policies=("ask.yaml",), harness=name).id
            approve_after_a_kill(server, client, id)

            result = approved_result(client, id)
            assert (result["status"], result["text"].strip()) == ("ok", expected)
            assert len(recorded(client, id, "tool_call")) == 1 and prompts(client, id) == ["Go."]
            assert expected in json.dumps(model.requests[-1].body)
        assert len(site.requests) == (1 if call.name == "web_fetch" else 0)


def shows_a_reopened_ui(window, footer):
    """The UI in which the call was made shows the prompt that began its turn, and the next one does not."""
    screen = window.tmux("capture-pane", "-p")
    return footer in screen and CARRY_ON not in screen


@pytest.mark.only_with("OMNI_STRESS")
@pytest.mark.parametrize(("name", "footer"), [("claude-native", "accept edits on"), ("codex-native", "for shortcuts")])
def test_a_person_at_a_native_terminal_approves_after_a_kill_and_goes_on_there(project, tmp_path, name, footer):
    harness = registry.get(name)
    script = ModelScript(steps=(Step(calls=(DATE,)), Step(say="Dated."), Step(say="Still here.")))
    model = ModelServer(script, harness.dialect.vendor, harness.track)
    with model, Server(tmp_path, env=model.env) as server:
        client = server.admin
        project.env["OMNI_TOKEN"] = client.token
        flags = ("--harness", name, "--policy", "ask.yaml", "--runner", server.url)
        with Window(project, "run", "fixer", *flags) as window:
            window.sees(footer)
            window.enter("Date it.")
            window.sees("Allow?")
            id = client.find("last").id
            first = question_of(client, id)
            for pid in runners_of(server.process):
                os.kill(pid, signal.SIGKILL)

            until(lambda: question_of(client, id) != first)
            window.sees("Allow?", times=2)
            model.fail(stall_after=0, times=10)  # The turn goes on until the person has seen it.
            window.enter("y")
            until(lambda: CARRY_ON in window.tmux("capture-pane", "-p"))
            model.resume.set()
            until(lambda: shows_a_reopened_ui(window, footer))
            window.enter("And now?")
            window.sees("Still here.")
            window.enter("/exit")
            window.sees("exit 0")

        assert approved_result(client, id)["status"] == "ok"
        assert (project.root / "ran").read_text() == "late\n"
        assert prompts(client, id) == ["Date it.", "And now?"]
