import json

import pytest

from omni.core.harness import Message
from omni.core.tools import ToolCall
from omni.transcript.history import shortened
from tests.support.model_server import ModelServer
from tests.support.sessions import fixer, run


def conversation(steps):
    messages = [Message(role="user", text="The task.")]
    for n in range(steps):
        call = ToolCall.of("write", {"path": f"{n}.txt", "content": "c" * 5000})
        messages += [
            Message(role="assistant", calls={f"c{n}": call}),
            Message(role="tool", call_id=f"c{n}", text="r" * 5000),
        ]
    return messages


@pytest.mark.parametrize(("room", "turns", "whole"), [(10**6, 20, 20), (50_000, 20, 4), (2_000, 3, 0), (0, 0, 0)])
def test_the_oldest_parts_go_first_and_every_call_keeps_its_result(room, turns, whole):
    first, *rest = shortened(conversation(20), room)
    assert first.text == "The task."
    assert [id for message in rest for id in message.calls] == [f"c{n}" for n in range(20 - turns, 20)]
    assert [message.call_id for message in rest[1::2]] == [f"c{n}" for n in range(20 - turns, 20)]
    assert [len(message.text) == 5000 for message in rest[1::2]] == [False] * (turns - whole) + [True] * whole


def test_a_session_that_outgrew_the_window_goes_on_within_it(repo):
    fixer(repo, *({"shell": f"yes result-{n} | head -2000"} for n in range(3)), {"say": "Done."})
    agent = repo.root / "agents/fixer/config.yaml"
    agent.write_text(agent.read_text().replace("harness: codex", "harness: openai-agents, context_window: 10000"))
    run(repo)
    with ModelServer() as server:
        done = repo.omni("resume", "-p", "Go on.", env={"OPENAI_BASE_URL": server.url})
    sent = json.dumps(server.requests[0].body)
    assert "shortened" in done.stderr
    assert [sent.count(f"result-{n}") > 1000 for n in range(3)] == [False, False, True]
