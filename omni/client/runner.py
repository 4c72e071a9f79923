"""A runner: the process that runs one session for a server.

It starts as `python -P -m omni.client.runner`, with $OMNI_RUNNER_URL and $OMNI_RUNNER_TOKEN. Without them it is a
spare, which loads what a session needs and then waits for a line with both on stdin.
"""

import asyncio
import gc
import os
import re
import signal
import sys
import threading
from collections.abc import Collection

from omni.client import takeover
from omni.client.clone import Clone
from omni.client.frontend import RemoteFrontend, outcome_of
from omni.client.link import Link
from omni.core import patches
from omni.core.api import Entry, Outcome
from omni.core.errors import OmniError
from omni.core.runner_api import Farewell, Job, Orders, RunnerReport
from omni.gateway import clouds
from omni.sandbox import toolchains
from omni.session.held_calls import CARRY_ON
from omni.session.native_terminal import close_ui
from omni.session.options import Options
from omni.session.scratch import scratch_folder
from omni.session.session import Session
from omni.session.start import SessionRun
from omni.session.turn import Limits

_KEPT_VARIABLES = re.compile(
    r"(?i)PATH|HOME|USER|TZ|TMPDIR|LANG|LC_\w+|XDG_CACHE_HOME|\w+_PROXY|SSL_CERT_\w+|\w+_CA_\w+"
    r"|(ANTHROPIC|OPENAI|AZURE_OPENAI|GEMINI|GOOGLE_GEMINI)_\w+|GOOGLE_API_KEY"
)


class Runner:
    """Runs a job's instructions, one turn each, in a clone of its workspace."""

    def __init__(self, link: Link, job: Job, frontend: RemoteFrontend, clone: Clone) -> None:
        self._link = link
        self._job = job
        self._frontend = frontend
        self._clone = clone

    async def run(self) -> Farewell:
        self._frontend.skip_stored(self._clone.transcripts)
        self._frontend.earlier_answers = takeover.earlier_answers(self._job, self._clone.checkout.root)
        for remark in (*self._clone.remarks, *takeover.notices_of_lost_calls(self._job, self._clone.events)):
            self._frontend.notice(remark)
        run = SessionRun(self._job.plan, self._clone.checkout, self._options())
        async with run as session:
            if session:
                self._frontend.attach(session, park=self._park, save_files=self._clone.save)
                while order := await self._frontend.next_instruction():
                    if self._link.patiently(self._link.call, "POST", f"/runner/instructions/{order.n}"):
                        await self._run_turn(session, order)

        outcome = Outcome.model_validate(run.result, from_attributes=True)
        return Farewell(outcome=outcome, gave_up=session is None)

    def _options(self) -> Options:
        submission = self._job.submission
        return Options(
            self._frontend,
            takeover.remaining_script(self._job, self._clone.events),
            limits=Limits(submission.max_turns, submission.timeout),
            actor=self._job.owner,
            id=self._job.id,
            resume=bool(self._clone.events),
            held=takeover.held_call(self._job, self._clone.checkout.root),
            chat=submission.chat,
            spent=lambda since, _: self._spent_elsewhere(since),
            share_start=submission.share_start,
            is_fresh=True,
            granted_powers=self._job.powers,
            on_files_changed=self._clone.save,
            on_line=self._frontend.line,
        )

    def _spent_elsewhere(self, since: str) -> float:
        return float(self._link.patiently(self._link.call, "GET", "/runner/spent", since=since))

    async def _run_turn(self, session: Session, order: Entry) -> None:
        self._frontend.report(Entry(kind="began", ref=str(order.n), by=order.by))
        await self._prompt(session, order)
        self._frontend.drafts.end_turn()
        self._frontend.earlier_answers.clear()

        self._link.flush()
        self._frontend.report(Entry(kind="ended", ref=str(order.n), outcome=outcome_of(session)))

    async def _prompt(self, session: Session, order: Entry) -> None:
        assert order.instruction
        frontend = self._frontend
        text = order.instruction.text
        go_on = takeover.prompt_to_go_on(self._job, order.n, self._clone.events)
        frontend.in_turn = True
        frontend.in_native_terminal = text is None
        if order.n <= frontend.last_interrupt:
            session.finish("interrupted", "Interrupted.")
        elif go_on and text:
            frontend.terminal_is_lasting.set()
            await session.prompt(go_on, "omni", ())
        else:
            if go_on == CARRY_ON:  # The terminal opens again once the call that was waiting in it has been made.
                await session.prompt(go_on, "omni", ())
                await close_ui(session)
            frontend.terminal_is_lasting.set()
            await session.prompt(text, order.by, order.instruction.attachments)
        frontend.in_turn = False

    def _park(self) -> None:
        """Leaves mid-turn, with the question open. The next runner takes up the call.

        It would lack the ignored files, such as installed packages, so a runner that has any stays.
        """
        if self._clone.has_ignored_files():
            return
        self._link.flush()
        self._link.leave(Farewell(outcome=Outcome(status="interrupted")))


async def _serve(link: Link, job: Job) -> None:
    """Runs the job while a thread listens for the server's orders, and then ends the process."""
    frontend = RemoteFrontend(link, job)
    loop = asyncio.get_running_loop()

    def hand_over(orders: Orders) -> None:
        loop.call_soon_threadsafe(frontend.take_orders, orders)

    last_order = max((order.n for order in job.orders), default=job.done)
    threading.Thread(target=link.listen, args=(last_order, hand_over), daemon=True).start()

    try:
        farewell = await Runner(link, job, frontend, Clone(link, job)).run()
    except OmniError as error:
        farewell = Farewell(outcome=Outcome(status="failed", reason=str(error)), gave_up=True)
    link.leave(farewell)


def _warm_up() -> None:
    """Loads what a session would load as it starts, so that a spare runner takes its first turn sooner."""
    import httpcore  # noqa: F401

    from omni.gateway import scripted, server, upstream  # noqa: F401
    from omni.policy import engine, fold  # noqa: F401
    from omni.policy.cel import program  # noqa: F401
    from omni.session import assembly  # noqa: F401

    for model in (Job, Orders, RunnerReport):
        model.model_rebuild()


def _restrict_environment(granted: Collection[str]) -> None:
    """Drops the machine's variables, apart from those that the server grants and those that omni itself needs."""
    for_the_cloud = clouds.variables_in_use(os.environ)
    for_python = toolchains.own_libraries()
    for name in list(os.environ):
        if name not in granted and name not in for_the_cloud and not _KEPT_VARIABLES.fullmatch(name):
            del os.environ[name]
    os.environ.update(for_python)

    # With the machine's own settings, a submitted .gitattributes could set off a filter.
    os.environ.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
    # Outside the sandbox, LFS must not download from an address that a submitted .lfsconfig names.
    os.environ.update(GIT_LFS_SKIP_SMUDGE="1")


def main() -> None:
    gc.set_threshold(50_000)  # Start-up makes many objects and little garbage.
    patches.speed_up_imports()
    url = os.environ.get("OMNI_RUNNER_URL")
    token = os.environ.get("OMNI_RUNNER_TOKEN")
    if not (url and token):
        _warm_up()
        words = sys.stdin.readline().split()
        if len(words) != 2:  # The launcher ended without using this spare.
            return
        url, token = words

    with scratch_folder() as scratch:
        link = Link(url, token, scratch)
        signal.signal(signal.SIGTERM, lambda *_: link.abandon("", 128 + signal.SIGTERM))
        try:
            job = link.claim()
        except OmniError as error:
            link.abandon(str(error))

        _restrict_environment(job.variables)
        asyncio.run(_serve(link, job))


if __name__ == "__main__":
    main()
