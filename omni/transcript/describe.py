"""An event in words. The terminal, Markdown and HTML all start from this."""

import json
from dataclasses import dataclass
from typing import Literal

from omni.core.events import Event, SessionEvent, ToolCallEvent, WorkspaceEvent
from omni.core.llm import MAIN, Usage
from omni.core.text import count, dollars, one_line

Tone = Literal["plain", "strong", "quiet", "good", "warn", "bad"]
_TONES: dict[str, Tone] = {
    **dict.fromkeys(("allow", "approved", "done"), "good"),
    **dict.fromkeys(("ask", "interrupted"), "warn"),
    **dict.fromkeys(("ok", "started", "progress"), "quiet"),
}
_OUTCOMES = {"timeout": "nobody answered in time", "unattended": "there was nobody to ask"}


@dataclass(frozen=True)
class Entry:
    """Its text is as the model or user wrote it: whoever shows it escapes it."""

    label: str
    title: str
    tone: Tone = "plain"
    body: str = ""
    folded: bool = False
    """The body is shown only on request."""
    routine: bool = False
    """A short account can leave it out."""


def describe(event: Event) -> Entry:
    match event.type:
        case "session":
            return Entry("session", _session(event), "strong")
        case "resume":
            return Entry("resume", f"on {event.harness}, {event.model}{' (scripted)' * event.scripted}", "strong")
        case "message":
            attached = "".join(f"\n[attached: {attachment.name}]" for attachment in event.attachments)
            text = _track(event.track) + (f"({event.by}) " if event.by else "") + event.text + attached
            return Entry(event.role, text, "strong", event.reasoning, True, not (event.text.strip() or attached))
        case "model_call":
            title = f"{_track(event.track)}{event.model}{' (scripted)' * event.scripted}"
            return Entry("model", f"{title}, {_spend(event.usage, event.cost_usd)}", "quiet", routine=True)
        case "tool_call":
            return _call(event)
        case "verdict":
            phase = "" if event.phase == "tool_call" else f"[{event.phase}] "
            title = phase + _join(": ", event.rule, event.reason) + " (rewritten)" * event.rewritten
            routine = event.verdict == "allow" and not event.rewritten
            return Entry(event.verdict, title, _tone(event.verdict), routine=routine)
        case "approval":
            title = _OUTCOMES.get(event.outcome, f"by {event.by}" if event.by else "")
            return Entry("denied" if event.outcome in _OUTCOMES else event.outcome, title, _tone(event.outcome))
        case "tool_result":
            label = "result" if event.status == "ok" else event.status
            routine = event.status == "denied" or (event.status == "ok" and not event.text.strip())
            return Entry(label, "", _tone(event.status), event.text, routine=routine)
        case "policy":
            return Entry("policy", _join(" by ", f"{event.set.name} added", event.by), "warn")
        case "egress":
            request = f"{event.verdict} {event.method} {event.host}{event.path}"
            carries = event.credential and f"carries {event.credential}"
            routine = event.verdict == "allow" and not carries
            return Entry("egress", _join(", ", request, event.reason, carries), _tone(event.verdict), routine=routine)
        case "workspace":
            return _files(event)
        case "child":
            title = _join(": ", f"{event.agent} {event.status} ({event.session})", event.title)
            return Entry("child", title, _tone(event.status), routine=event.status == "progress")
        case "compaction":
            return Entry("compacted", "the harness summarised the conversation", "quiet", event.summary, True)
        case "redaction":
            where = ", ".join(f"#{seq}" for seq in event.seqs)
            return Entry("redacted", _join(": ", f"{event.by} removed a value from {where}", event.reason), "warn")
        case "end":
            created = f"made protected paths: {', '.join(event.created)}" * bool(event.created)
            title = _join("; ", event.reason, _spend(event.usage, event.cost_usd), created)
            return Entry(event.status, title, _tone(event.status))


def _session(event: SessionEvent) -> str:
    parent = f"{event.parent.relation} of {event.parent.session} at #{event.parent.seq}" if event.parent else ""
    return _join(
        "\n",
        f"{event.id}: {event.agent} on {event.harness}, {event.model}{' (scripted)' * event.scripted}",
        _join(", ", event.actor, event.ts[:16].replace("T", " ") + " UTC", event.commit and f"at {event.commit[:10]}"),
        _join(", ", parent, "history given as a preamble" * (event.history == "preamble")),
        event.imported_from and f"imported from {event.imported_from}",
    )


def _call(event: ToolCallEvent) -> Entry:
    tool = event.tool
    arguments = "" if tool.args.keys() <= {"command", "path"} else json.dumps(tool.args, indent=2, ensure_ascii=False)
    title = _track(event.track) + (tool.command or one_line(tool.summary(), 160))
    return Entry(tool.name, title, body=arguments, folded=True)


def _files(event: WorkspaceEvent) -> Entry:
    names = ", ".join(event.files[:8]) + f" and {len(event.files) - 8} more" * (len(event.files) > 8)
    if event.initial:
        names = _join(" since ", f"{count(len(event.files), 'file')} already changed", (event.base or "")[:10])
    omitted = f"too large to record: {one_line(', '.join(event.omitted), 200)}" * bool(event.omitted)
    title = _join("; ", names, omitted, "a secret was removed" * event.redacted)
    tone: Tone = "quiet" if event.initial else "plain"
    return Entry("files", title, tone, event.patch, folded=True, routine=event.initial and not omitted)


def _spend(usage: Usage, cost: float | None) -> str:
    return f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {dollars(cost)}"


def _tone(word: str) -> Tone:
    return _TONES.get(word, "bad")


def _track(track: str) -> str:
    return "" if track == MAIN else f"[{track}] "


def _join(separator: str, *parts: str | None) -> str:
    return separator.join(filter(None, parts))
