"""A session's parts made by hand, with no harness, sandbox, gateway or repository."""

import asyncio
import functools
from pathlib import Path
from types import SimpleNamespace

from omni.core.frontend import Answer, Frontend
from omni.core.harness import Harness
from omni.core.tools import Dialect, VendorTool
from omni.policy.engine import Engine
from omni.session.call_record import CallRecords
from omni.session.context import Family, SessionContext
from omni.session.conventions import Conventions
from omni.session.host import SessionHost
from omni.session.journal import Journal
from omni.session.judge import Judge
from omni.session.options import Options
from omni.session.prompts import Prompts
from omni.session.terminal_turns import TerminalTurns
from omni.session.tool_calls import ToolCalls
from omni.session.tool_results import ToolResults
from tests.support.judging import plan_of

DIALECT = Dialect(
    tools=(
        VendorTool("Run", "shell", "shell", {"command": "cmd"}),
        VendorTool("Look", "read", "read", {"path": "file"}),
    ),
    prefix="omni_",
    unfinished="Still running",
)
HARNESS = Harness("made-up", executor=None, dialect=DIALECT, wires=("chat",), vendors=(), default_model="m")
NO_PUSH = {"when": 'runs("git push")', "verdict": "deny", "reason": "No pushing."}
HIDE_PINS = {"on": "tool_result", "redact": [{"pattern": r"PIN-\d+", "replacement": "HIDDEN"}]}


def in_event_loop(test):
    """Lets pytest run a test that is a coroutine."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


class Person(Frontend):
    """Gives one outcome to every question, or with None never answers."""

    def __init__(self, outcome="unattended"):
        self.outcome = outcome
        self.questions = []
        self.notices = []

    def notice(self, text):
        self.notices.append(text)

    async def ask(self, question):
        self.questions.append(question)
        if self.outcome is None:
            await asyncio.Event().wait()
        return Answer(outcome=self.outcome)


class RecorderInMemory:
    def __init__(self):
        self.events = []

    def append(self, event, sync=False):
        self.events.append(event.but(seq=len(self.events)))
        return self.events[-1]


class NoFiles:
    """Notes each checkpoint that is asked for, with whether a call runs afterwards."""

    has_failed = False

    def __init__(self):
        self.checkpoints = []
        self.is_ahead = False

    def checkpoint_ahead(self):
        self.is_ahead = True

    def forget_checkpoint_ahead(self):
        self.is_ahead = False

    async def checkpoint_or_fail(self, is_working):
        await self.checkpoint(is_working)
        return True

    async def checkpoint(self, is_working=False):
        self.checkpoints.append(is_working)

    def take_notes(self):
        return []

    async def recorded(self):
        pass


def context_of(plan=None, family=None, **options):
    plan = plan or plan_of()
    options = Options(**{"frontend": Person(), "actor": "ann"} | options)
    return SessionContext(plan, SimpleNamespace(root=Path("/work")), options, HARNESS, family or Family(plan))


class Parts:
    """The parts up to `ToolCalls`, under some policy sets."""

    def __init__(self, *sets, plan=None, tools=(), parent=None, **options):
        self.context = context_of(plan or plan_of(*sets), parent and parent.context.family, **options)
        self.person = self.context.frontend
        engine = Engine(
            self.context.plan, actor="ann", root="/work", live=False, parent=parent and parent.journal.engine
        )
        self.journal = Journal(self.context, RecorderInMemory(), engine, parent and parent.journal)
        self.conventions = Conventions(self.context)
        self.judge = Judge(engine, self.journal, self.context, lambda path: False, self.conventions)
        self.files = NoFiles()
        self.prompts = Prompts(self.context, self.judge, self.journal)
        records = CallRecords()
        results = ToolResults(self.context, self.judge, self.journal, self.files, records, self.conventions, list)
        self.tool_calls = ToolCalls(self.context, self.judge, self.files, records, self.conventions, results, tools)
        terminal_turns = TerminalTurns(self.context, self.prompts, self.conventions)
        self.host = SessionHost(self.tool_calls, self.prompts, terminal_turns)

    def events(self, type=None):
        return [event for event in self.journal.recorder.events if type in (None, event.type)]

    def types(self):
        return [event.type for event in self.events()]
