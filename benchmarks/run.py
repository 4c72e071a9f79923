"""`omni run` beside `omnigent run`: one prompt, each further shell call, memory in a session, and `--help`.

Both run the same agent against the same loopback model server, each in a namespace of its own. omni has its sandbox on
and no daemon. Omnigent has no sandbox, and its daemons are already up.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.common import ROOT, best, clean_env, peer_python, peer_run, report
from omni.core.script import ModelScript, Step
from omni.core.tools import ToolCall
from omni.gateway.call import FORMATS
from omni.gateway.endpoints import pick_wire
from omni.harnesses import registry
from tests.support.model_server import ModelServer

SHELL_TARGETS = {"claude-sdk": 0.5, "openai-agents": 0.25}
SHELLS = ("Bash", "bash", "shell", "exec_command", "run_shell_command", "run_command", "terminal", "sys_os_shell")
RUNS = int(os.environ.get("OMNI_BENCH_RUNS", 4))
CALLS = 20
PRINT = "printf ran-%s. {n}"
PEERS_WAIT = 5
"""Seconds that Omnigent often waits before it exits. They are not held against it."""
SYSTEM = "You are brief."
PROMPT = "Do the benchmark's task."
ANSWER = "Finished"
AGENT = """\
name: bench
prompt: {system}
executor: {{harness: {harness}, model: {model}}}
os_env: {{type: caller_process, cwd: ., sandbox: {{type: {sandbox}}}}}
"""


def shell_among(offered):
    return next((name for name in offered if name.split("__")[-1] in SHELLS), None)


def programs():
    return Path(sys.executable).with_name("omni"), peer_python().with_name("omnigent")


def inside(script, *args):
    """What a benchmark's `--inside` prints, in a namespace of its own."""
    settings = {name: value for name, value in os.environ.items() if name.startswith("OMNI_BENCH_")}
    done = peer_run(sys.executable, "-m", f"benchmarks.{script}", "--inside", *args, cwd=ROOT, env=settings)
    return json.loads(done.stdout)


class Subject:
    """One program on one harness, inside the namespace."""

    def __init__(self, program, harness, server):
        self.program = Path(program)
        self.harness = registry.get(harness)
        self.server = server
        self.asked = []
        """When each request of the conversation came, with its body."""
        self.home = Path(tempfile.mkdtemp(dir=Path.home()))
        self.repo = self.home / "repo"
        self.model = self.harness.default_model
        urls = {"ANTHROPIC_BASE_URL": server.url, "OPENAI_BASE_URL": f"{server.url}/v1"}
        gemini = {"GOOGLE_GEMINI_BASE_URL": server.url, "GEMINI_API_KEY": "fake-benchmark-key"}
        self.env = clean_env(self.home, program) | urls | gemini
        self.wire = pick_wire(self.harness.wires, self.model, None, self.env)

        self.repo.mkdir()
        if "OMNI_BENCH_REPO" in os.environ:
            subprocess.run(["git", "clone", "-q", "--no-local", os.environ["OMNI_BENCH_REPO"], self.repo], check=True)
        sandbox = "auto" if self.program.name == "omni" else "none"
        agent = AGENT.format(system=SYSTEM, harness=harness, model=self.model, sandbox=sandbox)
        (self.repo / "agent.yaml").write_text(agent)
        identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
        for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Add the agent"]):
            subprocess.run(["git", *command], cwd=self.repo, check=True)

    def _render(self, call, offered):
        return shell_among(offered), self.harness.dialect.vendor(call, offered)[1]

    def _track(self, headers, body):
        """Omnigent also asks for a title, with no shell on offer. In Codex's code mode, `exec` stands for one."""
        offered = FORMATS[self.wire].tools(body)
        has_shell = shell_among(offered) or "exec" in offered
        if self.harness.track(headers, body) != "main" or not has_shell:
            return "side"
        self.asked.append((time.perf_counter(), body))
        return "main"

    def command(self, *argv):
        done = subprocess.run(
            argv, cwd=self.repo, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def prompt(self):
        return self.command(self.program, "run", "agent.yaml", "-p", PROMPT)

    def session(self, calls=0, delay=0, line=PRINT):
        """Its seconds, once it is seen that each command ran and the answer came."""
        steps = [Step(calls=(ToolCall.of("shell", {"command": line.format(n=n)}),)) for n in range(calls)]
        self.server.render = self._render
        self.server.track = self._track
        self.server.play(ModelScript(steps=(*steps, Step(say=ANSWER, delay=delay))))
        self.asked.clear()

        start = time.perf_counter()
        output = self.prompt()
        end = time.perf_counter()

        last_asked, last_request = self.asked[-1]
        history = json.dumps(last_request)
        assert ANSWER in output and self.have_run(calls, history), output + history[-2000:]
        if self.program.name == "omnigent" and end - last_asked > PEERS_WAIT:
            return end - start - PEERS_WAIT
        return end - start

    def have_run(self, calls, history):
        """Qwen Code, bare too, can lose the output of a command that ends at once."""
        if self.harness.name == "qwen":
            return history.count("Exit Code: 0") >= calls
        return all(f"ran-{n}." in history for n in range(calls))

    def each_call(self, count, line=PRINT):
        """The seconds for each shell call after a session's first, as the model server sees them."""
        self.session(calls=1 + count, line=line)
        return (self.asked[-1][0] - self.asked[1][0]) / count

    def memory(self):
        """Each process's PSS in MiB while the model thinks, after one shell call."""
        self.asked.clear()
        with ThreadPoolExecutor() as pool:
            session = pool.submit(self.session, calls=1, delay=2)
            while len(self.asked) < 2 and not session.done():
                time.sleep(0.05)
            time.sleep(0.5)
            pids = {int(path.name) for path in Path("/proc").glob("[0-9]*")} - {1, os.getpid()}
            processes = [found for pid in sorted(pids) if (found := pss(pid))]
            session.result()
        return processes


def pss(pid):
    try:
        name = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    except OSError:
        return None
    return " ".join(Path(word).name for word in name[:4])[:60], int(rollup.split("Pss:")[1].split()[0]) / 1024


def measure(program, harness):
    with ModelServer() as server:
        subject = Subject(program, harness, server)
        shell = min(subject.each_call(CALLS) for _ in range(2))  # These also fill caches and start daemons.
        return {
            "shell": shell,
            "prompt": min(subject.session() for _ in range(RUNS)),
            "memory": subject.memory(),
            "help": best(lambda: subject.command(program, "--help"), 3),
        }


def main(harnesses):
    for harness in harnesses:
        omni, peer = (inside("run", program, harness) for program in programs())
        report(f"one prompt, {harness}", omni["prompt"], peer["prompt"], "s", target=0.25)
        shell = (1000 * figures["shell"] for figures in (omni, peer))
        report(f"each further shell call, {harness}", *shell, "ms", target=SHELL_TARGETS[harness])
        memory = [sum(size for _, size in figures["memory"]) for figures in (omni, peer)]
        report(f"memory in a session (PSS), {harness}", *memory, "MiB", target=0.5)
        vendors = sum(size for name, size in omni["memory"] if name.startswith("claude"))
        if vendors:
            report("  Claude Code's own part of that", vendors, memory[1], "MiB")
        for name, size in omni["memory"]:
            print(f"    {size:6.1f} MiB  {name}")
    report("--help", omni["help"], peer["help"], "s", target=0.5)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        main(sys.argv[1:] or SHELL_TARGETS)
