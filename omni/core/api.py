"""The messages between a server and its users: the web page, the command line and the Python client.

Those that only runners and hosts exchange are in `runner_api`. The docstrings of the classes here appear in the OpenAPI
document.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, ValidationError, model_validator

from omni.core.errors import USAGE, OmniError
from omni.core.events import Status
from omni.core.frontend import Answer, Question
from omni.core.held_call import HeldCall
from omni.core.images import Attachment
from omni.core.model import Frozen
from omni.core.script import ModelScript

NAME = r"^[a-z0-9][a-z0-9_.+@-]{0,127}$"
NOT_A_NAME = "A name has lower-case letters, digits and _.+@-, and no spaces, as in ada or ada@example.com."
Name = Annotated[str, Field(pattern=NAME)]
GitId = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})?$")]
"""The id of a git object, SHA-1 or SHA-256. It is empty where there is no such object."""
RepoPath = Annotated[str, Field(pattern=r"^[^/@\x00-\x1f][^\x00-\x1f]*$", max_length=1000)]
Short = Annotated[str, Field(max_length=1000)]
Count = Annotated[int, Field(ge=0, le=2**31)]
State = Literal["queued", "starting", "running", "idle", "waiting", "stopped"]
"""An `idle` session is between turns and has a runner. A `waiting` one has none, and waits for an approval."""
Reported = Literal["line", "notice", "began", "ended", "question", "closed", "draft"]
"""The kinds of entry that a runner sends."""


class Access(IntEnum):
    """What a user may do with a session. Each level includes those below it."""

    NONE = 0
    READ = 1
    EDIT = 2
    MANAGE = 3
    OWNER = 4


class Sent(Frozen):
    """A message to the server, which refuses a field that it does not know."""

    @model_validator(mode="after")
    def _is_unicode(self) -> Self:
        """JSON can spell half of a surrogate pair, which cannot be stored. Encoding it raises a ValueError."""
        json.dumps(self.model_dump(), ensure_ascii=False).encode()
        return self


@contextmanager
def checked() -> Iterator[None]:
    """Turns a message that fails validation into a usage error, since its values came from the user."""
    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"])) or error.title.lower()
        fix = problem["msg"]
        if error.title == "User":
            fix = "Use letters, digits and _.+@-"
        raise OmniError(f"a server cannot take this {field}", fix=fix, exit_code=USAGE) from None


class Received(Frozen):
    """A message from the server. Unknown fields are ignored, so that a client works with a newer server."""

    model_config = ConfigDict(extra="ignore")


class Problem(Received):
    """Why a request was refused, and the code that the command line exits with."""

    detail: str
    exit_code: int = 1


class SignIn(Sent):
    """A name and its password, an invitation's code and a new password, or a code from `/v1/login/code`."""

    name: Short = ""
    password: Short = ""
    code: Short = ""
    cookie: bool = False
    """Whether to set a cookie in place of returning the secret."""


class User(Sent):
    """An account on the server."""

    name: Name
    admin: bool = False


class Role(Sent):
    """Whether an account is an administrator's."""

    admin: bool


class Device(Sent):
    """A browser's push subscription: where to send, and the keys to encrypt with."""

    endpoint: str = Field(max_length=4000)
    p256dh: Short
    auth: Short


class NewToken(Sent):
    """A request for a token that a script or a CI job signs in with."""

    label: Short
    days: int = Field(default=90, ge=1, le=3650)


class Token(Received):
    """A token of a user's. Its id is the hash of its secret."""

    id: str
    user: str
    kind: str
    label: str
    expires: float
    secret: str = ""
    """Present only in the answer to the request that made the token."""


class Account(Received):
    """A user as an administrator sees them."""

    name: str
    admin: bool
    disabled: bool
    tokens: tuple[Token, ...]


class Repository(Received):
    """A repository that the server mirrors."""

    name: str
    branches: dict[str, str]
    """The commit of each branch, the default branch first."""


class WebLink(Received):
    """An invitation, or a session's public link."""

    url: str


class Instruction(Sent):
    """A prompt for the agent, which starts a turn."""

    text: Annotated[str, Field(min_length=1)] | None
    """None opens a native harness's own terminal."""
    attachments: tuple[Attachment, ...] = ()
    key: Short = ""
    """Any text that the sender makes up. However often an instruction is sent with the same key, it runs once."""


class Pending(Received):
    """An instruction that the agent has not had yet. One that is `held` runs only if it is sent again."""

    n: int
    by: str
    held: bool
    begun: bool
    text: str
    """Only its author gets this, and the names of its attachments."""
    attachments: tuple[str, ...]


MAX_LARGE_FILES = 10_000


class LargeFileList(Sent):
    """Git LFS files, by the SHA-256 of their content."""

    oids: tuple[Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")], ...] = Field(max_length=MAX_LARGE_FILES)


class Submission(Sent):
    """A request to run an agent: the git objects that hold its files, and the flags of `omni run`."""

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
    repository: Short = ""
    """The name of the mirrored repository that the commit is from, for a session that starts from no checkout."""
    workspace: Short = ""
    is_home: bool = False
    harness: Short = ""
    model: Short = ""
    params: dict[str, str] = {}
    policies: tuple[RepoPath, ...] = ()
    policy_texts: tuple[str, ...] = ()
    digest: Short = ""
    """Refuse unless the plan, before the server's floor is added, has this digest."""
    script: ModelScript | None = None
    max_turns: Count = 1000
    timeout: float | None = Field(default=None, ge=0, le=1e9)
    share_start: bool = False
    """Whether the transcript is to hold the uncommitted changes that were sent."""
    chat: bool = False
    """Whether the runner waits for another instruction after a turn."""


class Outcome(Received):
    """How a turn or a session ended."""

    status: Status
    text: str = ""
    reason: str = ""
    cost_usd: float | None = 0
    created: tuple[str, ...] = ()


class Asked(Received):
    """A question for a person, with its answer once there is one."""

    question: Question
    expires: float
    answer: Answer | None = None

    def without_reason(self) -> Self:
        """For readers. They see what the person wrote in the transcript, after rules and secret removal."""
        if not self.answer:
            return self
        return self.but(answer=self.answer.but(reason="", text=""))


class Decided(Sent):
    """A person's answer to a question."""

    outcome: Literal["approved", "refused", "unattended"]
    for_session: bool = False
    """With an approval: also allow what the question's `for_session` names."""
    reason: str = Field(default="", max_length=10_000)
    """With a refusal: what the model is told."""
    text: str = Field(default="", max_length=10_000)
    """With `approved`, for a question of the kind `inquiry`: the answer. A refusal leaves an inquiry unanswered."""


class SessionInfo(Received):
    """A session as one caller sees it."""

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
    cost_usd: float | None = 0
    """So far, with its sub-agents'."""
    local: bool = False
    """It runs on its owner's machine."""
    takes_messages: bool = True
    repository: str = ""
    branch: str = ""


class Entry(Received):
    """One item of a session's stream.

    A `line` has a transcript's id in `ref` and the line in `text`. `question`, `answer` and `closed` have the
    question's id in `ref`; `began` and `ended` have the instruction's number.
    A `draft` has a transcript's id in `ref`, and in `text` all that has come of a message that is still arriving.
    Only a runner sees `instruction` and `held`.
    """

    kind: Literal[Reported, "snapshot", "ping", "presence", "state", "comment", "instruction", "interrupt", "answer"]
    n: int = 0
    """Its place in the stream, from 1. A `snapshot`, `ping`, `presence` or `draft` is not stored, and has 0."""
    ref: str = ""
    by: str = ""
    text: str = ""
    state: State | None = None
    info: SessionInfo | None = None
    present: tuple[str, ...] = ()
    instruction: Instruction | None = None
    asked: Asked | None = None
    held: HeldCall | None = None
    outcome: Outcome | None = None


class Grant(Sent):
    """The access that a user is given to a session: 1 to read, 2 to edit, 3 to manage."""

    access: int = Field(ge=Access.READ.value, le=Access.MANAGE.value)
    at_least: bool = False
    """Leave a higher level as it is."""


class NewComment(Sent):
    """A comment on a line of a file. Line 0 stands for the whole file."""

    path: str = Field(pattern=r"^[^\x00-\x1f]+$", max_length=1000)
    line: Count = 0
    text: str = Field(min_length=1, max_length=10_000)
    removed: bool = False
    """The line is a removed one, and `line` counts in the old file."""
    quote: str = Field(default="", max_length=10_000)
    """The line as its author saw it, in case it has moved since."""
    branch: Short = ""
    key: Short = ""
    """However often a comment is sent with the same key, it is stored once."""


class CommentText(Sent):
    """What a comment says from now on."""

    text: str = Field(min_length=1, max_length=10_000)


class Comment(Received):
    """A stored comment. `sent` says whether the agent has been given it."""

    id: int
    path: str
    line: int
    text: str
    by: str
    sent: bool
    removed: bool = False
    branch: str = ""
