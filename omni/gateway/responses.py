"""OpenAI Responses."""

import json
import time
from collections.abc import Iterator, Sequence
from copy import deepcopy
from secrets import token_hex

from omni.core.llm import ModelReply, Refused, Usage, WireCall
from omni.core.model import Json
from omni.gateway import sse, wire
from omni.gateway.wire import Slot, count, string

_CALLS = {"function_call": "arguments", "custom_tool_call": "input"}
"""Each kind of call, with the key of its arguments."""
_ENDS = ("response.completed", "response.incomplete")


def _items(body: Json) -> list[Json]:
    return body["input"] if isinstance(body.get("input"), list) else []


def _prefix(namespace: str | None) -> str:
    """A namespace is joined to a name with nothing between, as Codex's hooks do it."""
    return "" if namespace == "functions" else string(namespace)


def offered(body: Json) -> dict[str, Json]:
    """Every tool by its full name, wherever the request lists it."""
    tools = {}
    for holder in (body, *_items(body)):
        for entry in holder.get("tools") or ():
            space = {"namespace": entry["name"]} if entry.get("type") == "namespace" else {}
            for tool in entry["tools"] if space else [entry]:
                tools[_prefix(space.get("namespace")) + string(tool.get("name") or tool["type"])] = tool | space
    return tools


def _runs_here(tool: Json) -> bool:
    if tool["type"] == "namespace":
        return all(map(_runs_here, tool["tools"]))
    return tool["type"] in ("function", "custom", "tool_search")


def _message(text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "type": "message",
        "id": f"msg_{token_hex(12)}",
        "role": "assistant",
        "status": "completed",
        "content": content,
    }


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    key = _CALLS.get(item["type"])
    empty: Json = {key: ""} if key else {"content": []} if item["type"] == "message" else {}
    yield "output_item.added", {"item": item | empty}
    place = {"item_id": item.get("id")}
    if key:
        yield f"{item['type']}_{key}.delta", place | {"delta": item[key]}
        yield f"{item['type']}_{key}.done", place | {key: item[key]}
    for index, part in enumerate(item["content"] if "content" in empty else ()):
        at = place | {"content_index": index}
        yield "content_part.added", at | {"part": part | {"text": ""}}
        if "text" in part:
            yield "output_text.delta", at | {"delta": part["text"], "logprobs": []}
            yield "output_text.done", at | {"text": part["text"], "logprobs": []}
        yield "content_part.done", at | {"part": part}
    for index, part in enumerate(item.get("summary") or ()):
        yield "reasoning_summary_text.delta", place | {"summary_index": index, "delta": part["text"]}
    yield "output_item.done", {"item": item}


class Responses(wire.Format):
    name = "responses"

    def restrict(self, body: Json) -> bool:
        wire.refuse_keys(body, "previous_response_id", "conversation", "background", "prompt")
        # Codex says there which installation and thread it is, and other servers reject the key.
        changed = wire.remove_keys(body, "client_metadata") | wire.keep_tools(body, _runs_here)
        for item in _items(body):
            if item.get("type", "message" if "role" in item else None) in ("item_reference", None):
                raise Refused("an `item_reference` is not served: each request must carry its whole history")
            if not all(map(_runs_here, item.get("tools") or ())):
                item["tools"], changed = list(filter(_runs_here, item["tools"])), True
            content = item.get("content") or item.get("output")
            for block in content if isinstance(content, list) else [content] if isinstance(content, dict) else ():
                wire.refuse_link(block.get("image_url") or block.get("file_url"))
        return changed

    def tune(self, body: Json, model: str, tokens: int | None, effort: str) -> bool:
        body |= {"max_output_tokens": tokens} if tokens else {}
        return bool(tokens)

    def slots(self, body: Json) -> Iterator[Slot]:
        yield from wire.text_slots(body, "instructions", "system")
        if isinstance(body.get("input"), str):
            yield from wire.text_slots(body, "input", "user")
        calls: dict[str, Json] = {}
        for item in _items(body):
            kind = item.get("type", "message")
            if kind in _CALLS:
                calls[item["call_id"]] = item
            elif kind.endswith("_call_output") and not isinstance(item.get("output"), dict):
                yield wire.result_slot(item, "output", item.get("call_id"), calls)
            elif kind != "reasoning":
                yield from wire.text_slots(item, "content", item.get("role"))

    def tools(self, body: Json) -> list[str]:
        return list(offered(body))

    def question(self, model: str, prompt: str) -> Json:
        message = {"role": "user", "content": [{"type": "input_text", "text": prompt}]}
        return {"model": model, "instructions": "", "input": [message], "store": False}

    def holds(self, event: Json) -> bool:
        kind = string(event.get("type"))
        items = [event.get("item") or {}, *((event.get("response") or {}).get("output") or ())]
        has_call = any("call_id" in item or item.get("type") in _CALLS for item in items)
        return has_call or kind in _ENDS or any(call in kind for call in _CALLS)

    def assemble(self, events: Sequence[Json]) -> tuple[Json, bool]:
        reply: Json = {}
        items: list[Json] = []
        unfinished: list[str] = []
        for event in events:
            reply = event.get("response") or reply
            if event.get("type") == "response.output_item.done":
                items.append(event["item"])
                unfinished.clear()
            elif event.get("type") == "response.output_text.delta":
                unfinished.append(string(event["delta"]))
        # Clients read calls from either place, and some servers fill only one.
        output = max(items, reply.get("output") or [], key=len)
        whole = any(event.get("type") in _ENDS for event in events)
        if unfinished and not (whole and output):
            output = [*output, _message("".join(unfinished))]
        return reply | {"output": deepcopy(output)}, whole

    def stream(self, reply: Json, sent: Sequence[Json] = (), held: Sequence[sse.Event] = ()) -> Iterator[bytes]:
        events: list[tuple[str, Json]] = []
        if not any(event.get("type") == "response.created" for event in sent):
            events.append(("created", {"response": reply | {"status": "in_progress", "output": [], "usage": None}}))
        begun = sum(event.get("type") == "response.output_item.added" for event in sent)
        begun = min([begun, *(index for index, item in enumerate(reply["output"]) if item["type"] in _CALLS)])
        yield from (e.raw for e in held if e.data.get("output_index", begun) < begun and not self.holds(e.data))
        for index, item in enumerate(reply["output"][begun:], begun):
            events += [(kind, data | {"output_index": index}) for kind, data in _item_events(item)]
        events.append(("incomplete" if reply.get("status") == "incomplete" else "completed", {"response": reply}))
        for number, (kind, data) in enumerate(events, len(sent) + len(held)):
            yield sse.encode({"type": f"response.{kind}", "sequence_number": number} | data)

    def text(self, reply: Json) -> str:
        messages = [item["content"] for item in reply["output"] if item["type"] == "message"]
        return "\n\n".join("".join(part.get("text") or part.get("refusal", "") for part in m) for m in messages)

    def write_text(self, reply: Json, text: str) -> None:
        # Each message keeps its place and id: the vendor rejects a reasoning item without the item that followed it.
        messages = [item for item in reply["output"] if item["type"] == "message"]
        for index, message in enumerate(messages):
            message["content"] = _message("" if index else text)["content"]
        if not messages:
            reply["output"].append(_message(text))

    def reasoning(self, reply: Json) -> str:
        items = [item for item in reply["output"] if item["type"] == "reasoning"]
        return "\n\n".join(part["text"] for item in items for part in item.get("summary") or item.get("content") or ())

    def usage(self, reply: Json) -> Usage:
        usage = reply.get("usage") or {}
        return Usage(
            input_tokens=count(usage, "input_tokens"),
            output_tokens=count(usage, "output_tokens"),
            cache_read_tokens=count(usage.get("input_tokens_details"), "cached_tokens"),
            cache_write_tokens=count(usage.get("input_tokens_details"), "cache_write_tokens"),
        )

    def calls(self, reply: Json) -> list[Json]:
        return [item for item in reply["output"] if item["type"] in _CALLS]

    def read_call(self, node: Json) -> WireCall:
        freeform = node["type"] == "custom_tool_call"
        args = {"input": string(node["input"])} if freeform else wire.arguments(node.get("arguments"))
        return WireCall(string(node.get("call_id")), _prefix(node.get("namespace")) + string(node["name"]), args)

    def write_call(self, node: Json, call: WireCall) -> None:
        node.update(call_id=call.id, name=call.name.removeprefix(_prefix(node.get("namespace"))))
        freeform = node["type"] == "custom_tool_call"
        node[_CALLS[node["type"]]] = str(call.args.get("input", "")) if freeform else json.dumps(call.args)

    def compose(self, reply: ModelReply, body: Json) -> Json:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        output: list[Json] = [{"type": "reasoning", "id": f"rs_{token_hex(12)}", "summary": summary}]
        output = output * bool(reply.reasoning) + [_message(reply.text)] * bool(reply.text or not reply.calls)
        tools = offered(body)
        for call in reply.calls:
            tool = tools.get(call.name, {})
            kind, prefix = ("custom_tool_call", "ctc") if tool.get("type") == "custom" else ("function_call", "fc")
            item = {"type": kind, "id": f"{prefix}_{token_hex(12)}", "status": "completed"}
            output.append(item | {key: tool[key] for key in tool.keys() & {"namespace"}})
            self.write_call(output[-1], call)
        usage = reply.usage
        return {
            "id": f"resp_{token_hex(12)}",
            "object": "response",
            "created_at": int(time.time()),
            "status": "completed",
            "model": reply.model,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": usage.input_tokens,
                "input_tokens_details": {
                    "cached_tokens": usage.cache_read_tokens,
                    "cache_write_tokens": usage.cache_write_tokens,
                },
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.input_tokens + usage.output_tokens,
            },
        }

    def error_event(self, status: int, message: str) -> bytes:
        # Codex retries a failed response unless its code is one of a few; the Python client raises on `error`.
        code = "server_error" if status >= 500 else wire.TOO_LONG if wire.TOO_LONG in message else "invalid_prompt"
        error = {"code": code, "message": message}
        failed = {"id": f"resp_{token_hex(12)}", "object": "response", "status": "failed", "output": [], "error": error}
        return sse.encode({"type": "response.failed", "response": failed, "error": error})
