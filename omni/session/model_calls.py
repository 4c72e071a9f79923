"""What the gateway asks of a session: every round trip to the model is judged and recorded here."""

import asyncio
from collections.abc import Awaitable, Callable

from omni.core.events import MessageEvent, ModelCallEvent
from omni.core.llm import MAIN, ModelCallRefused, ModelReply, ModelRequest, Part
from omni.core.policy import SEPARATOR, Action, Phase
from omni.session import endings
from omni.session.allowances import allowances
from omni.session.context import SessionContext
from omni.session.gateway_hook import GatewayHook
from omni.session.journal import Journal
from omni.session.judge import Judge
from omni.session.request_screen import RequestScreen
from omni.session.steering import Steering
from omni.session.tool_calls import ToolCalls
from omni.session.turn import Turn


class ModelCalls:
    """The gateway's `Gatekeeper`."""

    def __init__(
        self,
        context: SessionContext,
        judge: Judge,
        journal: Journal,
        tool_calls: ToolCalls,
        request_screen: RequestScreen,
        steering: Steering,
        *,
        hook: GatewayHook | None,
        catch_up: Callable[[], Awaitable[None]],
    ) -> None:
        """`hook` is for a harness that has none. `catch_up` waits for the harness's events so far to arrive."""
        self.last_call = ""
        """Tells the conversation's latest model call from every other in the transcript."""
        self.steering = steering
        self._turn_of_last_reply: Turn | None = None
        self._context = context
        self._retry_watch = endings.RetryWatch(context)
        self._judge = judge
        self._journal = journal
        self._tool_calls = tool_calls
        self._request_screen = request_screen
        self._hook = hook
        self._catch_up = catch_up

    def holds_text(self) -> bool:
        return self._judge.may_change("llm_response") or self._judge.may_change("response")

    async def before_model(self, request: ModelRequest) -> None:
        self._retry_watch.calls_under_way += 1
        if self._context.turn.is_over and request.track == MAIN:  # A background command has ended, for example.
            raise ModelCallRefused("The turn is over. The next one begins with a prompt.")
        if self._tool_calls.awaits_reports():
            await self._catch_up()
        new_parts = await self._request_screen.screen(request)

        self._context.turn.count_model_call()
        self._refuse_if_halted()
        engine = self._journal.engine
        await self._context.family.reservations.reserve(request, engine.session.lineage, lambda: allowances(engine))
        await self._judge_new_parts([new.part for new in new_parts], request)
        self._request_screen.mark_sent(new_parts)

        self._tool_calls.results.images.attach(request)
        self.steering.attach(request)
        self._note_task(request)

    async def after_model(self, request: ModelRequest, reply: ModelReply) -> None:
        self.meter(reply, request.track)
        self._context.family.reservations.release(request, reply.cost_usd)
        if not reply.complete:
            return

        self._context.turn.endpoint_failure = ""
        self._refuse_if_halted()
        await self._judge_and_record_text(request, reply)
        endings.follow(self._context, reply, request.track)

        if request.track == MAIN:
            self._turn_of_last_reply = self._context.turn
        self._tool_calls.announce(reply.calls, request.track)
        if self._hook:
            for call in reply.calls:
                if not self._tool_calls.is_own(call.name) and not call.refusal:
                    await self._hook.judge(call, request.track)

    def model_failed(self, request: ModelRequest, message: str, fatal: bool) -> None:
        turn = self._context.turn
        turn.endpoint_failure = self._context.secrets.scrub(message)
        if request.track == MAIN:
            turn.unfinished = turn.endpoint_failure
            self._retry_watch.call_failed()
        if fatal and request.track != "side":
            turn.halt("failed", turn.endpoint_failure)
        else:
            self._context.frontend.notice(turn.endpoint_failure)

    def model_call_ended(self, request: ModelRequest) -> None:
        self._retry_watch.calls_under_way -= 1
        self._context.family.reservations.release(request)
        asyncio.get_running_loop().call_soon(self._tool_calls.get_ready)  # By then the reply has been sent whole.

    async def may_count(self, request: ModelRequest) -> bool:
        return not self._context.turn.halted.is_set() and await self._request_screen.leaves_alone(request)

    def record_unseen_reply(self, text: str) -> None:
        """Where model traffic does not pass the gateway, the harness's own word is all that there is to record."""
        context = self._context
        if text and not context.harness.capabilities.cost and not context.turn.text:
            self.meter(ModelReply(context.plan.model), MAIN)
            stored = self._journal.write(MessageEvent(role="assistant", text=text))
            context.turn.text = stored.text

    def meter(self, reply: ModelReply, track: str) -> None:
        """Record a call's tokens and cost."""
        event = ModelCallEvent(
            model=reply.model, usage=reply.usage, cost_usd=reply.cost_usd, track=track, scripted=self._context.scripted
        )
        stored = self._journal.write(event)
        if track == MAIN:
            self.last_call = stored.prev

    def _note_task(self, request: ModelRequest) -> None:
        """A vendor's sub-agent gets its task as the last message of its first request."""
        said = [part.text for part in request.parts if part.role == "user"]
        if request.track.startswith("sub:") and said:
            self._context.tasks.setdefault(request.track, said[-1])

    async def _judge_new_parts(self, parts: list[Part], request: ModelRequest) -> None:
        """With what a person has said meanwhile. A turn's first request has its prompt, which nothing may overtake."""
        interjection = None
        if self._turn_of_last_reply is self._context.turn:
            interjection = await self.steering.take(request, parts)

        if interjection:
            await self._judge_as_one_text([*parts, interjection.part], request.model)
            self.steering.keep(interjection)
        else:
            await self._judge_as_one_text(parts, request.model)

    async def _judge_as_one_text(self, parts: list[Part], model: str) -> None:
        """A rewrite of the text is split up and put back in the parts."""
        text = SEPARATOR.join(part.text.replace("\x1e", " ") for part in parts)
        judged = await self._decide("llm_request", text, model)
        if judged == text:
            return

        pieces = judged.split(SEPARATOR)
        if len(pieces) != len(parts):
            self._context.turn.halt("denied", "A rule's rewrite of a model request ran across its messages.")
            self._refuse_if_halted()
        for part, piece in zip(parts, pieces, strict=True):
            part.text = piece

    async def _judge_and_record_text(self, request: ModelRequest, reply: ModelReply) -> None:
        reply.text = await self._decide("llm_response", reply.text, request.model)
        if reply.text and request.track == MAIN:
            reply.text = await self._decide("response", reply.text, request.model)
            self._context.turn.text = reply.text
        if not reply.text:
            return

        note = endings.note_for_model(reply)
        self._request_screen.mark_replied(request.track, reply.text, note)
        # No rule sees reasoning, so it is kept only where no rule could have redacted it.
        reasoning = "" if self.holds_text() else reply.reasoning
        text = reply.text + note
        self._journal.write(MessageEvent(role="assistant", text=text, reasoning=reasoning, track=request.track))

    async def _decide(self, phase: Phase, text: str, model: str) -> str:
        """The text as it may go on. A denial halts the turn and raises `ModelCallRefused`."""
        clearance = await self._judge.decide(Action(phase=phase, text=text, model=model))
        if clearance.refusal:
            self._context.turn.halt("denied", clearance.refusal)
        self._refuse_if_halted()
        return clearance.action.text

    def _refuse_if_halted(self) -> None:
        turn = self._context.turn
        if turn.halted.is_set():
            raise ModelCallRefused(turn.reason)
