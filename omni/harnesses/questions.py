"""What an agent asks the person, where the vendor's own terminal UI is not there to show it."""

from omni.core.harness import Host
from omni.core.inquiry import Inquiry
from omni.core.model import Json

UNANSWERED = "Nobody answered. Choose for yourself and say what you assumed, or end your turn with the question."
GO_AHEAD = "Yes, go ahead"


async def answer_to(host: Host, question: Json) -> str:
    """The person's answer, or else empty. Vendors agree on the form: a `question`, and `options` with a `label`."""
    options = question.get("options") or []
    lines = [str(question["question"])]
    lines += [f"- {option['label']}: {option['description']}" for option in options if option.get("description")]

    inquiry = Inquiry(text="\n".join(lines), choices=tuple(str(option["label"]) for option in options))
    return await host.inquire(inquiry) or ""


async def objection_to_plan(host: Host, plan: str) -> str:
    """Why the agent must stay in plan mode; empty if it may leave. With nobody to ask, omni's verdict is enough."""
    text = f"{plan}\n\nGo ahead with this plan?".lstrip()
    answer = await host.inquire(Inquiry(text=text, choices=(GO_AHEAD, "No, keep planning")))
    if answer is None or answer.lower() in (GO_AHEAD.lower(), "y", "yes"):
        return ""
    return f"The plan is not approved. The user said: {answer or 'nothing yet'}"
