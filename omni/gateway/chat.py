"""OpenAI Chat Completions, as OpenAI and the many compatible servers speak it."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from secrets import token_hex

from omni.core.llm import ModelReply, Part, Refused, Usage, WireCall
from omni.core.model import Json
from omni.gateway import sse, wire
from omni.gateway.wire import Slot, count, string

_TEXTS = ("reasoning_content", "reasoning", "content", "refusal")


def _message(reply: Json) -> Json:
    (choice,) = reply["choices"]
    return choice["message"]  # type: ignore[no-any-return]


def _merge_call(calls: list[Json], delta: Json) -> None:
    """Some servers number every call 0, or not at all: a new id with a name begins a new call."""
    function = delta.get("function") or {}
    call = next((c for c in reversed(calls) if c.get("index") == delta.get("index")), None)
    if call is None or (function.get("name") and delta.get("id") and delta["id"] != call.get("id")):
        call = {"type": "function", "function": {"name": "", "arguments": ""}}
        calls.append(call)
    call |= {key: value for key, value in delta.items() if key != "function" and value not in (None, "")}
    arguments = function.get("arguments") or ""
    call["function"]["name"] = function.get("name") or call["function"]["name"]
    call["function"]["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)


def _result_slot(messages: list[Json], index: int, calls: dict[str, Json]) -> Slot:
    """A result cannot hold images here, so harnesses send them in a message of their own, after the last result."""
    slot = wire.result_slot(messages[index], "content", messages[index].get("tool_call_id"), calls)

    def write(part: Part) -> None:
        slot.write(part)
        after = next((message for message in messages[index:] if message["role"] != "tool"), {})
        if isinstance(blocks := after.get("content"), list) and "from tool result" in str(blocks[:1]):
            after["content"] = [block for block in blocks if "text" in block]

    return Slot(slot.part, write, slot.call)


class Chat(wire.Format):
    name = "chat"

    def restrict(self, body: Json) -> bool:
        wire.refuse_keys(body, "models")
        if body.get("n") not in (None, 1) or body.get("functions"):
            raise Refused("`n` above 1 and `functions` are not served: ask for one choice, with `tools`")
        for message in body["messages"]:
            for block in message["content"] if isinstance(message.get("content"), list) else ():
                image = block.get("image_url")
                wire.refuse_link(image.get("url") if isinstance(image, dict) else image)
        changed = wire.remove_keys(body, "web_search_options", "search_parameters", "plugins", "data_sources")
        if body.get("stream") and not (options := body.get("stream_options") or {}).get("include_usage"):
            body["stream_options"], changed = options | {"include_usage": True}, True
        return wire.keep_tools(body, lambda tool: tool["type"] == "function") or changed

    def slots(self, body: Json) -> Iterator[Slot]:
        calls: dict[str, Json] = {}
        for index, message in enumerate(body["messages"]):
            for call in message.get("tool_calls") or ():
                calls[call["id"]] = call
            if message["role"] == "tool":
                yield _result_slot(body["messages"], index, calls)
            else:
                yield from wire.text_slots(message, "content", message["role"])

    def tools(self, body: Json) -> list[str]:
        return [string(tool["function"]["name"]) for tool in body.get("tools") or () if "function" in tool]

    def question(self, model: str, prompt: str) -> Json:
        return {"model": model, "messages": [{"role": "user", "content": prompt}]}

    def holds(self, event: Json) -> bool:
        choices = event.get("choices") or ()
        return "done" in event or any(
            c.get("finish_reason") or (c.get("delta") or {}).get("tool_calls") for c in choices
        )

    def assemble(self, events: Sequence[Json]) -> tuple[Json, bool]:
        reply: Json = {}
        texts: defaultdict[str, list[str]] = defaultdict(list)
        calls: list[Json] = []
        details: list[Json] = []
        finish = None
        for event in events:
            reply |= {key: value for key, value in event.items() if value}
            for choice in event.get("choices") or ():
                delta, finish = choice.get("delta") or {}, choice.get("finish_reason") or finish
                for key in _TEXTS:
                    texts[key].append(string(delta.get(key)))
                for call in delta.get("tool_calls") or ():
                    _merge_call(calls, call)
                details += delta.get("reasoning_details") or []
        found = {key: "".join(texts[key]) for key in _TEXTS} | {"tool_calls": calls, "reasoning_details": details}
        message = {"role": "assistant", "content": None} | {key: value for key, value in found.items() if value}
        whole = bool(reply.pop("done", False) or finish)
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return reply | {"object": "chat.completion", "choices": [choice]}, whole

    def stream(self, reply: Json, sent: Sequence[Json] = (), held: Sequence[sse.Event] = ()) -> Iterator[bytes]:
        head = {key: reply.get(key) for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}

        def chunk(delta: Json, finish: str | None = None) -> bytes:
            return sse.encode(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

        message, before = _message(reply), _message(self.assemble(sent)[0])
        if not any(event.get("choices") for event in sent):
            yield chunk({"role": "assistant"})
        for key in ("reasoning_details", *_TEXTS):
            if rest := (message.get(key) or "")[len(before.get(key) or "") :]:
                yield chunk({key: rest})
        for index, call in enumerate(self.calls(reply)):
            yield chunk({"tool_calls": [call | {"index": index}]})
        yield chunk({}, reply["choices"][0].get("finish_reason") or "stop")
        yield sse.encode(head | {"choices": [], "usage": reply.get("usage")})
        yield sse.DONE

    def text(self, reply: Json) -> str:
        message = _message(reply)
        return "".join(slot.part.text for key in _TEXTS[2:] for slot in wire.text_slots(message, key, "assistant"))

    def write_text(self, reply: Json, text: str) -> None:
        _message(reply).update(content=text, refusal=None)
        reply["choices"][0].pop("logprobs", None)

    def reasoning(self, reply: Json) -> str:
        return string(_message(reply).get("reasoning_content") or _message(reply).get("reasoning"))

    def usage(self, reply: Json) -> Usage:
        usage = reply.get("usage") or {}
        prompt, details = count(usage, "prompt_tokens"), usage.get("prompt_tokens_details")
        return Usage(
            input_tokens=prompt,
            # Some servers count reasoning in the total alone.
            output_tokens=max(count(usage, "completion_tokens"), count(usage, "total_tokens") - prompt),
            cache_read_tokens=count(details, "cached_tokens") or count(usage, "cache_read_input_tokens"),
            cache_write_tokens=count(details, "cache_write_tokens") or count(usage, "cache_creation_input_tokens"),
        )

    def calls(self, reply: Json) -> list[Json]:
        return _message(reply).get("tool_calls") or []

    def read_call(self, node: Json) -> WireCall:
        function = node["function"]
        return WireCall(string(node.get("id")), string(function["name"]), wire.arguments(function.get("arguments")))

    def write_call(self, node: Json, call: WireCall) -> None:
        node.update(id=call.id, type="function", function={"name": call.name, "arguments": json.dumps(call.args)})

    def compose(self, reply: ModelReply, body: Json) -> Json:
        message: Json = {"role": "assistant", "content": reply.text or (None if reply.calls else "")}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        for call in reply.calls:
            message.setdefault("tool_calls", []).append({})
            self.write_call(message["tool_calls"][-1], call)
        usage = reply.usage
        return {
            "id": f"chatcmpl-{token_hex(12)}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": reply.model,
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if reply.calls else "stop"}],
            "usage": {
                "prompt_tokens": usage.input_tokens,
                "completion_tokens": usage.output_tokens,
                "total_tokens": usage.input_tokens + usage.output_tokens,
                "prompt_tokens_details": {
                    "cached_tokens": usage.cache_read_tokens,
                    "cache_write_tokens": usage.cache_write_tokens,
                },
            },
        }
