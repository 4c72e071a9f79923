"""Runs one of a policy set's tests through the engine that live sessions use."""

import asyncio
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from omni.core.errors import OmniError
from omni.core.events import MessageEvent, ModelCallEvent
from omni.core.llm import Usage
from omni.core.plan import OsEnv, Plan
from omni.core.policy import Action, Decision
from omni.core.text import one_line
from omni.core.tools import ToolCall
from omni.git import git
from omni.plan.resolver.sets import Loaded
from omni.policy.confine import constrain
from omni.policy.engine import Engine
from omni.session.policy_services import SessionServices
from omni.spec.place import Place
from omni.spec.policy_tests import MESSAGE_PHASES, PolicyStep, PolicyTest
from omni.testing.report import Case, StepVerdict, names_rule


async def run_policy_test(loaded: Loaded, test: PolicyTest, place: Place, folder: Path, case: Case) -> None:
    """Judge the test's steps in order, and note in `case` how they went."""
    workspace = _empty_repository(folder, test.branch, tuple(test.remotes.items()))
    answers = list(test.answers)

    async def ask_model(prompt: str, model: str) -> str:
        if not answers:
            raise OmniError("it asks a model, and the test has no `answers` left")
        return answers.pop(0)

    plan = Plan(
        name="test",
        harness=test.harness,
        model=test.model,
        os_env=OsEnv(),
        files=loaded.files,
    )
    plan = constrain(plan.but(policy_sets=(loaded.set,)))
    services = SessionServices(
        plan,
        loop=asyncio.get_running_loop(),
        scratch=folder / "scratch",
        workspace=workspace,
        ask_model=ask_model,
        spent=lambda since: test.spent_elsewhere,
    )
    engine = Engine(plan, actor=test.actor, root=workspace, services=services)
    try:
        await asyncio.to_thread(_run_steps, engine, test, place, case)
    finally:
        await services.close()


@cache
def _empty_repository(folder: Path, branch: str, remotes: tuple[tuple[str, str], ...]) -> Path:
    """Rules only read it, so tests share one."""
    workspace = Path(mkdtemp(dir=folder), "workspace")
    git(folder, "init", "-q", "--template=", f"--initial-branch={branch}", str(workspace))
    for name, url in remotes:
        git(workspace, "remote", "add", "--", name, url)
    return workspace


def _run_steps(engine: Engine, test: PolicyTest, place: Place, case: Case) -> None:
    for index, step in enumerate(test.steps):
        for _ in range(step.repeat):
            problem = _run_step(engine, step, case)
            if problem:
                case.fail((place / "steps" / index).line, problem)
                break


def _run_step(engine: Engine, step: PolicyStep, case: Case) -> str:
    """Returns what is not as expected. Where a step has several actions, its expectations are about the last."""
    engine.model = step.model or engine.model
    if step.cost or step.tokens:
        usage = Usage(input_tokens=step.tokens)
        engine.observe(ModelCallEvent(model=engine.model, usage=usage, cost_usd=step.cost))

    actions = _actions(step)
    for action in actions:
        decision = engine.judge(action)
        verdict = _note(case, step, action, decision)
        goes_ahead = decision.verdict == "allow" or (decision.verdict == "ask" and step.approve)
        if goes_ahead:
            engine.commit(decision)
            if action.phase == "request":
                engine.observe(MessageEvent(role="user", text=action.text))

        if action is actions[-1]:
            unmet = _unmet_expectation(step, action, decision)
            return verdict.instead_of(unmet) if unmet else ""
        if not goes_ahead:
            return f"{verdict.action}: the call has no result, as it got {verdict}. {decision.reason}".strip()
    return ""


def _note(case: Case, step: PolicyStep, action: Action, decision: Decision) -> StepVerdict:
    """Add a verdict to the case. A repeated step is listed again only when its verdict changes."""
    described = one_line(f"{action.phase} {_payload(action)}")
    verdict = StepVerdict(described, decision.verdict, decision.rule, decision.reason)
    if step.repeat == 1 or case.steps[-1:] != [verdict]:
        case.steps.append(verdict)
    case.fired += [rule for rule in decision.fired if rule not in case.fired]
    return verdict


def _actions(step: PolicyStep) -> list[Action]:
    actions = []
    for phase in MESSAGE_PHASES:
        text = getattr(step, phase)
        if text is not None:
            actions.append(Action(phase=phase, text=text))

    tool = step.tool()
    if tool:
        actions.append(Action(phase="tool_call", tool=tool))
    if step.result is not None:
        tool = tool or ToolCall.of("shell", {"command": "true"})
        actions.append(Action(phase="tool_result", tool=tool, result=step.result, is_error=step.error))
    return actions


def _payload(action: Action) -> str:
    if action.phase == "tool_call" and action.tool:
        return str(action.tool)
    return action.result or action.text


def _unmet_expectation(step: PolicyStep, action: Action, decision: Decision) -> str:
    # A broken rule denies, which must not pass for the denial that the test is after.
    if decision.reason.startswith(f"Rule {decision.rule} failed") and not step.reason:
        return "no rule to fail"
    if step.expect not in (None, decision.verdict) or not names_rule(step.rule, decision.rule):
        return " by ".join(filter(None, [step.expect or "a verdict", step.rule]))
    if step.reason not in decision.reason:
        return f"a reason with `{step.reason}`"

    payload = _payload(decision.rewritten or action)
    if step.rewritten not in (None, payload):
        return f"the payload `{step.rewritten}` and not `{payload}`"
    return ""
