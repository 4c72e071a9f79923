"""What a wire format must translate, and the pieces that the formats share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from omni.core.llm import ModelReply, Part, Refused, Usage, Wire, WireCall
from omni.core.model import Json
from omni.gateway import sse

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
"""What reading JSON of the wrong shape raises."""

TOO_LONG = "context_length_exceeded"
"""The code by which OpenAI's clients know to shorten the history."""


@dataclass(slots=True)
class Slot:
    """A part of a request, and the way to put it back."""

    part: Part
    write: Callable[[Part], None]
    call: Json | None = None
    """For a tool's result, the call in the history that it answers."""


class Format(ABC):
    """Translation only. A `body` is a request's JSON, and a `reply` is a response's as it is when not streamed."""

    name: Wire
    keep_alive = b": waiting\n\n"
    refusal_status = 400
    """The status that its clients do not retry."""
    keeps_ids = True
    """Whether a client answers a call under the id that the model gave it."""

    @abstractmethod
    def restrict(self, body: Json) -> bool:
        """Remove what would run at the vendor, and refuse what the gateway could not see. True if `body` changed."""

    @abstractmethod
    def slots(self, body: Json) -> Iterator[Slot]: ...

    @abstractmethod
    def tools(self, body: Json) -> list[str]: ...

    @abstractmethod
    def question(self, model: str, prompt: str) -> Json:
        """The body of a request with one user message."""

    @abstractmethod
    def holds(self, event: Json) -> bool:
        """Whether an event begins a tool call or the end of the stream."""

    @abstractmethod
    def assemble(self, events: Sequence[Json]) -> tuple[Json, bool]:
        """The reply so far, and whether it is whole. The events are left as they were."""

    @abstractmethod
    def stream(self, reply: Json, sent: Sequence[Json] = (), held: Sequence[sse.Event] = ()) -> Iterator[bytes]:
        """The events of a reply that follow those already `sent`, to take the place of those `held`."""

    @abstractmethod
    def text(self, reply: Json) -> str: ...

    @abstractmethod
    def write_text(self, reply: Json, text: str) -> None: ...

    @abstractmethod
    def reasoning(self, reply: Json) -> str: ...

    @abstractmethod
    def usage(self, reply: Json) -> Usage: ...

    @abstractmethod
    def calls(self, reply: Json) -> list[Json]: ...

    @abstractmethod
    def read_call(self, node: Json) -> WireCall: ...

    @abstractmethod
    def write_call(self, node: Json, call: WireCall) -> None: ...

    @abstractmethod
    def compose(self, reply: ModelReply, body: Json) -> Json:
        """The reply that a model would give to `body`."""

    def tune(self, body: Json, model: str, tokens: int | None, effort: str) -> bool:
        """Add the plan's limit and effort, where this format's harness has no such setting. True if `body` changed."""
        return False

    def mend(self, body: Json, error: str) -> dict[str, str] | None:
        """Change a request that the vendor rejected because of omni's edits, and give the headers that it now needs."""
        return None

    def extras(self, reply: Json) -> Json:
        """What is billed beside `Usage`, as arguments of `pricing.cost`."""
        return {"tier": string(reply.get("service_tier"))}

    def error(self, status: int, message: str) -> Json:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        code = TOO_LONG if TOO_LONG in message else None
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def error_event(self, status: int, message: str) -> bytes:
        return sse.encode(self.error(status, message))


def error_in(data: Any) -> str:
    """The vendor's message, where a body or an event reports an error."""
    if not isinstance(data, dict):
        return error_in(data[0]) if isinstance(data, list) and data else ""
    error = data.get("error") or (data.get("type") == "error" and data)
    if not error:
        return error_in(data.get("response"))
    return str(error.get("message") or error if isinstance(error, dict) else error)


def count(holder: Json | None, key: str) -> int:
    return min(max(int((holder or {}).get(key) or 0), 0), 10**12)


def string(value: Any) -> str:
    if not isinstance(value, str | None):
        raise TypeError(f"expected text, not {type(value).__name__}")
    return value or ""


def arguments(value: Any) -> Json:
    """Arguments that are no JSON object count as none, and `Ledger` makes the harness see them so too."""
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def role_of(role: Any) -> Literal["system", "user", "assistant"]:
    return "system" if role in ("system", "developer") else "assistant" if role in ("assistant", "model") else "user"


def not_blank(text: str) -> str:
    """Vendors reject a text block that is empty or only white space."""
    return text if text.strip() else "[removed]"


def text_slots(holder: Json, key: str, role: Any) -> Iterator[Slot]:
    """One slot for a string, or one for each text block of a list."""
    content = holder.get(key)
    if isinstance(content, str):
        if content:
            yield Slot(Part(role_of(role), content), lambda part: holder.update({key: not_blank(part.text)}))
        return
    for block in content or ():
        if string(block.get("text")):
            yield from text_slots(block, "text", role)


def result_slot(holder: Json, key: str, call_id: Any, calls: dict[str, Json]) -> Slot:
    """A rewritten result becomes plain text, so that an image does not outlive the denial of its result."""
    content = holder.get(key) or ""
    text = content if isinstance(content, str) else "\n".join(b["text"] for b in content if "text" in b)
    part = Part("tool", text, string(call_id), bool(holder.get("is_error")))
    return Slot(part, lambda part: holder.update({key: part.text}), calls.get(part.call_id))


def remove_keys(body: Json, *keys: str) -> bool:
    return bool([body.pop(key) for key in keys if key in body])


def keep_tools(body: Json, keep: Callable[[Json], bool]) -> bool:
    tools = body.get("tools") or []
    kept = [tool for tool in tools if keep(tool)]
    if len(kept) == len(tools):
        return False
    body["tools"] = kept
    if not kept:
        remove_keys(body, "tools", "tool_choice", "parallel_tool_calls")
    elif isinstance(body.get("tool_choice"), dict):
        del body["tool_choice"]
    return True


def refuse_keys(body: Json, *keys: str) -> None:
    for key in keys:
        if body.get(key):
            raise Refused(f"`{key}` is not served: each request must name one model and carry its whole history")


def refuse_link(url: Any) -> None:
    """The vendor would fetch a link, which is a way round the egress rules."""
    if url and not url.startswith("data:"):
        raise Refused("an image or file given by URL is not served: send its bytes")
