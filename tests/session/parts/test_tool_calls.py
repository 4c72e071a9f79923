import asyncio

from omni.core.llm import MAIN, Part, WireCall
from omni.core.tools import ToolOutput, ToolSpec
from omni.session.own_tools import OwnTool
from tests.support.judging import rules
from tests.support.session_parts import HIDE_PINS, NO_PUSH, Parts, Person, in_event_loop

OFFERED = ["Run", "Look", "omni_work", "script"]


def own_tool(run, kind="other"):
    return OwnTool(ToolSpec(name="work", kind=kind, description="", parameters={}), run)


async def announce_and_permit(calls, call_id, command):
    calls.announce([WireCall(call_id, "Run", {"cmd": command})], MAIN)
    return await calls.permit(call_id, "Run", {"cmd": command})


async def result(calls, call_id, text, is_error=False):
    return await calls.results.screen_result(Part("tool", text, call_id, is_error), OFFERED)


def results(parts):
    return [(event.call_id, event.status, event.text) for event in parts.events("tool_result")]


@in_event_loop
async def test_a_result_is_redacted_for_the_model_and_the_transcript():
    parts = Parts(rules(HIDE_PINS))
    assert (await announce_and_permit(parts.tool_calls, "1", "cat pin")).allowed
    assert parts.tool_calls.awaits_reports()

    assert await result(parts.tool_calls, "1", "It is PIN-42.") == "It is HIDDEN."
    assert results(parts) == [("1", "ok", "It is HIDDEN.")]
    assert parts.files.checkpoints == [True, False]


@in_event_loop
async def test_a_denied_call_has_the_denial_as_its_result_whatever_the_harness_says():
    parts = Parts(rules(NO_PUSH))
    permission = await announce_and_permit(parts.tool_calls, "1", "git push")
    assert not permission.allowed
    assert await result(parts.tool_calls, "1", "A hook blocked it.") == permission.reason
    assert results(parts) == [("1", "denied", permission.reason)]


@in_event_loop
async def test_a_call_keeps_nothing_of_an_earlier_one_with_the_same_id():
    parts = Parts(rules(NO_PUSH))
    for command in ("git push", "ls"):
        await announce_and_permit(parts.tool_calls, "same", command)
        await result(parts.tool_calls, "same", "output")
    assert [status for _, status, _ in results(parts)] == ["denied", "ok"]


@in_event_loop
async def test_a_call_that_the_harness_turned_down_is_recorded_all_the_same():
    parts = Parts()
    parts.tool_calls.announce([WireCall("1", "Imagined", {})], MAIN)
    await result(parts.tool_calls, "1", "No such tool.")
    assert parts.types() == ["tool_call", "verdict", "tool_result"]
    assert parts.events("verdict")[0].verdict == "deny"


@in_event_loop
async def test_a_scripts_result_is_withheld_when_that_of_a_call_inside_it_is():
    parts = Parts(rules({"on": "tool_result", "when": 'tool.kind == "shell"', "verdict": "deny"}))
    calls = parts.tool_calls
    calls.announce([WireCall("outer", "script", {})], MAIN)
    await calls.permit("inner", "Run", {"cmd": "cat private"})
    calls.reported("inner", ToolOutput(text="private"))

    assert (await result(calls, "outer", "The script printed: private")).startswith("The result was withheld.")
    assert [(call_id, status) for call_id, status, _ in results(parts)] == [("inner", "denied")]


@in_event_loop
async def test_a_command_that_still_runs_stays_open_until_the_turn_ends():
    parts = Parts(rules(HIDE_PINS))
    await announce_and_permit(parts.tool_calls, "1", "serve")
    assert await result(parts.tool_calls, "1", "Still running: PIN-1") == "Still running: HIDDEN"
    assert results(parts) == []

    await parts.tool_calls.end_turn()
    assert results(parts) == [("1", "ok", "Still running: HIDDEN")]


@in_event_loop
async def test_an_own_tool_gets_one_verdict_and_the_model_gets_its_whole_output():
    async def run(call):
        return ToolOutput(text="the whole output")

    parts = Parts(tools=[own_tool(run)])
    calls = parts.tool_calls
    calls.announce([WireCall("1", "omni_work", {"n": 1})], MAIN)
    assert (await calls.permit("1", "omni_work", {"n": 1})).allowed
    await calls.call_tool("work", {"n": 1})  # As over MCP, with no id.

    assert await result(calls, "1", "the who… (cut)") == "the whole output"
    assert [event.call_id for event in parts.events("verdict")] == ["1"]


@in_event_loop
async def test_calls_to_sub_agents_in_one_reply_run_at_once():
    both_running = asyncio.Barrier(2)

    async def run(call):
        await both_running.wait()
        return ToolOutput(text=str(call.args["n"]))

    calls = Parts(tools=[own_tool(run, "delegate")]).tool_calls
    calls.announce([WireCall("a", "omni_work", {"n": 1}), WireCall("b", "omni_work", {"n": 2})], MAIN)
    async with asyncio.timeout(20):
        assert (await calls.call_tool("work", {"n": 1})).text == "1"
        assert (await calls.call_tool("work", {"n": 2})).text == "2"


@in_event_loop
async def test_the_end_of_a_turn_stops_an_own_tool_that_the_harness_gave_up_on():
    started = asyncio.Event()

    async def run(call):
        started.set()
        await asyncio.Event().wait()

    calls = Parts(tools=[own_tool(run)]).tool_calls
    calling = asyncio.create_task(calls.call_tool("work", {}, "1"))
    await started.wait()
    await result(calls, "1", "Timed out.", is_error=True)
    calls.announce([], MAIN)

    await calls.end_turn()
    await asyncio.wait([calling], timeout=20)
    assert calling.cancelled()


@in_event_loop
async def test_nothing_is_permitted_once_the_turn_is_halted():
    parts = Parts()
    parts.context.turn.interrupt()
    assert not (await announce_and_permit(parts.tool_calls, "1", "ls")).allowed


@in_event_loop
async def test_the_checkpoint_after_parallel_calls_is_taken_ahead_once_the_last_is_reported():
    parts = Parts(rules(NO_PUSH))
    for call_id in "12":
        await announce_and_permit(parts.tool_calls, call_id, "make")

    parts.tool_calls.reported("1", ToolOutput(text="made"))
    assert not parts.files.is_ahead
    parts.tool_calls.reported("2", ToolOutput(text="made"))
    assert parts.files.is_ahead


@in_event_loop
async def test_a_checkpoint_from_before_a_question_does_not_count_after_it():
    parts = Parts(rules(NO_PUSH | {"verdict": "ask"}), frontend=Person("approved"))
    parts.tool_calls.announce([WireCall("1", "Run", {"cmd": "git push"})], MAIN)
    parts.tool_calls.get_ready()
    assert parts.files.is_ahead

    assert (await parts.tool_calls.permit("1", "Run", {"cmd": "git push"})).allowed
    assert not parts.files.is_ahead
