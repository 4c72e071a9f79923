"""Lets a call that waits for an approval outlast its process.

The next process makes that very call first, and no model is asked: `carrying_on.py` says how. The call is judged again
as usual. The transcript has it already, so it goes on as if nothing had come in between.
"""

from collections.abc import Callable, Iterable, Sequence

from omni.core.events import Event, ToolCallEvent, ToolResultEvent, VerdictEvent
from omni.core.held_call import CallAsMade, HeldCall, SubAgentSession
from omni.core.llm import MAIN
from omni.session.context import SessionContext
from omni.transcript.history import INTERRUPTED

CARRY_ON = "Carry on."
"""Begins the turn in which a held call is made, since a harness starts none without a prompt. It is not recorded."""
DID_NOT_RUN = "The call did not run: the session stopped while it was waiting for an approval."
_MAY_LEAN_ON_STATE = ("mcp", "other")
"""An MCP server, or a harness's to-do list or mode, starts afresh in another process, and such a call may need it."""

type StoreEvent = Callable[[Event], Event]
type Hold = Callable[[ToolCallEvent, VerdictEvent], HeldCall | None]
"""Gives a call that has been asked about in the form that is kept. None if no other process could make it."""


class HeldCalls:
    """Stands between a journal and its transcript."""

    def __init__(self, context: SessionContext, parent: "HeldCalls | None") -> None:
        self._context = context
        self._parent = parent
        self.expected = context.options.held
        """The call of an earlier process, until it has been made again or handed to the sub-agent whose it is."""
        self._its_verdict: VerdictEvent | None = None
        self._repeat: ToolCallEvent | None = None
        """The call as it was made again, until its verdict is known."""
        self._recorded_ids: dict[str, str] = {}

        self.waiting: HeldCall | None = None
        """The call that waits for an approval now, in this session or in one below it."""
        self.hold: Hold | None = None
        """For the call that is being judged."""
        self._open: dict[str, ToolCallEvent] = {}
        """With their secrets."""
        self._working_children: set[str] = set()

    def is_all_that_is_under_way(self) -> bool:
        """Whether a call waits, and ending the process now would cut nothing else short."""
        if not self.waiting or self._working_children or self._context.turn.attended:
            return False
        if self.waiting.judged.kind in _MAY_LEAN_ON_STATE:
            return False
        return [call.track for call in self._open.values()] == [MAIN]

    def take_up(self, earlier: Sequence[Event]) -> None:
        held = self._own_expected()
        if held:
            verdict = earlier[held.verdict_seq]
            assert verdict.type == "verdict"
            self._its_verdict = verdict

    def hand_down(self, session_id: str) -> HeldCall | None:
        """The expected call as that sub-agent is to have it, if it lies that way. It is given only once."""
        held = self.expected
        if not held or not held.sub_agents or held.sub_agents[0].session_id != session_id:
            return None
        self.expected = None
        return held.but(sub_agents=held.sub_agents[1:])

    def without_expected(self, events: Iterable[Event]) -> Iterable[Event]:
        """The transcript up to the moment before the model made the call."""
        held = self._own_expected()
        if not held:
            return events
        return (event for event in events if event.type != "tool_call" or event.call_id != held.made.call_id)

    def result_of_unanswered(self, call_id: str) -> ToolResultEvent:
        """For another call that the earlier process left open."""
        held = self._own_expected()
        never_began = held and any(call.call_id == call_id for call in held.preceding)
        return ToolResultEvent(call_id=call_id, text=DID_NOT_RUN if never_began else INTERRUPTED, status="interrupted")

    def write(self, event: Event, store: StoreEvent) -> Event:
        """Stores an event, unless the transcript has it from the earlier process. Returns it as it is on record."""
        held = self._own_expected()
        if held:
            on_record = self._on_record(event, held, store)
            if on_record:
                return on_record

        call_id = getattr(event, "call_id", "")
        if call_id in self._recorded_ids:
            event = event.but(call_id=self._recorded_ids[call_id])
        return self._store(event, store)

    def _own_expected(self) -> HeldCall | None:
        if self.expected and not self.expected.sub_agents:
            return self.expected
        return None

    def _on_record(self, event: Event, held: HeldCall, store: StoreEvent) -> Event | None:
        is_main_model_call = event.type == "model_call" and event.track == MAIN
        if is_main_model_call and _is_free(event):
            return event
        if event.type == "tool_call" and event.tool == held.judged and not self._repeat:
            self._repeat = event
            return event

        earlier = self._its_verdict
        if self._repeat and earlier and event.type == "verdict" and _same_question(event, earlier):
            call_id = held.made.call_id
            self._recorded_ids[event.call_id] = call_id
            self._open[call_id] = self._repeat.but(call_id=call_id)
            self.expected = None
            self._wait_with(held)
            return earlier

        if self._repeat or is_main_model_call or event.type in ("message", "end"):
            self._give_up(held.made, store)
        return None

    def _give_up(self, made: CallAsMade, store: StoreEvent) -> None:
        """The session has gone another way, or today's rules judge the call differently. Then it is a new call."""
        self.expected = None
        store(ToolResultEvent(call_id=made.call_id, text=DID_NOT_RUN, status="interrupted"))
        if self._repeat:
            self._store(self._repeat, store)

    def _store(self, event: Event, store: StoreEvent) -> Event:
        stored = store(event)
        if event.type == "tool_call":
            self._open[event.call_id] = event
        elif stored.type == "verdict" and stored.verdict == "ask" and stored.phase == "tool_call" and self.hold:
            self._wait_with(self.hold(self._open[stored.call_id], stored))
        elif event.type == "approval":
            self._stop_waiting_for(event.call_id)
        elif event.type == "tool_result":
            self._open.pop(event.call_id, None)
            self._stop_waiting_for(event.call_id)
        elif event.type == "child" and event.status == "started":
            self._working_children.add(event.session)
        elif event.type == "child" and event.status != "progress":
            self._working_children.discard(event.session)
        return stored

    def _stop_waiting_for(self, call_id: str) -> None:
        held = self.waiting
        if held and not held.sub_agents and held.made.call_id == call_id:
            self._wait_with(None)

    def _wait_with(self, held: HeldCall | None) -> None:
        """Tells the sessions above too. A family judges one call at a time, so at most one waits."""
        self.waiting = held
        parent = self._parent
        if not parent:
            return

        if held:
            step = SubAgentSession(session_id=self._context.id, agent=self._context.plan.name)
            parents_root = str(parent._context.checkout.root)
            held = held.but(sub_agents=(step, *held.sub_agents), root=parents_root)
        parent._wait_with(held)


def _is_free(event: Event) -> bool:
    return event.type == "model_call" and not any(event.usage.model_dump().values())


def _same_question(one: VerdictEvent, other: VerdictEvent) -> bool:
    return one.verdict == "ask" and one.phase == other.phase and one.rule == other.rule
