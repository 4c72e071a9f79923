"""The environment variables that a project sets for its agents."""

import re
from collections.abc import Iterator

from omni.plan.resolver.project.files import SetupFiles, warn
from omni.plan.resolver.project.settings import entries
from omni.plan.resolver.refusals import is_literal_secret
from omni.spec.place import Place

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_RESERVED = re.compile(
    r"""
      (OMNI|ANTHROPIC|CLAUDE|OPENAI|CODEX|GEMINI|GOOGLE_(GEMINI|GENAI|VERTEX|API)|OPENCODE|PI|MCP|OTEL|TMUX)_.*
    | (COPILOT|QWEN|KIMI|HERMES|TERMINAL|ANTIGRAVITY|CURSOR)_.*
    | (LD|DYLD|BUN|XDG|SSL|OPENSSL|GIT_CONFIG|GIT_SSL|BASH_FUNC)_.* | .*_PROXY | .*_CA_(BUNDLE|CERTS)
    | PATH | HOME | PWD | TMPDIR | SHELL | ENV | BASH_ENV | SHELLOPTS | BASHOPTS | PS4 | IFS | CDPATH | ZDOTDIR
    | NODE_(OPTIONS|PATH|COMPILE_CACHE|TLS_REJECT_UNAUTHORIZED) | GIT_(DIR|WORK_TREE|COMMON_DIR) | GCONV_PATH
    | DISABLE_(AUTOUPDATER|TELEMETRY) | ENABLE_TOOL_SEARCH
    """,
    re.VERBOSE | re.IGNORECASE,
)
"""The harness has the same environment as its commands. These could move its model, or load code into it."""
_ONLY_MEMORY = re.compile(r"--max[-_]old[-_]space[-_]size=\d+")


def read_variables(files: SetupFiles, settings: Place) -> Iterator[tuple[str, Place]]:
    """Each name, with the place of its value."""
    for name, at in entries(files, settings, "env"):
        if not _NAME.fullmatch(name) or not isinstance(at.value, str | int | float):
            fix = 'Write it as in "NODE_ENV": "test".'
            files.report(at.problem("invalid-value", f"`{name}` is not a variable's name with a text for a value", fix))
        elif _RESERVED.fullmatch(name) and not _is_harmless(name, at.value):
            warn(files, at, f"`{name}` is not set, since it could change how the harness or its sandbox works")
        elif is_literal_secret(name, value_of(at)):
            fix = "Export it, and name it under `env_passthrough` or `credential_proxy` of the agent."
            warn(files, at, f"`{name}` is not set, since a plan holds no secret", fix)
        else:
            yield name, at


def value_of(at: Place) -> str:
    if isinstance(at.value, bool):
        return str(at.value).lower()
    return str(at.value)


def _is_harmless(name: str, value: object) -> bool:
    return name == "NODE_OPTIONS" and bool(_ONLY_MEMORY.fullmatch(str(value)))
