"""Sessions on a real server whose runner is killed while a call waits, with a model that would never repeat it."""

import json
import re
from typing import NamedTuple

from omni.core.script import ModelScript, Step
from omni.core.tools import ToolCall
from omni.harnesses import registry
from tests.support.model_server import ModelServer
from tests.support.repo import Repo
from tests.support.server import AGENT, Server, answer_as_the_runner_dies, prompts, recorded, submit, until


def shell(command):
    return ToolCall.of("shell", {"command": command})


WORKSPACE = "WORKSPACE"
"""In a call's path, it stands for the runner's folder, which the model reads from its prompt."""
DATE = shell("date +late >> ran")
READ = ToolCall.of("read", {"path": "a.txt"})
EDIT = ToolCall.of("edit", {"path": "a.txt", "old": "early", "new": "late"})
OVERWRITE = ToolCall.of("write", {"path": "a.txt", "content": "late\n"})
ASK_DATE = """{id: date, on: tool_call, when: 'runs("date")', verdict: ask}"""
ASK_WRITES = """{id: writes, on: tool_call, when: 'tool.kind == "write"', verdict: ask}"""


class Case(NamedTuple):
    harness: str
    replies: list[list[ToolCall]]
    added: dict[str, list[str]]
    """The lines of each file that the session is to leave."""
    rules: tuple[str, ...] = (ASK_DATE,)
    of_vendors_sub_agent: tuple[ToolCall, ...] = ()
    model: str = "claude-sonnet-4-6"


def cases_of(harness):
    """What every harness is tried with. Some change a file only if the same process has read it."""
    together = [[shell("echo early >> first"), DATE]]  # In two files, since some run a reply's calls at once.
    return {
        f"second of a reply on {harness}": Case(harness, together, {"first": ["early"], "ran": ["late"]}),
        f"edit after a read on {harness}": Case(harness, [[READ], [EDIT]], {"a.txt": ["late"]}, (ASK_WRITES,)),
        f"write after a read on {harness}": Case(harness, [[READ], [OVERWRITE]], {"a.txt": ["late"]}, (ASK_WRITES,)),
    }


def approve_after_a_kill(server, client, id):
    question = answer_as_the_runner_dies(server, client, id)
    until(lambda: client.session(id).state == "stopped" or _has_another_question(client, id, question))
    info = client.session(id)
    assert info.state == "stopped" and info.outcome.status == "done", (info.outcome, info.questions)


def _has_another_question(client, id, first):
    return any(key != first for key in client.session(id).questions)


def approved_result(client, id):
    """The result of the one call that was approved."""
    (approval,) = recorded(client, id, "approval")
    (result,) = [result for result in recorded(client, id, "tool_result") if result["call_id"] == approval["call_id"]]
    return result


def notices(client, id):
    return [entry.text for entry in client.stream(id) if entry.kind == "notice"]


def added_lines(server, client, id):
    """Each file that the session changed, followed by its new lines."""
    with server.http(client) as http:
        patch = http.get(f"/v1/sessions/{id}/patch").text
    return [line[1:] for line in patch.splitlines() if line.startswith("+")]


def check_that_it_runs_once(repo, folder, case):
    harness = registry.get(case.harness)
    steps = [Step(calls=tuple(calls)) for calls in case.replies]
    script = ModelScript(steps=(*steps, Step(say="Done.")), subagent=(Step(calls=case.of_vendors_sub_agent),))
    agent = AGENT.replace("claude-sonnet-4-6", case.model)
    if case.of_vendors_sub_agent:
        agent += "    tools: {builtins: [subagent]}\n"
    rules = f"rules: [{', '.join(case.rules)}]"
    repo.write({"agents/fixer/config.yaml": agent, "ask.yaml": rules, "a.txt": "early\n"}).commit()

    def render(call, offered):
        if call.args.get("path", "").startswith(WORKSPACE):
            root = re.search(r"/[\w/.-]+/workspace\b", json.dumps(model.requests[-1].body))[0]
            call = call.but(args=call.args | {"path": call.args["path"].replace(WORKSPACE, root)})
        return harness.dialect.vendor(call, offered)

    model = ModelServer(script, render, harness.track)
    with model, Server(folder, env=model.env | {"PATH": repo.env["PATH"]}) as server:
        client = server.admin
        id = submit(client, repo, policies=("ask.yaml",), harness=case.harness).id
        approve_after_a_kill(server, client, id)

        result = approved_result(client, id)
        assert result["status"] == "ok", result["text"]
        expected = [line for path, added in case.added.items() for line in (f"++ b/{path}", *added)]
        lines = added_lines(server, client, id)
        assert lines == expected, (lines, result["text"])
        assert prompts(client, id) == ["Go."]


def rules_that_grant(folder, site):
    """A server's `--rules`, under which an agent may reach a site on loopback."""
    rules = Repo(folder / "rules", folder / "home")
    rules.write({"runner.yaml": f"powers: ['reaches this machine or its network: GET {site.host}/**']"}).commit()
    return rules.root
