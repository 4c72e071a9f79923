"""Puts a call that waits for an approval in the form from which another process can make it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from omni.core.events import ToolCallEvent, VerdictEvent
from omni.core.harness import Harness
from omni.core.held_call import CallAsMade, HeldCall
from omni.core.llm import WireCall
from omni.core.tools import Dialect, ToolCall
from omni.session.context import SessionContext

type Maker = Literal["harness", "omni", "nobody"]

_NEEDED_ARGUMENTS = {
    "shell": ("command",),
    "read": ("path",),
    "write": ("path", "content"),  # Cursor's hook shows a binary file's content as empty.
    "edit": ("path", "old"),
    "delete": ("path",),
}
"""The tools that omni can run in a harness's place, each with the arguments that must not be empty."""
_FOR_A_RUNNING_PROGRAM = (
    "shell_output",
    "stop_background",
    "manage_task",
    "sys_terminal_send",
    "sys_terminal_read",
    "sys_terminal_close",
)
"""Their calls go to a background command or a terminal, which ends with the process."""


def hold(
    context: SessionContext, made: CallAsMade, preceding: Sequence[WireCall], call: ToolCallEvent, verdict: VerdictEvent
) -> HeldCall | None:
    """None if neither the harness nor omni could make it again."""
    earlier = tuple(CallAsMade(call_id=other.id, name=other.name, args=other.args) for other in preceding)
    maker = next_maker(context.harness, made, call.tool, earlier, context.checkout.root)
    if maker == "nobody":
        return None

    return HeldCall(
        made=made,
        judged=call.tool,
        verdict_seq=verdict.seq,
        by_harness=maker == "harness",
        preceding=earlier,
        root=str(context.checkout.root),
    )


def next_maker(
    harness: Harness, made: CallAsMade, judged: ToolCall, preceding: Sequence[CallAsMade], root: Path
) -> Maker:
    """Who could make a call in another process."""
    if judged.name in _FOR_A_RUNNING_PROGRAM:
        return "nobody"
    if made.is_own:
        return "omni"

    dialect = harness.dialect
    harness_can = _harness_can_repeat(harness, made) and not _needs_an_earlier_read(dialect, judged, root)
    if not omni_can_run(dialect, judged):
        return "harness" if harness_can else "nobody"

    earlier_calls = [dialect.neutral(other.name, other.args) for other in preceding]
    if harness_can and not any(_needs_an_earlier_read(dialect, call, root) for call in earlier_calls):
        return "harness"
    return "omni"


def omni_can_run(dialect: Dialect, call: ToolCall) -> bool:
    """Whether omni has a tool that does what this call of a harness's tool would do."""
    if dialect.command_for(call.name):
        return True
    if str(call.args.get("path")).startswith("~"):  # omni's tools would take that for a folder's name.
        return False

    needed = _NEEDED_ARGUMENTS.get(call.name)
    return needed is not None and all(call.args.get(name) for name in needed)


def _harness_can_repeat(harness: Harness, made: CallAsMade) -> bool:
    if not harness.capabilities.cost:  # Its requests pass no gateway.
        return False
    if harness.capabilities.verdicts == "gateway":  # The call is in the model's own words.
        return True

    dialect = harness.dialect
    call = dialect.neutral(made.name, made.args)
    again = dialect.neutral(*dialect.vendor(call, [made.name]))
    return again.name == call.name and call.args.items() <= again.args.items()


def _needs_an_earlier_read(dialect: Dialect, call: ToolCall, root: Path) -> bool:
    if not dialect.changes_only_read_files or call.kind != "write":
        return False
    return any(os.path.exists(root / path) for path in call.paths)
