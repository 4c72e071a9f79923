"""Transcripts written through the real recorder."""

from omni.core.events import (
    EndEvent,
    MessageEvent,
    ModelCallEvent,
    SessionEvent,
    ToolCallEvent,
    ToolResultEvent,
    VerdictEvent,
)
from omni.core.llm import Usage
from omni.core.tools import ToolCall
from omni.git import Checkout
from omni.transcript.costs import totals
from omni.transcript.ids import new_id
from omni.transcript.secrets import Secrets
from omni.transcript.store import Store


def store_of(repo):
    return Store(Checkout.require(repo.root))


def session(**fields):
    usual = {"agent": "fixer", "harness": "claude-sdk", "model": "claude-sonnet-4-6", "actor": "test@example.com"}
    return SessionEvent(**{"id": new_id(), "plan": {}, "digest": "sha256:0", **usual, **fields})


def user(text, **fields):
    return MessageEvent(role="user", text=text, **fields)


def assistant(text, **fields):
    return MessageEvent(role="assistant", text=text, **fields)


def model_call(cost=0.25, model="claude-sonnet-4-6", **fields):
    return ModelCallEvent(model=model, usage=Usage(input_tokens=100, output_tokens=10), cost_usd=cost, **fields)


def shell(id, command, output="ok", verdict="allow", **ruling):
    """A call, its verdict and its result."""
    return [
        ToolCallEvent(call_id=id, tool=ToolCall.of("shell", {"command": command})),
        VerdictEvent(phase="tool_call", call_id=id, verdict=verdict, **ruling),
        ToolResultEvent(call_id=id, text=output, status="denied" if verdict == "deny" else "ok"),
    ]


def record(repo, *events, secrets=None, status="done", **header):
    """Publishes a session, and returns its path."""
    recorder = store_of(repo).create(session(**header), secrets or Secrets())
    for event in events:
        recorder.append(event)
    if status:
        usage, cost = totals(events)
        recorder.append(EndEvent(status=status, usage=usage, cost_usd=cost))
    return recorder.close()
