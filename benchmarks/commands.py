"""Every local command on an input and on one ten times larger: `python -m benchmarks.commands [--cpu] [COMMAND…]`.

Each figure is a whole process in a new repository, so no cache is warm. `--cpu` gives CPU time instead of wall time,
for a busy machine. The name `peer` picks the commands that Omnigent has too.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.common import ROOT, best, clean_env, peer_python, peer_run, report
from benchmarks.transcripts import OUTPUT, steps
from benchmarks.validate import IMAGE
from omni.core.events import WorkspaceEvent
from omni.transcript.lines import link
from tests.support.repo import Repo
from tests.support.transcripts import record, user

RUNS = int(os.environ.get("OMNI_BENCH_RUNS", 1))
AGENT = """\
spec_version: 1
name: fixer
prompt: Fix things.
executor: {harness: openai-agents, model: gpt-5.5}
policy_sets: [team]
os_env: {sandbox: {write_paths: [.]}}
"""
HEADER = {"harness": "openai-agents", "model": "gpt-5.5"}
SCRIPTED = "--script ../script.json"
GO = f"-p Go. {SCRIPTED}"
UUID = "0a1b2c3d-4e5f-4061-8071-{:012}"


def script(repo, *steps):
    (repo.root.parent / "script.json").write_text(json.dumps({"steps": steps}))


def team(repo, rules=5, tests=0, verdict="ask"):
    rule = "  - {{id: r{0}, on: tool_call, when: 'runs(\"deploy service-{0}\")', verdict: {1}}}\n"
    test = "  - {{name: t{0}, steps: [{{shell: ls, expect: allow}}, {{shell: deploy service-{1}, expect: ask}}]}}\n"
    text = "rules:\n" + "".join(rule.format(n, verdict) for n in range(rules))
    text += "tests:\n" * bool(tests) + "".join(test.format(n, n % rules) for n in range(tests))
    return repo.write({"policies/team.yaml": text})


def files(repo, count):
    repo.write({f"src/{n // 50}/{n}.py": f"x = {n}\n" for n in range(count)}).commit()
    time.sleep(1.1)  # Git reads every file that is as new as its index.
    repo.git("status")


def agents(repo, count):
    """All of them changed since the last commit."""
    images = {f"agents/agent_{n}/config.yaml": IMAGE.format(n=n) for n in range(count)}
    repo.write(images).commit()
    repo.write({name: text.replace("GET api", "POST api") for name, text in images.items()})


def rules(repo, count):
    team(repo, count, tests=5).commit()


def changed_rules(repo, count):
    team(repo, count).commit()
    team(repo, count, verdict="deny")


def tests(repo, count):
    team(repo, tests=count)


def pins(repo, count):
    central, pinned = Repo(repo.root.with_name("central"), repo.home), []
    for n in range(count):
        commit = central.write({f"set-{n}.yaml": "rules: []"}).commit()
        pinned.append({"git": str(central.root), "commit": commit, "path": f"set-{n}.yaml"})
    repo.write({"omni.yaml": json.dumps({"policy_sets": pinned})})


def diff(repo, count):
    sources = {f"src/{n}.py": "".join(f"step_{n}_{line}()\n" for line in range(30)) for n in range(count)}
    repo.write(sources).commit()
    repo.git("switch", "-qc", "change")
    repo.write({name: text.replace("_15()", "_15(fast=True)") for name, text in sources.items()}).commit()
    script(repo, {"say": '{"findings": []}'})


def calls(repo, count):
    script(repo, *({"shell": f"echo {n} > last.txt"} for n in range(count)), {"say": "Done."})


def played(repo, count):
    calls(repo, count)
    repo.omni("run", "fixer", *shlex.split(GO))


def events(repo, count):
    return record(repo, user("Fix the tests."), *steps(count // 5), root=str(repo.root), **HEADER)


def committed(repo, count):
    events(repo, count)
    repo.commit()


def sessions(repo, count, length=20):
    """Copies of one session, each chained anew under its own id."""
    first = events(repo, length)
    lines = first.read_bytes().splitlines()
    first.unlink()
    for n in range(count):
        prev, copy = "", []
        for line in (lines[0].replace(first.stem.encode(), b"S%05d" % n), *lines[1:]):
            copy.append(line[: line.rindex(b'"prev"')] + b'"prev":"%b"}' % prev.encode())
            prev = link(copy[-1])
        first.with_stem(f"S{n:05}").write_bytes(b"\n".join([*copy, b""]))
    repo.commit()


def history(repo, count):
    """Sessions, and a change that turns each of their calls."""
    sessions(repo, count)
    repo.write({"policies/team.yaml": "rules: [{id: slow, on: tool_call, when: 'runs(\"pytest\")', verdict: ask}]"})


def patches(repo, count):
    patch = "diff --git a/{0} b/{0}\nnew file mode 100644\n--- /dev/null\n+++ b/{0}\n@@ -0,0 +1 @@\n+x = 1\n"
    changes = (WorkspaceEvent(patch=patch.format(f"{n}.py"), files=(f"{n}.py",)) for n in range(count))
    start = WorkspaceEvent(base=repo.git("rev-parse", "HEAD"), patch="", initial=True)
    record(repo, start, user("Add the modules."), *changes, root=str(repo.root), **HEADER)


def session_among_files(repo, count):
    files(repo, count)
    played(repo, 1)


def claude_rows(count, id):
    def row(role, *content, **message):
        facts = {"type": role, "sessionId": id, "cwd": "/w", "timestamp": "2026-05-01T10:00:00Z"}
        return facts | {"message": {"role": role, "content": content, **message}}

    yield row("user", {"type": "text", "text": "Fix the tests."})
    for n in range(count):
        call = {"type": "tool_use", "id": f"toolu_{n}", "name": "Bash", "input": {"command": "pytest -v"}}
        metered = {
            "id": f"msg_{id}_{n}",
            "model": "claude-sonnet-4-6",
            "usage": {"input_tokens": n, "output_tokens": 9},
        }
        yield row("assistant", {"type": "text", "text": "Running the tests."}, call, **metered)
        yield row("user", {"type": "tool_result", "tool_use_id": f"toolu_{n}", "content": OUTPUT})


def response_items(count, tool, args):
    yield {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Fix the tests."}]}
    for n in range(count):
        yield {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Running them."}]}
        yield {"type": "function_call", "call_id": f"call_{n}", "name": tool, "arguments": json.dumps(args)}
        yield {"type": "function_call_output", "call_id": f"call_{n}", "output": OUTPUT}


def codex_rows(count, id):
    yield {"type": "session_meta", "timestamp": "2026-05-01T10:00:00Z", "payload": {"id": id, "cwd": "/w"}}
    yield {"type": "turn_context", "payload": {"model": "gpt-5.5"}}
    for n, item in enumerate(response_items(count, "exec_command", {"cmd": "pytest -v"})):
        yield {"type": "response_item", "timestamp": "2026-05-01T10:00:01Z", "payload": item}
        if item["type"] == "function_call":
            usage = {"input_tokens": n, "output_tokens": 9}
            info = {"last_token_usage": usage, "total_token_usage": usage}
            yield {"type": "event_msg", "payload": {"type": "token_count", "info": info}}


def omnigent_rows(count, id):
    yield {"record_type": "session_meta", "id": id, "agent_name": "fixer", "harness": "claude-sdk"}
    for item in response_items(count, "sys_os_shell", {"command": "pytest -v"}):
        yield item | {"record_type": "item", "created_at": 1780000000}


def foreign(rows, name, repo, count, ids=(0,)):
    """Where its own tool keeps it, under the scratch home."""
    for id in map(UUID.format, ids):
        repo.write({f"../home/{name.format(id)}": "".join(json.dumps(row) + "\n" for row in rows(count, id))})


claude = partial(foreign, claude_rows, ".claude/projects/-w/{}.jsonl")
codex = partial(foreign, codex_rows, ".codex/sessions/2026/05/01/rollout-2026-05-01T10-00-00-{}.jsonl")
omnigent = partial(foreign, omnigent_rows, "exports/{}.jsonl")


def claude_sessions(repo, count):
    claude(repo, 5, ids=range(count))


# The command, its input and the smaller size of it, and a pattern for its output, in which {n} is the size.
CASES = [
    ("init", files, 1000, "files", "agents/hello"),
    ("doctor", files, 1000, "files", "sandbox"),
    ("harnesses", agents, 20, "agents", "claude-sdk"),
    ("policies", agents, 20, "agents", "cost_budget"),
    ("validate", agents, 200, "agents", "no problems"),
    ("validate", rules, 1000, "rules", "no problems"),
    ("test", tests, 100, "tests", "{n} passed"),
    ("test", rules, 500, "rules", "5 passed"),
    ("fetch", pins, 10, "pins", "{n} pinned commits"),
    ("diff", agents, 100, "changed agents", "POST api.github.com/repos/acme/service-99/"),
    ("diff", changed_rules, 300, "changed rules", "team/r299"),
    ("plan", agents, 100, "changed agents", "POST api.github.com/repos/acme/service-99/"),
    ("plan", history, 200, "sessions", "Backtest over {n} sessions"),
    (f"review --base main {SCRIPTED}", diff, 100, "changed files", "No findings"),
    (f"run fixer {GO}", calls, 30, "tool calls", "Done"),
    (f"run fixer {GO}", files, 3000, "files", "Done"),
    (f"run fixer {GO}", rules, 500, "rules", "Done"),
    (f"run fixer {GO}", sessions, 300, "sessions", "Done"),
    (f"resume {GO}", events, 2000, "events", "Done"),
    (f"resume {GO}", patches, 200, "patches", "Done"),
    (f"fork last {GO}", events, 2000, "events", "Done"),
    (f"fork last {GO}", patches, 200, "patches", "Done"),
    (f"fork last {GO}", session_among_files, 2000, "files", "Done"),
    ("replay last", played, 25, "tool calls", "No difference"),
    ("log", sessions, 1000, "sessions", "S00000"),
    ("show", sessions, 1000, "sessions", "Step 3"),
    ("show", events, 4000, "events", "Step 799"),
    ("show --format json", events, 4000, "events", "Step 799"),
    ("show --format markdown", events, 4000, "events", "Step 799"),
    ("show --format html", events, 4000, "events", "Step 799"),
    ("cost", sessions, 1000, "sessions", "total +{n} "),
    ("verify", events, 10_000, "events", "1 transcript verified"),
    ("verify --base HEAD", committed, 10_000, "events", "1 transcript verified"),
    ("verify --base HEAD", sessions, 500, "sessions", "{n} transcripts verified"),
    ("commit", events, 4000, "events", "Committed"),
    ("redact --value test_login", events, 3000, "events", "removed from"),
    ("redact --value absent --format json", sessions, 300, "sessions", r'"transcripts": \[\]'),
    ("import ../home/.claude", claude, 1000, "steps", "imported .* claude-code"),
    ("import ../home/.claude", claude_sessions, 50, "sessions", "imported .* claude-code"),
    ("import ../home/.codex", codex, 1000, "steps", "imported .* codex"),
    ("import ../home/exports", omnigent, 1000, "steps", "imported .* omnigent"),
    ("export", events, 4000, "events", "Step 799"),
]


def prepared(folder, build, count):
    repo = Repo(Path(folder, "repo"), Path(folder, "home"))
    team(repo.write({"agents/fixer/config.yaml": AGENT})).commit()
    script(repo, {"shell": "echo 1 > last.txt"}, {"say": "Done."})
    build(repo, count)
    return repo


def children_time():
    return sum(os.times()[2:4])


def seconds(command, build, count, expected, clock):
    with tempfile.TemporaryDirectory() as folder:
        repo = prepared(folder, build, count)
        start = clock()
        output = repo.omni(*shlex.split(command)).stdout
        taken = clock() - start
    assert re.search(expected.format(n=count), output.replace(",", "")), output[-2000:]
    return taken


def measure(names, clock):
    for command, build, count, what, expected in CASES:
        if not names or command.split()[0] in names:
            small, large = (
                min(seconds(command, build, n, expected, clock) for _ in range(RUNS)) for n in (count, 10 * count)
            )
            name = re.split(" -p | --script | --value ", command)[0].replace("../home/", "")
            report(f"{name}, {10 * count:,} {what}", large, small, against=f"{count:>5,}:", target=10)


def beside_peer():
    """Inside a namespace, on the same files. Omnigent's server is already up."""
    repo = prepared(Path.home(), claude, 1000)
    env = clean_env(repo.home, peer_python())

    def compare(name, ours, theirs, expected):
        start = time.perf_counter()
        done = subprocess.run(["omnigent", *theirs.split()], cwd=repo.root, env=env, capture_output=True, text=True)
        other = time.perf_counter() - start
        assert re.search(expected, done.stdout), done.stdout + done.stderr
        print(json.dumps([name, best(lambda: repo.omni(*ours.split()), runs=1), other]))
        return done.stdout

    subprocess.run(["omnigent", "server", "--background"], env=env, capture_output=True, check=True)
    theirs = f"import --harness claude --session {UUID.format(0)}"
    said = compare("import 1,000 steps of Claude Code", "import ../home/.claude", theirs, "Imported 3001 item")
    theirs = f"session export --id {said.split('/')[-1]} -o ../exported.jsonl"
    compare("export them", "export -o ../exported.json", theirs, "Exported 3001 item")
    theirs = "session import -i ../exported.jsonl"
    compare("import Omnigent's export of them", "import ../exported.jsonl", theirs, "Imported 3001 item")
    codex(repo, 10, ids=range(1, 101))
    compare("import 100 Codex sessions", "import ../home/.codex", "import --harness codex --last 100", "Imported: 100")
    compare("the cost of each session", "cost --by session", "usage --limit 100", "last 100")


if __name__ == "__main__":
    names = set(sys.argv[1:]) - {"--cpu"}
    if names == {"--inside"}:
        sys.exit(beside_peer())
    if unknown := names - {"peer", *(case[0].split()[0] for case in CASES)}:
        sys.exit(f"No benchmark of {', '.join(sorted(unknown))}.")
    measure(names, children_time if "--cpu" in sys.argv else time.perf_counter)
    if not names or "peer" in names:
        inside = [sys.executable, "-m", "benchmarks.commands", "--inside"]
        for row in peer_run(*inside, cwd=ROOT, env={"OMNI_PEER": str(peer_python().parents[1])}).stdout.splitlines():
            report(*json.loads(row), target=0.5)
