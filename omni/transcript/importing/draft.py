"""A transcript being made from another tool's records."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any, Protocol

from omni.core.events import Event, MessageEvent, ModelCallEvent, ToolCallEvent, ToolResultEvent
from omni.core.llm import MAIN, Usage
from omni.core.model import Json
from omni.core.tools import Dialect, ToolCall
from omni.transcript.ids import timestamp


class Pricer(Protocol):
    def __call__(self, model: str, usage: Usage, /, *, hour_writes: int = 0) -> float | None: ...


@dataclass
class Draft:
    dialect: Callable[[str], Dialect]
    """By the name of a harness."""
    price: Pricer
    ts: str
    """The time of the record being read."""
    counted: dict[str, str]
    """The session that paid for each message, over all that are imported together: a branch repeats its origin's."""
    source: str = ""
    source_id: str = ""
    harness: str = ""
    agent: str = ""
    model: str = ""
    root: str = ""
    commit: str | None = None
    track: str = MAIN
    events: list[Event] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    calls: dict[str, bool] = field(default_factory=dict)
    """Whether each has its result."""

    def take(self, rows: Iterable[Json], convert: Callable[[Json], object]) -> None:
        """These formats are private to their vendors and drift, so one odd record must not cost the session."""
        for row in rows:
            try:
                self.ts = time_of(row) or self.ts
                convert(row)
            except (KeyError, TypeError, AttributeError, ValueError):
                self.skip("malformed record")

    def skip(self, kind: str) -> None:
        self.skipped[kind] += 1

    def add(self, event: Event) -> None:
        self.events.append(event.but(ts=self.ts))

    def say(self, role: Any, text: str, reasoning: str = "") -> None:
        """The blocks of one answer become one message."""
        last = self.events[-1] if self.events else None
        if role == "assistant" and isinstance(last, MessageEvent) and (last.role, last.track) == (role, self.track):
            text, reasoning = (
                "\n\n".join(filter(None, two)) for two in ((last.text, text), (last.reasoning, reasoning))
            )
            self.events.pop()
        if text or reasoning:
            self.add(MessageEvent(role=role, text=text, reasoning=reasoning, track=self.track))

    def model_call(self, model: str, usage: Usage, hour_writes: int = 0) -> ModelCallEvent:
        self.model = self.model or model
        cost = self.price(model, usage, hour_writes=hour_writes)
        return ModelCallEvent(ts=self.ts, model=model, usage=usage, cost_usd=cost, track=self.track)

    def neutral(self, harness: str, name: str, args: Json) -> ToolCall:
        call = self.dialect(harness).neutral(name, args)
        if call.kind == "other" and call.name.startswith("mcp__"):
            return call.but(kind="mcp", name=call.name.removeprefix("mcp__"))
        return call

    def call(self, id: str | None, tool: ToolCall) -> None:
        id = id or f"imported_{len(self.calls)}"
        paths = [PurePosixPath(path) for path in tool.paths]
        inside = (str(p.relative_to(self.root) if self.root and p.is_relative_to(self.root) else p) for p in paths)
        self.add(ToolCallEvent(call_id=id, tool=tool.but(paths=tuple(inside)), track=self.track))
        self.calls[id] = False

    def result(self, id: str | None, text: str, failed: bool = False) -> None:
        id = id or next((id for id, answered in self.calls.items() if not answered), "")
        if self.calls.get(id, True):
            return self.skip("result without a call")
        self.calls[id] = True
        return self.add(ToolResultEvent(call_id=id, text=text, status="error" if failed else "ok"))

    def text(self, content: Any) -> str:
        """The text of a string, a block or a list of blocks. Images and the like are counted as skipped."""
        if isinstance(content, list):
            return "\n".join(filter(None, map(self.text, content)))
        if isinstance(content, dict) and "text" not in content:
            self.skip(f"{content.get('type')} block")
            return ""
        return self.text(content["text"]) if isinstance(content, dict) else str(content or "")


def time_of(row: Json) -> str:
    try:
        given = row.get("timestamp") or row["created_at"]
        moment = datetime.fromisoformat(given) if isinstance(given, str) else datetime.fromtimestamp(given, UTC)
        return timestamp(moment.replace(tzinfo=moment.tzinfo or UTC))
    except (KeyError, ValueError, TypeError, OverflowError, OSError):
        return ""


def arguments(given: Any) -> Json:
    """A call's arguments, which come as an object, as its JSON or as free text."""
    try:
        parsed = json.loads(given) if isinstance(given, str) else given or {}
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"input": given}


def anthropic_usage(counts: Json) -> Usage:
    """There, cached tokens are not among the input tokens."""
    read, written = counts.get("cache_read_input_tokens") or 0, counts.get("cache_creation_input_tokens") or 0
    given, output = counts.get("input_tokens") or 0, counts.get("output_tokens") or 0
    return Usage(
        input_tokens=given + read + written, output_tokens=output, cache_read_tokens=read, cache_write_tokens=written
    )
