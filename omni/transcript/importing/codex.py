"""Codex's rollout files."""

import re
import shlex
from typing import Any

from omni.core.events import CompactionEvent
from omni.core.llm import Usage
from omni.core.model import Json
from omni.core.tools import ToolCall
from omni.transcript.importing.draft import Draft, arguments

_SHELLS = ("shell", "shell_command", "exec_command", "local_shell", "container.exec")
_INJECTED = re.compile(r"# AGENTS\.md instructions|<(environment_context|user_instructions|turn_aborted|skill)>")
_FAILED = re.compile(r'(?m)^(Process exited with code|Exit code:) -?[1-9]|"exit_code": ?-?[1-9]')


def recognises(rows: list[Json]) -> bool:
    return any(row.get("type") in ("session_meta", "response_item") and "payload" in row for row in rows)


def convert(rows: list[Json], draft: Draft) -> None:
    draft.source = draft.harness = "codex"
    model, total, reply_at = "unknown", None, 0

    def meter(info: Json) -> None:
        """A count follows the answer that it is for, and is repeated when only the rate limits changed."""
        nonlocal total, reply_at
        last = info["last_token_usage"]
        usage = Usage(
            input_tokens=last["input_tokens"],
            output_tokens=last["output_tokens"],
            cache_read_tokens=last.get("cached_input_tokens") or 0,
            cache_write_tokens=last.get("cache_write_input_tokens") or 0,
        )
        if info["total_token_usage"] == total or usage == Usage():
            draft.skip("repeated token count")
            return
        total, event = info["total_token_usage"], draft.model_call(model, usage)
        draft.events.insert(reply_at, event.but(ts=draft.events[reply_at].ts) if draft.events[reply_at:] else event)
        reply_at = len(draft.events)

    def record(row: Json) -> None:
        nonlocal model, reply_at
        kind, payload = row["type"], row["payload"]
        if kind == "session_meta" and not draft.source_id:
            draft.source_id, draft.root = str(payload["id"]), str(payload.get("cwd") or "")
            draft.commit = str((payload.get("git") or {}).get("commit_hash") or "") or None
        elif kind == "turn_context":
            model = str(payload["model"])
            draft.model = draft.model or model
        elif kind == "compacted":
            draft.add(CompactionEvent(summary=payload.get("message") or ""))
        elif kind == "response_item":
            response_item(draft, payload)
            reply_at = len(draft.events) if payload.get("role") == "user" else reply_at
        elif kind == "event_msg" and payload["type"] == "token_count" and payload["info"]:
            meter(payload["info"])
        elif kind != "event_msg" or not _nested_call(draft, payload.get("item") or payload):
            draft.skip(str(kind))

    draft.take(rows, record)


def response_item(draft: Draft, item: Json) -> None:
    """One item of OpenAI's Responses API."""
    kind = item["type"]
    if kind == "message":
        text = draft.text(item["content"])
        if item["role"] == "assistant" or (item["role"] == "user" and not _INJECTED.match(text)):
            draft.say(item["role"], text)
        else:
            draft.skip("injected context")
    elif kind == "reasoning":
        draft.say("assistant", "", draft.text(item.get("summary")))
    elif kind in ("function_call", "custom_tool_call"):
        name = "__".join(filter(None, [str(item.get("namespace") or "").rstrip("_"), item["name"]]))
        draft.call(item["call_id"], neutral(draft, name, arguments(item.get("arguments") or item.get("input"))))
    elif kind == "local_shell_call":
        draft.call(item["call_id"], neutral(draft, "shell", item["action"]))
    elif kind in ("function_call_output", "custom_tool_call_output"):
        text = draft.text(item["output"])
        draft.result(item["call_id"], text, bool(_FAILED.search(text[:200] + "\n" + text[-200:])))
    else:
        draft.skip(str(kind))


def neutral(draft: Draft, name: str, args: Json) -> ToolCall:
    """Rollouts span years of spellings of the shell, of which the dialect knows only today's."""
    if name in _SHELLS:
        folder = args.get("workdir") or args.get("cwd") or draft.root
        line = {"cmd": _line(args.get("cmd") or args["command"])}
        name, args = "exec_command", line if folder == draft.root else line | {"workdir": folder}
    return draft.neutral("codex", name, args)


def _nested_call(draft: Draft, item: Json) -> bool:
    """In code mode the model calls `exec` with a script, and only these notices say what the script did."""
    id = item.get("call_id") or item.get("id")
    if id in draft.calls:
        return False
    if item["type"] in ("CommandExecution", "exec_command_end"):
        folder = str(item.get("cwd") or "").removeprefix("file://")
        draft.call(id, neutral(draft, "shell", {"command": item["command"], "cwd": folder}))
    elif item["type"] in ("FileChange", "patch_apply_end"):
        draft.call(id, neutral(draft, "apply_patch", {"changes": item["changes"]}).but(paths=tuple(item["changes"])))
    else:
        return False
    draft.result(id, str(item.get("aggregated_output") or item.get("stdout") or ""), item.get("status") != "completed")
    return True


def _line(command: Any) -> str:
    if isinstance(command, str):
        return command
    wrapped = len(command) == 3 and command[0].endswith("sh") and command[1] in ("-c", "-lc")
    return str(command[2]) if wrapped else shlex.join(command)
