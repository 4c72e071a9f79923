"""What can be done with a running session: one agent, one transcript, any number of turns."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from omni.core.errors import OmniError
from omni.core.events import CompactionEvent, Status
from omni.core.harness import Host, Message, TurnEvent
from omni.core.images import Attachment
from omni.core.plan import Plan
from omni.core.policy import PolicySet
from omni.core.text import one_line
from omni.core.tools import ToolOutput
from omni.session import admission
from omni.session.added_policies import AddedPolicies
from omni.session.bug_reporter import BugReporter
from omni.session.carrying_on import carry_on
from omni.session.context import SessionContext
from omni.session.conventions import HOOK_RULE, Conventions
from omni.session.files import SessionFiles
from omni.session.harness_process import HarnessProcess, TurnRequest
from omni.session.held_calls import CARRY_ON
from omni.session.journal import Journal
from omni.session.judge import Judge
from omni.session.model_calls import ModelCalls
from omni.session.opening import resume_event
from omni.session.prompt_cache import PromptCache
from omni.session.prompts import Prompts
from omni.session.tool_calls import ToolCalls
from omni.session.turn import Turn
from omni.transcript.history import preamble, shortened

USUAL_CONTEXT_WINDOW = 200_000


@dataclass
class Session:
    """A session that has started. `SessionRun` in `start.py` makes and ends it."""

    context: SessionContext
    bugs: BugReporter
    journal: Journal
    judge: Judge
    files: SessionFiles
    process: HarnessProcess
    prompts: Prompts
    tool_calls: ToolCalls
    model_calls: ModelCalls
    prompt_cache: PromptCache
    added_policies: AddedPolicies
    conventions: Conventions
    host: Host
    system_prompt: str

    @property
    def policy_sets(self) -> tuple[PolicySet, ...]:
        """All that bind it: its own, its ancestors', and those added since it began."""
        return self.journal.engine.sets

    async def prompt(self, text: str | None, by: str = "", attachments: Sequence[Attachment] = ()) -> Turn:
        """Run one turn. With None, the person drives the vendor's own terminal until they leave it."""
        turn = self.context.begin_turn()
        turn.attended = text is None
        try:
            await self._run_turn(text, by, attachments)
            if text is not None:
                await self._satisfy_stop_hooks()
        except Exception as error:
            self.bugs.report(error)
        except asyncio.CancelledError:
            turn.interrupt()
            raise
        finally:
            await self._end_turn()
        return turn

    def interrupt(self) -> None:
        self.context.turn.interrupt()

    def finish(self, status: Status = "done", reason: str = "") -> None:
        """End with this status, whatever became of the last turn."""
        self.context.turn.status = status
        self.context.turn.reason = reason

    async def switch_model(self, plan: Plan) -> None:
        """Go on with a plan that differs in its model."""
        context = self.context
        admission.check(plan.but(policy_sets=self.policy_sets), context.harness)

        context.declared_plan = plan
        context.plan = context.plan.but(model=plan.model)
        self.journal.engine.model = plan.model
        self.journal.write(resume_event(context))
        await self.process.stop()

    async def restart_conversation(self, summary: str = "") -> None:
        """From the next turn on, the model knows only the summary. What the rules remember, and the cost, stay."""
        self.journal.write(CompactionEvent(summary=summary, restarts=True))
        await self.process.stop()

    def add_policy(self, policy_set: PolicySet, by: str) -> None:
        self.added_policies.add(policy_set, by)

    async def _satisfy_stop_hooks(self) -> None:
        continuations = 0
        while reason := await self.conventions.reason_to_go_on(continuations):
            continuations += 1
            await self.tool_calls.end_turn()
            await self._run_turn(reason, HOOK_RULE, ())

    async def _run_turn(self, text: str | None, by: str, attachments: Sequence[Attachment]) -> None:
        await self.files.recorded()
        await self.conventions.begin()
        held = self.journal.held_calls.expected
        is_silent = False
        if held and text == CARRY_ON:
            news = await self.context.turn.unless_halted(carry_on(held, self.tool_calls, self.process.run_in_sandbox))
            is_silent = not news
            text = news or text

        if self.process.needs_history:
            self.conventions.briefing.forget()
            self.model_calls.steering.forget()
        history = self.journal.conversation() if self.process.needs_history else []
        for message in history:
            self.tool_calls.results.remember(message.calls)

        said = []
        if is_silent:
            said.append(Message(role="user", text=CARRY_ON))
        elif text is not None:
            said.append(await self.prompts.accept(self.conventions.expand(text), by, attachments))
        if self.context.turn.halted.is_set():
            return

        request = TurnRequest(
            messages=self._seeded(history, said),
            tools=[tool.spec for tool in self.tool_calls.own_tools.values()],
            system_prompt=self.system_prompt,
            attended=text is None,
            host=self.host,
            on_event=self._on_harness_event,
            tool_is_running=self.tool_calls.awaits_reports,
        )
        await self.process.run_turn(request)

    async def _end_turn(self) -> None:
        try:
            await self.tool_calls.end_turn()
            self.prompt_cache.keep(self.model_calls.last_call)
        except OmniError:
            raise  # The transcript cannot be written, so the session cannot go on.
        except Exception as error:
            self.bugs.report(error)
        self.context.turn.is_over = True

    def _seeded(self, whole_history: list[Message], said: Sequence[Message]) -> list[Message]:
        """What was just said, after the earlier conversation in the form that the harness takes."""
        context = self.context
        window = context.plan.context_window or USUAL_CONTEXT_WINDOW
        history = shortened(whole_history, 2 * window)  # At four characters a token, this fills half of the window.
        if history != whole_history:
            context.frontend.notice("The conversation is long, so the model gets its older parts shortened.")
        if self.process.needs_history:
            self.prompt_cache.restore(history)

        if history and context.harness.capabilities.seeding == "preamble":
            return [prompt.but(text=f"{preamble(history)}\n{prompt.text}") for prompt in said]
        return [*history, *said]

    async def _on_harness_event(self, event: TurnEvent) -> None:
        turn = self.context.turn
        if event.type == "text" and not turn.halted.is_set():
            self.context.frontend.delta(self.context.id, event.text)
        elif event.type == "tool_call_complete":
            self.tool_calls.reported(event.call_id, ToolOutput(text=event.text, is_error=event.is_error))
        elif event.type == "compaction":
            self.journal.write(CompactionEvent(summary=event.summary))
            await self.conventions.compacted()
        elif event.type == "error" and not turn.halted.is_set():
            known_cause = turn.endpoint_failure
            if not known_cause and turn.early_stops:
                known_cause = turn.unfinished
            turn.halt("failed", known_cause or self.bugs.log.write_harness_failure(one_line(event.message, 500)))
        elif event.type == "turn_complete":
            self.model_calls.record_unseen_reply(event.text)
            if turn.unfinished and not turn.attended:
                turn.halt("failed", turn.unfinished)
