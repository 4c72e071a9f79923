"""From flags to a finished session: what `run`, `resume` and `fork` have in common."""

import asyncio
import os
import signal
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import typer

from omni.cli.egress_flag import with_egress
from omni.cli.flags import RunFlags
from omni.cli.output.common import note, print_json
from omni.cli.output.recovering import recover_workspace
from omni.cli.output.terminal import TerminalFrontend, at_terminal
from omni.cli.prompt_input import attachments_of, prompt_of
from omni.cli.sharing import check_server, run_once_shared
from omni.core import patches
from omni.core.egress import EgressRule
from omni.core.errors import FAILED, GATED, INTERRUPTED, USAGE, Diagnostic, Invalid, OmniError
from omni.core.images import Attachment
from omni.core.plan import Plan
from omni.core.text import dollars, printable
from omni.git import Checkout
from omni.plan.resolve import Overrides, resolve_for_run, switch
from omni.plan.resolver.sources import BUNDLED
from omni.sandbox import index_consent, powers
from omni.session.options import Options, Result
from omni.session.turn import Limits
from omni.transcript.folder import HELD, PRIVATE

EXIT_CODES = {"done": 0, "failed": FAILED, "denied": GATED, "interrupted": INTERRUPTED}


def overrides_of(flags: RunFlags) -> Overrides:
    params = {}
    for param in flags.param or []:
        name, equals, value = param.partition("=")
        if not equals:
            raise OmniError(f"--param {param} has no value", fix="Write NAME=VALUE.", exit_code=USAGE)
        params[name] = value
    return Overrides(flags.harness, flags.model, tuple(flags.policy or ()), params)


def plan_for(agent: str, flags: RunFlags, checkout: Checkout) -> Plan:
    """Today's plan for an agent, with its powers on this machine confirmed."""
    plan = unconfirmed_plan(agent, flags, checkout)
    if not powers.confirmed(checkout, plan):
        _confirm_powers(plan, checkout, flags)
    _ask_for_index_logins(plan, checkout, flags)
    return plan


def unconfirmed_plan(agent: str, flags: RunFlags, checkout: Checkout) -> Plan:
    """Today's plan for an agent. Whoever runs it must first have its powers confirmed."""
    recover_workspace(checkout)
    plan = _resolve(agent, flags, checkout)
    if flags.egress:
        plan = with_egress(plan, flags.egress)
    if flags.harness and not flags.model and not plan.is_bare:
        note(f"On {plan.harness}, the model is {plan.model}.")
    if flags.plan:
        from omni.plan.saved import load_checked

        plan = load_checked(flags.plan, agent, plan, flags.model)
    return plan


def on_what_is_installed(plan: Plan, flags: RunFlags) -> Plan:
    """Moves a bundled lead that cannot run here to the vendor of one of its sub-agents, as `--harness` would.

    Any other agent stays where its file puts it, since somebody chose that.
    """
    is_bundled_lead = plan.source.startswith(BUNDLED) and plan.agents and not plan.is_bare
    if not is_bundled_lead or flags.harness or flags.model or flags.plan:
        return plan

    from omni.session.roster import stand_in_for  # It loads the gateway, which other runs do after the harness starts.

    stand_in = stand_in_for(plan, scripted=flags.script is not None)
    if not stand_in:
        return plan
    note(f"{plan.name} runs on {stand_in.harness} with {stand_in.model}, since {plan.harness} cannot run here.")
    return switch(plan, stand_in.harness, stand_in.model)


def launch(plan: Plan, checkout: Checkout, flags: RunFlags, **more_options: Any) -> None:
    """Run a session here, report it, and exit with its code. `more_options` are fields of `Options`."""
    if sys.platform == "win32":
        raise OmniError("agents cannot run on Windows itself", fix="Run omni inside WSL 2.")
    if flags.detach:
        raise OmniError("--detach needs a server to keep the session", fix="Add --runner URL.", exit_code=USAGE)

    patches.skip_aiohttp_default_authorities()
    prompt = prompt_of(flags)
    options = replace(options_of(flags, checkout), **more_options)
    if plan.is_bare:
        options = replace(options, personal_checkout=checkout.root)
    if flags.format == "text" and not (flags.commit or flags.share or options.origin):
        options = replace(options, records_failed_start=False)
    attachments = attachments_of(flags)
    if flags.share:
        check_server(flags.share)
    if prompt is None:
        from omni.cli.chat.loop import chat

        options = replace(options, chat=True, first_message=flags.first_message)
        result = asyncio.run(chat(plan, checkout, options, attachments, flags.share))
    elif flags.share:
        result = asyncio.run(run_once_shared(plan, checkout, options, prompt, attachments, flags.share))
    else:
        result = asyncio.run(_run_once(plan, checkout, options, prompt, attachments))
    report(result, flags, said=prompt is None)


def report(result: Result, flags: RunFlags, *, said: bool = False) -> None:
    """Print how a session ended, commit it if asked, and exit. `said`: its last message is on the screen already."""
    transcript = os.path.relpath(result.transcript)
    shown_as_it_came = said or (sys.stdout.isatty() and sys.stderr.isatty())
    if flags.format == "json":
        print_json(_as_json(result, transcript))
    elif flags.format == "text" and result.text and not shown_as_it_came:
        print(printable(result.text), flush=True)

    _note_ending(result, transcript)
    if flags.commit:
        _commit(result)
    elif result.transcript.parent.name == PRIVATE and result.status != "failed":  # A failure ends with its fix.
        note(f"The transcript is private. To put it in the repository: omni commit {result.session}")
    elif result.transcript.parent.name == HELD:
        note(f"warning: the transcript may hold a secret, so it is on no branch yet. See: omni commit {result.session}")
    raise typer.Exit(EXIT_CODES[result.status])


def warn(problem: Diagnostic) -> None:
    note(f"warning: {problem.file}:{problem.line}: {problem.message}")


def _resolve(agent: str, flags: RunFlags, checkout: Checkout) -> Plan:
    """Offers to fetch a pinned set that is missing."""
    resolve = partial(resolve_for_run, Path.cwd(), agent, overrides_of(flags), warn)
    try:
        return resolve()
    except Invalid as error:
        from omni.cli.pins import fetch_if_allowed  # It loads the whole resolver.

        lacks_a_pin = any(problem.code == "not-fetched" for problem in error.diagnostics)
        if not lacks_a_pin or not fetch_if_allowed(checkout, flags.yes):
            raise
    return resolve()


def _confirm_powers(plan: Plan, checkout: Checkout, flags: RunFlags) -> None:
    listed = "".join(f"\n  {power}" for power in powers.host_powers(plan, checkout.root))
    note(f"{plan.name} takes powers on this machine:{listed}")

    allowed = flags.yes or (at_terminal() and typer.confirm("Allow these?", err=True))
    if not allowed:
        raise OmniError("these powers are not confirmed", fix="To confirm them, add --yes.", exit_code=GATED)
    powers.confirm(checkout, plan)


def _ask_for_index_logins(plan: Plan, checkout: Checkout, flags: RunFlags) -> None:
    """The agent runs either way, since most indexes also serve those who have no login."""
    wanted = index_consent.unanswered(checkout, plan)
    if not wanted:
        return
    listed = "".join(f"\n  {power}" for power in wanted)
    note(f"With your agreement, {plan.name}:{listed}")
    if not flags.yes and not at_terminal():
        note("It runs without that. To agree, add --yes.")
        return

    is_agreed = flags.yes or typer.confirm("Allow that? It runs either way.", err=True)
    index_consent.record(checkout, plan.name, wanted, is_agreed=is_agreed)
    if not is_agreed:
        note(f"To be asked again, delete {index_consent.answers_file(checkout)}.")


def options_of(flags: RunFlags, checkout: Checkout) -> Options:
    script = None
    if flags.script:
        from omni.spec.script import load_script

        script = load_script(flags.script)

    terminal = TerminalFrontend(flags.format)
    return Options(
        frontend=terminal,
        script=script,
        limits=Limits(flags.max_turns, flags.timeout),
        share_start=flags.share_start,
        offer_ports=at_terminal(),
        remember_egress=partial(_remember_egress, checkout),
        on_line=terminal.line if flags.format == "jsonl" else None,
    )


async def _run_once(
    plan: Plan, checkout: Checkout, options: Options, prompt: str, attachments: list[Attachment]
) -> Result:
    from omni.session.start import SessionRun

    run = SessionRun(plan, checkout, options)
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(stop, run.interrupt)
    return await run.once(prompt, attachments)


def _remember_egress(checkout: Checkout, agent: Plan, rule: EgressRule) -> None:
    """Write the rule that the user answered "always" to into the agent's file."""
    from omni.spec.edit import add_egress_rule

    try:
        add_egress_rule(checkout.root / agent.source, rule, agent=agent.name)
        note(f'Added "{rule}" to {agent.source}.')
    except (OmniError, OSError) as error:
        note(f"warning: the rule holds for this session only: {error}")


def _as_json(result: Result, transcript: str) -> dict[str, object]:
    return {
        "session": result.session,
        "workspace": result.workspace,
        "status": result.status,
        "text": result.text,
        "cost_usd": result.cost_usd,
        "transcript": transcript,
        "reason": result.reason,
        "scripted": result.scripted,
    }


def _note_ending(result: Result, transcript: str) -> None:
    for line in result.losses:
        note(line)
    if result.created:
        note(f"Set aside: {', '.join(result.created)}. To review and accept that: omni accept {result.session}")

    facts = [result.status, dollars(result.cost_usd)]
    if result.scripted:
        facts.append("scripted model")
    note(" · ".join([*facts, transcript]))

    if result.status == "failed":
        note(f"error: {result.reason}")
    elif result.status == "denied":
        note(f"stopped: {result.reason}")


def _commit(result: Result) -> None:
    from omni.transcript.commit import commit

    # A transcript on a branch is read from the git directory, which is in no checkout.
    checkout = Checkout.find(result.transcript.parent) or Checkout.require(Path.cwd())
    note(commit(checkout, result.transcript, result.branch or None).message)
