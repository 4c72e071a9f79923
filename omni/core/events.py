"""The events of a transcript, format 1. The recorder fills in `seq`, `ts` and `prev`."""

from typing import Annotated, Literal

from pydantic import Field

from omni.core.images import Attachment
from omni.core.llm import MAIN, Usage
from omni.core.model import Frozen, Json
from omni.core.policy import Phase, PolicySet, Update, Verdict
from omni.core.tools import ToolCall

FORMAT = 1
Status = Literal["done", "failed", "denied", "interrupted"]
"""`denied`: a policy or a gate (budget, turns, time, denials in a row) ended it."""
ApprovalOutcome = Literal["approved", "refused", "timeout", "unattended"]


class BaseEvent(Frozen):
    seq: int = 0
    ts: str = ""
    prev: str = ""
    inherited: bool = False
    """Copied from the session that this one was forked from."""
    lint: Literal["codespell:ignore"] = Field(default="codespell:ignore", exclude=True, repr=False)
    """Keeps `codespell -w` from breaking the chain. That tool reads no ignore file, only a mark in the line itself."""


class Parent(Frozen):
    session: str
    seq: int
    relation: Literal["fork", "child"]


class SessionEvent(BaseEvent):
    type: Literal["session"] = "session"
    format: int = FORMAT
    id: str
    agent: str
    harness: str
    model: str
    plan: Json
    digest: str
    commit: str | None = None
    actor: str
    parent: Parent | None = None
    root: str = ""
    """The workspace's absolute path, as it appears in tool calls."""
    scripted: bool = False
    imported_from: str = ""
    history: Literal["", "native", "preamble"] = ""
    """How a fork gave the earlier conversation to its harness."""


class ResumeEvent(BaseEvent):
    """The session goes on, under the plan of that day, or with another model."""

    type: Literal["resume"] = "resume"
    harness: str
    model: str
    digest: str
    plan: Json | None = None
    """Only where the digest changed."""
    root: str = ""
    scripted: bool = False


class MessageEvent(BaseEvent):
    type: Literal["message"] = "message"
    role: Literal["user", "assistant"]
    text: str
    reasoning: str = ""
    by: str = ""
    track: str = MAIN
    attachments: tuple[Attachment, ...] = ()
    steers: bool = False
    """A person sent it during a turn, which went on."""


class ModelCallEvent(BaseEvent):
    """Comes before the message and the tool calls of its response."""

    type: Literal["model_call"] = "model_call"
    model: str
    usage: Usage
    cost_usd: float | None
    track: str = MAIN
    scripted: bool = False


class ToolCallEvent(BaseEvent):
    """The call as it ran: after any rewrite."""

    type: Literal["tool_call"] = "tool_call"
    call_id: str
    tool: ToolCall
    track: str = MAIN


class VerdictEvent(BaseEvent):
    """Follows each `tool_call`. In other phases it is written when a rule fired, before the event that it judged."""

    type: Literal["verdict"] = "verdict"
    phase: Phase
    call_id: str = ""
    verdict: Verdict
    rule: str = ""
    reason: str = ""
    rewritten: bool = False
    updates: tuple[Update, ...] = ()
    """Applied when the verdict is `allow`, or once an `approval` says `approved`."""
    answers: Json = {}


class ApprovalEvent(BaseEvent):
    """The answer to the `ask` verdict at `verdict_seq`."""

    type: Literal["approval"] = "approval"
    verdict_seq: int
    call_id: str = ""
    outcome: ApprovalOutcome
    by: str = ""
    for_session: bool = False
    """The yes also covers later calls of the same sort that the same rules ask about."""
    granted_at: int | None = None
    """Nobody was asked, since the approval with this `seq` was for the session."""
    reason: str = ""
    """What the person who refused had the model told."""


class ToolResultEvent(BaseEvent):
    """What the model was told. Every call gets one, a denied or interrupted call too."""

    type: Literal["tool_result"] = "tool_result"
    call_id: str
    text: str
    status: Literal["ok", "error", "denied", "interrupted"] = "ok"


class PolicyEvent(BaseEvent):
    """A set added to the running session."""

    type: Literal["policy"] = "policy"
    set: PolicySet
    by: str = ""


class EgressEvent(BaseEvent):
    type: Literal["egress"] = "egress"
    method: str
    host: str
    path: str
    verdict: Literal["allow", "deny"]
    rule: str = ""
    reason: str = ""
    credential: str = ""
    """The name of the secret's source, where one was added."""


class WorkspaceEvent(BaseEvent):
    """The session's own changes to the files: on `base` where there is one, else as the event before left them."""

    type: Literal["workspace"] = "workspace"
    base: str | None = None
    """A commit; empty in a repository that has none yet."""
    ancestors: tuple[str, ...] = ()
    """Of `base`, nearest first, for a clone that lacks it."""
    uncommitted: int = 0
    """With a `base`, how many of the user's files differed from it. They are not in the transcript."""
    checkpoint: str = ""
    """The hash of the list of those files, in the private checkpoint."""
    taken: dict[str, str] = {}
    """Files that became what one of the user's commits holds, each as `MODE ID`, or empty for one that went."""
    patch: str
    """Applies after `taken`."""
    files: tuple[str, ...] = ()
    private: dict[str, str] = {}
    """Changed files that hold unshared content, each with its new hash. Their part of `patch` is only for reading."""
    initial: bool = False
    """What was there before the agent began."""
    shared: bool = False
    """The `initial` patch was asked for, or repeats what earlier events hold."""
    redacted: bool = False
    omitted: tuple[str, ...] = ()
    """Changed, but too large for the patch."""


class ChildEvent(BaseEvent):
    """A sub-agent began, spent or changed this session's policy state (`progress`), or ended."""

    type: Literal["child"] = "child"
    session: str
    agent: str
    status: Literal["started", "progress"] | Status
    harness: str = ""
    model: str = ""
    title: str = ""
    purpose: str = ""
    usage: Usage | None = None
    cost_usd: float | None = None
    updates: tuple[Update, ...] = ()


class CompactionEvent(BaseEvent):
    type: Literal["compaction"] = "compaction"
    summary: str = ""
    restarts: bool = False
    """A person had the conversation begin again, from the summary if there is one. Policy state goes on."""


class EndEvent(BaseEvent):
    """Totals cover the session's own model calls so far: not inherited ones, nor its children's."""

    type: Literal["end"] = "end"
    status: Status
    reason: str = ""
    usage: Usage = Field(default_factory=Usage)
    cost_usd: float | None = None
    created: tuple[str, ...] = ()
    """Protected paths that the session newly made."""


class RedactionEvent(BaseEvent):
    """`omni redact` removed a value from the events at `seqs`, and chained the lines anew."""

    type: Literal["redaction"] = "redaction"
    seqs: tuple[int, ...]
    by: str = ""
    reason: str = ""


Event = Annotated[
    SessionEvent
    | ResumeEvent
    | MessageEvent
    | ModelCallEvent
    | ToolCallEvent
    | VerdictEvent
    | ApprovalEvent
    | ToolResultEvent
    | PolicyEvent
    | EgressEvent
    | WorkspaceEvent
    | ChildEvent
    | CompactionEvent
    | EndEvent
    | RedactionEvent,
    Field(discriminator="type"),
]
