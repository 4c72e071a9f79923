"""A session as a document: Markdown, or one HTML page that needs nothing else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from omni.bundled import templates
from omni.core.events import Event, ModelCallEvent
from omni.core.text import code, count, dollars, one_line, printable, ticks
from omni.transcript.describe import describe
from omni.transcript.summary import summarise

HELPERS = {"describe": describe, "printable": printable, "one_line": one_line, "dollars": dollars, "count": count}
"""What the templates under `session/` call. Import their macros `with context`."""


@dataclass(frozen=True)
class Plot:
    """A running total over the session's own model calls. Points are in percent, from the top left."""

    title: str
    total: str
    points: list[tuple[float, float, ModelCallEvent]]


def plot(events: Sequence[Event]) -> Plot | None:
    """Dollars, or tokens where nothing was paid or a price is unknown."""
    calls = [event for event in events if event.type == "model_call" and not event.inherited]
    priced = all(call.cost_usd is not None for call in calls) and any(call.cost_usd for call in calls)
    amounts = [(call.cost_usd or 0) if priced else call.usage.input_tokens + call.usage.output_tokens for call in calls]
    sums = list(accumulate(amounts))
    if not sums or sums[-1] <= 0:
        return None
    points = [(100 * n / len(calls), 100 - 100 * sums[n - 1] / sums[-1], call) for n, call in enumerate(calls, 1)]
    return Plot("Cost", dollars(sums[-1]), points) if priced else Plot("Tokens", f"{sums[-1]:,}", points)


def html(events: Sequence[Event]) -> str:
    page = templates().get_template("session/page.html")
    return page.render(HELPERS, events=events, summary=summarise(events), plot=plot(events))


def markdown(events: Sequence[Event], full: bool = False) -> str:
    """Whatever a user or a model wrote is inside code, where it can be neither a link, an image nor a mention."""
    summary = summarise(events)
    head = [f"# Session {code(summary.header.id)}"]
    facts = [summary.status, dollars(summary.cost_usd), count(summary.tool_calls, "tool call")]
    facts += [count(len(summary.denials), "denial"), count(len(summary.files), "changed file")]
    body = (block for event in events for block in _blocks(event, full))
    return "\n\n".join([*head, ", ".join(facts) + ".", *body]) + "\n"


def _blocks(event: Event, full: bool) -> Iterator[str]:
    entry = describe(event)
    if entry.routine and not full:
        return
    label = code(entry.label) if event.type == "tool_call" else entry.label
    inline = event.type != "message" and "\n" not in entry.title and len(entry.title) < 200
    yield (
        f"**{event.seq}. {label}**"
        + " (inherited)" * event.inherited
        + f" {code(entry.title)}" * (inline and bool(entry.title))
    )
    if entry.title and not inline:
        yield _fenced(entry.title, "text")
    if entry.body.strip() and (full or not entry.folded or event.type == "workspace"):
        yield _fenced(entry.body, "diff" if event.type == "workspace" else "text")


def _fenced(text: str, language: str) -> str:
    return f"{ticks(text, 3)}{language}\n{printable(text).rstrip()}\n{ticks(text, 3)}"
