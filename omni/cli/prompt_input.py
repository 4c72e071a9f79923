"""What the user gives a run to start on: the prompt, piped input and attachments."""

import os
import select
import stat
import sys

from omni.cli.flags import RunFlags
from omni.cli.output.common import note
from omni.cli.output.terminal import at_terminal
from omni.core.errors import USAGE, OmniError
from omni.core.images import Attachment

MAX_PIPED_BYTES = 5 << 20
QUIET_PIPE_SECONDS = 3


def will_chat(flags: RunFlags) -> bool:
    return flags.prompt is None and flags.format == "text" and at_terminal()


def prompt_of(flags: RunFlags) -> str | None:
    """The one prompt to run, with whatever is piped in; None for a chat."""
    if will_chat(flags):
        return None

    given = _decode(os.fsencode(flags.prompt or ""))
    piped = _decode(_read_piped())
    if not given and not piped:
        fix = "Give one with -p TEXT, or run at a terminal to chat."
        raise OmniError("there is no prompt", fix=fix, exit_code=USAGE)
    return "\n\n".join(filter(None, (given, piped)))


def attachments_of(flags: RunFlags) -> list[Attachment]:
    if not flags.attach:
        return []
    from omni.tools.attachments import load

    return [load(path) for path in flags.attach]


def _read_piped() -> bytes:
    """All of stdin, if that is a pipe or a file."""
    mode = os.fstat(0).st_mode if sys.stdin else 0
    if stat.S_ISFIFO(mode):
        readable, _, _ = select.select([0], [], [], QUIET_PIPE_SECONDS)
        if not readable:
            note("Waiting for piped input, which joins the prompt. If there is none, add </dev/null.")
    elif not stat.S_ISREG(mode):
        return b""

    piped = sys.stdin.buffer.read(MAX_PIPED_BYTES + 1)
    if len(piped) > MAX_PIPED_BYTES:
        fix = "Put it in a file of the workspace."
        raise OmniError(f"the piped input is over {MAX_PIPED_BYTES >> 20} MiB", fix=fix)
    return piped


def _decode(raw: bytes) -> str:
    return raw.decode("utf-8-sig", "replace").strip()
