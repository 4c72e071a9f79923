"""What a person says: judged, recorded, and put in a form that the harness takes."""

import asyncio
import base64
from collections.abc import Sequence

from omni.core.errors import OmniError
from omni.core.events import MessageEvent
from omni.core.harness import Harness, Message, Permission
from omni.core.images import Attachment
from omni.core.inquiry import Inquiry
from omni.core.policy import Action
from omni.session.context import SessionContext
from omni.session.journal import Journal
from omni.session.judge import Clearance, Judge


class Prompts:
    """Takes a session's prompts in, and remembers them so that they can be recognised in model requests."""

    def __init__(self, context: SessionContext, judge: Judge, journal: Journal) -> None:
        self.accepted: set[str] = set()
        """The text of every prompt that has passed its verdict."""
        self._context = context
        self._judge = judge
        self._journal = journal
        self._rewrites: dict[str, str] = {}

    async def accept(self, text: str, by: str, attachments: Sequence[Attachment]) -> Message:
        """A prompt that begins a turn. A denial halts the turn."""
        context = self._context
        for attachment in attachments:
            context.attachments[attachment.name] = attachment

        text, images = _split_attachments(text, attachments, context.harness)
        clearance = await self._judge_and_record(text, by or context.actor, images)
        if clearance.refusal:
            context.turn.halt("denied", clearance.refusal)
        return Message(role="user", text=clearance.action.text, attachments=images)

    async def accept_typed(self, text: str) -> Permission:
        """A prompt that the vendor's own terminal already has. A rewrite can only be made on its way to the model."""
        clearance = await self._judge_and_record(text, self._context.actor, ())
        self._context.turn.begin_again()
        if clearance.action.text != text:
            self._rewrites[text] = clearance.action.text
        return Permission(allowed=not clearance.refusal, reason=clearance.refusal)

    async def accept_command(self, text: str, arguments: str) -> Clearance:
        """What a command that was typed there stands for. The vendor sends its arguments too, in a form of its own."""
        clearance = await self._judge_and_record(text, self._context.actor, ())
        self._context.turn.begin_again()
        if clearance.refusal or not arguments:
            return clearance

        screened = await self._judge.screen(Action(phase="request", text=arguments))
        if screened.action.text != arguments:
            self._rewrites[arguments] = screened.action.text
        return clearance

    async def inquire(self, inquiry: Inquiry) -> str | None:
        """Put the agent's own question to the person. The answer returns in a tool's result, where rules see it."""
        context = self._context
        scrub = context.secrets.scrub
        shown = Inquiry(text=scrub(inquiry.text), choices=tuple(map(scrub, inquiry.choices)))
        try:
            async with asyncio.timeout(context.plan.ask_timeout):
                return await context.turn.unless_halted(context.frontend.inquire(shown))
        except TimeoutError:
            return ""

    async def accept_during_turn(self, text: str) -> str:
        """A message that steers the running turn, as the model may have it. If it is denied, the turn goes on."""
        clearance = await self._judge_and_record(text, self._context.actor, (), steers=True)
        if clearance.refusal:
            return ""
        return self._context.secrets.scrub_known(clearance.action.text)

    def apply_rewrites(self, text: str) -> str:
        """Part of a model request, with each typed prompt in it as rules rewrote that."""
        for typed, rewritten in self._rewrites.items():
            text = text.replace(typed, rewritten)
        return text

    async def _judge_and_record(
        self, text: str, by: str, images: Sequence[Attachment], steers: bool = False
    ) -> Clearance:
        clearance = await self._judge.decide(Action(phase="request", text=text))
        if clearance.refusal:
            return clearance

        self.accepted.add(clearance.action.text.strip())
        stored = await self._judge.as_stored(clearance.action.text)
        without_data = tuple(image.but(data="") for image in images)
        self._journal.write(MessageEvent(role="user", text=stored, by=by, attachments=without_data, steers=steers))
        return clearance


def _split_attachments(
    text: str, attachments: Sequence[Attachment], harness: Harness
) -> tuple[str, tuple[Attachment, ...]]:
    """Text files join the prompt, where rules see them. Images go beside it."""
    images = []
    for file in attachments:
        if file.media_type.startswith("text/"):
            content = base64.b64decode(file.data).decode(errors="replace")
            text += f'\n\n<file name="{file.name}">\n{content}\n</file>'
        elif harness.capabilities.images and file.media_type.startswith("image/"):
            images.append(file)
            text += f"\n\n[attached: {file.name}]"
        else:
            fix = "Attach text or an image, or put the file in the workspace."
            raise OmniError(f"{harness.name} cannot take {file.media_type}", file=file.name, fix=fix)
    return text, tuple(images)
