"""Gemini's generateContent."""

import json
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cache
from secrets import token_hex
from typing import Any

from pydantic.alias_generators import to_snake

from omni.core.llm import ModelReply, Part, Refused, Usage, WireCall
from omni.core.model import Json
from omni.gateway import sse, wire
from omni.gateway.wire import Slot, count, string

_STATUSES = {400: "INVALID_ARGUMENT", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
_BUDGETS = {"minimal": 1024, "low": 1024, "medium": 8192, "high": 24576}
"""Gemini 2.5 takes an effort only as a count of tokens."""
_snake = cache(to_snake)


def _get(holder: Json, key: str) -> Any:
    """The API takes each key in camel case and in snake case."""
    return holder.get(key) or holder.get(_snake(key))


def _parts(reply: Json) -> list[Json]:
    (candidate,) = reply.get("candidates") or [{}]
    return (candidate.get("content") or {}).get("parts") or []


def _result_slot(result: Json, content: Json, unanswered: list[Json]) -> Slot:
    same_id = [call for call in unanswered if call.get("id") and call["id"] == result.get("id")]
    call = next(iter(same_id or (call for call in unanswered if call["name"] == result["name"])), None)
    unanswered[:] = [other for other in unanswered if other is not call]
    response = result.get("response") or {}
    plain = len(response) == 1 and isinstance(next(iter(response.values())), str)
    key, text = next(iter(response.items())) if plain else ("output", json.dumps(response, ensure_ascii=False))

    def write(part: Part) -> None:
        result.update(name=(call or result)["name"], response={"error" if part.is_error else key: part.text})
        result.pop("parts", None)
        # For older models, a result's images stand beside it.
        content["parts"] = [beside for beside in content["parts"] if not _get(beside, "inlineData")]

    return Slot(Part("tool", text, string(result.get("id")), "error" in response), write, call)


class Gemini(wire.Format):
    name = "gemini"
    keep_alive = b"\n\n"  # Google's client does not skip comments.
    keeps_ids = False

    def restrict(self, body: Json) -> bool:
        wire.refuse_keys(body, "cachedContent", "cached_content")
        if _get(_get(body, "generationConfig") or {}, "candidateCount") not in (None, 1):
            raise Refused("`candidateCount` above 1 is not served")
        for content in body["contents"]:
            for part in content.get("parts") or ():
                for holder in (part, *((_get(part, "functionResponse") or {}).get("parts") or ())):
                    wire.refuse_link(_get(_get(holder, "fileData") or {}, "fileUri"))
        local = {"functionDeclarations", "function_declarations"}
        removed = [wire.remove_keys(tool, *(tool.keys() - local)) for tool in body.get("tools") or ()]
        return wire.keep_tools(body, bool) or any(removed)

    def tune(self, body: Json, model: str, tokens: int | None, effort: str) -> bool:
        chosen: Json = {"maxOutputTokens": tokens} if tokens else {}
        if effort:
            level = effort if effort in _BUDGETS else "minimal" if effort == "none" else "high"
            thinking = {"thinkingBudget": _BUDGETS[level]} if "gemini-2" in model else {"thinkingLevel": level.upper()}
            chosen["thinkingConfig"] = {"includeThoughts": True, **thinking}
        body.setdefault("generationConfig", {}).update(chosen)
        return bool(chosen)

    def slots(self, body: Json) -> Iterator[Slot]:
        yield from wire.text_slots(_get(body, "systemInstruction") or {}, "parts", "system")
        unanswered: list[Json] = []
        for content in body["contents"]:
            for part in content.get("parts") or ():
                if call := _get(part, "functionCall"):
                    unanswered.append(call)
                elif result := _get(part, "functionResponse"):
                    yield _result_slot(result, content, unanswered)
                elif not (part.get("thought") and content.get("role") == "model"):
                    yield from wire.text_slots(part, "text", content.get("role"))

    def tools(self, body: Json) -> list[str]:
        return [string(f["name"]) for tool in body.get("tools") or () for f in _get(tool, "functionDeclarations") or ()]

    def question(self, model: str, prompt: str) -> Json:
        return {"contents": [{"role": "user", "parts": [{"text": prompt}]}]}

    def holds(self, event: Json) -> bool:
        return bool(self.calls(event)) or any(c.get("finishReason") for c in event.get("candidates") or ())

    def assemble(self, events: Sequence[Json]) -> tuple[Json, bool]:
        reply: Json = {}
        candidate: Json = {}
        for event in events:
            reply |= event
            candidate |= (event.get("candidates") or [{}])[0]
        content = {"role": "model", "parts": deepcopy([part for event in events for part in _parts(event)])}
        whole = candidate.get("finishReason") or (reply.get("promptFeedback") or {}).get("blockReason")
        return reply | {"candidates": [candidate | {"content": content}]}, bool(whole)

    def stream(self, reply: Json, sent: Sequence[Json] = (), held: Sequence[sse.Event] = ()) -> Iterator[bytes]:
        *parts, last = _parts(reply)[sum(len(_parts(event)) for event in sent) :] or [{"text": ""}]
        for part in parts:
            yield sse.encode({"candidates": [{"content": {"role": "model", "parts": [part]}, "index": 0}]})
        candidate = (reply.get("candidates") or [{}])[0] | {"content": {"role": "model", "parts": [last]}}
        yield sse.encode(reply | {"candidates": [{"finishReason": "STOP"} | candidate]})

    def text(self, reply: Json) -> str:
        return "".join(part.get("text", "") for part in _parts(reply) if not part.get("thought"))

    def write_text(self, reply: Json, text: str) -> None:
        parts = _parts(reply)
        for part in parts:
            if "text" in part and not part.get("thought"):
                part["text"], text = text, ""
        parts[:] = [{"text": text}] * bool(text) + [part for part in parts if part != {"text": ""}]

    def reasoning(self, reply: Json) -> str:
        return "".join(part.get("text", "") for part in _parts(reply) if part.get("thought"))

    def usage(self, reply: Json) -> Usage:
        usage = reply.get("usageMetadata")
        return Usage(
            input_tokens=count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount"),
            output_tokens=count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount"),
            cache_read_tokens=count(usage, "cachedContentTokenCount"),
        )

    def calls(self, reply: Json) -> list[Json]:
        return [part["functionCall"] for part in _parts(reply) if "functionCall" in part]

    def read_call(self, node: Json) -> WireCall:
        return WireCall(string(node.get("id")), string(node["name"]), wire.arguments(node.get("args")))

    def write_call(self, node: Json, call: WireCall) -> None:
        node.update(name=call.name, args=call.args)

    def compose(self, reply: ModelReply, body: Json) -> Json:
        parts: list[Json] = [{"text": reply.reasoning, "thought": True}] * bool(reply.reasoning)
        parts += [{"text": reply.text}] * bool(reply.text or not reply.calls)
        parts += [{"functionCall": {"name": call.name, "args": call.args}} for call in reply.calls]
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}],
            "usageMetadata": {
                "promptTokenCount": reply.usage.input_tokens,
                "cachedContentTokenCount": reply.usage.cache_read_tokens,
                "candidatesTokenCount": reply.usage.output_tokens,
                "totalTokenCount": reply.usage.input_tokens + reply.usage.output_tokens,
            },
            "modelVersion": reply.model,
            "responseId": token_hex(12),
        }

    def error(self, status: int, message: str) -> Json:
        return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "UNAVAILABLE")}}

    def error_event(self, status: int, message: str) -> bytes:
        # Google's client looks for an error in a bare object, outside any event.
        return sse.dump(self.error(status, message))
