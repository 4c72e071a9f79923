"""The person's side of a session: a terminal, a server's stream, or nobody."""

from typing import Literal

from omni.core.events import ApprovalOutcome, Event
from omni.core.inquiry import Inquiry
from omni.core.model import Frozen

THEY_SAID = "\nThey said: "


class Question(Frozen):
    """Something that waits for a person's yes or no. On a server, an `Inquiry` also travels in this form."""

    kind: Literal["policy", "egress", "inquiry"]
    subject: str
    """What waits: a command, a diff, a request."""
    is_diff: bool = False
    """The subject is a unified diff against the files as they are. Its lines that start with `#` are omni's remarks."""
    rule: str = ""
    reason: str = ""
    agent: str = ""
    task: str = ""
    """What the agent was given to do, if it is a sub-agent."""
    for_session: str = ""
    """What answering "for this session" allows from then on; empty where that is not on offer."""
    always: str = ""
    """The edit that answering "always" makes; empty where that is not on offer."""
    choices: tuple[str, ...] = ()
    """The answers that an inquiry suggests."""

    @classmethod
    def from_inquiry(cls, inquiry: Inquiry, agent: str) -> "Question":
        return cls(kind="inquiry", subject=inquiry.text, choices=inquiry.choices, agent=agent)

    @property
    def asker(self) -> str:
        """The agent's name, with its task if it has one."""
        if self.task:
            return f"{self.agent} ({self.task})"
        return self.agent


class Answer(Frozen):
    """How a question ended, and who answered it."""

    outcome: ApprovalOutcome
    for_session: bool = False
    always: bool = False
    reason: str = ""
    """With a refusal, what the person wants the model to be told."""
    text: str = ""
    """The answer to an inquiry: one of its choices, or the person's own words."""
    by: str = ""

    def explain(self, refusal: str) -> str:
        """What the model is told of a refusal, with the person's reason if they gave one."""
        if self.reason:
            return refusal + THEY_SAID + self.reason
        return refusal


class Frontend:
    """Shows a session to a person and asks them its questions. This base shows nothing and has nobody to ask."""

    def event(self, session: str, event: Event) -> None:
        """An event of this session or of a sub-agent's, as it was written."""

    def delta(self, session: str, text: str) -> None:
        """Part of an assistant message that is still arriving. Its `message` event may come before the last part."""

    def notice(self, text: str) -> None:
        """Progress or a warning that is not part of the transcript."""

    async def ask(self, question: Question) -> Answer:
        """Cancelled when the time to answer runs out."""
        return Answer(outcome="unattended")

    async def inquire(self, inquiry: Inquiry) -> str | None:
        """The choice that the person took, or their own words. None when there is nobody to ask."""
        return None
