"""The harness protocol. An adapter is translation only: verdicts, cost and recording happen outside the sandbox."""

import socket
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Protocol, get_args, runtime_checkable

from pydantic import Field

from omni.core.acp_agent import AcpAgent
from omni.core.images import Attachment
from omni.core.inquiry import Inquiry
from omni.core.llm import MAIN, Wire
from omni.core.model import Frozen, Json
from omni.core.policy import Phase
from omni.core.tools import Dialect, ToolCall, ToolOutput, ToolSpec

if TYPE_CHECKING:  # The worker has no use for it.
    from omni.core.plan import Plan

LIVE_OUTPUT_BYTES = 8000
MENU_FOLDER = ".omni-menu"
"""Under `$HOME`, and read-only: it has the files of `Harness.menu`."""


class Message(Frozen):
    """One item of a conversation. An assistant's `calls`, by id, are each answered by a `tool` message right after."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: dict[str, ToolCall] = {}
    call_id: str = ""
    is_error: bool = False
    attachments: tuple[Attachment, ...] = ()


class TurnConfig(Frozen):
    """What an adapter needs to set its harness up: the model, the way to it, the folders and the tools."""

    model: str
    wire: Wire
    base_url: str
    """The gateway, with no `/v1`."""
    api_key: str
    """A placeholder that only this session's gateway accepts."""
    cwd: str
    home: str
    """Writable scratch space, which is also `$HOME`."""
    os_tools: bool
    """Whether to offer the vendor's own tools: all of them, but for those that the next two switch on."""
    vendor_subagents: bool = False
    vendor_fetch: bool = False
    """Whether to offer the vendor's tool that fetches a page. Its requests must leave from the sandbox."""
    vendor_prompt: bool = False
    """Leave the vendor's system prompt as it is. The gateway adds the agent's instructions to it.

    Only a harness with `has_own_prompt` is told so, and its `system_prompt` is then empty.
    """
    attended: bool = False
    """There is no new prompt: a person drives the vendor's terminal, and the turn lasts until they leave it."""
    first_message: str = ""
    """What that person gave on the command line. The UI opens with it, as if they had typed it."""
    reasoning_effort: str = ""
    max_output_tokens: int | None = None
    context_window: int | None = None
    acp: AcpAgent | None = None


class TextDelta(Frozen):
    """The next piece of the model's answer, to be shown while it is written."""

    type: Literal["text"] = "text"
    text: str


class ToolCallComplete(Frozen):
    """The harness has the result of a tool call."""

    type: Literal["tool_call_complete"] = "tool_call_complete"
    call_id: str
    text: str
    is_error: bool = False


class Compaction(Frozen):
    """The harness has replaced the older part of the conversation with a summary."""

    type: Literal["compaction"] = "compaction"
    summary: str = ""


class TurnComplete(Frozen):
    """The turn has ended, with `text` as the model's last answer."""

    type: Literal["turn_complete"] = "turn_complete"
    text: str = ""


class TurnError(Frozen):
    """The turn has ended, because the harness failed."""

    type: Literal["error"] = "error"
    message: str


TurnEvent = Annotated[
    TextDelta | ToolCallComplete | Compaction | TurnComplete | TurnError,
    Field(discriminator="type"),
]
"""What an adapter reports. Reasoning, requests for tools and sub-agents need no event: the gateway sees them."""


class Permission(Frozen):
    """The verdict on a tool call or a prompt, as far as an adapter needs to know it."""

    allowed: bool
    reason: str = ""
    """What to tell the model about a denial."""
    args: Json | None = None
    """The vendor's arguments, where a rule rewrote them."""


class Host(Protocol):
    """The session, as an adapter reaches it. Names and arguments are the vendor's; the dialect translates them."""

    async def permit(self, call_id: str, name: str, args: Json, track: str = MAIN) -> Permission:
        """The verdict on a call that the harness is about to run. Never raises: on any failure it denies."""

    async def call_tool(self, name: str, args: Json, call_id: str = "") -> ToolOutput:
        """Judge and run one of the turn's `tools`. `permit` lets these pass, so that a call gets one verdict."""

    async def submit(self, text: str) -> Permission:
        """The verdict on a prompt that a person typed into the vendor's own terminal."""

    async def may_stop(self) -> Permission:
        """Whether the agent in the vendor's own terminal may stop at its answer. If not, give the model the reason."""

    async def inquire(self, inquiry: Inquiry) -> str | None:
        """The person's answer to the agent's question. It is None with nobody there, and empty if none came."""


class WorkerHost(Host, Protocol):
    """The `Host` that an adapter is made with, inside the sandbox."""

    listener: socket.socket
    """For the adapter's one server. On macOS a sandbox can reach only ports that were open before it started."""


class Executor(Protocol):
    """The adapter itself, which drives one harness. It runs inside the sandbox, and a session has one."""

    def run_turn(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig
    ) -> AsyncIterator[TurnEvent]:
        """Run until the model stops. `messages` are those that this executor has not seen; the last is the user's.

        The last event is `TurnComplete` or `TurnError`.
        """

    async def interrupt(self) -> None:
        """End the running turn soon, and stay able to run another."""

    async def close(self) -> None: ...


@runtime_checkable
class ShowsOutput(Protocol):
    """An executor that also has this method lets a chat show a command's output while the command runs."""

    def running_output(self) -> str:
        """The last `LIVE_OUTPUT_BYTES` or so that the latest command has printed. It is asked a few times a second."""


class Capabilities(Frozen):
    """What a harness claims that it can do. Each claim is one that `omni harnesses --check` tests."""

    streaming: bool = True
    interrupt: bool = True
    queued_input: bool = True
    seeding: Literal["native", "preamble"] = "native"
    """How earlier history reaches it. With `preamble`, omni folds that history into the first prompt."""
    phases: tuple[Phase, ...] = get_args(Phase)
    verdicts: Literal["hook", "gateway"] = "hook"
    """`hook`: the adapter calls `Host.permit`. `gateway`: omni holds each call before the harness sees it."""
    cost: bool = True
    """False when its model traffic cannot pass the gateway."""
    images: bool = False
    subagents: bool = False
    terminal: bool = False
    """A person can attach to the vendor's own terminal UI."""


@dataclass(frozen=True)
class BareRun:
    """How a person would start the vendor's program without omni, with no settings but the way to the model."""

    argv: Sequence[str]
    """The prompt is put after these."""
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    """Written first, under `$HOME`."""
    terminal: bool = False
    """It needs a terminal."""


@dataclass(frozen=True)
class Bare:
    """What `omni harnesses --check` compares a harness with, and the differences that are meant."""

    run: Callable[[TurnConfig], BareRun]
    differences: Mapping[str, str] = field(default_factory=dict)
    """A pattern for each, with its reason, such as `-tool WebSearch`. `omni.testing.parity` explains the form."""


@dataclass(frozen=True)
class Preparation:
    """Work that a vendor's program would repeat in each session's new home, such as unpacking or compiling itself.

    omni has it done once for each version. `omni.harnesses.prepared` gives later sessions the result.
    """

    program: str
    """Its name on `PATH`."""
    fill: Callable[[Path], None]
    """Does the work in an empty folder, which is moved afterwards. It runs with no workspace and no network."""


@dataclass(frozen=True)
class Harness:
    """Describes a harness to the registry.

    Its module must import quickly, so the vendor's SDK loads only when `executor` is called.
    """

    name: str
    executor: Callable[[WorkerHost], Executor]
    dialect: Dialect
    wires: tuple[Wire, ...]
    """The formats that it speaks, the preferred one first."""
    vendors: tuple[str, ...]
    """Whose models it serves, its own vendor first; empty for any. A model of no known vendor is always served."""
    default_model: str
    capabilities: Capabilities = field(default_factory=Capabilities)
    locate: Callable[[], Sequence[Path]] = tuple
    """What the sandbox must be able to read to run it. Raises `OmniError`, with the fix, when it is not installed."""
    preparation: Preparation | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables to set in its sandbox."""
    pinned: tuple[str, ...] = ()
    """Files under `$HOME` that stay empty and read-only, because they could switch a hook off."""
    menu: Callable[[Mapping[str, str]], Mapping[str, str]] | None = None
    """The files with which its terminal UI takes the project's commands, given each one's name and summary."""
    serves_itself: bool = False
    """Its program connects to a server of its own. That must be on `$OMNI_PORT_SELF`, or macOS would not let it."""
    has_own_prompt: bool = False
    """It has a system prompt that the agent's instructions can be added to. See `TurnConfig.vendor_prompt`."""
    bare: Bare | None = None
    """None for a harness that is no program of its own, such as an SDK."""
    track: Callable[[Mapping[str, str], Json], str] = lambda headers, body: MAIN
    """Tells the conversation from sub-agents' (`sub:<id>`) and side calls (`side`). Header names are lower case."""

    def keeps_its_prompt(self, plan: "Plan") -> bool:
        """Vendors' prompts are written for an agent with a shell and files, so only such an agent gets one."""
        return self.has_own_prompt and plan.os_env is not None and plan.system_prompt_mode == "append"
