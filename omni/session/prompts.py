"""What a person says: judged, recorded, and put in a form that the harness takes."""

import base64
from collections.abc import Sequence
from typing import TYPE_CHECKING

from omni.core.errors import OmniError
from omni.core.events import Attachment, MessageEvent
from omni.core.harness import Harness, Message, Permission
from omni.core.policy import Action

if TYPE_CHECKING:
    from omni.session.runner import Session


async def accept(session: "Session", text: str, by: str, attachments: Sequence[Attachment]) -> Message:
    """A prompt that begins a turn. A denial halts the turn."""
    session.attachments |= {attachment.name: attachment for attachment in attachments}
    text, images = _split_attachments(text, attachments, session.harness)
    text, refusal = await _judge(session, text, by or session.actor, images)
    if refusal:
        session.turn.halt("denied", refusal)
    return Message(role="user", text=text, attachments=images)


async def typed(session: "Session", text: str) -> Permission:
    """A prompt that the vendor's own terminal already has."""
    cleared, refusal = await _judge(session, text, session.actor, ())
    session.turn.begin_again()
    session.traffic.replace(text, cleared)
    return Permission(allowed=not refusal, reason=refusal)


async def _judge(session: "Session", text: str, by: str, images: Sequence[Attachment]) -> tuple[str, str]:
    ruling = await session.governor.decide(Action(phase="request", text=text))
    if not ruling.refusal:
        session.traffic.prompts.add(ruling.action.text.strip())
        stored, kept = await session.governor.as_stored(ruling.action.text), tuple(i.but(data="") for i in images)
        session.journal.write(MessageEvent(role="user", text=stored, by=by, attachments=kept))
    return ruling.action.text, ruling.refusal


def _split_attachments(
    text: str, attachments: Sequence[Attachment], harness: Harness
) -> tuple[str, tuple[Attachment, ...]]:
    """Text files join the prompt, where rules see them. The rest go beside it."""
    beside = []
    for file in attachments:
        if file.media_type.startswith("text/"):
            text += f'\n\n<file name="{file.name}">\n{base64.b64decode(file.data).decode(errors="replace")}\n</file>'
        elif harness.capabilities.images and file.media_type.startswith("image/"):
            beside.append(file)
            text += f"\n\n[attached: {file.name}]"
        else:
            fix = "Attach text or an image, or put the file in the workspace."
            raise OmniError(f"{harness.name} cannot take {file.media_type}", file=file.name, fix=fix)
    return text, tuple(beside)
