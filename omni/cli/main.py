"""The entry point. It imports only the module of the command that runs, and nothing heavy for `--help`."""

import atexit
import gc
import io
import os
import sys
from itertools import pairwise
from typing import NoReturn

from omni import __version__
from omni.core import patches
from omni.core.errors import DEBUG_VARIABLE, FAILED, INTERRUPTED, USAGE, Invalid, OmniError, did_you_mean
from omni.core.text import printable

COMMANDS = {
    "Author": {
        "init": "Add an agent, policy sets and omni.yaml to this repository.",
        "doctor": "Check git, the sandbox, harnesses and keys.",
        "validate": "Report every problem in agents and policy sets.",
        "test": "Run the tests of policy sets and agents.",
        "harnesses": "List the harnesses and what each can do.",
        "policies": "List the builtin policies.",
        "mcp": "List MCP servers, and sign in to them.",
        "fetch": "Download the policy sets pinned from other repositories.",
    },
    "Review a change": {
        "diff": "Compare agents and policy sets between two refs.",
        "plan": "Show what a change lets agents do, tested against history.",
        "suggest": "Propose changes to agents, from their recorded sessions.",
        "review": "Have another vendor's model review a branch or pull request.",
    },
    "Run": {
        "claude": "Run Claude Code here, sandboxed and governed, with no set-up.",
        "codex": "Run Codex likewise. So do `omni gemini` and every other harness.",
        "run": "Run an agent, sandboxed and under its policies.",
        "acp": "Let an editor drive an agent, over the Agent Client Protocol.",
        "undo": "Take back what a session did to your checkout.",
        "accept": "Review and accept the protected files that an agent wrote.",
        "resume": "Continue one of your sessions.",
        "fork": "Continue any session from any event, in a new worktree.",
        "trigger": "In GitHub Actions, run the agents that an event triggers.",
        "compare": "Run one task on several harnesses or models, and compare the results.",
        "apply": "Bring a fork's, a worker's or a remote session's work into your checkout.",
        "clean": "Remove finished worktrees, and old checkpoints and caches.",
        "replay": "Play a session's model answers through today's agent.",
    },
    "History": {
        "log": "List sessions.",
        "show": "Read a session.",
        "cost": "Add up what sessions cost.",
        "verify": "Check that transcripts are whole and only appended to.",
        "commit": "Commit a transcript and nothing else.",
        "archive": "Move old transcripts to a branch of their own.",
        "redact": "Remove a value from transcripts.",
        "import": "Turn Claude Code, Codex and Omnigent sessions into transcripts.",
        "export": "Write a session as ATIF, or send it as OpenTelemetry spans.",
    },
    "Team": {
        "serve": "Run the control plane.",
        "host": "Let a server run sessions on this machine.",
        "login": "Sign in to a server.",
        "attach": "Follow or co-drive a running session.",
        "share": "Give others access to a remote session.",
    },
}
SUMMARIES = {name: summary for group in COMMANDS.values() for name, summary in group.items()}
OBJECTS_BEFORE_FIRST_COLLECTION = 400_000
"""More than the start of a session makes. It makes little garbage."""
OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main() -> None:
    _tune_process()
    exit_codes: list[int] = []
    atexit.register(_skip_teardown, exit_codes)  # The first to be registered runs last.
    try:
        _run(sys.argv[1:])
    except SystemExit as ending:
        if isinstance(ending.code, int):
            exit_codes.append(ending.code)
        raise
    finally:
        gc.freeze()  # Spares the interpreter a last collection.


def overview() -> str:
    """What `omni --help` prints."""
    lines = ["Keep AI agents and their rules in git, and run them on any vendor's harness.", ""]
    lines.append("Usage: omni COMMAND [ARGS]...")
    for title, group in COMMANDS.items():
        lines += ["", title]
        lines += [f"  {name:<11}{summary}" for name, summary in group.items()]

    lines += ["", "`omni COMMAND --help` describes a command. `omni --version` prints the version."]
    lines.append("With `--debug`, any command prints tracebacks and the harness's stderr as they come.")
    return "\n".join(lines)


def dispatch(args: list[str]) -> None:
    """Run the command that the arguments name, and exit with its code."""
    from omni.cli.app import invoke

    if _is_completing() or args[:1] in (["--install-completion"], ["--show-completion"]):
        sys.exit(invoke(SUMMARIES, args))
    if args[0] == "help":
        args = [args[1], "--help"]

    name = args[0]
    if name in SUMMARIES:
        sys.exit(invoke({name: SUMMARIES[name]}, args))
    if name.startswith("-"):
        raise OmniError(f"`{name}` is not a command", fix="Flags go after the command.", exit_code=USAGE)

    from omni.harnesses import registry

    if registry.is_command(name):
        sys.exit(invoke({name: f"Run {name} here, sandboxed and governed, with no set-up."}, args))
    fix = did_you_mean(name, [*SUMMARIES, *registry.commands()]) or "`omni --help` lists the commands."
    raise OmniError(f"no command `{name}`", fix=fix, exit_code=USAGE)


def report(error: OmniError) -> None:
    """Print a failure on stderr."""
    if isinstance(error, Invalid):
        from omni.cli.output.diagnostics import print_diagnostics

        print_diagnostics(error.diagnostics, stderr=True)
    else:
        print(printable(f"error: {error}"), file=sys.stderr)


def _run(args: list[str]) -> None:
    try:
        _answer(args)
    except BrokenPipeError:
        os._exit(FAILED)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except Exception as error:
        _fail(_explain(error), args)


def _skip_teardown(exit_codes: list[int]) -> None:
    """Once threads and exit handlers have finished, Python would only free each object, which takes 10 ms."""
    if not exit_codes:
        return
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(exit_codes[0])


def _tune_process() -> None:
    gc.set_threshold(OBJECTS_BEFORE_FIRST_COLLECTION)
    gc.callbacks.append(lambda phase, details: gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS))
    sys.setswitchinterval(0.0005)  # The workspace's thread waits this long after each system call, while imports run.
    patches.speed_up_imports()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows, or an old locale, cannot carry `→`.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def _is_completing() -> bool:
    """Whether a shell is asking how to complete a word."""
    return "_OMNI_COMPLETE" in os.environ


def _answer(args: list[str]) -> None:
    try:
        if args in (["--version"], ["version"]):
            print(f"omni {__version__}")
        elif args in ([], ["--help"], ["-h"], ["help"]) and not _is_completing():
            print(overview())
        else:
            dispatch(args)
    finally:
        if sys.stdout:
            sys.stdout.flush()  # Left to the interpreter's exit, a closed pipe would be reported as a crash.


def _explain(error: Exception) -> OmniError:
    """Any exception as one line for the user. One that nobody expected is logged."""
    if isinstance(error, OmniError):
        return error
    if isinstance(error, OSError) and not os.environ.get(DEBUG_VARIABLE):
        return OmniError(error.strerror or str(error), file=str(error.filename or ""))

    from omni.session.bug_log import BugLog
    from omni.transcript.secrets import Secrets

    return OmniError(BugLog(Secrets()).write_bug(error))


def _fail(error: OmniError, args: list[str]) -> NoReturn:
    from omni.cli.output.common import print_failure

    report(error)
    if "--format=json" in args or ("--format", "json") in pairwise(args):
        print_failure(error)
    sys.exit(error.exit_code)
