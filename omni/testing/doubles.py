"""What the conformance check puts in place of the person, the model and, in the end, the session's verdicts."""

import asyncio
import json
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from omni.core.errors import OmniError
from omni.core.events import Event
from omni.core.frontend import Answer, Frontend, Question
from omni.core.harness import Host, Permission
from omni.core.inquiry import Inquiry
from omni.core.llm import MAIN, Usage
from omni.core.model import Json
from omni.core.script import ModelScript, Step
from omni.core.tools import Dialect, ToolOutput
from omni.gateway import call as gateway
from omni.gateway.scripted import ScriptedModel

USAGE_OF_A_CALL = Usage(input_tokens=2000, cache_read_tokens=1500)


class WatchingPerson(Frontend):
    """Keeps all that it is shown, and approves only the command that is named for that."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.streamed = ""

    def event(self, session: str, event: Event) -> None:
        self.events.append(event)

    def delta(self, session: str, text: str) -> None:
        self.streamed += text

    async def ask(self, question: Question) -> Answer:
        if "asked-yes" in question.subject:
            return Answer(outcome="approved")
        return Answer(outcome="refused")


class WatchingModel:
    """An `Upstream` that plays one script after another, and keeps every request."""

    def __init__(self, dialect: Dialect) -> None:
        self.requests: list[str] = []
        self.conversation: list[str] = []
        """The requests, less those of sub-agents and side calls."""
        self.called = asyncio.Event()
        """Set once the conversation has made a request since the last `play`."""
        self._dialect = dialect
        self._model = ScriptedModel(ModelScript(), dialect.vendor)

    def play(self, *steps: Step, subagent: Collection[Step] = ()) -> None:
        script = ModelScript(steps=_with_usage(steps), subagent=_with_usage(subagent))
        self._model = ScriptedModel(script, self._dialect.vendor)
        self.called.clear()

    @asynccontextmanager
    async def send(self, call: gateway.Call) -> AsyncIterator[gateway.UpstreamResponse]:
        self.requests.append(json.dumps(call.body))
        if call.track == MAIN:
            self.conversation.append(self.requests[-1])
            self.called.set()
        async with self._model.send(call) as answer:
            yield answer

    async def close(self) -> None:
        """There is nothing to release."""


class BreakableHost:
    """The session's own `Host`, until it is broken. From then on no verdict comes."""

    def __init__(self, host: Host, broken: asyncio.Event) -> None:
        self._host = host
        self._broken = broken

    async def permit(self, call_id: str, name: str, args: Json, track: str = MAIN) -> Permission:
        if self._broken.is_set():
            raise OmniError("the verdict never came")
        return await self._host.permit(call_id, name, args, track)

    async def call_tool(self, name: str, args: Json, call_id: str = "") -> ToolOutput:
        return await self._host.call_tool(name, args, call_id)

    async def submit(self, text: str) -> Permission:
        return await self._host.submit(text)

    async def may_stop(self) -> Permission:
        return await self._host.may_stop()

    async def inquire(self, inquiry: Inquiry) -> str | None:
        return await self._host.inquire(inquiry)


def _with_usage(steps: Collection[Step]) -> tuple[Step, ...]:
    return tuple(step.but(usage=USAGE_OF_A_CALL) for step in steps)
