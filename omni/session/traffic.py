"""The session's side of the gateway: every model round trip is judged and recorded here."""

from collections import Counter
from typing import TYPE_CHECKING

from omni.core.events import MessageEvent, ModelCallEvent
from omni.core.llm import MAIN, ModelReply, ModelRequest, Part, Refused
from omni.core.policy import SEPARATOR, Action, Phase
from omni.session.withheld import without_withheld

if TYPE_CHECKING:
    from omni.session.runner import Session

type _Key = tuple[str, int, str]


class Traffic:
    def __init__(self, session: "Session") -> None:
        self._session = session
        # Each request repeats the conversation, and the harness keeps its own copy unredacted.
        self._cleared: dict[_Key, str] = {}
        self._screened: dict[_Key, str] = {}
        self.prompts = {""}
        self._said: dict[str, str] = {}
        self._replacements: dict[str, str] = {}

    def holds_text(self) -> bool:
        return self._session.engine.may_change("llm_response") or self._session.engine.may_change("response")

    async def before_model(self, request: ModelRequest) -> None:
        session = self._session
        if session.calls.awaits_reports():
            await session.driver.catch_up()
        fresh = await self._fresh_parts(request)
        if session.calls.touched_files():
            session.files.record_soon()
        session.turn.count_model_call()
        self._refuse_if_halted()
        text = SEPARATOR.join(part.text.replace("\x1e", " ") for _, part in fresh)
        cleared = await self._decide("llm_request", text, request.model)
        if cleared != text:
            if len(pieces := cleared.split(SEPARATOR)) != len(fresh):
                session.turn.halt("denied", "A rule's rewrite of a model request ran across its messages.")
                self._refuse_if_halted()
            for (_, part), piece in zip(fresh, pieces, strict=True):
                part.text = piece
        for key, part in fresh:
            self._cleared[key] = part.text

    async def after_model(self, request: ModelRequest, reply: ModelReply) -> None:
        session = self._session
        try:
            await session.files.recorded()
        finally:
            self.meter(reply, request.track)
        if not reply.complete:
            return
        session.turn.trouble = ""
        self._refuse_if_halted()
        reply.text = await self._decide("llm_response", reply.text, request.model)
        if reply.text and request.track == MAIN:
            session.turn.text = reply.text = await self._decide("response", reply.text, request.model)
        if reply.text:
            self._said[request.track] = reply.text
            # No rule sees reasoning, so it is kept only where no rule could have redacted it.
            reasoning = "" if self.holds_text() else reply.reasoning
            session.journal.write(
                MessageEvent(role="assistant", text=reply.text, reasoning=reasoning, track=request.track)
            )
        await session.calls.announce(reply.calls, request.track)

    def model_failed(self, request: ModelRequest, message: str, fatal: bool) -> None:
        turn = self._session.turn
        turn.trouble = self._session.secrets.scrub(message)
        if fatal and request.track != "side":
            turn.halt("failed", turn.trouble)
        else:
            self._session.frontend.notice(turn.trouble)

    async def turn_ended(self, text: str) -> None:
        """Where model traffic does not pass the gateway, the harness's own word is all that there is to record."""
        session = self._session
        if text and not session.harness.capabilities.cost and not session.turn.text:
            self.meter(ModelReply(session.plan.model), MAIN)
            session.turn.text = session.journal.write(MessageEvent(role="assistant", text=text)).text

    def replace(self, typed: str, cleared: str) -> None:
        """A rule rewrote a prompt that the vendor's terminal already has."""
        if typed != cleared:
            self._replacements[typed] = cleared

    def meter(self, reply: ModelReply, track: str) -> None:
        scripted = self._session.script is not None
        self._session.journal.write(
            ModelCallEvent(
                model=reply.model, usage=reply.usage, cost_usd=reply.cost_usd, track=track, scripted=scripted
            )
        )

    async def _fresh_parts(self, request: ModelRequest) -> list[tuple[_Key, Part]]:
        """Gives parts that were sent before the text that they had then, and returns the others."""
        fresh, seen = [], Counter[str]()
        for part in request.parts:
            seen[part.call_id] += bool(part.call_id)  # Some servers give every call the same id.
            key = (part.call_id, seen[part.call_id], part.text)
            if part.role == "assistant" and part.text in self._said.get(request.track, ""):
                self._cleared.setdefault(key, part.text)
            if key in self._cleared:
                part.text = self._cleared[key]
                continue
            if key not in self._screened:
                for typed, cleared in self._replacements.items():
                    part.text = part.text.replace(typed, cleared)
                if part.role in ("system", "user") and self._session.calls.has_run:
                    part.text = await self._without_withheld(part.text)
                part.text = self._session.secrets.scrub_known(part.text)
                if part.role == "tool":
                    part.text = await self._session.calls.clear(part, request.tools)
                self._screened[key] = part.text
            part.text = self._screened[key]
            fresh.append((key, part))
        return fresh

    async def _without_withheld(self, text: str) -> str:
        """A prompt at its end has had its own verdict, and is left as it is."""
        session = self._session
        if not session.engine.may_change("tool_result"):
            return text
        given = max(
            (prompt for prompt in (session.system_prompt, *self.prompts) if text.rstrip().endswith(prompt)), key=len
        )
        sent = {raw: shown for (call_id, _, raw), shown in self._screened.items() if call_id}
        changed = {raw: shown for raw, shown in (await session.calls.unsent(text) | sent).items() if raw != shown}
        end = len(text.rstrip()) - len(given) if given else len(text)
        return without_withheld(text[:end], changed, session.engine.sets) + text[end:]

    async def _decide(self, phase: Phase, text: str, model: str) -> str:
        ruling = await self._session.governor.decide(Action(phase=phase, text=text, model=model))
        if ruling.refusal:
            self._session.turn.halt("denied", ruling.refusal)
        self._refuse_if_halted()
        return ruling.action.text

    def _refuse_if_halted(self) -> None:
        if self._session.turn.halted.is_set():
            raise Refused(self._session.turn.reason)
