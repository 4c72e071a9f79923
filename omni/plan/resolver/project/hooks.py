"""A project's hooks, and the scripts that they run."""

import re
import shlex
from collections.abc import Iterator
from posixpath import basename, normpath

import re2

from omni.core.errors import did_you_mean
from omni.core.project import HOOK_EVENTS, Hook, HookEvent
from omni.plan.resolver.project.files import SetupFiles, warn
from omni.plan.resolver.project.permissions import is_rule
from omni.plan.resolver.project.settings import entries, items, text_at
from omni.spec.place import Place

_TYPES = ("command", "http", "mcp_tool", "prompt", "agent")
_RUNS_A_SCRIPT = re.compile(r"(ba|z|da)?sh|python[\d.]*|node|bun|deno|tsx|ruby|perl|php|uv|npx|run|env|exec|source|\.")
_PROJECT_FOLDER = re.compile(r"^(\$\{?\w+_PROJECT_DIR(:-[^}]*)?\}?|\$\(git rev-parse --show-toplevel\))/")


def read_hooks(files: SetupFiles, settings: Place) -> Iterator[tuple[Hook, Place]]:
    for event, at in entries(files, settings, "hooks"):
        if event not in HOOK_EVENTS:
            fix = did_you_mean(event, HOOK_EVENTS, cutoff=0.85) or f"It runs {', '.join(HOOK_EVENTS)}."
            warn(files, at, f"omni does not run `{event}` hooks", fix)
            continue

        for group in items(files, settings / "hooks", event, dict):
            matcher = _matcher(files, group)
            if not group.has("hooks"):
                fix = 'Write {"matcher": "Edit", "hooks": [{"type": "command", "command": "..."}]}.'
                files.report(group.problem("missing-key", "this entry has no list of `hooks`", fix))
            for handler in items(files, group, "hooks", dict):
                hook = _hook(files, event, matcher, handler)
                if hook:
                    yield hook, handler


def scripts_of(hook: Hook) -> Iterator[str]:
    """The words of its command that may be scripts of the repository: programs, and what interpreters are given."""
    starts_a_command = True
    for word in _words(hook):
        if not word.strip(";&|()"):
            starts_a_command = True
        elif starts_a_command and not word.startswith("-") and "=" not in word:
            starts_a_command = bool(_RUNS_A_SCRIPT.fullmatch(basename(word)))
            if not starts_a_command:
                yield normpath(_PROJECT_FOLDER.sub("", word))


def _words(hook: Hook) -> list[str]:
    if hook.args is not None:
        return [hook.command, *hook.args]
    lexer = shlex.shlex(hook.command.replace("\n", ";"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return hook.command.split()


def _matcher(files: SetupFiles, group: Place) -> str:
    matcher = text_at(files, group, "matcher").strip()
    if matcher == "*":
        return ""

    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(matcher, options)
    except re2.error:
        message = "this matcher is not a regular expression that omni can run"
        fix = "List the tools, as in `Edit|Write`. Look-arounds and back-references are not supported."
        files.report((group / "matcher").problem("invalid-value", message, fix))
    return matcher


def _hook(files: SetupFiles, event: HookEvent, matcher: str, handler: Place) -> Hook | None:
    kind = text_at(files, handler, "type") or "command"
    if kind not in _TYPES:
        fix = did_you_mean(kind.lower(), _TYPES) or 'Write "type": "command".'
        files.report((handler / "type").problem("invalid-value", f"no hook has the type `{kind}`", fix))
        return None
    if (handler / "shell").value == "powershell":
        kind = "powershell"
    if kind != "command":
        message = f"this `{kind}` hook on {event} does not run, since omni runs only commands for bash"
        warn(files, handler, message, "Write it as a command, or as a rule in a policy set.")
        return None
    command = text_at(files, handler, "command")
    if not command.strip():
        files.report(handler.problem("missing-key", "this hook has no `command`", "Add one, or remove the hook."))
        return None

    condition = text_at(files, handler, "if")
    if condition and not is_rule(files, condition, handler / "if"):
        return None
    args = None
    if handler.has("args"):
        args = tuple(arg.value for arg in items(files, handler, "args", str))
    if handler.has("asyncRewake"):
        warn(files, handler / "asyncRewake", "this hook runs in the background, and does not wake the agent")

    return Hook(
        event=event,
        matcher=matcher,
        condition=condition,
        command=command,
        args=args,
        timeout=_timeout(files, handler / "timeout"),
        background=bool((handler / "async").value or (handler / "asyncRewake").value),
    )


def _timeout(files: SetupFiles, at: Place) -> float | None:
    if at.value is None:
        return None
    if isinstance(at.value, int | float) and 0 < at.value < 10**9:
        return float(at.value)
    files.report(at.problem("invalid-value", "`timeout` is not a number of seconds", "Write one above 0, unquoted."))
    return None
