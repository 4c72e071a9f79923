"""Runs an agent against a scripted model in a scratch repository, and compares what happened with a scenario."""

from collections.abc import Sequence
from pathlib import Path

from omni.core.events import Event
from omni.core.frontend import Answer, Frontend, Question
from omni.core.plan import Plan
from omni.core.text import one_line
from omni.git import Checkout, git
from omni.session.oneshot import run_once
from omni.session.options import Result
from omni.spec.place import Place
from omni.spec.policy_tests import Expectations, Scenario
from omni.spec.script import parse_script
from omni.testing.report import Case, StepVerdict, names_rule

_GIT_SETTINGS = {"user.name": "omni test", "user.email": "test@example.com", "commit.gpgsign": "false"}


class _Person(Frontend):
    """Gives every rule's question the scenario's answer."""

    def __init__(self, approves: bool) -> None:
        self._approves = approves

    async def ask(self, question: Question) -> Answer:
        """A test never opens a host that the agent's file does not list."""
        if self._approves and question.kind == "policy":
            return Answer(outcome="approved", by="omni test")
        return Answer(outcome="refused", by="omni test")


async def run_scenario(plan: Plan, scenario: Scenario, place: Place, folder: Path, case: Case) -> None:
    """Run the agent in `folder`, and note in `case` how it went."""
    checkout = _repository(folder / "workspace", scenario.files)
    if plan.os_env:
        (checkout.root / plan.os_env.cwd).mkdir(parents=True, exist_ok=True)

    script = parse_script(scenario.script(), place.file)
    person = _Person(scenario.approve)
    result = await run_once(plan, checkout, scenario.prompt, script=script, frontend=person, publish=False)
    _note_verdicts(result.events, case)
    _check(scenario.expect, result, place / "expect", case)


def _repository(root: Path, files: dict[str, str]) -> Checkout:
    git(root.parent, "init", "-q", "--template=", "--initial-branch=main", str(root))
    for key, value in _GIT_SETTINGS.items():
        git(root, "config", key, value)

    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    git(root, "add", "-A")
    git(root, "commit", "-q", "--allow-empty", "--no-verify", "-m", "Start")
    return Checkout.require(root)


def _note_verdicts(events: Sequence[Event], case: Case) -> None:
    calls = {event.call_id: event.tool for event in events if event.type == "tool_call"}
    for event in events:
        if event.type != "verdict":
            continue
        if event.rule:
            case.fired.append(event.rule)
        if event.phase == "tool_call" and event.call_id in calls:
            call = calls[event.call_id]
            described = one_line(f"{call.name} {call.summary()}")
            case.steps.append(StepVerdict(described, event.verdict, event.rule, event.reason))


def _check(expect: Expectations, result: Result, place: Place, case: Case) -> None:
    if result.status != expect.status:
        message = f"expected status {expect.status}, got {result.status}. {result.reason}"
        case.fail((place / "status").line, message.strip())
        if result.status == "failed":  # All else would fail too, and hide the cause.
            return

    _check_verdicts(expect, place / "verdicts", case)
    tool_results = "\n".join(event.text for event in result.events if event.type == "tool_result")
    _check_text("text", expect.text, result.text, place, case)
    _check_text("results", expect.results, tool_results, place, case)

    for name, wanted in expect.files.items():
        problem = _file_problem(result.workspace, name, wanted)
        if problem:
            case.fail((place / "files" / name).line, problem)


def _check_verdicts(expect: Expectations, place: Place, case: Case) -> None:
    if expect.verdicts is None:
        return
    for index, (wanted, got) in enumerate(zip(expect.verdicts, case.steps, strict=False)):
        if wanted.verdict != got.verdict or not names_rule(wanted.rule, got.rule):
            expected = " by ".join(filter(None, [wanted.verdict, wanted.rule]))
            case.fail((place / index).line, got.instead_of(expected))

    if len(expect.verdicts) != len(case.steps):
        case.fail(place.line, f"expected {len(expect.verdicts)} tool calls, got {len(case.steps)}")


def _check_text(key: str, wanted: Sequence[str], text: str, place: Place, case: Case) -> None:
    for part in wanted:
        if part not in text:
            case.fail((place / key).line, f"expected {key} with `{part}`, got `{one_line(text, 300)}`")


def _file_problem(workspace: Path, name: str, wanted: bool | str) -> str:
    """`wanted` says whether the file is to exist, or is a text that it is to hold."""
    path = workspace / name
    exists = path.exists(follow_symlinks=False)
    if wanted is False:
        return f"expected {name} not to exist" if exists else ""
    if wanted is True:
        return "" if exists else f"expected {name} to exist"

    # The agent may have left a link to a file of the host's.
    if not path.is_file() or not path.resolve().is_relative_to(workspace.resolve()):
        return f"expected {name} to exist"
    text = path.read_bytes().decode(errors="replace")
    if wanted not in text:
        return f"expected {name} to hold `{wanted}`, got `{one_line(text, 300)}`"
    return ""
