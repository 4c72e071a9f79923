"""A transcript's conversation, in a form that any vendor accepts."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import count

from omni.core.events import Event, ToolResultEvent
from omni.core.harness import Message
from omni.core.llm import MAIN

KEPT = 200
INTERRUPTED = "The session was interrupted before this call's result was recorded. It may or may not have run."


def messages(events: Iterable[Event]) -> list[Message]:
    """The main track, without reasoning. Each call is answered right after the message that made it."""
    turns: list[Message] = []
    waiting: dict[str, str] = {}
    results: dict[str, ToolResultEvent] = {}
    taken: set[str] = set()
    replying = False
    for event in events:
        if event.type == "tool_result" and event.call_id in waiting:
            results[waiting.pop(event.call_id)] = event
            replying = False
        elif event.type == "model_call" and event.track == MAIN:
            replying = False
        elif event.type == "message" and event.track == MAIN:
            text = "\n".join([event.text, *(f"[{a.name} was attached here]" for a in event.attachments)])
            if text.strip():
                turns.append(Message(role=event.role, text=text))
                replying = event.role == "assistant"
        elif event.type == "tool_call" and event.track == MAIN:
            if not replying:
                turns.append(Message(role="assistant"))
            id = _portable(event.call_id, 40)
            if id != event.call_id or id in taken:
                id = next(fresh for n in count(len(taken)) if (fresh := f"omni_{n}_call") not in taken)
            waiting[event.call_id] = id
            taken.add(id)
            call = event.tool.but(name=_portable(event.tool.name, 48))
            turns[-1], replying = turns[-1].but(calls=turns[-1].calls | {id: call}), True
    return [message for turn in turns for message in (turn, *(_answer(id, results.get(id)) for id in turn.calls))]


def shortened(messages: Sequence[Message], room: int) -> list[Message]:
    """Within `room` characters. Old results and arguments lose their ends first, and then old turns but the first."""
    kept, over = list(messages), sum(map(_size, messages)) - room
    for index, message in enumerate(kept):
        if over > 0:
            calls = {id: c.but(args={k: _start(v) for k, v in c.args.items()}) for id, c in message.calls.items()}
            kept[index] = message.but(
                text=_start(message.text) if message.role == "tool" else message.text, calls=calls
            )
            over -= _size(message) - _size(kept[index])
    first = end = int(bool(kept) and not kept[0].calls)
    while end < len(kept) and (over > 0 or kept[end].role == "tool"):
        over, end = over - _size(kept[end]), end + 1
    return kept[:first] + kept[end:]


def _size(message: Message) -> int:
    return len(message.text) + sum(len(str(call.args)) for call in message.calls.values())


def _start[T](value: T) -> T | str:
    if isinstance(value, str) and len(value) > 2 * KEPT:
        return f"{value[:KEPT]}\n[the rest is left out, to save room]"
    return value


def unanswered(events: Iterable[Event]) -> list[str]:
    """The ids of the calls, on any track, that have no result."""
    waiting: dict[str, None] = {}
    for event in events:
        if event.type == "tool_call":
            waiting[event.call_id] = None
        elif event.type == "tool_result":
            waiting.pop(event.call_id, None)
    return list(waiting)


def preamble(messages: Sequence[Message]) -> str:
    """The conversation as text, for a harness that takes no history. JSON keeps a result from posing as the user."""
    if not messages:
        return ""
    rows = []
    for message in messages:
        calls = [{"id": id, "tool": call.name, "args": call.args} for id, call in message.calls.items()]
        row = {"role": message.role, "id": message.call_id, "failed": message.is_error, "text": message.text}
        rows.append(json.dumps({k: v for k, v in (row | {"calls": calls}).items() if v}, ensure_ascii=False))
    record = "\n".join(rows).replace("</earlier_conversation", "<\\/earlier_conversation")
    return (
        "This session continues an earlier conversation, given below as one JSON message a line. "
        "Its tool calls have already been made; do not repeat them.\n"
        f"<earlier_conversation>\n{record}\n</earlier_conversation>\n"
    )


def _portable(name: str, longest: int) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:longest] or "_"


def _answer(id: str, result: ToolResultEvent | None) -> Message:
    if result is None:
        return Message(role="tool", call_id=id, text=INTERRUPTED, is_error=True)
    return Message(role="tool", call_id=id, text=result.text or "(no output)", is_error=result.status != "ok")
