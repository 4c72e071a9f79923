"""Makes a held call in the process that has taken a session over.

Where it can, the harness makes the call: the gateway answers its first request with it. omni itself runs the calls of
its own tools, those that lean on a harness's state, such as the folder that a shell had changed to or the files that it
has read, and those of a harness whose requests pass no gateway. A sub-agent's call is made by that sub-agent, which is
continued for it.
"""

import secrets
from collections.abc import Awaitable, Callable

from omni.core.held_call import CallAsMade, HeldCall, SubAgentSession
from omni.core.tools import ToolCall, ToolOutput
from omni.session.held_calls import CARRY_ON
from omni.session.tool_calls import ToolCalls

SUB_AGENT_WENT_ON = (
    "This session moved to another machine. The sub-agent's session {session_id} went on there and has now stopped: "
    "sys_session_read gives its answer. Go on with the task, and repeat no finished call."
)

type RunInSandbox = Callable[[ToolCall], Awaitable[ToolOutput]]


async def carry_on(held: HeldCall, tool_calls: ToolCalls, run_in_sandbox: RunInSandbox) -> str:
    """Does what must come before the harness's turn. Returns what the agent must be told, if anything."""
    if held.sub_agents:
        return await _continue_sub_agent(held.sub_agents[0], tool_calls)

    if not held.by_harness:
        for made in (*held.preceding, held.made):
            await _run(made, tool_calls, run_in_sandbox)
            await tool_calls.end_turn()  # This judges the result and records it.
    return ""


async def _continue_sub_agent(sub_agent: SubAgentSession, tool_calls: ToolCalls) -> str:
    """No rule is asked, since this is the very delegation that they allowed before."""
    send = tool_calls.own_tools["sys_session_send"]
    await send.run(send.call_with(sub_agent.model_dump() | {"input": CARRY_ON}))
    return SUB_AGENT_WENT_ON.format(session_id=sub_agent.session_id)


async def _run(made: CallAsMade, tool_calls: ToolCalls, run_in_sandbox: RunInSandbox) -> None:
    call_id = f"call_{secrets.token_hex(8)}"
    if made.is_own:
        await tool_calls.call_tool(made.name, made.args, call_id)
        return

    allowed = await tool_calls.allowed_form(call_id, made.name, made.args)
    if allowed:
        tool_calls.reported(call_id, await run_in_sandbox(allowed))
