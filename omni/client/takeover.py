"""How a runner goes on with a turn that an earlier runner began and did not end."""

import json
from collections.abc import Sequence
from pathlib import Path

from omni.core.api import Asked
from omni.core.events import Event
from omni.core.held_call import HeldCall
from omni.core.llm import MAIN
from omni.core.runner_api import Job
from omni.core.script import ModelScript
from omni.core.text import one_line
from omni.session.held_calls import CARRY_ON

GO_ON = "This session moved to another machine. Go on with the task from where it stopped, and repeat no finished call."
ASK_AGAIN = f"{GO_ON} The calls that were waiting for approval did not run: make them again, exactly as they were."
LOST_CALL = "This call did not run, even if it was approved, since only the runner that was lost could make it: {call}"


def held_call(job: Job, root: Path) -> HeldCall | None:
    """The call that the last runner left waiting, with its paths in this runner's workspace."""
    if not job.held:
        return None

    old_root = _in_json(job.held.root)
    moved = job.held.model_dump_json().replace(old_root, _in_json(str(root)))
    return HeldCall.model_validate_json(moved)


def _in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def earlier_answers(job: Job, root: Path) -> list[Asked]:
    """With their questions as this runner would ask them."""
    if not job.held:
        return list(job.answered)

    old_root = job.held.root
    moved = []
    for asked in job.answered:
        fields = {name: getattr(asked.question, name) for name in ("subject", "reason", "for_session")}
        here = {name: text.replace(old_root, str(root)) for name, text in fields.items()}
        moved.append(asked.but(question=asked.question.but(**here)))
    return moved


def prompt_to_go_on(job: Job, instruction_number: int, events: Sequence[Event]) -> str | None:
    """What to tell the agent in place of an instruction that it was given already. None if it was not given it."""
    if instruction_number != job.began:
        return None
    if not any(event.type == "message" and event.role == "user" for event in events[job.began_at :]):
        return None
    if job.held:
        return CARRY_ON

    paragraphs = [ASK_AGAIN if _awaits_approval(events) else GO_ON]
    for asked in job.answered:
        if asked.answer and asked.answer.text:
            paragraphs.append(f"You had asked: {asked.question.subject}\nThe answer was: {asked.answer.text}")
    return "\n\n".join(paragraphs)


def notices_of_lost_calls(job: Job, events: Sequence[Event]) -> list[str]:
    """What to tell the people about a call that was waiting for them, if this runner cannot make it."""
    if job.held or job.began <= job.done:
        return []

    in_this_turn = events[job.began_at :]
    asked_about = {event.call_id for event in in_this_turn if event.type == "verdict" and event.verdict == "ask"}
    settled = {event.call_id for event in in_this_turn if event.type == "approval" or event.type == "tool_result"}
    lost = asked_about - settled
    calls = [event.tool for event in in_this_turn if event.type == "tool_call" and event.call_id in lost]
    return [LOST_CALL.format(call=one_line(str(call))) for call in calls]


def remaining_script(job: Job, events: Sequence[Event]) -> ModelScript | None:
    """The job's script, wound forward to where the transcript stops, since a scripted model cannot read `GO_ON`."""
    script = job.submission.script
    if not script:
        return None

    events = events[job.submitted_at :]
    last_step = _last_step(events)
    # A step that was played a second time, after `ASK_AGAIN`, counts once.
    repeated = sum(event.type == "message" and event.text == ASK_AGAIN for event in events[: -len(last_step)])
    played = _count_model_calls(events, MAIN) - repeated
    steps = script.steps[played:]

    mid_turn = job.began > job.done
    if mid_turn and _awaits_approval(events) and 0 < played <= len(script.steps):
        stopped = script.steps[played - 1]
        made = sum(event.type == "tool_result" and event.status != "interrupted" for event in last_step)
        if job.held:
            made = sum(event.type == "tool_call" and event.track == MAIN for event in last_step)
        if stopped.calls[made:]:
            steps = (stopped.but(say="", calls=stopped.calls[made:]), *steps)

    return script.but(steps=steps, policy=script.policy[_count_model_calls(events, "policy") :])


def _awaits_approval(events: Sequence[Event]) -> bool:
    """Whether the last model call led to a question that has no answer on record."""
    asked = {event.seq for event in _last_step(events) if event.type == "verdict" and event.verdict == "ask"}
    answered = {event.verdict_seq for event in events if event.type == "approval"}
    return bool(asked - answered)


def _last_step(events: Sequence[Event]) -> Sequence[Event]:
    """The agent's last model call, and all that followed it."""
    start = 0
    for index, event in enumerate(events):
        if event.type == "model_call" and event.track == MAIN:
            start = index
    return events[start:]


def _count_model_calls(events: Sequence[Event], track: str) -> int:
    return sum(event.type == "model_call" and event.track == track for event in events)
