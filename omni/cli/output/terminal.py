"""A session as it happens, on stderr, and its questions."""

import asyncio
import os
import re
import sys
from typing import TYPE_CHECKING

from omni.cli.output.common import console, note
from omni.core.events import Event
from omni.core.frontend import Answer, Frontend, Question
from omni.core.inquiry import Inquiry
from omni.core.text import printable

if TYPE_CHECKING:
    from rich.text import Text

INQUIRY_PROMPT = "A number, or your own answer: "
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan", "#": "yellow"}
_REFUSAL = re.compile(r"no?(?:[\s,:.]+(?P<reason>.*))?", re.IGNORECASE | re.DOTALL)


def at_terminal() -> bool:
    """Whether there is a person who can be asked."""
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


class TerminalFrontend(Frontend):
    """The frontend of a run with `-p`. It loads rich only when there is something to show, to start sooner."""

    def __init__(self, format: str = "text") -> None:
        self._quiet = format != "text"
        self._root: str | None = None
        self._sub_agents: dict[str, str] = {}
        """What to call each sub-agent's session."""
        self._asking = asyncio.Lock()

    def is_root(self, session: str) -> bool:
        """Whether this is the session that the user started, which is always the first to be heard from."""
        self._root = self._root or session
        return session == self._root

    def line(self, session: str, line: bytes) -> None:
        """For `--format jsonl`: the root session's transcript, as it is written."""
        if self.is_root(session):
            sys.stdout.buffer.write(line)
            sys.stdout.flush()

    def event(self, session: str, event: Event) -> None:
        if event.type == "child" and event.status == "started":
            self._sub_agents[event.session] = f"{event.agent} {event.title}".strip()

        own_prompt = event.type == "message" and event.role == "user"
        if self._quiet or own_prompt or event.type == "end":
            return
        from omni.cli.output.render import event_text

        text = event_text(event)
        if text:
            self.show(text, self._sub_agents.get(session, ""))

    def show(self, text: "Text", agent: str = "") -> None:
        from rich.text import Text

        prefix = Text(f"{printable(agent)} │ " if agent else "", "magenta")
        for line in text.split("\n"):
            console(stderr=True).print(Text.assemble(prefix, line), soft_wrap=True)

    def notice(self, text: str) -> None:
        note(text)

    async def ask(self, question: Question) -> Answer:
        if not at_terminal():
            return Answer(outcome="unattended")
        async with self._asking:
            self.show(question_text(question))
            typed = await _read_line(f"Allow? {answers_on_offer(question)} ")
        return parse_answer(question, typed) or Answer(outcome="refused")

    async def inquire(self, inquiry: Inquiry) -> str | None:
        if not at_terminal():
            return None
        async with self._asking:
            self.show(inquiry_text(inquiry))
            return parse_choice(inquiry, await _read_line(INQUIRY_PROMPT))


def inquiry_text(inquiry: Inquiry) -> "Text":
    from rich.text import Text

    text = Text.assemble(("The agent asks\n", "bold cyan"), printable(inquiry.text))
    for number, choice in enumerate(inquiry.choices, 1):
        text.append(f"\n  {number}. {printable(choice)}")
    return text


def parse_choice(inquiry: Inquiry, typed: str) -> str:
    """A number stands for that choice, and several with commas for those. Anything else is the person's own answer."""
    choices = {str(number): choice for number, choice in enumerate(inquiry.choices, 1)}
    numbers = [word.strip() for word in typed.split(",")]
    if all(number in choices for number in numbers):
        return ", ".join(choices[number] for number in numbers)
    return typed.strip()


def answers_on_offer(question: Question) -> str:
    offered = ["[y]es"]
    if question.kind == "egress":
        offered = ["[y]es for this session"]
    if question.for_session:
        offered.append("yes for this [s]ession")
    if question.always:
        offered.append("[a]lways")
    return ", ".join([*offered, "[n]o or `n REASON`"])


def parse_answer(question: Question, typed: str) -> Answer | None:
    """None for anything but the choices that the question offers."""
    word = typed.strip().lower()
    if word in ("y", "yes"):
        return Answer(outcome="approved")
    if word in ("s", "session") and question.for_session:
        return Answer(outcome="approved", for_session=True)
    if word in ("a", "always") and question.always:
        return Answer(outcome="approved", always=True)

    refusal = _REFUSAL.fullmatch(typed.strip())
    if refusal:
        return Answer(outcome="refused", reason=refusal["reason"] or "")
    return None


def question_text(question: Question) -> "Text":
    from rich.text import Text

    who = question.asker
    text = Text.assemble((f"{printable(who)} needs approval", "bold yellow"))
    if question.rule:
        text.append(f" ({printable(question.rule)})", "yellow")

    is_diff = question.is_diff or question.subject.startswith(("--- ", "*** "))  # An older runner does not say.
    for line in printable(question.subject).split("\n"):
        style = _DIFF_COLOURS.get(line[:1], "") if is_diff else "bold"
        text.append(f"\n    {line}", style)

    if question.reason:
        text.append(f"\n{printable(question.reason).strip()}")
    if question.for_session:
        text.append(f"\nFor this session: {printable(question.for_session)}.", "dim")
    if question.always:
        text.append(f"\nAlways: {printable(question.always).rstrip()}")
    return text


async def _read_line(prompt: str) -> str:
    import termios  # Windows has none.

    loop = asyncio.get_running_loop()
    typed = asyncio.Event()
    termios.tcflush(0, termios.TCIFLUSH)  # Keys pressed before the question was shown do not answer it.
    print(prompt, end="", file=sys.stderr, flush=True)
    loop.add_reader(0, typed.set)
    try:
        await typed.wait()
    except asyncio.CancelledError:
        print(file=sys.stderr)
        raise
    finally:
        loop.remove_reader(0)
    return os.read(0, 4096).decode(errors="replace")
