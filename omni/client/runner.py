"""A runner: `python -P -m omni.client.runner`, with $OMNI_RUNNER_URL and $OMNI_RUNNER_TOKEN or both on stdin."""

import asyncio
import gc
import os
import re
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module

from omni.client.attendant import Attendant
from omni.client.clone import Clone
from omni.client.link import Link
from omni.core.api import Entry, Farewell, Job, Orders, Outcome, Report
from omni.core.errors import OmniError
from omni.core.events import Event
from omni.core.llm import MAIN
from omni.core.script import Script
from omni.session.options import Options
from omni.session.runner import Session
from omni.session.scratch import scratch_folder
from omni.session.turn import Limits

GO_ON = "This session moved to another machine. Go on with the task from where it stopped, and repeat no finished call."
ASK_AGAIN = f"{GO_ON} The calls that were waiting for approval did not run: make them again, exactly as they were."
_KEPT = re.compile(
    r"(?i)PATH|HOME|USER|TZ|TMPDIR|LANG|LC_\w+|XDG_CACHE_HOME|\w+_PROXY|SSL_CERT_\w+|\w+_CA_\w+"
    r"|(ANTHROPIC|OPENAI|AZURE_OPENAI|GEMINI|GOOGLE_GEMINI)_\w+|GOOGLE_API_KEY"
)
_WARMED = "gateway.server gateway.scripted gateway.upstream policy.engine policy.fold policy.cel.program"
_WARMED += " session.calls session.governor session.oracle session.own_tools session.traffic session.files"


class Runner:
    def __init__(self, link: Link, job: Job, attendant: Attendant, clone: Clone) -> None:
        self._link, self._job, self._attendant, self._clone = link, job, attendant, clone

    async def run(self) -> Farewell:
        job, attendant, submission = self._job, self._attendant, self._job.submission
        attendant.stored.update({id: len(lines) for id, lines in self._clone.transcripts.items()})
        link, events = self._link, self._clone.events
        options = Options(
            attendant,
            submission.script and _rest_of(submission.script, events[job.submitted_at :], job.began > job.done),
            limits=Limits(submission.max_turns, submission.timeout),
            actor=job.owner,
            id=job.id,
            resume=bool(events),
            chat=submission.chat,
            spent=lambda since, _: float(link.patiently(link.call, "GET", "/runner/spent", since=since)),
            on_line=attendant.line,
        )
        async with Session(job.plan, self._clone.checkout, options) as session:
            attendant.session, attendant.park = session, self._park
            while session.ready and (order := await self._next()):
                await self._turn(session, order)
        outcome = Outcome.model_validate(session.result, from_attributes=True)
        return Farewell(outcome=outcome, gave_up=not session.ready)

    def _park(self) -> None:
        """Leave mid-turn, with the questions open and nothing recorded of them. The next runner asks again."""
        self._link.flush()
        with suppress(OmniError):  # The transcript has the files too.
            self._clone.save()
        self._link.leave(Farewell(outcome=Outcome(status="interrupted")))

    async def _next(self) -> Entry | None:
        attendant = self._attendant
        if not attendant.instructions and self._job.submission.chat and not attendant.attended:
            attendant.instructed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(attendant.instructed.wait(), self._job.idle)
        return attendant.instructions.popleft() if attendant.instructions else None

    async def _turn(self, session: Session, order: Entry) -> None:
        attendant, job, earlier = self._attendant, self._job, self._clone.events
        assert order.instruction
        text, by, attachments = order.instruction.text, order.by, order.instruction.attachments
        attendant.report(Entry(kind="began", ref=str(order.n), by=by))
        prompted = any(event.type == "message" and event.role == "user" for event in earlier[job.began_at :])
        if text and order.n == job.began and prompted:
            text, by, attachments = ASK_AGAIN if _unapproved(earlier) else GO_ON, "omni", ()
            attendant.used_tools = True
        attendant.busy, attendant.attended = True, text is None
        if order.n > attendant.interrupted:
            await session.prompt(text, by, attachments)
        else:
            session.finish("interrupted", "Interrupted.")
        attendant.busy, turn = False, session.turn
        self._link.flush()
        if attendant.used_tools:
            for path in await asyncio.to_thread(self._clone.save):
                attendant.notice(f"warning: {path} is too large to keep")
        said, reason = map(session.secrets.scrub, (turn.text, turn.reason))
        outcome = Outcome(status=turn.status, text=said, reason=reason, cost_usd=session.journal.total_cost)
        attendant.report(Entry(kind="ended", ref=str(order.n), outcome=outcome))


def _unapproved(events: Sequence[Event]) -> bool:
    """Whether the last model call led to a question that has no answer on record."""
    verdicts = {event.seq for event in _last_step(events) if event.type == "verdict" and event.verdict == "ask"}
    return bool(verdicts - {event.verdict_seq for event in events if event.type == "approval"})


def _last_step(events: Sequence[Event]) -> Sequence[Event]:
    return events[max((i for i, e in enumerate(events) if e.type == "model_call" and e.track == MAIN), default=0) :]


def _rest_of(script: Script, events: Sequence[Event], mid_turn: bool) -> Script:
    """A scripted model cannot read `GO_ON`, so it is wound forward to where the transcript stops."""
    taken = sum(event.type == "model_call" and event.track == MAIN for event in events)
    taken -= sum(event.type == "message" and event.text == ASK_AGAIN for event in events[: -len(_last_step(events))])
    steps = script.steps[taken:]
    if mid_turn and _unapproved(events) and 0 < taken <= len(script.steps):
        finished = sum(event.type == "tool_result" and event.status != "interrupted" for event in _last_step(events))
        steps = (script.steps[taken - 1].but(say="", calls=script.steps[taken - 1].calls[finished:]), *steps)
    answers = sum(event.type == "model_call" and event.track == "policy" for event in events)
    return script.but(steps=steps, policy=script.policy[answers:])


async def _serve(link: Link, job: Job) -> None:
    attendant, loop = Attendant(link, job), asyncio.get_running_loop()
    heard = max([job.done, *(order.n for order in job.orders)])
    listen = partial(link.listen, heard, lambda orders: loop.call_soon_threadsafe(attendant.hear, orders))
    threading.Thread(target=listen, daemon=True).start()
    try:
        farewell = await Runner(link, job, attendant, Clone(link, job)).run()
    except OmniError as error:
        farewell = Farewell(outcome=Outcome(status="failed", reason=str(error)), gave_up=True)
    link.leave(farewell)


def main() -> None:
    gc.set_threshold(50_000)
    given = [os.environ.get(f"OMNI_RUNNER_{name}", "") for name in ("URL", "TOKEN")]
    if not all(given):
        for name in ("httpcore", *(f"omni.{name}" for name in _WARMED.split())):
            import_module(name)
        for model in (Job, Orders, Report):
            model.model_rebuild()
        if len(given := sys.stdin.readline().split()) != 2:
            return
    with scratch_folder() as scratch:
        link = Link(given[0], given[1], scratch)
        signal.signal(signal.SIGTERM, lambda *_: link.abandon("", 128 + signal.SIGTERM))
        try:
            job = link.claim()
        except OmniError as error:
            link.abandon(str(error))
        for name in [name for name in os.environ if not (_KEPT.fullmatch(name) or name in job.variables)]:
            del os.environ[name]
        # With the machine's own settings, a submitted .gitattributes could set off a filter.
        os.environ.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
        asyncio.run(_serve(link, job))


if __name__ == "__main__":
    main()
