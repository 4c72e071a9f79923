"""What a chat shows. Finished text scrolls; the paragraph that is still arriving sits above the input line."""

import asyncio
import re
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from markdown_it import MarkdownIt
from rich.console import RenderableType
from rich.markdown import Markdown
from rich.text import Text

from omni.cli.output.arriving import ArrivingMessage
from omni.cli.output.common import console
from omni.cli.output.render import changes_text
from omni.cli.output.terminal import TerminalFrontend, inquiry_text, parse_choice, question_text
from omni.core.events import Event
from omni.core.frontend import Answer, Question
from omni.core.inquiry import Inquiry
from omni.core.llm import MAIN
from omni.core.text import printable

_FENCE_OR_GAP = re.compile(r"(?m)^ *(?P<fence>```|~~~)|\n\n(?=\S)")
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_OUTPUT_MARGIN = "        │ "
ROWS_FOR_OUTPUT = 8
ROWS_FOR_THE_INPUT = 6


@dataclass(frozen=True)
class OpenQuestion:
    """A question on the screen. The input line sets its answer."""

    question: Question
    answer: asyncio.Future[Answer]


def markdown(text: str) -> Markdown:
    """Links show where they lead, and what looks like HTML is not dropped."""
    shown = Markdown("", hyperlinks=False, code_theme="ansi_dark")
    parser = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
    shown.parsed = parser.disable(["entity", "image", "reference"]).parse(printable(text))
    return shown


class Screen(TerminalFrontend):
    """The frontend of omni's own chat."""

    def __init__(self) -> None:
        super().__init__()
        self.question: OpenQuestion | None = None
        self.reply: asyncio.Future[str] | None = None
        """Waits for the next line, while a question of the agent's own is open."""
        self.changed: Callable[[], None] = lambda: None
        """Called when the area round the input line must be drawn again."""
        self.drawn: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0)
        """Waits until what was printed is on the screen. No question can be answered before that."""
        self._console = console(stderr=True)
        self._postponed: list[tuple[str, Event]] = []
        """Events that would cut the arriving message in two, each with its session."""
        self._output: list[str] = []
        self._arriving = ""
        """The part of the message that has not scrolled yet."""
        self._message = ArrivingMessage()

    def print(self, what: RenderableType) -> None:
        self._console.print(what)

    def notice(self, text: str) -> None:
        self.show(Text(printable(text), "dim"))

    def delta(self, session: str, text: str) -> None:
        if not self.is_root(session):
            return
        self._arriving += self._message.add_part(text)

        end = _end_of_whole_paragraphs(self._arriving)
        self._say(self._arriving[:end])
        self._arriving = self._arriving[end:]
        self.changed()

    def event(self, session: str, event: Event) -> None:
        if self.is_root(session) and event.type == "message" and event.role == "assistant" and event.track == MAIN:
            self._arriving += self._message.finish(event.text)
            self.flush()
        elif event.type == "workspace" and self._message.so_far:
            self._postponed.append((session, event))
        elif not (event.type == "verdict" and event.verdict == "ask"):
            self._show_event(session, event)
        self.changed()

    def show_output(self, output: str) -> None:
        """Puts the last lines of a running command's output above the input line, until its result comes."""
        plain = _COLOURS.sub("", output).rstrip()
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in plain.split("\n")]
        last_lines = lines[-ROWS_FOR_OUTPUT:] if output.strip() else []
        if last_lines != self._output:
            self._output = last_lines
            self.changed()

    def flush(self) -> None:
        """Let the unfinished paragraph scroll, and then the events that waited for it."""
        self._say(self._arriving)
        self._arriving = ""
        self._message.so_far = ""
        while self._postponed:
            self._show_event(*self._postponed.pop(0))

    def end_turn(self) -> None:
        self.flush()
        self._message = ArrivingMessage()
        self._output = []

    def output(self) -> str:
        """The running command's last lines, each cut to the terminal's width."""
        width = shutil.get_terminal_size().columns - len(_OUTPUT_MARGIN) - 1
        lines = [printable(line).expandtabs()[:width] for line in self._output]
        return "".join(f"{_OUTPUT_MARGIN}{line}\n" for line in lines)

    def arriving(self) -> str:
        """The last lines of the unfinished paragraph, with its styles."""
        if not self._arriving.strip():
            return ""
        with self._console.capture() as captured:
            self._console.print(markdown(self._arriving[-20_000:]))
        lines = captured.get().splitlines(keepends=True)
        room = max(1, shutil.get_terminal_size().lines - ROWS_FOR_THE_INPUT)
        return "".join(lines[-room:])

    async def ask(self, question: Question) -> Answer:
        async with self._asking:
            self.show(question_text(question))
            await self.drawn()
            self.question = OpenQuestion(question, asyncio.get_running_loop().create_future())
            self.changed()
            try:
                return await self.question.answer
            finally:
                self.question = None
                self.changed()

    async def inquire(self, inquiry: Inquiry) -> str | None:
        async with self._asking:
            self.show(inquiry_text(inquiry))
            await self.drawn()
            self.reply = asyncio.get_running_loop().create_future()
            self.changed()
            try:
                return parse_choice(inquiry, await self.reply)
            finally:
                self.reply = None
                self.changed()

    def _show_event(self, session: str, event: Event) -> None:
        if event.type in ("tool_call", "tool_result"):
            self._output = []
        super().event(session, event)
        if event.type == "workspace" and event.patch and not event.initial:
            self.show(changes_text(event), self._sub_agents.get(session, ""))

    def _say(self, text: str) -> None:
        if text.strip():
            self._console.print(markdown(text), end="")
            self._console.line()


def _end_of_whole_paragraphs(text: str) -> int:
    """Where the last paragraph begins. A blank line inside a code block does not count."""
    end = 0
    in_code = False
    for found in _FENCE_OR_GAP.finditer(text):
        if found["fence"]:
            in_code = not in_code
        elif not in_code:
            end = found.end()
    return end
