"""Shows a session in an editor, and asks its questions there."""

import asyncio
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import acp
from acp import schema
from pydantic import ValidationError

from omni.cli.editor.updates import EditorUpdate, ToolCallUpdates, notice_of, plain_content, text_block, without_images
from omni.cli.output.arriving import ArrivingMessage
from omni.core.bugs import in_background
from omni.core.events import Event, MessageEvent
from omni.core.frontend import Answer, Frontend, Question
from omni.core.inquiry import Inquiry
from omni.core.llm import MAIN
from omni.core.text import one_line, printable
from omni.transcript.ids import new_id

_ANSWERS = {
    "yes": Answer(outcome="approved"),
    "session": Answer(outcome="approved", for_session=True),
    "always": Answer(outcome="approved", always=True),
    "no": Answer(outcome="refused"),
}
_NO = schema.PermissionOption(option_id="no", name="No", kind="reject_once")


class EditorFrontend(Frontend):
    """Updates go out in the order in which they were made. Anything but a yes that was on offer is a no."""

    def __init__(self, client: acp.Client, session_id: str, root: Path, shows_forms: bool) -> None:
        self._client = client
        self._id = session_id
        self._root = root
        self._shows_forms = shows_forms
        self._timeline = ToolCallUpdates(root)
        self._message = ArrivingMessage()
        self._postponed: list[EditorUpdate] = []
        """Notices that would cut the arriving message in two."""
        self._questions: set[asyncio.Task[Any]] = set()
        self._outbox: asyncio.Queue[EditorUpdate] = asyncio.Queue()
        self._last_said = ""
        self._sending = in_background(self._send_updates())

    def event(self, session: str, event: Event) -> None:
        if event.type != "message":
            self._send(*self._timeline.updates(session, event))
        elif session == self._id and event.role == "assistant" and event.track == MAIN:
            self._say(self._message.finish(event.text))
            self._send_postponed()

    def delta(self, session: str, text: str) -> None:
        if session == self._id:
            self._say(self._message.add_part(text))

    def notice(self, text: str) -> None:
        self._postponed.append(notice_of(text))
        if not self._message.so_far:
            self._send_postponed()

    def end_turn(self) -> None:
        self._message = ArrivingMessage()
        self._send_postponed()

    def offer_commands(self, summaries: Mapping[str, str]) -> None:
        commands = [schema.AvailableCommand(name=name, description=summary) for name, summary in summaries.items()]
        self._send(schema.AvailableCommandsUpdate(available_commands=commands))

    async def replay(self, events: Sequence[Event]) -> None:
        """Show a recorded session from its start."""
        timeline = ToolCallUpdates(self._root)
        for event in events:
            if event.type != "message":
                self._send(*timeline.updates(self._id, event))
            elif event.track == MAIN:
                self._send(_whole_message(event))
        await self.flush()

    async def flush(self) -> None:
        await self._outbox.join()

    async def close(self) -> None:
        await self.flush()
        self._sending.cancel()

    def withdraw_questions(self) -> None:
        for question in self._questions:
            question.cancel()

    async def ask(self, question: Question) -> Answer:
        language = "diff" if question.is_diff else ""
        content = [plain_content(question.subject, language), plain_content(_why(question))]
        call = self._timeline.call_in_question if question.kind == "policy" else None
        if call:
            asked = schema.ToolCallUpdate(
                tool_call_id=call.tool_call_id, title=call.title, kind=call.kind, content=[*content]
            )
            chosen = await self._choose(asked, _options_for(question))
        else:
            chosen = await self._choose_apart(one_line(question.subject, 200), content, _options_for(question))
        return _ANSWERS[chosen] if chosen else Answer(outcome="unattended")

    async def confirm_powers(self, agent: str, powers: Sequence[str]) -> bool:
        yes = schema.PermissionOption(option_id="yes", name="Allow these, until they change", kind="allow_always")
        title = printable(f"{agent} takes powers on this machine: {'; '.join(powers)}")
        return await self._choose_apart(title, [plain_content("\n".join(powers))], [yes, _NO]) == "yes"

    async def inquire(self, inquiry: Inquiry) -> str | None:
        """Without forms, an editor can only offer choices. The agent then asks an open question in its message."""
        if self._shows_forms:
            return await self._fill_in_form(inquiry)
        if not inquiry.choices:
            return None

        choices = {str(number): choice for number, choice in enumerate(inquiry.choices, 1)}
        options = [
            schema.PermissionOption(option_id=number, name=one_line(choice, 200), kind="allow_once")
            for number, choice in choices.items()
        ]
        options.append(schema.PermissionOption(option_id="no", name="None of these", kind="reject_once"))
        chosen = await self._choose_apart(one_line(inquiry.text, 200), [plain_content(inquiry.text)], options)
        return choices.get(chosen, "")

    async def _fill_in_form(self, inquiry: Inquiry) -> str:
        fields: dict[str, Any] = {}
        if inquiry.choices:
            fields["choice"] = schema.ElicitationStringPropertySchema(
                type="string", title="Choose", enum=list(inquiry.choices)
            )
        fields["words"] = schema.ElicitationStringPropertySchema(type="string", title="Your own answer")

        form = schema.ElicitationSchema(type="object", properties=fields)
        mode = schema.ElicitationFormSessionMode(session_id=self._id, requested_schema=form)
        response = await self._request(self._client.create_elicitation(message=printable(inquiry.text), mode=mode))
        if not isinstance(response, schema.AcceptElicitationResponse):
            return ""
        filled = response.content or {}
        return ". ".join(str(filled[name]) for name in fields if filled.get(name))

    async def _choose_apart(
        self, title: str, content: Sequence[schema.ContentToolCallContent], options: list[schema.PermissionOption]
    ) -> str:
        """The protocol asks only about tool calls, so any other question is shown as a call of its own."""
        call_id = f"question-{new_id()}"
        self._send(schema.ToolCallStart(tool_call_id=call_id, title=title, kind="other", status="pending"))
        ending = schema.ToolCallProgress(tool_call_id=call_id, status="failed")
        try:
            asked = schema.ToolCallUpdate(tool_call_id=call_id, title=title, content=[*content])
            chosen = await self._choose(asked, options)
            if chosen not in ("", "no"):
                ending.status = "completed"
            return chosen
        finally:
            self._send(ending)

    async def _choose(self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]) -> str:
        """The id of the option that the person took; empty if the editor could not ask them."""
        asking = self._client.request_permission(session_id=self._id, tool_call=call, options=options)
        response = await self._request(asking)
        if not response:
            return ""
        outcome = response.outcome
        if isinstance(outcome, schema.AllowedOutcome) and any(outcome.option_id == each.option_id for each in options):
            return outcome.option_id
        return "no"

    async def _request[T](self, request: Coroutine[Any, Any, T]) -> T | None:
        """None if the question was withdrawn, or the editor failed or has gone."""

        async def after_the_updates() -> T | None:
            await self.flush()
            with suppress(acp.RequestError, ConnectionError, ValidationError):
                return await request
            return None

        question = asyncio.create_task(after_the_updates())
        self._questions.add(question)
        question.add_done_callback(lambda _: request.close())  # It may never have been started.
        try:
            await asyncio.wait([question])
        finally:
            self._questions.remove(question)
            question.cancel()
        return None if question.cancelled() else question.result()

    def _say(self, text: str) -> None:
        if text:
            text = without_images(text, self._last_said)
            self._last_said = (self._last_said + text)[-10:]
            self._send(schema.AgentMessageChunk(content=text_block(text)))

    def _send_postponed(self) -> None:
        self._send(*self._postponed)
        self._postponed.clear()

    def _send(self, *updates: EditorUpdate) -> None:
        for update in updates:
            self._outbox.put_nowait(update)

    async def _send_updates(self) -> None:
        while True:
            update = await self._outbox.get()
            with suppress(ConnectionError):  # The editor has gone, and the session is ending.
                await self._client.session_update(session_id=self._id, update=update)
            self._outbox.task_done()


def _whole_message(event: MessageEvent) -> EditorUpdate:
    if event.role == "user":
        return schema.UserMessageChunk(content=text_block(event.text))
    return schema.AgentMessageChunk(content=text_block(without_images(event.text)))


def _why(question: Question) -> str:
    who = question.asker
    heading = f"{who} needs approval"
    if question.rule:
        heading += f" ({question.rule})"
    lines = [heading, question.reason]
    if question.for_session:
        lines.append(f"For this session: {question.for_session}.")
    if question.always:
        lines.append(f"Always: {question.always}")
    return "\n".join(filter(None, lines))


def _options_for(question: Question) -> list[schema.PermissionOption]:
    """The chat's answers."""
    yes = "Yes, for this session" if question.kind == "egress" else "Yes"
    options = [schema.PermissionOption(option_id="yes", name=yes, kind="allow_once")]
    if question.for_session:
        options.append(schema.PermissionOption(option_id="session", name="Yes, for this session", kind="allow_always"))
    if question.always:
        options.append(schema.PermissionOption(option_id="always", name="Always: add the rule", kind="allow_always"))
    return [*options, _NO]
