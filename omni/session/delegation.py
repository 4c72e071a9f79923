"""Runs an agent's sub-agents. Each has a session of its own, with its own transcript."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from omni.core.bugs import in_background
from omni.core.errors import OmniError
from omni.core.events import ChildEvent, Event, Parent
from omni.core.harness import Message
from omni.core.images import Attachment
from omni.core.llm import MAIN
from omni.core.plan import Delegation, Plan
from omni.core.policy import PolicySet, Rule
from omni.core.script import ModelScript
from omni.core.text import dollars
from omni.core.tools import ToolOutput
from omni.git import Checkout
from omni.session.admission import governed
from omni.session.children import Child, Send, may_write, plan_for
from omni.session.context import SessionContext
from omni.session.journal import Journal
from omni.session.options import Options, Result
from omni.session.review_brief import review_brief
from omni.session.roster import Roster
from omni.session.session import Session
from omni.transcript.ids import new_id
from omni.transcript.reader import read
from omni.transcript.store import Store
from omni.workspace.furnishing import furnish

MAX_AT_ONCE = 6
NO_REVIEWER = "No reviewer from another vendor can run on this machine"
_UNREVIEWED = PolicySet(
    name="unreviewed-work",
    level="session",
    rules=(
        Rule(id="accept", on=("request",), when="true", verdict="ask", reason=f"{NO_REVIEWER} to review this task."),
        Rule(id="stay-local", use="github_policy", params={"deny_reason": f"{NO_REVIEWER}, so the work stays here."}),
    ),
)
"""Binds a worker whose reviewers cannot run: a person accepts each of its tasks, and it publishes nothing."""


class ChildRun(Protocol):
    """A sub-agent's session that has yet to start. See `SessionRun`."""

    result: Result

    async def __aenter__(self) -> Session | None: ...

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None: ...


type StartChild = Callable[[Plan, Checkout, Options], ChildRun]


class Delegator:
    """Starts, continues, reads and stops the sessions of one agent's sub-agents."""

    def __init__(
        self,
        context: SessionContext,
        roster: Roster,
        journal: Journal,
        store: Store,
        scratch: Path,
        start_child: StartChild,
        earlier: Sequence[Event] = (),
    ) -> None:
        self._context = context
        self._journal = journal
        self._store = store
        self._scratch = scratch
        self._start_child = start_child
        self._roster = roster
        self._slots = asyncio.Semaphore(MAX_AT_ONCE)

        self._children: dict[str, Child] = {}
        for event in earlier:
            if event.type == "child" and event.status != "progress" and not event.inherited:
                self._children[event.session] = Child(event, context.checkout)

    def start(self, send: Send) -> Child:
        """Begins one turn of a new or a continued session, in the background."""
        declared = self._admit(send)
        terms = terms_of(declared)
        continued = None if terms.review_only else self._find_continued(send)
        if continued:
            session_id = continued.event.session
            earlier = self.events(continued)
            send = _as_before(send, continued.event)
        else:
            session_id = new_id()
            earlier = []

        plan = plan_for(declared, send, session_id, self._roster.harnesses[send.agent])
        plan = _keep_budget(plan, earlier, session_id)
        if send.agent in self._roster.unreviewed() and may_write(plan):
            plan = plan.but(policy_sets=(*plan.policy_sets, _UNREVIEWED))
        text, attachments = self._brief(plan, send)
        about = send.model_dump(include={"agent", "title", "purpose"})
        started = ChildEvent(session=session_id, status="started", harness=plan.harness, model=plan.model, **about)

        # The title becomes part of a branch's name.
        safe_title = self._context.secrets.scrub(send.title)
        child = Child(started.but(title=safe_title), self._context.checkout)
        wants_worktree = terms.worktree or send.worktree
        is_fresh = wants_worktree and not continued and may_write(governed(plan, self._journal.engine.sets))
        if is_fresh:
            child.add_worktree()
        held = self._journal.held_calls.hand_down(session_id)
        if held:
            child.restore_worktree()
        checkout = child.checkout(earlier)

        child.event = self._journal.write(started)
        self._children[session_id] = child
        task = send.title or (_last_prompt(earlier) if held else text)
        options = replace(self._options(child, plan, earlier), task=task, is_fresh=is_fresh, held=held)
        run = self._start_child(plan, checkout, options)
        prepare = partial(furnish, child.parent, checkout, plan)
        child.task = in_background(self._run(child, run, text, attachments, prepare if is_fresh else list))
        return child

    def children(self) -> list[Child]:
        return list(self._children.values())

    def find(self, name: str) -> Child:
        """The latest session that has this id or title."""
        for child in reversed(self._children.values()):
            if name in (child.event.session, child.event.title):
                return child
        raise OmniError(f"you have no sub-agent session `{name}`", fix="sys_session_list names them.")

    def events(self, child: Child) -> list[Event]:
        try:
            path = self._store.find(child.event.session)
        except OmniError:
            raise OmniError(f"{child.heading()} has no transcript here", fix="Start one with another title.") from None
        return list(read(path))

    async def close(self) -> None:
        await stop(*self._children.values())

        context = self._context
        if context.options.publish or context.options.resume:
            return
        # Sub-agents were published only so that they could be continued.
        for session_id in context.family.session_ids - {context.id}:
            (self._store.published / f"{session_id}.jsonl").unlink(missing_ok=True)

    def _admit(self, send: Send) -> Plan:
        """The sub-agent's plan as it is declared, if the request is one that it takes."""
        declared = self._roster.offered.get(send.agent)
        if not declared:
            fix = f"Use one of: {', '.join(self._roster.offered)}."
            if send.agent in self._roster.absent:
                raise OmniError(f"`{send.agent}` cannot run on this machine", fix=fix)
            raise OmniError(f"there is no sub-agent `{send.agent}`", fix=fix)

        terms = terms_of(declared)
        if terms.review_only != bool(send.review_of):
            raise OmniError("`review_of` is needed by an independent reviewer, and taken by no other agent")
        if not terms.review_only and not send.input.strip():
            raise OmniError("`input` is empty")

        running = [child for child in self._children.values() if child.running and child.event.agent == send.agent]
        if terms.max_sessions and len(running) >= terms.max_sessions:
            raise OmniError(f"`{send.agent}` may have {terms.max_sessions} sessions running", fix="Wait for one.")
        return declared

    def _find_continued(self, send: Send) -> Child | None:
        """The session that a request continues, by its id or by its agent and title."""
        if not send.session_id:
            child = self._find_titled(send.agent, send.title)
        else:
            child = self.find(send.session_id)
        if not child:
            return None
        if child.event.agent != send.agent:
            raise OmniError(f"that session is of `{child.event.agent}`")
        if child.running:
            raise OmniError(f"session {child.event.session} is still running", fix="Read it first, or cancel it.")
        return child

    def _find_titled(self, agent: str, title: str) -> Child | None:
        for child in self._children.values():
            if title and child.event.agent == agent and child.event.title == title:
                return child
        return None

    def _brief(self, plan: Plan, send: Send) -> tuple[str, list[Attachment]]:
        """The sub-agent's prompt and attachments."""
        if send.review_of:
            work = self.find(send.review_of)
            if work.running:
                raise OmniError("that session is still running", fix="Read it first.")
            return review_brief(plan, work, self.events(work), self._scratch), []

        attachments = self._context.attachments
        for name in send.file_ids:
            if name not in attachments:
                raise OmniError(f"the user attached no `{name}`")
        return send.input, [attachments[name] for name in send.file_ids]

    def _options(self, child: Child, plan: Plan, earlier: Sequence[Event]) -> Options:
        context = self._context
        # "Always" edits an agent's file, and a sub-agent that is written in place shares its parent's.
        has_own_file = plan.source != context.plan.source
        return replace(
            context.options,
            script=_rest_of_script(context.options.script, child.event.agent, earlier),
            upstream=None,
            extra_tools=(),
            id=child.event.session,
            actor=context.actor,
            resume=bool(earlier),
            origin=Parent(session=context.id, seq=child.event.seq, relation="child"),
            inherited=(),
            history=self._history_for(plan),
            chat=False,
            publish=True,
            remember_egress=context.options.remember_egress if has_own_file else None,
        )

    def _history_for(self, plan: Plan) -> list[Message]:
        """The parent's conversation, if the sub-agent is to have it, less the reply whose call is being answered."""
        terms = terms_of(plan)
        if not terms.pass_history or terms.review_only:
            return []

        history = self._journal.conversation()
        while history and history[-1].role == "tool":
            history.pop()
        return history[:-1]

    async def _run(
        self, child: Child, run: ChildRun, text: str, attachments: list[Attachment], prepare: Callable[[], list[str]]
    ) -> ToolOutput:
        """`prepare` makes its workspace ready, and gives remarks for the user."""
        status = "interrupted"
        try:
            for remark in await asyncio.to_thread(prepare):
                self._context.frontend.notice(f"{child.event.agent}: {remark}")
            async with self._slots, run as session:
                if session:
                    await session.prompt(text, f"agent:{self._context.plan.name}", attachments)
                child.ending = True
            status = run.result.status
            await asyncio.to_thread(child.look_at_work)
            return self._report(child, run.result)
        except (OmniError, OSError) as error:
            status = "failed"
            return ToolOutput(text=str(error), is_error=True)
        finally:
            child.event = self._journal.write(child.event.but(status=status, ts=""))

    def _report(self, child: Child, result: Result) -> ToolOutput:
        if result.workspace != self._context.checkout.root:  # Those in this checkout are the parent's to name.
            for line in result.losses:
                self._context.frontend.notice(f"{child.event.agent}: {line}")
        lines = (f"[{dollars(result.cost_usd)}]", result.reason, result.text)
        return ToolOutput(text="\n".join(filter(None, lines)), is_error=result.status != "done")


def terms_of(agent: Plan) -> Delegation:
    return agent.delegation or Delegation()


def _last_prompt(events: Sequence[Event]) -> str:
    prompts = [event.text for event in events if event.type == "message" and event.role == "user"]
    return prompts[-1]


def _as_before(send: Send, last: ChildEvent) -> Send:
    """A continued session keeps its title, and its harness and model unless the request names one."""
    send = send.but(title=last.title)
    if send.harness or send.model:
        return send
    return send.but(harness=last.harness, model=last.model)


def _keep_budget(plan: Plan, earlier: Sequence[Event], session_id: str) -> Plan:
    """A session that is continued without a new `cost_budget` stays under its last."""
    name = f"delegation-{session_id.lower()}"
    recorded_plans = [event.plan for event in earlier if event.type in ("session", "resume") and event.plan]
    has_new_budget = any(policy_set.name == name for policy_set in plan.policy_sets)
    if has_new_budget or not recorded_plans:
        return plan

    last_sets = recorded_plans[-1].get("policy_sets", [])
    budgets = [PolicySet(**fields) for fields in last_sets if fields["name"] == name]
    return plan.but(policy_sets=(*plan.policy_sets, *budgets))


def _rest_of_script(parent_script: ModelScript | None, agent: str, earlier: Sequence[Event]) -> ModelScript | None:
    """A sub-agent's part of a script, less the steps that its session has already taken."""
    if not parent_script:
        return None
    script = parent_script.agents.get(agent, ModelScript())
    taken = sum(event.type == "model_call" and event.track == MAIN for event in earlier)
    return script.but(steps=script.steps[taken:])


async def stop(*children: Child) -> None:
    for child in children:
        if child.task and not child.ending and not child.task.cancelling():
            child.task.cancel()

    tasks = [child.task for child in children if child.task]
    if tasks:
        await asyncio.wait(tasks)
