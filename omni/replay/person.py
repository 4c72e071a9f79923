"""Stands in for the person of a recorded session."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from omni.core.events import Event
from omni.core.frontend import THEY_SAID, Answer, Frontend, Question
from omni.core.inquiry import Inquiry
from omni.core.llm import MAIN
from omni.core.script import ModelScript
from omni.core.tools import ToolCall
from omni.replay.tape import replies, turns
from omni.session.added_policies import ADD_POLICY
from omni.session.fork import Past

_TOPIC_OF_A_MODELS_ANSWER = re.compile(r"#\d+$")
_TOOLS_THAT_INQUIRE = ("ask_user", "exit_plan_mode")


class _RecordedChild(NamedTuple):
    session_id: str
    script: ModelScript


class RecordedPerson(Frontend):
    """Answers each question as it was answered then, and hands each sub-agent its recorded replies as it starts."""

    def __init__(self, past: Past, load_child: Callable[[str], Past], root: Path, live: Frontend | None) -> None:
        """`root` is the replay's workspace. A `live` person, if there is one, answers in place of the record."""
        self._load_child = load_child
        self._root = root
        self._live = live
        self._approvals: dict[str, deque[Answer]] = defaultdict(deque)
        """By rule, in order. Each covers one action: those that an answer for the session covered have their own."""
        self._waiting_children: dict[str, deque[_RecordedChild]] = defaultdict(deque)
        """By agent, in order."""
        self._new_ids: dict[str, str] = {}
        """For each recorded sub-agent's session, the one that plays it."""
        self._scripts: dict[str, ModelScript] = {}
        """By the id of the sub-agent's session that plays it."""
        self._were_answered: deque[bool] = deque()
        """For each call that put a question of the agent's own, in order."""
        self._answers_this_call = False
        self.script = self._learn(past)

    def event(self, session: str, event: Event) -> None:
        if event.type == "tool_call" and event.tool.name in _TOOLS_THAT_INQUIRE:
            self._answers_this_call = bool(self._were_answered) and self._were_answered.popleft()
        if event.type != "child" or event.status != "started":
            return

        if event.session not in self._scripts:
            waiting = self._waiting_children[event.agent]
            recorded = waiting.popleft() if waiting else _RecordedChild("", ModelScript())
            self._new_ids[recorded.session_id] = event.session
            self._scripts[event.session] = recorded.script

        # The parent looks the child's script up by agent, right after this event.
        parents_script = self._scripts.get(session, self.script)
        parents_script.agents[event.agent] = self._scripts[event.session]

    async def ask(self, question: Question) -> Answer:
        if self._live:
            return await self._live.ask(question)

        recorded = self._approvals[question.rule]
        if question.kind == "policy" and recorded:
            return recorded.popleft().but(by="omni replay")
        return Answer(outcome="unattended", by="omni replay")

    async def inquire(self, inquiry: Inquiry) -> str | None:
        """The recorded model goes on as it did whatever the answer says, so it only matters whether there was one."""
        if self._answers_this_call and inquiry.choices:
            return inquiry.choices[0]
        return ""

    def with_new_ids(self, call: ToolCall) -> ToolCall:
        """A recorded call, naming the replay's sub-agent sessions where it named the recorded ones."""
        args = dict(call.args)
        for name, value in call.args.items():
            if value and isinstance(value, str):
                args[name] = self._new_ids.get(value, value)
        return call.but(args=args)

    def _learn(self, past: Past) -> ModelScript:
        """Take note of a session's approvals and sub-agents, and return its model's part as a script."""
        own = [past.moved(event, self._root) for event in past.events if not event.inherited]
        rules = {event.seq: event.rule for event in own if event.type == "verdict"}
        tool_names = {event.call_id: event.tool.name for event in own if event.type == "tool_call"}

        for event in own:
            if event.type == "approval" and event.verdict_seq in rules:
                self._approvals[rules[event.verdict_seq]].append(Answer(outcome=event.outcome, reason=event.reason))
            elif event.type == "tool_result" and tool_names.get(event.call_id) == ADD_POLICY.name:
                _, _, reason = event.text.partition(THEY_SAID)
                answer = Answer(outcome="approved" if event.status == "ok" else "refused", reason=reason)
                self._approvals[ADD_POLICY.name].append(answer)
            elif event.type == "tool_result" and tool_names.get(event.call_id) in _TOOLS_THAT_INQUIRE:
                self._were_answered.append(event.status == "ok")
            elif event.type == "child" and event.status == "started" and event.session not in self._new_ids:
                self._new_ids[event.session] = event.session
                script = self._learn(self._load_child(event.session))
                self._waiting_children[event.agent].append(_RecordedChild(event.session, script))

        steps = [reply.step() for turn in turns(own) for reply in replies(turn)[MAIN]]
        return ModelScript(steps=tuple(steps), policy=_answers_to_rules(own))


def _answers_to_rules(events: Sequence[Event]) -> tuple[str, ...]:
    """What a model told the rules that asked it. Verdicts hold that among their other look-ups."""
    answers = []
    for event in events:
        if event.type == "verdict":
            for topic, answer in event.answers.items():
                if _TOPIC_OF_A_MODELS_ANSWER.search(topic) and isinstance(answer, str):
                    answers.append(answer)
    return tuple(answers)
