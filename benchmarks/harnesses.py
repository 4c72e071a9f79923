"""`omni claude -p` and its kin beside the bare vendor program: `python -m benchmarks.harnesses [HARNESS…]`.

It times one prompt, from the command to its exit, and each tool call that edits a file. The bare program runs as it
comes, with no hook, sandbox or gateway, and keeps its home from one run to the next, as it would for a user. A terminal
UI is timed until its answer is drawn. `openai-agents` is a library, so its bare run is a short Python program.

The figures are medians of runs that take turns. A machine's speed drifts, so the best runs of two programs may come
from different spells.

The repository has one file, unless $OMNI_BENCH_REPO names one to clone. The name `growth` picks the last row, which
has no omni in it. The harnesses of `make conformance` are timed when they are named.
"""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.common import best, report
from benchmarks.run import ANSWER, PROMPT, SYSTEM, Subject, inside, programs
from omni.core.harness import BareRun, TurnConfig
from omni.harnesses import claude, codex, locate, registry
from omni.sandbox import bwrap
from tests.support.model_server import ModelServer

RUNS = int(os.environ.get("OMNI_BENCH_RUNS", 5))
CALLS = 20
PREPARING_SECONDS = 3
EDITED = "notes.txt"
EDIT = f"echo {{n}} >> {EDITED}; printf ran-%s. {{n}}"
PROMPT_TARGETS = {"claude-sdk": 4, "openai-agents": None, "antigravity": None}
"""For the harnesses that are not a program of their own."""
CODEX_OFFLINE = codex.flags({"features.plugins": False, "features.apps": False, "analytics.enabled": False})
"""With no network, Codex would wait five seconds for these."""
ONE_PROMPT = {
    "copilot": ["copilot", "--allow-all-tools", "-p"],
    "qwen": ["qwen", "--yolo", "-p"],
    "kimi": ["kimi", "-p"],
    "hermes": ["hermes", "--yolo", "-z"],
}
"""How a person gives these a prompt. `make conformance` installs them, and Antigravity."""
LEAST_PYTHON = """
import gc, os, sys
gc.disable()
from omni.core.patches import speed_up_imports
speed_up_imports()
import asyncio, pydantic
pydantic.create_model("Model", field=int)
"""
"""What both the command and its sandboxed worker need before they can do any of their work."""
ONLY_RELAYING = """
from unittest.mock import patch
from omni.cli.main import main
from omni.session.files import SessionFiles
from omni.session.journal import Journal
from omni.session.judge import Clearance, Judge

async def allow(judge, action, *details):
    return Clearance(action)

async def skip(files, is_working=False):
    pass

patch.multiple(Judge, decide=allow, read_ahead=lambda judge, call: None).start()
patch.multiple(SessionFiles, checkpoint=skip, checkpoint_ahead=lambda files: None).start()
patch.multiple(Journal, write=lambda journal, event, sync=False: event).start()
main()
"""
"""omni as if verdicts, checkpoints and the transcript took no time. The sandbox, the gateway and the hooks are left."""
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


class Governed(Subject):
    """`omni claude -p` and its kin: no agent file, the project's own set-up, and the baseline policy."""

    def prompt(self):
        return self.command(self.program, self.harness.name, "-p", PROMPT)


class OnlyRelaying(Subject):
    """The floor under an editing call."""

    def prompt(self):
        return self.command(sys.executable, "-c", ONLY_RELAYING, self.harness.name, "-p", PROMPT)


class Bare(Subject):
    """The vendor's program, allowed to run commands without asking."""

    def __init__(self, harness, server):
        super().__init__(sys.executable, harness, server)
        places = {"base_url": server.url, "cwd": str(self.repo), "home": str(self.home)}
        self.config = TurnConfig(model=self.model, wire=self.wire, api_key="fake", os_tools=True, **places)
        self.run = self._bare_run()

        if harness.startswith("claude"):
            del self.env["ANTHROPIC_API_KEY"]  # The terminal UI would ask about it.
        self.env |= self.run.env
        for name, text in self.run.files.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)

    def prompt(self):
        if self.run.terminal:
            return self._in_terminal([*self.run.argv, PROMPT])
        return self.command(*self.run.argv, PROMPT)

    def _bare_run(self):
        """As `omni harnesses --check` starts it, but headless wherever omni runs it so."""
        if self.harness.name == "openai-agents":
            return BareRun([sys.executable, "-c", OPENAI_AGENTS, self.model, SYSTEM])
        if self.harness.name == "codex-native":
            return self._codex_in_terminal()

        run = self.harness.bare.run(self.config)
        match self.harness.name:
            case "claude-sdk":
                flags = [f"--model={self.model}", "--permission-mode=default", "--allowedTools=Bash"]
                return replace(run, argv=[str(claude.binary()), *flags, "-p"])
            case "claude-native":
                return replace(run, argv=[*run.argv, "--allowedTools=Bash", "--"])
            case "codex":
                return replace(run, argv=[*run.argv, *CODEX_OFFLINE])
            case "gemini":
                argv = [*locate.command("gemini", "gemini"), "--model", self.model, "--yolo", "-p"]
                return replace(run, argv=argv, terminal=False)
            case name if name in ONE_PROMPT:
                program, *flags = ONE_PROMPT[name]
                return replace(run, argv=[*locate.command(program, program), *flags])
        return run

    def _codex_in_terminal(self):
        """With no question about the folder or a newer model."""
        run = registry.get("codex").bare.run(self.config)
        program, _, *flags = run.argv
        listed = json.loads(self.command(program, "debug", "models", "--bundled"))["models"]
        newer = {model["slug"]: model["upgrade"]["model"] for model in listed if model.get("upgrade")}
        settings = {
            "projects": {self.config.cwd: {"trust_level": "trusted"}},
            "notice.model_migrations": newer,
            "approval_policy": "never",
            "check_for_update_on_startup": False,
        }
        flags += [*CODEX_OFFLINE, *codex.flags(settings)]
        return replace(run, argv=[program, "--no-daemon", *flags, "--"], terminal=True)

    def _in_terminal(self, argv):
        """Until the answer is drawn. tmux's control mode prints what the program does."""
        script = self.home / "start.sh"
        script.write_text(f"unset TMUX TMUX_PANE\nexec {shlex.join(argv)}")
        socket = self.home / f"tmux-{len(self.server.requests)}"
        command = ["tmux", "-S", socket, "-C", "new-session", "-x", "160", "-y", "50", "sh", script]

        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "errors": "replace"}
        with subprocess.Popen(command, cwd=self.repo, env=self.env, start_new_session=True, **pipes) as tmux:
            for line in tmux.stdout:
                if ANSWER in line:
                    break
            tmux.communicate("kill-server\n")
        return line


def least_start():
    """The seconds for a Python with omni's libraries to start another in an empty sandbox."""
    sandbox = ["bwrap", *bwrap.ISOLATION, "--ro-bind", "/", "/"]
    worker = [sys.executable, "-I", "-c", f"{LEAST_PYTHON}os._exit(0)"]
    command = [sys.executable, "-c", f"{LEAST_PYTHON}import typer; os.execvp('bwrap', sys.argv[1:])", *sandbox, *worker]
    return best(lambda: subprocess.run(command, check=True), runs=1)


def measure(program, harness):
    """The seconds for a prompt and for an editing call, under omni and bare, and for their floors. They take turns."""
    with ModelServer() as server:
        subjects = {"omni": Governed(program, harness, server), "bare": Bare(harness, server)}
        seconds = {name: {"call": [], "uncommitted": [], "prompt": []} for name in subjects}
        seconds |= {"least": [], "relaying": []}
        relaying = OnlyRelaying(program, harness, server)
        for _ in range(2):  # These fill the caches, and give omni the time to prepare the program.
            for subject in (*subjects.values(), relaying):
                subject.session(delay=PREPARING_SECONDS if subject.harness.preparation else 0)
        for _ in range(RUNS):
            for name, subject in subjects.items():
                seconds[name]["prompt"].append(subject.session())
            seconds["least"].append(least_start())
        for _ in range(max(2, RUNS // 2)):
            seconds["relaying"].append(relaying.each_call(CALLS, EDIT))
            for name, subject in subjects.items():
                (subject.repo / EDITED).unlink(missing_ok=True)
                seconds[name]["call"].append(subject.each_call(CALLS, EDIT))
                # The next session finds that file as work that is not committed, and keeps it out of its transcript.
                seconds[name]["uncommitted"].append(subject.each_call(CALLS, EDIT))
    return seconds


def bare_growth():
    """Milliseconds a step, early and late among 500: the floor under `benchmarks.transcripts`' figure."""
    with ModelServer() as server:
        bare = Bare("openai-agents", server)
        bare.session(calls=500)
    return [10 * (bare.asked[start + 100][0] - bare.asked[start][0]) for start in (10, 399)]


def report_calls(case, seconds):
    """To the bare program, both kinds of file are the same."""
    bare = 1000 * median(seconds["bare"]["call"] + seconds["bare"]["uncommitted"])
    are_met = []
    for kind, label in (("call", f"an editing call, {case}"), ("uncommitted", "  to an uncommitted file")):
        are_met.append(report(label, 1000 * median(seconds["omni"][kind]), bare, "ms", against="bare", target=1.5))
    if not all(are_met):
        report("  their floor", 1000 * median(seconds["relaying"]), bare, "ms", against="bare")


def main(names):
    for harness in names:
        if harness == "growth":
            early, late = inside("harnesses")
            report("a step of the bare openai-agents, late in 500", late, early, "ms", against="early")
            continue

        seconds = inside("harnesses", programs()[0], harness)
        case = harness
        if "OMNI_BENCH_REPO" in os.environ:
            case += f", in {Path(os.environ['OMNI_BENCH_REPO']).name}"

        prompts = [median(seconds[name]["prompt"]) for name in ("omni", "bare")]
        is_met = report(f"one prompt, {case}", *prompts, against="bare", target=PROMPT_TARGETS.get(harness, 1.25))
        if is_met is False:
            bare = prompts[1]
            report("  its floor", bare + median(seconds["least"]), bare, against="bare")
        report_calls(case, seconds)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        os.chdir(Path.home())  # omni takes no program from the checkout that it is started in.
        print(json.dumps(measure(*sys.argv[2:]) if sys.argv[2:] else bare_growth()))
    else:
        main(sys.argv[1:] or [*registry.BUILTIN, "growth"])
