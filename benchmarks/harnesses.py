"""What omni adds to each harness, against what Omnigent adds to claude-sdk: to a session, and to each shell call.

The bare run is the vendor's SDK in a fresh Python, or its program, with the adapter's settings but no hook, sandbox or
gateway. It keeps its home from one run to the next, as it would for a user. ACP agents get a client that costs nothing.
"""

import json
import os
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

from benchmarks.common import report
from benchmarks.run import ANSWER, PROMPT, SYSTEM, Subject, inside, programs
from omni.core.harness import TurnConfig
from omni.harnesses import claude, codex, registry
from tests.support.model_server import ModelServer

RUNS, CALLS = int(os.environ.get("OMNI_BENCH_RUNS", 3)), 8
CLAUDE_SDK = """
import asyncio, sys
from claude_agent_sdk import ClaudeAgentOptions, query

async def main(model, system, prompt):
    tools = {"tools": ["Bash", "Read", "Write", "Edit"], "allowed_tools": ["Bash"], "permission_mode": "default"}
    options = ClaudeAgentOptions(model=model, system_prompt=system, setting_sources=[], **tools)
    print([message async for message in query(prompt=prompt, options=options)][-1].result)

asyncio.run(main(*sys.argv[1:]))
"""
OPENAI_AGENTS = """
import asyncio, subprocess, sys
from agents import Agent, Runner, function_tool

@function_tool
def shell(command: str) -> str:
    return subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout

async def main(model, system, prompt):
    run = Runner.run_streamed(Agent("agent", instructions=system, model=model, tools=[shell]), prompt, max_turns=None)
    async for _ in run.stream_events():
        pass
    print(run.final_output)

asyncio.run(main(*sys.argv[1:]))
"""


class Bare(Subject):
    def __init__(self, harness, server):
        super().__init__(sys.executable, harness, server)
        places = {"base_url": server.url, "cwd": str(self.repo), "home": str(self.home)}
        self.config = TurnConfig(model=self.model, wire=self.wire, api_key="fake", os_tools=True, **places)
        self.env |= self.harness.env
        self.prompt = getattr(self, "_" + harness.replace("-", "_"), self._acp)()

    def _write(self, files):
        for name, text in files.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)

    def _python(self, code):
        return lambda: self.command(sys.executable, "-c", code, self.model, SYSTEM, PROMPT)

    def _openai_agents(self):
        return self._python(OPENAI_AGENTS)

    def _claude_sdk(self):
        del self.env["ANTHROPIC_API_KEY"]  # The terminal UI would ask about it.
        self.env |= claude.environment(self.config)
        return self._python(CLAUDE_SDK)

    def _claude_native(self):
        self._claude_sdk()
        seen = {"hasCompletedOnboarding": True, "projects": {self.config.cwd: {"hasTrustDialogAccepted": True}}}
        self._write({".claude/.claude.json": json.dumps(seen)})
        tools = ["--tools=Bash,Read,Write,Edit", "--allowedTools=Bash", "--permission-mode=default"]
        argv = [claude.binary(), f"--model={self.model}", f"--system-prompt={SYSTEM}", "--setting-sources=", *tools]
        return lambda: self._in_terminal(*argv, "--", PROMPT)

    def _codex_flags(self, **more):
        self._write({".codex/config.toml": ""})
        self.env |= {"CODEX_HOME": str(self.home / ".codex"), "OMNI_KEY": "fake"}
        trusted = {"projects": {self.config.cwd: {"trust_level": "trusted"}}, "hooks": None}
        return codex.flags(codex.settings(self.config, SYSTEM) | trusted | more)

    def _codex(self):
        flags = self._codex_flags()
        return lambda: self.command(codex.binary(), "exec", "--ephemeral", *flags, PROMPT)

    def _codex_native(self):
        listed = json.loads(self.command(codex.binary(), "debug", "models", "--bundled"))["models"]
        newer = {model["slug"]: model["upgrade"]["model"] for model in listed if model.get("upgrade")}
        flags = self._codex_flags(**{"notice.model_migrations": newer})
        return lambda: self._in_terminal(codex.binary(), "--no-daemon", *flags, "--", PROMPT)

    def _acp(self):
        no_tools = SimpleNamespace(tools=(), env={}, mcp_url="", headers={})
        launch = import_module(f"omni.harnesses.{self.harness.name}")._launch(self.config, SYSTEM, no_tools)
        self._write(launch.files)
        self.env |= launch.env
        return lambda: self._over_acp(launch.argv)

    def _start(self, argv):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "errors": "replace"}
        return subprocess.Popen(argv, cwd=self.repo, env=self.env, start_new_session=True, **pipes)

    def _in_terminal(self, *argv):
        """Until the answer is drawn. tmux's control mode prints what the program does."""
        self._write({"start.sh": f"unset TMUX TMUX_PANE\nexec {shlex.join(map(str, argv))}"})
        socket = self.home / f"tmux-{len(self.server.requests)}"
        start = ["new-session", "-x", "160", "-y", "50", "sh", self.home / "start.sh"]
        with self._start(["tmux", "-S", socket, "-C", *start]) as tmux:
            shown = next(line for line in tmux.stdout if ANSWER in line)
            tmux.communicate("kill-server\n")
        return shown

    def _over_acp(self, argv):
        heard = []

        def call(method, **params):
            print(json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}), **to_agent)
            for message in map(json.loads, agent.stdout):
                heard.append(message)
                if message.get("id") == method:
                    return message["result"]
                if message.get("method") == "session/request_permission":
                    allow = next(o["optionId"] for o in message["params"]["options"] if o["kind"] == "allow_once")
                    result = {"outcome": {"outcome": "selected", "optionId": allow}}
                    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), **to_agent)
            raise EOFError(heard)

        with self._start(argv) as agent:
            to_agent = {"file": agent.stdin, "flush": True}
            call("initialize", protocolVersion=1, clientCapabilities={})
            session = call("session/new", cwd=self.config.cwd, mcpServers=[])["sessionId"]
            call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": PROMPT}])
            os.killpg(agent.pid, 9)
        return json.dumps(heard)


def measure(program, harness):
    """The best seconds for a session and for a call: under `program`, then bare. The two take turns."""
    with ModelServer() as server:
        subjects = Subject(program, harness, server), Bare(harness, server)
        # Omnigent's first run starts its daemons, and it sometimes waits 5 s before it exits.
        rounds = RUNS + 2 * (Path(program).name == "omnigent")
        runs = [[subject.with_calls(CALLS) for subject in subjects] for _ in range(rounds)]
    return [[min(times) for times in zip(*own, strict=True)] for own in zip(*runs, strict=True)]


def bare_growth():
    """Milliseconds a step, early and late among 500: the floor under `benchmarks.transcripts`' figure."""
    with ModelServer() as server:
        (bare := Bare("openai-agents", server)).session(calls=500)
    return [10 * (bare.asked[start + 100][0] - bare.asked[start][0]) for start in (10, 399)]


def added(program, harness):
    (session, call), (bare_session, bare_call) = inside("harnesses", program, harness)
    figures = (
        f"session {session:.2f} s (bare {bare_session:.2f}), call {1000 * call:.0f} ms (bare {1000 * bare_call:.0f})"
    )
    print(f"    {program.name} on {harness}: {figures}", flush=True)
    return session - bare_session, 1000 * (call - bare_call)


def main(harnesses):
    omni, omnigent = programs()
    peer_session, peer_call = added(omnigent, "claude-sdk")
    for harness in harnesses:
        session, call = added(omni, harness)
        report(f"added to a session, {harness}", session, peer_session, "s", target=1 / 3)
        report(f"added to a tool call, {harness}", call, peer_call, "ms", target=1 / 3)
    if "openai-agents" in harnesses:
        early, late = inside("harnesses")
        report("a step of the bare openai-agents, late in 500", late, early, "ms", against="early")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        print(json.dumps(measure(*sys.argv[2:]) if sys.argv[2:] else bare_growth()))
    else:
        main(sys.argv[1:] or registry.BUILTIN)
