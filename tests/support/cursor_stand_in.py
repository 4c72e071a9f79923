"""A plugin: omni's adapter for Cursor, with a stand-in for the part of the SDK that needs Cursor's service.

Its model makes the call that the prompt's last line spells out. Given an earlier conversation, it only says that back.
"""

import asyncio
import json
from dataclasses import replace
from types import SimpleNamespace

from omni.harnesses import cursor
from omni.harnesses.bridge import HOOK_COMMAND


class Agent:
    """The SDK's client, its agent and its run in one."""

    async def launch_bridge(self, command, **options):
        return self

    async def create_agent(self, options):
        return self

    async def send(self, text):
        self.text = text
        return self

    async def stream(self):
        if "<earlier_conversation>" not in self.text:
            call = json.loads(self.text.splitlines()[-1]) | {"hook_event_name": "preToolUse", "tool_use_id": "1"}
            hook = await asyncio.create_subprocess_shell(HOOK_COMMAND, stdin=-1, stdout=-1)
            await hook.communicate(json.dumps(call).encode())
        yield SimpleNamespace(type="status")

    async def wait(self):
        return SimpleNamespace(status="finished", result=self.text)

    async def aclose(self):
        pass


class Cursor(cursor.Cursor):
    def __init__(self, host):
        super().__init__(host)
        self._sdk = SimpleNamespace(AsyncClient=Agent(), AgentOptions=dict, LocalAgentOptions=dict)


HARNESS = replace(cursor.HARNESS, name="cursor-stand-in", executor=Cursor, env={"CURSOR_API_KEY": "placeholder"})
