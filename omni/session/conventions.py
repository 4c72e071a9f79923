"""The project's set-up, and the person's own, at work in a session: the one part that the others call on for them."""

from typing import TYPE_CHECKING

from omni.core.llm import MAIN
from omni.core.model import Json
from omni.core.personal import PersonalSetup
from omni.core.policy import STRICTNESS, Action, Decision, Phase
from omni.core.project import HookEvent
from omni.core.tools import ToolCall, ToolOutput
from omni.policy.permission_rules import AttemptedCall, parse_rule
from omni.session.attempts import attempt_of
from omni.session.briefing import Briefing
from omni.session.context import SessionContext

if TYPE_CHECKING:
    from omni.session.hook_process import HookAnswer
    from omni.session.hooks import Hooks

HOOK_RULE = "project/hook"
PERSONAL_RULE = "personal/permissions"
MAX_CONTINUATIONS = 8
"""How often in a row Stop hooks may send the agent back to work."""
_SUB_AGENT_EVENTS: tuple[HookEvent, ...] = ("SubagentStart", "SubagentStop")
_PERSONAL_REASON = "A rule in the user's own settings covers this."


class Conventions:
    """Made with only a context, it has no hooks and nothing personal."""

    def __init__(
        self, context: SessionContext, personal: PersonalSetup | None = None, hooks: "Hooks | None" = None
    ) -> None:
        self._context = context
        self._personal = personal or PersonalSetup()
        self._hooks = hooks
        self._is_sub_agent = context.plan.delegation is not None
        self._has_begun = False
        self._has_named_hooks_left_out = False
        self._own_prompt = ""
        """The last that a Stop hook gave. No person submitted it."""
        self.briefing = Briefing(context.plan, self._personal)

    def expand(self, prompt: str) -> str:
        """Only a person can give a command, so a sub-agent's task stays as it is."""
        if self._is_sub_agent:
            return prompt
        return self.briefing.expand(prompt)

    def judges(self, phase: Phase) -> bool:
        if phase == "request":
            return not self._is_sub_agent and self._has_hook("UserPromptSubmit")
        return phase == "tool_call"

    async def tighten(self, action: Action, decision: Decision, call_id: str, track: str) -> Decision:
        """The engine's decision, made stricter where a personal rule or a hook objects. No hook sees a denial."""
        if decision.verdict == "deny" or not self.judges(action.phase):
            return decision
        if action.tool is None:
            return await self._on_prompt(action.text, decision)

        if self._personal.rules:
            decision = _stricter(decision, self._personal_decision(self._attempt(action.tool)))
        if self._hooks and decision.verdict != "deny":
            answer = await self._hooks.before_tool(self._attempt(action.tool), call_id)
            decision = self._with_answer(decision, answer, track)
        return decision

    def personal_denial(self, call: ToolCall) -> Decision | None:
        """What the person's own rules say against a call that no agent made. No hook runs for such a call."""
        if not self._personal.rules:
            return None
        decision = self._personal_decision(self._attempt(call))
        return decision if decision.verdict == "deny" else None

    def call_allowed(self, call: ToolCall, track: str) -> None:
        if call.name == "subagent":
            self._name_hooks_left_out()
        if self.briefing.follows_calls:
            self.briefing.call_allowed(self._attempt(call), track)

    @property
    def has_hooks_after_calls(self) -> bool:
        return self._has_hook("PostToolUse") or self._has_hook("PostToolUseFailure")

    async def after_call(self, call: ToolCall, call_id: str, output: ToolOutput) -> list[str]:
        """What hooks say to a result. It is to be added to the result, so that rules see it too."""
        if not self._hooks:
            return []

        answer = await self._hooks.after_tool(self._attempt(call), call_id, output)
        self._halt_if_asked(answer)
        feedback = "\n".join(filter(None, (answer.reason, answer.context)))
        if not feedback:
            return []
        return [f"A hook of the project says: {feedback}"]

    async def begin(self) -> None:
        """Before each turn. The first time, the session starts."""
        if self._has_begun:
            return
        self._has_begun = True

        name = self._context.plan.name
        if self._is_sub_agent:
            await self._gather_context("SubagentStart", {"agent_id": self._context.id, "agent_type": name}, name)
        else:
            source = "resume" if self._context.options.resume else "startup"
            await self._gather_context("SessionStart", {"source": source}, source)

    async def compacted(self) -> None:
        self.briefing.forget()
        if not self._is_sub_agent:
            await self._gather_context("PostCompact", {"trigger": "auto"}, "auto")
            await self._gather_context("SessionStart", {"source": "compact"}, "compact")

    async def reason_to_go_on(self, continuations: int) -> str:
        """What a hook tells an agent that wants to stop, and was sent back that many times. It is empty if it may."""
        turn = self._context.turn
        if not self._hooks or turn.halted.is_set():
            return ""
        if continuations == MAX_CONTINUATIONS:
            self._context.frontend.notice(f"A Stop hook sent the agent back {continuations} times, which is the limit.")
            return ""

        details = {"stop_hook_active": continuations > 0, "last_assistant_message": turn.text}
        if self._is_sub_agent:
            name = self._context.plan.name
            answer = await self._hooks.on("SubagentStop", details | {"agent_type": name}, name)
        else:
            answer = await self._hooks.on("Stop", details)

        is_replay = self._context.options.upstream is not None  # Its record has the hook's prompts already.
        if answer.verdict != "deny" or answer.halt or turn.halted.is_set() or is_replay:
            return ""
        self._own_prompt = f"A hook of the project says that you are not done: {answer.reason}"
        return self._own_prompt

    async def close(self) -> None:
        if not self._hooks:
            return
        try:
            if self._has_begun and not self._is_sub_agent:
                await self._hooks.on("SessionEnd", {"reason": "other"}, "other")
        finally:
            await self._hooks.close()

    def _has_hook(self, event: HookEvent) -> bool:
        return self._hooks is not None and self._hooks.watches(event)

    def _name_hooks_left_out(self) -> None:
        """omni does not learn when a sub-agent of the vendor's own starts or stops, on most harnesses."""
        events = [event for event in _SUB_AGENT_EVENTS if self._has_hook(event)]
        if events and not self._has_named_hooks_left_out:
            self._has_named_hooks_left_out = True
            warning = f"the project's {' and '.join(events)} hooks do not run for the vendor's own sub-agents"
            self._context.frontend.notice(f"warning: {warning}")

    async def _on_prompt(self, prompt: str, decision: Decision) -> Decision:
        if self._hooks and prompt != self._own_prompt:
            answer = await self._hooks.on("UserPromptSubmit", {"prompt": prompt})
            decision = self._with_answer(decision, answer, MAIN)
        return decision

    async def _gather_context(self, event: HookEvent, details: Json, subject: str) -> None:
        """For the events whose hooks can stop nothing."""
        if self._hooks:
            answer = await self._hooks.on(event, details, subject)
            self.briefing.add_note(answer.context)

    def _attempt(self, call: ToolCall) -> AttemptedCall:
        os_env = self._context.plan.os_env
        return attempt_of(call, self._context.checkout.root, os_env.cwd if os_env else ".")

    def _personal_decision(self, attempt: AttemptedCall) -> Decision:
        """It does not quote the rule, since verdicts are recorded."""
        decision = Decision()
        for action, text in self._personal.rules:
            stops = parse_rule(text).stops(attempt, denies=action == "deny")
            if stops is not False:
                verdict = action if stops else "ask"
                decision = _stricter(decision, Decision(verdict=verdict, rule=PERSONAL_RULE, reason=_PERSONAL_REASON))
        return decision

    def _with_answer(self, decision: Decision, answer: "HookAnswer", track: str) -> Decision:
        self._halt_if_asked(answer)
        if answer.verdict != "deny":
            self.briefing.add_note(answer.context, track)
        return _stricter(decision, Decision(verdict=answer.verdict, rule=HOOK_RULE, reason=answer.reason))

    def _halt_if_asked(self, answer: "HookAnswer") -> None:
        if answer.halt:
            self._context.turn.halt("denied", answer.halt)


def _stricter(decision: Decision, objection: Decision) -> Decision:
    """The person who is asked sees every reason."""
    if objection.verdict == decision.verdict == "ask":
        return decision.but(reason=f"{decision.reason} {objection.reason}".strip())
    if STRICTNESS[objection.verdict] <= STRICTNESS[decision.verdict]:
        return decision
    fired = (*decision.fired, objection.rule)
    return decision.but(verdict=objection.verdict, rule=objection.rule, reason=objection.reason, fired=fired)
