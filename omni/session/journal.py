"""Where a session's events go: to its transcript, its policy engine, its frontend and its ancestors."""

from collections import deque
from collections.abc import Sequence

from omni.core.events import ChildEvent, Event, ModelCallEvent, ToolResultEvent
from omni.core.frontend import Frontend
from omni.core.llm import Usage
from omni.core.policy import Update
from omni.policy.engine import Engine
from omni.transcript.history import INTERRUPTED, unanswered
from omni.transcript.recorder import Recorder


def _add(total: float | None, cost: float | None) -> float | None:
    return None if total is None or cost is None else round(total + cost, 10)


class Journal:
    def __init__(
        self, id: str, agent: str, recorder: Recorder, engine: Engine, frontend: Frontend, parent: "Journal | None"
    ) -> None:
        self.id, self.agent, self.recorder, self.engine = id, agent, recorder, engine
        self.frontend, self.parent = frontend, parent
        self.seq = 0
        self.usage = Usage()
        self.own_cost: float | None = 0.0
        self.total_cost: float | None = 0.0
        """With its sub-agents'."""

    def write[E: Event](self, event: E, *, sync: bool = False) -> E:
        stored = self.recorder.append(event, sync=sync)
        self._count(stored)
        self.engine.observe(stored)
        self.frontend.event(self.id, stored)
        if isinstance(stored, ModelCallEvent):
            for ancestor in self._ancestors():
                ancestor.write(self._progress().but(model=stored.model, usage=stored.usage, cost_usd=stored.cost_usd))
        return stored

    def catch_up(self, earlier: Sequence[Event]) -> None:
        """Take up where a resumed or forked transcript stops: its policy state under today's rules, and its totals."""
        if len(earlier) == 1:
            return
        from omni.policy.fold import fold

        today = self.engine.model, self.engine.harness
        deque(fold(self.engine, earlier), maxlen=0)
        self.engine.model, self.engine.harness = today
        for event in earlier:
            self._count(event)
        for call_id in unanswered(earlier):
            self.write(ToolResultEvent(call_id=call_id, text=INTERRUPTED, status="interrupted"))

    def _count(self, event: Event) -> None:
        self.seq = event.seq
        if isinstance(event, ModelCallEvent | ChildEvent) and event.usage and not event.inherited:
            self.total_cost = _add(self.total_cost, event.cost_usd)
            if isinstance(event, ModelCallEvent):
                self.usage += event.usage
                self.own_cost = _add(self.own_cost, event.cost_usd)

    def share(self, updates: Sequence[Update]) -> None:
        """Record in each ancestor's transcript what this session did to its state, so that its fold is whole."""
        for depth, ancestor in enumerate(self._ancestors(), 1):
            if theirs := tuple(update.but(depth=0) for update in updates if update.depth == depth):
                ancestor.write(self._progress().but(updates=theirs), sync=True)

    def _ancestors(self) -> list["Journal"]:
        return [self.parent, *self.parent._ancestors()] if self.parent else []

    def _progress(self) -> ChildEvent:
        return ChildEvent(session=self.id, agent=self.agent, status="progress")
