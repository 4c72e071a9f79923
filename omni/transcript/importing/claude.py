"""Claude Code's session files."""

from omni.core.events import CompactionEvent
from omni.core.llm import MAIN
from omni.core.model import Json
from omni.transcript.importing.draft import Draft, anthropic_usage, arguments


def recognises(rows: list[Json]) -> bool:
    return any(row.get("type") in ("user", "assistant") and "message" in row for row in rows)


def convert(rows: list[Json], draft: Draft) -> None:
    first = next((row for row in rows if row.get("type") in ("user", "assistant")), {})
    draft.source, draft.harness, draft.root = "claude-code", "claude-sdk", str(first.get("cwd") or "")
    own_id = next((row["sessionId"] for row in reversed(rows) if "sessionId" in row and not row.get("agentId")), "")
    draft.source_id = str(first.get("agentId") or own_id)
    places: dict[str, int] = {}

    def meter(message: Json) -> None:
        """Each block of an answer has a line, and every line repeats the usage so far."""
        usage, id = message["usage"], message.get("id") or str(len(draft.events))
        hour_writes = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        event = draft.model_call(message["model"], anthropic_usage(usage), hour_writes)
        if message.get("id") and draft.counted.setdefault(id, draft.source_id) != draft.source_id:
            event = event.but(inherited=True)
        place = places.setdefault(id, len(draft.events))
        draft.events[place : place + 1] = [event]

    def record(row: Json) -> None:
        kind, aside = row["type"], row.get("isSidechain") and not first.get("isSidechain")
        draft.track = f"sub:{row.get('agentId') or 'task'}" if aside else MAIN
        if kind == "attachment" and row["attachment"]["type"] == "queued_command":
            draft.say("user", draft.text(row["attachment"]["prompt"]))
        elif kind not in ("user", "assistant"):
            draft.skip(str(kind))
        elif row.get("isCompactSummary"):
            draft.add(CompactionEvent(summary=draft.text(row["message"]["content"])))
        elif row["message"].get("model") == "<synthetic>":
            draft.skip("client's notice")
        else:
            if row["message"].get("usage"):
                meter(row["message"])
            content = row["message"]["content"]
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                _block(draft, row, block)

    draft.take(rows, record)


def _block(draft: Draft, row: Json, block: Json) -> None:
    if block["type"] == "tool_use":
        draft.call(block.get("id"), draft.neutral("claude-sdk", block["name"], arguments(block["input"])))
    elif block["type"] == "tool_result":
        draft.result(block.get("tool_use_id"), draft.text(block.get("content")), bool(block.get("is_error")))
    elif block["type"] == "thinking":
        draft.say("assistant", "", block["thinking"])
    elif row.get("isMeta"):
        draft.skip("injected context")
    else:
        draft.say(row["type"], draft.text(block))
