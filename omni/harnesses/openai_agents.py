"""The OpenAI Agents SDK, on Responses or Chat Completions, with omni's own shell and file tools."""

import json
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from omni.core.harness import (
    Capabilities,
    Harness,
    Host,
    Message,
    ReasoningDelta,
    TextDelta,
    ToolCallComplete,
    ToolCallRequested,
    TurnComplete,
    TurnConfig,
    TurnEvent,
)
from omni.core.model import Json
from omni.core.tools import OS_TOOLS, ToolSpec
from omni.harnesses import os_tools, responses
from omni.harnesses.locate import package

if TYPE_CHECKING:
    from agents import Agent, FunctionTool, RunResultStreaming

STREAM_RETRIES = 3


class OpenAIAgents:
    def __init__(self, host: Host) -> None:
        import agents  # noqa: F401  (now, while the session is still starting)

        self._host = host
        self._agent: Agent[None] | None = None
        self._run: RunResultStreaming | None = None
        self._history: list[Any] = []
        self._happened: list[TurnEvent] = []

    async def run_turn(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig
    ) -> AsyncIterator[TurnEvent]:
        from agents import RunConfig, Runner

        self._agent = self._agent or self._build(tools, system_prompt, config)
        self._history += responses.items(messages, os_tools.DIALECT)
        settings = RunConfig(tracing_disabled=True, tool_not_found_behavior="return_error_to_model")
        failures = 0
        while True:
            run = self._run = Runner.run_streamed(self._agent, self._history, max_turns=None, run_config=settings)
            try:
                async for event in run.stream_events():
                    happened, self._happened = self._happened, []
                    for translated in (*happened, *_translate(event)):
                        yield translated
                yield TurnComplete(text=str(run.final_output or ""))
                return
            except Exception as error:  # The SDK retries a request, but not a stream that breaks.
                failures = 1 if run.new_items else failures + 1
                if failures > STREAM_RETRIES or hasattr(error, "status_code"):
                    raise
            finally:
                self._history = run.to_input_list()

    async def interrupt(self) -> None:
        if self._run:
            self._run.cancel()

    async def close(self) -> None:
        await self.interrupt()

    def _build(self, tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig) -> "Agent[None]":
        from openai import AsyncOpenAI

        from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, OpenAIResponsesModel

        client = AsyncOpenAI(base_url=f"{config.base_url}/v1", api_key=config.api_key, timeout=None, max_retries=4)
        if config.wire == "responses":
            _send_as_it_is(client.responses, "input")
        else:
            _send_as_it_is(client.chat.completions, "messages")
        chosen: Json = {"max_tokens": config.max_output_tokens}
        if config.reasoning_effort:
            chosen["reasoning"] = {"effort": config.reasoning_effort}
        if config.wire == "responses":
            reasons = not config.model.startswith(("gpt-3", "gpt-4", "chatgpt"))  # The others refuse to be asked.
            chosen |= {"store": False, "response_include": ["reasoning.encrypted_content"] if reasons else None}
        return Agent(
            name="agent",
            instructions=system_prompt or None,
            model=(OpenAIResponsesModel if config.wire == "responses" else OpenAIChatCompletionsModel)(
                config.model, client
            ),
            model_settings=ModelSettings(**chosen),
            tools=[self._tool(spec, config) for spec in [*os_tools.SPECS * config.os_tools, *tools]],
        )

    def _tool(self, spec: ToolSpec, config: TurnConfig) -> "FunctionTool":
        from agents import FunctionTool

        async def invoke(context: Any, arguments: str) -> str:
            try:
                args = dict(json.loads(arguments or "{}"))
            except (ValueError, TypeError):
                return "Error: the arguments are not a JSON object."
            call_id = context.tool_call_id
            self._happened.append(ToolCallRequested(call_id=call_id, name=spec.name, args=args))
            if config.os_tools and spec.name in OS_TOOLS:
                output = await os_tools.judge_and_run(self._host, call_id, spec.name, args, config.cwd)
            else:
                output = await self._host.call_tool(spec.name, args, call_id)
            self._happened.append(ToolCallComplete(call_id=call_id, text=output.text, is_error=output.is_error))
            return output.text

        return FunctionTool(spec.name, spec.description, spec.parameters, invoke, strict_json_schema=False)


def _send_as_it_is(api: Any, history: str) -> None:
    """The client would check the whole history against its types at every step, though it is plain JSON already."""
    create = api.create
    api.create = lambda **given: create(**given | {history: [], "extra_body": {history: given[history]}})


def _translate(event: Any) -> Iterator[TurnEvent]:
    if event.type == "raw_response_event":
        if event.data.type == "response.output_text.delta":
            yield TextDelta(text=event.data.delta)
        elif event.data.type in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            yield ReasoningDelta(text=event.data.delta)


HARNESS = Harness(
    name="openai-agents",
    executor=OpenAIAgents,
    dialect=os_tools.DIALECT,
    wires=("responses", "chat"),
    vendors=("openai",),
    default_model="gpt-5.5",
    capabilities=Capabilities(images=True),
    locate=lambda: [package("agents", "The OpenAI Agents SDK", "openai")],
    env={"OPENAI_AGENTS_DISABLE_TRACING": "1"},
)
