"""Turns the engine's decision on an action into a recorded yes or no, asking a person where it must."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from omni.core.events import ApprovalEvent, ApprovalOutcome, ToolCallEvent, VerdictEvent
from omni.core.frontend import Answer, Question
from omni.core.llm import MAIN
from omni.core.policy import Action, Decision, Phase, PolicySet, named_rules, rules_in
from omni.core.text import one_line
from omni.core.tools import ToolCall
from omni.policy.engine import Engine
from omni.session.approvals.grants import StandingApproval
from omni.session.context import SessionContext
from omni.session.conventions import Conventions
from omni.session.held_calls import Hold
from omni.session.journal import Journal

WHY_NOT_APPROVED: dict[ApprovalOutcome, str] = {
    "refused": "a person refused it",
    "timeout": "nobody answered in time",
    "unattended": "there was nobody to ask",
}


@dataclass(frozen=True)
class Clearance:
    """The last word on an action, with any approval already given or refused."""

    action: Action
    """As it goes ahead, after any rewrite."""
    refusal: str = ""
    """Why it may not go ahead; empty if it may."""
    rewritten: bool = False
    redacts: bool = False
    """A rule that redacts applied to it, whether or not its patterns found anything."""
    needed_approval: bool = False


class Judge:
    """Gives a session's verdicts and puts its questions to a person."""

    def __init__(
        self,
        engine: Engine,
        journal: Journal,
        context: SessionContext,
        is_visible: Callable[[Path], bool],
        conventions: Conventions,
    ) -> None:
        """`is_visible` says whether the agent's sandbox shows a file, so that a question may show it too."""
        self._is_visible = is_visible
        self._conventions = conventions
        self._engine = engine
        self._journal = journal
        self._context = context
        self._one_at_a_time = context.family.judging

    @property
    def policy_sets(self) -> tuple[PolicySet, ...]:
        """All that bind the session: its own, its ancestors', and those added since it began."""
        return self._engine.sets

    def may_change(self, phase: Phase) -> bool:
        """Whether a rule could deny, ask or rewrite in this phase."""
        return self._engine.may_change(phase)

    async def decide(self, action: Action, call_id: str = "", track: str = MAIN, hold: Hold | None = None) -> Clearance:
        """Judge an action, record the verdict, wait for any approval, and update policy state if it goes ahead."""
        if not self._conventions.judges(action.phase) and not self._engine.watches(action.phase):
            return Clearance(action)

        async with self._one_at_a_time:
            if action.phase == "tool_call" and action.tool:
                action = action.but(tool=self._engine.resolve(action.tool))
            decision = await self._consult_engine(action)
            action = decision.rewritten or action
            decision = await self._conventions.tighten(action, decision, call_id, track)

            if action.phase == "tool_call" and action.tool:
                self._journal.held_calls.hold = hold
                self._journal.write(ToolCallEvent(call_id=call_id, tool=action.tool, track=track))
            elif not decision.noteworthy:
                return Clearance(action)

            refusal = await self._record_and_approve(action, decision, call_id, track)
            if not refusal:
                self._engine.commit(decision)
                self._journal.share(decision.updates)
            return Clearance(
                action,
                refusal,
                rewritten=decision.rewritten is not None,
                redacts=self._has_redacting_rule(decision),
                needed_approval=decision.verdict == "ask",
            )

    def read_ahead(self, call: ToolCall) -> None:
        """Parses a shell line that is about to come up for its verdict."""
        if call.kind == "shell" and self._engine.watches("tool_call"):
            self._engine.resolve(call)

    async def screen(self, action: Action) -> Clearance:
        """Judge another copy of something already decided: nothing is recorded, asked or counted again."""
        if not self._engine.may_change(action.phase):
            return Clearance(action)

        async with self._one_at_a_time:
            decision = await self._consult_engine(action)
        return Clearance(decision.rewritten or action, _refusal(decision), rewritten=decision.rewritten is not None)

    async def denial(self, action: Action) -> str:
        """Why the rules deny something that the person does themselves. A rule that would only ask them does not."""
        async with self._one_at_a_time:
            decision = await self._consult_engine(action)
        if decision.verdict != "deny" and action.phase == "tool_call" and action.tool:
            decision = self._conventions.personal_denial(action.tool) or decision
        return _refusal(decision) if decision.verdict == "deny" else ""

    def redacts_requests(self) -> bool:
        """Whether a rule takes text out of whatever is sent to the model."""
        return any(rule.redact and "llm_request" in rule.on for rule in rules_in(self._engine.sets))

    async def as_stored(self, text: str) -> str:
        """Text without what a rule is about to keep from the model, since that must stay out of the transcript too."""
        async with self._one_at_a_time:
            return await self._without_withheld(text)

    async def ask(self, question: Question, track: str = MAIN) -> Answer:
        """Ask the person, for no longer than the plan allows. Halting the turn counts as a refusal."""
        context = self._context
        task = await self._without_withheld(context.tasks.get(track, ""))
        question = question.but(
            agent=context.plan.name,
            task=one_line(context.secrets.scrub(task)),
            subject=context.secrets.scrub(question.subject),
        )
        try:
            async with asyncio.timeout(context.plan.ask_timeout):
                answer = await context.turn.unless_halted(context.frontend.ask(question))
        except TimeoutError:
            return Answer(outcome="timeout")

        answer = answer or Answer(outcome="refused")
        answer = answer.but(
            for_session=answer.for_session and answer.outcome == "approved" and bool(question.for_session),
            reason=await self._reason_for_the_model(answer),
        )
        if answer.by or answer.outcome == "unattended":
            return answer
        return answer.but(by=context.actor)

    async def _reason_for_the_model(self, answer: Answer) -> str:
        """The reason for a refusal is a person's word to the model, so the rules on prompts hold for it."""
        reason = answer.reason.strip()
        if answer.outcome != "refused" or not reason:
            return ""

        said = Action(phase="request", text=self._context.secrets.scrub_known(reason))
        decision = await self._consult_engine(said)
        if decision.verdict == "deny":
            self._context.frontend.notice(f"Your reason was not passed on. {_refusal(decision)}")
            return ""
        return await self._without_withheld((decision.rewritten or said).text)

    async def _consult_engine(self, action: Action) -> Decision:
        if self._engine.blocking(action.phase):
            return await asyncio.to_thread(self._engine.judge, action)
        return self._engine.judge(action)

    def _has_redacting_rule(self, decision: Decision) -> bool:
        """A set whose name repeats has a `+` after it in a decision."""
        fired = {re.sub(r"\++/", "/", name) for name in decision.fired}
        return any(rule.redact and name in fired for name, rule in named_rules(self._engine.sets))

    async def _without_withheld(self, text: str) -> str:
        if not text or not any(rule.redact or rule.handler for rule in rules_in(self._engine.sets)):
            return text

        outgoing = Action(phase="llm_request", text=text, model=self._engine.model)
        decision = await self._consult_engine(outgoing)
        return (decision.rewritten or outgoing).text

    async def _record_and_approve(self, action: Action, decision: Decision, call_id: str, track: str) -> str:
        """Put the verdict on disk and wait for any approval. Returns why the action may not go ahead."""
        recorded = decision.model_dump(include={"verdict", "rule", "reason", "updates", "answers"})
        event = VerdictEvent(phase=action.phase, call_id=call_id, rewritten=bool(decision.rewritten), **recorded)
        verdict = self._journal.write(event, sync=True)
        if decision.verdict != "ask":
            return _refusal(decision)

        approval = ApprovalEvent(verdict_seq=verdict.seq, call_id=call_id, outcome="approved")
        question = Question(kind="policy", subject="", rule=decision.rule, reason=decision.reason)
        grant = self._grant_on_offer(action, decision, verdict.seq)
        if grant:
            question = question.but(for_session=grant.wording)
            earlier = self._journal.grants.covering(grant)
            if earlier:
                self._journal.write(approval.but(by=earlier.by, granted_at=earlier.seq), sync=True)
                return ""

        answer = await self._ask_about(action, question, track)
        answered = answer.model_dump(include={"outcome", "by", "for_session", "reason"})
        self._journal.write(approval.but(**answered), sync=True)
        if answer.outcome == "approved":
            return ""
        why_not = WHY_NOT_APPROVED[answer.outcome]
        return answer.explain(f"Denied: {decision.rule} needs an approval, and {why_not}. {decision.reason}".strip())

    def _grant_on_offer(self, action: Action, decision: Decision, verdict_seq: int) -> StandingApproval | None:
        """There is none for a call that holds a secret, since the transcript could not tell it from others."""
        if action.phase != "tool_call" or not action.tool:
            return None
        grant = StandingApproval.of(action.tool, decision.rule, decision.reason)
        if grant != self._journal.grants.on_offer.get(verdict_seq):
            return None
        return grant

    async def _ask_about(self, action: Action, question: Question, track: str) -> Answer:
        """A yes is a yes to the diff that was shown, so if the files change meanwhile the question comes again."""
        from omni.session.approvals.subjects import Subjects, changes_files  # Most sessions ask nothing.

        subjects = Subjects(self._engine, self._context, self._conventions, self._is_visible)
        subject = await asyncio.to_thread(subjects.of, action)
        if action.phase in ("request", "tool_result"):  # A server stores questions too.
            subject = await self._without_withheld(subject)

        while True:
            answer = await self.ask(question.but(subject=subject, is_diff=changes_files(action)), track)
            if answer.outcome != "approved" or answer.for_session or not changes_files(action):
                return answer

            shown = subject
            subject = await asyncio.to_thread(subjects.of, action)
            if subject == shown:
                return answer
            self._context.frontend.notice("The file changed while the question was open, so here is the new diff.")


def _refusal(decision: Decision) -> str:
    if decision.verdict == "allow":
        return ""
    if decision.reason:
        return f"Denied by {decision.rule}: {decision.reason}"
    return f"Denied by {decision.rule}."
