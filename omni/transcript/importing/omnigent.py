"""What `omnigent session export` writes: a line about the session, then items like the Responses API's."""

from omni.core.events import CompactionEvent
from omni.core.model import Json
from omni.core.tools import Dialect, ToolCall, VendorTool
from omni.transcript.importing import codex
from omni.transcript.importing.draft import Draft, anthropic_usage, arguments

_OWN_TOOLS = Dialect(
    tools=(
        VendorTool("sys_os_shell", "shell", "shell"),
        VendorTool("sys_os_read", "read", "read"),
        VendorTool("sys_os_write", "write", "write"),
        VendorTool("sys_os_edit", "edit", "write", {"old": "oldText", "new": "newText"}),
        VendorTool("sys_session_send", "subagent", "delegate"),
        VendorTool("load_skill", "load_skill", "skill"),
        VendorTool("web_fetch", "web_fetch", "fetch"),
        VendorTool("web_search", "web_search", "search"),
    )
)


def recognises(rows: list[Json]) -> bool:
    return any(row.get("record_type") == "session_meta" for row in rows)


def convert(rows: list[Json], draft: Draft) -> None:
    meta = next(row for row in rows if row.get("record_type") == "session_meta")
    draft.source, draft.source_id, draft.root = "omnigent", str(meta.get("id")), str(meta.get("workspace") or "")
    draft.agent, draft.harness = str(meta.get("agent_name") or ""), str(meta.get("harness") or "")
    draft.model = str(meta.get("model_override") or meta.get("llm_model") or "")

    def item(row: Json) -> None:
        if row.get("is_meta"):
            draft.skip("injected context")
        elif row["type"] == "function_call" and row["call_id"] in draft.calls:
            draft.skip("repeated call")
        elif row["type"] == "function_call":
            draft.call(row["call_id"], _neutral(draft, row["name"], arguments(row["arguments"])))
        elif row["type"] == "compaction":
            draft.add(CompactionEvent(summary=row["summary"]))
        else:
            codex.response_item(draft, row)

    def totals(row: Json) -> None:
        """An export has no single calls, only each model's sum. A sub-agent's is part of its parent's."""
        for model, counts in (row["usage"] or {}).items():
            call = draft.model_call(model, anthropic_usage(counts)).but(inherited=bool(meta.get("parent_session_id")))
            draft.add(call.but(cost_usd=float(counts["total_cost_usd"])) if counts.get("total_cost_usd") else call)

    draft.take((row for row in rows if row is not meta), item)
    draft.take([{"usage": meta.get("usage_by_model")}], totals)


def _neutral(draft: Draft, name: str, args: Json) -> ToolCall:
    """A call is to one of Omnigent's tools, or to one of the harness's own."""
    name = name.removeprefix("mcp__omnigent__")
    if (call := _OWN_TOOLS.neutral(name, args)).kind != "other":
        return call
    return codex.neutral(draft, name, args) if "codex" in draft.harness else draft.neutral("claude-sdk", name, args)
