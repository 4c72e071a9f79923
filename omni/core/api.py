"""What a server, its clients and its runners say to each other."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, ValidationError, model_validator

from omni.core.errors import USAGE, OmniError
from omni.core.events import Attachment, Status
from omni.core.frontend import Answer, Question
from omni.core.model import Frozen
from omni.core.plan import Plan
from omni.core.script import Script

NAME = r"^[a-z0-9][a-z0-9_.+@-]{0,127}$"
Name = Annotated[str, Field(pattern=NAME)]
GitId = Annotated[str, Field(pattern=r"^([0-9a-f]{40})?$")]
RepoPath = Annotated[str, Field(pattern=r"^[^/@\x00-\x1f][^\x00-\x1f]*$", max_length=1000)]
Short = Annotated[str, Field(max_length=1000)]
Count = Annotated[int, Field(ge=0, le=2**31)]
State = Literal["queued", "starting", "running", "idle", "waiting", "stopped"]
"""`idle`: between turns, with its runner. `waiting`: for an approval, with none."""
Reported = Literal["line", "notice", "began", "ended", "question", "closed"]
"""The kinds of entry that a runner sends."""


class Access(IntEnum):
    NONE, READ, EDIT, MANAGE, OWNER = range(5)


class Sent(Frozen):
    @model_validator(mode="after")
    def _is_unicode(self) -> Self:
        json.dumps(self.model_dump(), ensure_ascii=False).encode()
        return self


@contextmanager
def checked() -> Iterator[None]:
    """What the user gave and a server cannot take is a usage error."""
    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"])) or error.title.lower()
        fix = "Use letters, digits and _.+@-" if error.title == "User" else problem["msg"]
        raise OmniError(f"a server cannot take this {field}", fix=fix, exit_code=USAGE) from None


class Reply(Frozen):
    model_config = ConfigDict(extra="ignore")


class Problem(Reply):
    detail: str
    exit_code: int = 1


class SignIn(Sent):
    """A name and its password, an invitation's code and a new password, or a code from `/v1/login/code`."""

    name: Short = ""
    password: Short = ""
    code: Short = ""
    cookie: bool = False
    """Set a cookie, and return no secret."""


class User(Sent):
    name: Name
    admin: bool = False


class NewToken(Sent):
    label: Short
    days: int = Field(default=90, ge=1, le=3650)


class Token(Reply):
    id: str
    user: str
    kind: str
    label: str
    expires: float
    secret: str = ""
    """Only when it is made."""


class Link(Reply):
    url: str


class Instruction(Sent):
    text: Annotated[str, Field(min_length=1)] | None
    """None opens a native harness's own terminal."""
    attachments: tuple[Attachment, ...] = ()


class Submission(Sent):
    agent: RepoPath
    instruction: Instruction | None = None
    commit: GitId
    """HEAD; empty in a repository with no commit."""
    tree: GitId = ""
    """The files, where they differ from the commit's."""
    base: GitId = ""
    """The merge base with the default branch."""
    branch: str = Field(default="main", pattern=r"^[^-\x00-\x20][^\x00-\x20]*$", max_length=250)
    pins: dict[GitId, GitId] = {}
    """The tree of each commit that a policy set is pinned to."""
    workspace: Short = ""
    is_home: bool = False
    harness: Short = ""
    model: Short = ""
    params: dict[str, str] = {}
    policies: tuple[RepoPath, ...] = ()
    policy_texts: tuple[str, ...] = ()
    digest: Short = ""
    """Refuse unless the plan, before the server's floor is added, has this digest."""
    script: Script | None = None
    max_turns: Count = 1000
    timeout: float | None = Field(default=None, ge=0, le=1e9)
    chat: bool = False
    """The runner stays for a while after a turn."""


class Outcome(Reply):
    status: Status
    text: str = ""
    reason: str = ""
    cost_usd: float | None = 0
    created: tuple[str, ...] = ()


class Asked(Reply):
    question: Question
    expires: float
    answer: Answer | None = None


class Decided(Sent):
    outcome: Literal["approved", "refused", "unattended"]


class SessionInfo(Reply):
    id: str
    owner: str
    access: Access
    agent: str
    source: str
    """The agent as it was submitted."""
    harness: str
    model: str
    title: str
    created: float
    state: State
    detail: str
    """The state in plain words."""
    last: int
    """The number of the stream's last entry."""
    commit: str
    workspace: str
    chat: bool
    scripted: bool
    terminal: bool
    public: bool
    questions: dict[str, Asked]
    outcome: Outcome | None
    present: tuple[str, ...] = ()


class Entry(Reply):
    """One item of a session's stream.

    A `line` has a transcript's id in `ref` and the line in `text`. `question`, `answer` and `closed` have the
    question's id in `ref`; `began` and `ended` have the instruction's number. Only a runner sees `instruction`.
    """

    kind: Literal[Reported, "snapshot", "presence", "state", "comment", "instruction", "interrupt", "answer"]
    n: int = 0
    ref: str = ""
    by: str = ""
    text: str = ""
    state: State | None = None
    info: SessionInfo | None = None
    present: tuple[str, ...] = ()
    instruction: Instruction | None = None
    asked: Asked | None = None
    outcome: Outcome | None = None


class Grant(Sent):
    access: int = Field(ge=Access.READ.value, le=Access.MANAGE.value)


class NewComment(Sent):
    path: str = Field(pattern=r"^[^\x00-\x1f]+$", max_length=1000)
    line: Count = 0
    text: str = Field(min_length=1, max_length=10_000)


class Comment(Reply):
    id: int
    path: str
    line: int
    text: str
    by: str
    sent: bool


class Launch(Frozen):
    """All that a launcher is given."""

    name: str
    """Lower-case letters, digits and hyphens; never used twice."""
    url: str
    token: str


class Standing(Sent):
    ended: bool = False
    words: Short = ""
    """Why it has not started, or how it ended."""
    final: bool = False
    """It was retried already, or another would end in the same way."""


class HostReport(Sent):
    slots: Count
    runners: dict[str, Standing] = {}


class HostOrders(Reply):
    start: tuple[Launch, ...]
    stop: tuple[str, ...]


class Job(Reply):
    """What a runner gets for its launch's token. Claiming it again locks this attempt out."""

    id: str
    token: str
    owner: str
    plan: Plan
    submission: Submission
    variables: tuple[str, ...]
    """Those of the runner's environment that the plan is granted."""
    submitted_at: int
    saved_at: int
    began_at: int
    """The transcript's length at the submission, when the files were last saved, and when `began` began."""
    began: int
    done: int
    """The numbers of the last instructions to begin and to end."""
    answered: tuple[Asked, ...]
    orders: tuple[Entry, ...]
    idle: float
    lease: float


class Viewer(Reply):
    id: str
    columns: int
    rows: int
    read_only: bool


class Orders(Reply):
    entries: tuple[Entry, ...]
    viewers: tuple[Viewer, ...]


class Report(Sent):
    number: Count
    """Counts from 1 in each attempt, so that one which is sent twice is stored once."""
    entries: tuple[Entry, ...]


class Farewell(Sent):
    outcome: Outcome
    gave_up: bool = False
    """Another runner would fail too."""
