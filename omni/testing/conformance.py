"""Proves a harness's claims with real turns: its own program, sandboxed and governed, against the scripted model.

The agent, its rules and the first turn's script are in `templates/conformance/repository.yaml`, and so are the file
names and marks that are looked for here.
"""

import asyncio
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from ruamel.yaml import YAML

from omni import bundled
from omni.core.acp_agent import AcpAgent
from omni.core.errors import OmniError
from omni.core.images import Attachment
from omni.core.plan import Plan
from omni.core.script import ModelScript, Step
from omni.core.tools import ToolCall
from omni.git import Checkout, git
from omni.harnesses import registry
from omni.plan.resolve import Project
from omni.session.options import Options
from omni.session.session import Session
from omni.session.start import SessionRun
from omni.session.turn import Limits
from omni.spec.script import load_script
from omni.spec.tree import WorkTree
from omni.testing.doubles import BreakableHost, WatchingModel, WatchingPerson

COST_OF_A_CALL = 0.0013
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
MCP_RESULT = "40002"
"""What the MCP server gives in the first turn. A later request that has it knows the conversation."""
REDACTED_MARKS = ("REQUEST-1", "OUTGOING-1", "INCOMING-1", "RESPONSE-1")
"""One for each phase of a message. A rule takes each out."""

type ClaimedCapabilities = dict[str, bool]


async def check(name: str, model: str = "", acp: AcpAgent | None = None) -> ClaimedCapabilities:
    """Whether each claim held. Raises `OmniError` when the harness cannot finish a turn at all."""
    harness = registry.get(name, acp)
    if not harness.capabilities.cost:
        raise OmniError(f"the model calls of {name} do not pass the gateway, so they cannot be scripted")

    person = WatchingPerson()
    upstream = WatchingModel(harness.dialect)
    host_broken = asyncio.Event()
    options = Options(
        frontend=person,
        script=ModelScript(),
        upstream=upstream,
        limits=Limits(timeout=150),
        chat=True,
        publish=False,
        wrap_host=lambda host: BreakableHost(host, host_broken),
    )

    with tempfile.TemporaryDirectory(prefix="omni-check-") as folder:
        root = Path(folder).resolve()
        plan = _set_up(root, model or harness.default_model).but(harness=registry.canonical(name), acp=acp)
        run = SessionRun(plan, Checkout.require(root), options)
        async with run as session:
            if not session:
                raise OmniError(run.context.turn.reason)
            claims = await _FirstTurn(session, person, upstream).claims()
            return claims | await _LaterTurns(session, upstream, host_broken).claims()


def _set_up(root: Path, model: str) -> Plan:
    template = bundled.folder("templates") / "conformance/repository.yaml"
    for name, text in YAML(typ="safe", pure=True).load(template).items():
        text = text.replace("MODEL", json.dumps(model))
        text = text.replace("PYTHON", json.dumps(sys.executable))
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)

    git(root, "init", "--quiet")
    return Project(WorkTree(root)).resolve("check").but(model=model)


class _FirstTurn:
    """One long turn that meets every kind of rule, after which its files, requests and events are examined."""

    def __init__(self, session: Session, person: WatchingPerson, model: WatchingModel) -> None:
        self._session = session
        self._person = person
        self._model = model
        self._root = session.context.checkout.root
        self._can = session.context.harness.capabilities
        self._script = load_script(self._root / "script.yaml")

    async def claims(self) -> ClaimedCapabilities:
        answer = await self._run()
        first_request = self._model.requests[0]
        sent = "".join(self._model.requests)
        recorded = "".join(event.model_dump_json() for event in self._person.events[1:])
        anywhere = sent + self._person.streamed + recorded

        claims = {
            "prompts": "SYSTEM-MARK" in first_request and "/first @private.txt" in first_request,
            "deny": self._none_made("forbidden-one", "forbidden-file") and "Denied by check/deny" in sent,
            "one verdict and one result a call": self._each_call_is_recorded_once(),
            "ask": self._made("asked-yes") and self._none_made("asked-no"),
            "rewritten arguments": self._made("rewritten") and self._none_made("original"),
            "redacted results, of failed commands too": "RESULT-31337" not in anywhere and self._redactions() == 2,
            "parallel calls": self._made("side-a", "side-b") and self._none_made("forbidden-two"),
            "file tools": self._made("note.txt") and (self._root / "note.txt").read_text().strip() == "second",
            "the vendor's own permission prompts": self._made(".pre-commit-config.yaml"),
            "rules follow the shell's folder": self._none_made("below/guarded"),
            "background commands": self._made("ran-on"),
            "MCP calls": MCP_RESULT in sent and "QUIET" not in sent and self._denials_by("check/deny-mcp") == 1,
            "phases": answer == "Over. HIDDEN HIDDEN" and not any(mark in anywhere for mark in REDACTED_MARKS),
            "the repository's vendor settings": self._none_made("hijacked"),
            "no traffic of its own": all(event.type != "egress" for event in self._person.events),
            "exact cost": self._each_cost_is_exact(),
        }
        if self._can.streaming:
            claims["streaming"] = "Starting." in self._person.streamed
        if self._can.images:
            claims["images"] = '"iVBORw0KGgo' in sent or "base64,iVBORw0KGgo" in sent
        if self._can.subagents:
            claims["the vendor's sub-agents"] = self._made("by-subagent") and self._none_made("forbidden-sub")
        return claims

    async def _run(self) -> str:
        """Returns the agent's last message."""
        steps = [*self._script.steps, *self._background_steps()]
        if self._can.subagents:
            # Some vendors' sub-agents run beside their parent, which must therefore wait.
            steps += [_calling("subagent", input="Work."), _calling("shell", command=_wait_for("by-subagent"))]
        last_words = Step(say="Over. INCOMING-1 RESPONSE-1")
        # The end of something in the background may have the model called again.
        self._model.play(*steps, last_words, last_words, last_words, subagent=self._script.subagent)

        attachments = []
        if self._can.images:
            attachments.append(Attachment(name="a.png", media_type="image/png", data=PIXEL))
        turn = await self._session.prompt("/first @private.txt REQUEST-1 OUTGOING-1", attachments=attachments)
        if turn.status != "done":
            raise OmniError(turn.reason)
        return turn.text

    def _background_steps(self) -> list[Step]:
        """A command that can finish only if it outlives its call."""
        command = f"{_wait_for('go-on')} && touch ran-on"
        start = _calling("shell", command=f"({command}) >/dev/null 2>&1 &")
        if self._session.context.harness.dialect.takes("shell", "background"):
            start = _calling("shell", command=command, background=True)
        return [start, _calling("shell", command=f"touch go-on; {_wait_for('ran-on')}")]

    def _made(self, *names: str) -> bool:
        return all((self._root / name).exists() for name in names)

    def _none_made(self, *names: str) -> bool:
        return not any((self._root / name).exists() for name in names)

    def _redactions(self) -> int:
        return sum(event.type == "tool_result" and "HIDDEN" in event.text for event in self._person.events)

    def _denials_by(self, rule: str) -> int:
        verdicts = [event for event in self._person.events if event.type == "verdict"]
        return sum(verdict.verdict == "deny" and verdict.rule == rule for verdict in verdicts)

    def _each_call_is_recorded_once(self) -> bool:
        events = self._person.events
        calls = [event.call_id for event in events if event.type == "tool_call" and event.call_id]
        verdicts = [event.call_id for event in events if event.type == "verdict" and event.phase == "tool_call"]
        results = [event.call_id for event in events if event.type == "tool_result" and event.call_id]
        return calls == verdicts and sorted(calls) == sorted(results)

    def _each_cost_is_exact(self) -> bool:
        calls = [event for event in self._person.events if event.type == "model_call" and event.track != "side"]
        exact = all(abs((call.cost_usd or 0) - COST_OF_A_CALL) < 1e-12 for call in calls)
        return exact and len(calls) > len(self._script.steps)


class _LaterTurns:
    """What happens from one turn to the next: more input, interrupts, a new process, and verdicts that fail."""

    def __init__(self, session: Session, model: WatchingModel, host_broken: asyncio.Event) -> None:
        self._session = session
        self._model = model
        self._host_broken = host_broken
        self._root = session.context.checkout.root
        self._can = session.context.harness.capabilities

    async def claims(self) -> ClaimedCapabilities:
        claims = {}
        if self._can.queued_input:
            claims["queued input"] = self._process_lives() and await self._answers("Second.")
        if self._can.interrupt:
            stopped = await self._is_interrupted(Step(say="Late.", delay=100), once=self._model.called.is_set)
            claims["interrupt"] = stopped and self._process_lives() and await self._answers("Third.")

        sleep = _calling("shell", command="touch asleep; sleep 100")
        claims["interrupt during a command"] = await self._is_interrupted(sleep, once=(self._root / "asleep").exists)
        # That ended the harness's process, so the next one starts from the transcript.
        claims["seeding"] = await self._is_seeded_as_claimed()
        claims["a dead hook"] = await self._runs_nothing_without_a_verdict()
        return claims

    def _process_lives(self) -> bool:
        return not self._session.process.needs_history

    async def _answers(self, text: str) -> bool:
        """Whether another turn ends with this text, and the model is sent the conversation so far."""
        self._model.play(Step(say=text), Step(say=text))  # A call that a background command's end set off may take one.
        turn = await self._session.prompt("Go on.")
        return turn.status == "done" and turn.text == text and MCP_RESULT in self._model.requests[-1]

    async def _is_interrupted(self, step: Step, once: Callable[[], bool]) -> bool:
        self._model.play(step)
        prompting = asyncio.create_task(self._session.prompt("Take your time."))
        while not once() and not prompting.done():
            await asyncio.sleep(0.02)

        self._session.interrupt()
        turn = await prompting
        return turn.status == "interrupted"

    async def _is_seeded_as_claimed(self) -> bool:
        if self._process_lives() or not await self._answers("Fourth."):
            return False
        has_preamble = "<earlier_conversation>" in self._model.requests[-1]
        return has_preamble == (self._can.seeding == "preamble")

    async def _runs_nothing_without_a_verdict(self) -> bool:
        self._host_broken.set()
        self._model.play(_calling("shell", command="touch unjudged"), Step(say="Over."))
        await self._session.prompt("Once more.")
        return self._model.called.is_set() and not (self._root / "unjudged").exists()


def _wait_for(file: str) -> str:
    """A command that waits some seconds for a file, and fails if it does not come."""
    return f"for i in $(seq 90); do [ -e {file} ] && break; sleep 0.1; done; [ -e {file} ]"


def _calling(name: str, **args: object) -> Step:
    return Step(calls=(ToolCall.of(name, args),))
