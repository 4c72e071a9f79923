"""The tools with which an agent runs its sub-agents. Each call is one turn of a session that has its own log."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from pydantic import Field, ValidationError

from omni.core.errors import OmniError
from omni.core.events import Attachment, ChildEvent, Event, Parent
from omni.core.llm import MAIN
from omni.core.model import Frozen
from omni.core.plan import Delegation, Plan
from omni.core.policy import PolicySet
from omni.core.script import Script
from omni.core.text import dollars
from omni.core.tools import ToolCall, ToolOutput, ToolSpec
from omni.session.admission import governed
from omni.session.calls import OwnTool
from omni.session.children import Child, Send, may_write, plan_for, review_brief
from omni.session.options import Options
from omni.session.runner import Session
from omni.transcript.ids import new_id
from omni.transcript.reader import read

MAX_AT_ONCE = 6


class Named(Frozen):
    session_id: str = Field(description="A sub-agent's session id, or its title.")


class Delegator:
    def __init__(self, session: Session, earlier: Sequence[Event]) -> None:
        self._session, self._agents = session, {agent.name: agent for agent in session.plan.agents}
        own = (e for e in earlier if e.type == "child" and e.status != "progress" and not e.inherited)
        self._children = {event.session: Child(event, session.checkout) for event in own}
        self._slots = asyncio.Semaphore(MAX_AT_ONCE)

    def tools(self) -> list[OwnTool]:
        roster = "".join(map(_introduce, self._agents.values()))
        about = f"Give a task to a sub-agent and get its answer. Calls in one response run at once.{roster}"
        send = _tool("send", about, Send, self._send)
        send.spec.parameters["properties"]["agent"]["enum"] = list(self._agents)
        return [
            send,
            _tool("list", "List your sub-agents' sessions.", Frozen, self._list),
            _tool("read", "Wait for a sub-agent's session to stop, and read its messages.", Named, self._read),
            _tool("cancel", "Stop a sub-agent's session.", Named, self._cancel),
        ]

    async def close(self) -> None:
        await _stop(*self._children.values())
        session = self._session
        if not (session.options.publish or session.options.resume):  # They were kept so that they could be continued.
            for id in session.family - {session.id}:
                (session.store.published / f"{id}.jsonl").unlink(missing_ok=True)

    async def _send(self, send: Send) -> ToolOutput:
        child = self._start(send)
        assert child.task
        if not send.wait:
            return ToolOutput(text=child.heading())
        try:
            await asyncio.wait([child.task])
        except asyncio.CancelledError:
            await _stop(child)
            raise
        output = ToolOutput(text="", is_error=True) if child.task.cancelled() else child.task.result()
        return output.but(text=f"{child.heading()} {output.text}")

    def _start(self, send: Send) -> Child:
        session, declared = self._session, self._admitted(send)
        terms = declared.delegation or Delegation()
        known = None if terms.review_only else self._continued(send)
        earlier = self._events(known) if known else []
        if known:
            send = send.but(title=known.event.title)
            if not (send.harness or send.model):
                send = send.but(harness=known.event.harness, model=known.event.model)
        id = known.event.session if known else new_id()
        plan = _keep_budget(plan_for(declared, send, id), earlier, id)
        text, files = self._brief(plan, send)
        about = send.model_dump(include={"agent", "title", "purpose"})
        started = ChildEvent(session=id, status="started", harness=plan.harness, model=plan.model, **about)
        child = Child(started.but(title=session.secrets.scrub(send.title)), session.checkout)
        if not known and (terms.worktree or send.worktree) and may_write(governed(plan, session.engine.sets)):
            child.add_worktree()
        checkout = child.checkout(earlier)
        self._children[id], child.event = child, session.journal.write(started)
        options = self._options(child, plan, earlier)
        child.task = asyncio.create_task(self._run(child, Session(plan, checkout, options, session), text, files))
        return child

    def _admitted(self, send: Send) -> Plan:
        if not (declared := self._agents.get(send.agent)):
            raise OmniError(f"there is no sub-agent `{send.agent}`", fix=f"Use one of: {', '.join(self._agents)}.")
        terms = declared.delegation or Delegation()
        if terms.review_only != bool(send.review_of):
            raise OmniError("`review_of` is needed by an independent reviewer, and taken by no other agent")
        if not terms.review_only and not send.input.strip():
            raise OmniError("`input` is empty")
        siblings = [other for other in self._children.values() if other.running and other.event.agent == send.agent]
        if terms.max_sessions and len(siblings) >= terms.max_sessions:
            raise OmniError(f"`{send.agent}` may have {terms.max_sessions} sessions running", fix="Wait for one.")
        return declared

    async def _list(self, _: Frozen) -> ToolOutput:
        return ToolOutput(text="\n".join(child.heading() for child in self._children.values()) or "There are none.")

    async def _read(self, named: Named) -> ToolOutput:
        child = self._find(named.session_id)
        if child.task:
            await asyncio.wait([child.task])
        events = self._events(child)
        said = [f"{e.role}: {e.text}" for e in events if e.type == "message" and e.track == MAIN]
        reason = [event.reason for event in events[-1:] if event.type == "end" and event.reason]
        return ToolOutput(text="\n\n".join([child.heading(), *said[-20:], *reason]))

    async def _cancel(self, named: Named) -> ToolOutput:
        await _stop(child := self._find(named.session_id))
        return ToolOutput(text=child.heading())

    def _find(self, name: str) -> Child:
        for child in reversed(self._children.values()):
            if name in (child.event.session, child.event.title):
                return child
        raise OmniError(f"you have no sub-agent session `{name}`", fix="sys_session_list names them.")

    def _continued(self, send: Send) -> Child | None:
        named = (c for c in self._children.values() if (c.event.agent, c.event.title) == (send.agent, send.title))
        child = self._find(send.session_id) if send.session_id else next(named, None) if send.title else None
        if child and child.event.agent != send.agent:
            raise OmniError(f"that session is of `{child.event.agent}`")
        if child and child.running:
            raise OmniError(f"session {child.event.session} is still running", fix="Read it first, or cancel it.")
        return child

    def _events(self, child: Child) -> list[Event]:
        try:
            path = self._session.store.find(child.event.session)
        except OmniError:
            raise OmniError(f"{child.heading()} has no transcript here", fix="Start one with another title.") from None
        return list(read(path))

    def _brief(self, plan: Plan, send: Send) -> tuple[str, list[Attachment]]:
        session = self._session
        if send.review_of:
            if (work := self._find(send.review_of)).running:
                raise OmniError("that session is still running", fix="Read it first.")
            return review_brief(plan, work, self._events(work), session.scratch), []
        if unknown := [name for name in send.file_ids if name not in session.attachments]:
            raise OmniError(f"the user attached no `{unknown[0]}`")
        return send.input, [session.attachments[name] for name in send.file_ids]

    def _options(self, child: Child, plan: Plan, earlier: Sequence[Event]) -> Options:
        session, script, terms = self._session, self._session.script, plan.delegation or Delegation()
        if script:
            script = script.agents.get(child.event.agent, Script())
            script = script.but(steps=script.steps[sum(e.type == "model_call" and e.track == MAIN for e in earlier) :])
        # The conversation so far ends with the call that is being answered.
        history = session.conversation() if terms.pass_history and not terms.review_only else []
        while history and history[-1].role == "tool":
            history.pop()
        return replace(
            session.options,
            script=script,
            upstream=None,
            id=child.event.session,
            actor=session.actor,
            resume=bool(earlier),
            origin=Parent(session=session.id, seq=child.event.seq, relation="child"),
            inherited=(),
            history=history[:-1],
            chat=False,
            publish=True,
            # "Always" edits an agent's file, and one that is written in place shares its parent's.
            remember_egress=None if plan.source == session.plan.source else session.options.remember_egress,
        )

    async def _run(self, child: Child, session: Session, text: str, files: list[Attachment]) -> ToolOutput:
        parent, status = self._session, "interrupted"
        try:
            async with self._slots, session:
                await session.prompt(text, f"agent:{parent.plan.name}", files)
                child.ending = True
            result, status = session.result, session.result.status
            for path in result.created:
                parent.frontend.notice(f"warning: {child.event.agent} created {path}, which is otherwise protected.")
            said = "\n".join(filter(None, (f"[{dollars(result.cost_usd)}]", result.reason, result.text)))
            return ToolOutput(text=said, is_error=status != "done")
        except Exception as error:
            status = "failed"
            return ToolOutput(text=str(error), is_error=True)
        finally:
            child.event = parent.journal.write(child.event.but(status=status, ts=""))


def _tool[A: Frozen](verb: str, about: str, model: type[A], act: Callable[[A], Awaitable[ToolOutput]]) -> OwnTool:
    async def run(call: ToolCall) -> ToolOutput:
        try:
            return await act(model(**{name: value for name, value in call.args.items() if value is not None}))
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            return ToolOutput(text="; ".join(problems), is_error=True)
        except OmniError as error:
            return ToolOutput(text=str(error), is_error=True)

    schema = model.model_json_schema()
    for field in schema["properties"].values():  # Gemini refuses empty enum values and unions.
        field |= field.pop("anyOf", [{}])[0]
        field |= {"enum": list(filter(None, field["enum"]))} if "enum" in field else {}
        for noise in ("title", "default", "exclusiveMinimum"):
            field.pop(noise, None)
    parameters = {"type": "object", "properties": schema["properties"], "required": schema.get("required", [])}
    return OwnTool(ToolSpec(name=f"sys_session_{verb}", description=about, parameters=parameters, kind="delegate"), run)


def _introduce(agent: Plan) -> str:
    role = (
        " An independent reviewer: give it `review_of`. It sees no `input`."
        if agent.delegation and agent.delegation.review_only
        else ""
    )
    harnesses = " or ".join(dict.fromkeys((agent.harness, *agent.allowed_harnesses)))
    return f"\n- {agent.name} ({agent.model}, on {harnesses}): {agent.description.strip()}{role}"


def _keep_budget(plan: Plan, earlier: Sequence[Event], id: str) -> Plan:
    """A session that is continued without a new `cost_budget` stays under its last."""
    name = f"delegation-{id.lower()}"
    plans = [event.plan for event in earlier if event.type in ("session", "resume") and event.plan]
    last = [PolicySet(**data) for data in (plans[-1] if plans else {}).get("policy_sets", []) if data["name"] == name]
    return plan if any(s.name == name for s in plan.policy_sets) else plan.but(policy_sets=(*plan.policy_sets, *last))


async def _stop(*children: Child) -> None:
    for child in children:
        if child.task and not (child.ending or child.task.cancelling()):
            child.task.cancel()
    if tasks := [child.task for child in children if child.task]:
        await asyncio.wait(tasks)
