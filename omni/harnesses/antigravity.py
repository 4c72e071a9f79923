"""Google's Antigravity, by its SDK. The SDK's hooks rename tools and arguments, so the gateway gives the verdicts."""

import base64
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from omni.core.default_models import DEFAULT_MODELS
from omni.core.errors import missing_extra
from omni.core.harness import (
    Bare,
    BareRun,
    Capabilities,
    Harness,
    Host,
    Message,
    TextDelta,
    TurnComplete,
    TurnConfig,
    TurnEvent,
)
from omni.core.llm import MAIN
from omni.core.model import Json
from omni.core.policy import SEPARATOR
from omni.core.tools import Dialect, ToolSpec, VendorTool
from omni.harnesses import acp, locate, reasons
from omni.harnesses.tool_server import describe

_LABELS = {"toolAction": "Working", "toolSummary": "A step"}
"""Every tool of Antigravity's requires these."""
_LAST_LINE = 1_000_000


def _pack_shell(args: Json) -> Json:
    """Any command goes into the background after the wait that its call names."""
    return {"WaitMsBeforeAsync": 500 if args.get("IsDaemon") else 10_000} | args


def _unpack_tasks(args: Json) -> Json:
    """One call starts several sub-agents. Rules see all their tasks."""
    listed = args.get("Subagents")
    if not isinstance(listed, list):
        listed = []
    tasks = [task for task in listed if isinstance(task, dict)]
    return args | {"input": SEPARATOR.join(str(task.get("Prompt", "")) for task in tasks)}


def _pack_tasks(args: Json) -> Json:
    prompts = str(args.get("input", "")).split(SEPARATOR)
    tasks = args.get("Subagents") or [{"TypeName": "self", "Role": "Helper"}]
    rewritten = [task | {"Prompt": prompt} for task, prompt in zip(tasks, prompts, strict=False)]
    return {key: value for key, value in args.items() if key != "input"} | {"Subagents": rewritten}


_SHELL = {"command": "CommandLine", "cwd": "Cwd", "background": "IsDaemon"}
_WRITE = {"path": "TargetFile", "content": "CodeContent"}
_EDIT = {"path": "TargetFile", "old": "TargetContent", "new": "ReplacementContent"}
_WHOLE_FILE = {"AllowMultiple": False, "Description": "", "Instruction": "", "StartLine": 1, "EndLine": _LAST_LINE}
DIALECT = Dialect(
    prefix="omni_",
    envelope=(
        r"Created At: \S+\nCompleted At: \S+\n"
        r"(?:\nThe command exited with code (?P<code>\d+)\.\n(?:Output:\n|Stdout:\n\nStderr:\n\n)?)?(?P<text>.*)"
    ),
    notification=r"<SYSTEM_MESSAGE>\n.*</SYSTEM_MESSAGE>",
    notifier="shell",
    stops_at_unknown_tools=True,
    absolute_paths=True,
    tools=(
        VendorTool("run_command", "shell", "shell", _SHELL, _LABELS | {"Cwd": "."}, pack=_pack_shell),
        # It can type into a running command, and that text is judged as a command.
        VendorTool("manage_task", "manage_task", "shell", {"command": "Input"}, _LABELS),
        VendorTool("view_file", "read", "read", {"path": "AbsolutePath"}, _LABELS),
        VendorTool("write_to_file", "write", "write", _WRITE, _LABELS | {"Description": "", "Overwrite": True}),
        VendorTool("replace_file_content", "edit", "write", _EDIT, _LABELS | _WHOLE_FILE),
        VendorTool("read_url_content", "vendor_fetch", "fetch", {"url": "Url"}, _LABELS),
        VendorTool("invoke_subagent", "subagent", "delegate", {}, _LABELS, unpack=_unpack_tasks, pack=_pack_tasks),
    ),
)


class Antigravity:
    """Drives one of the SDK's agents, which keeps the conversation between turns."""

    def __init__(self, host: Host) -> None:
        self._sdk: Any = import_module("google.antigravity")  # It is slow to import, and only the worker needs it.
        self._host = host
        self._agent: Any = None
        self._exits = AsyncExitStack()

    async def run_turn(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig
    ) -> AsyncIterator[TurnEvent]:
        types = self._sdk.types
        if self._agent is None:
            agent = self._sdk.Agent(self._settings(tools, system_prompt, config))
            self._agent = await self._exits.enter_async_context(agent)

        prompt = messages[-1]
        content = [prompt.text]
        for image in prompt.attachments:
            content.append(types.Image(data=base64.b64decode(image.data), mime_type=image.media_type))

        response = await self._agent.chat(content)
        try:
            async for text in response:
                yield TextDelta(text=text)
        except types.AntigravityCancelledError:
            yield TurnComplete()
        else:
            yield TurnComplete(text=self._agent.conversation.last_response)

    async def interrupt(self) -> None:
        if self._agent:
            await self._agent.conversation.cancel()

    async def close(self) -> None:
        await self._exits.aclose()

    def _settings(self, tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig) -> Any:
        types = self._sdk.types
        options = types.GeminiModelOptions(max_output_tokens=config.max_output_tokens)
        endpoint = types.GeminiAPIEndpoint(base_url=config.base_url, api_key=config.api_key, options=options)
        return self._sdk.LocalAgentConfig(
            model=types.ModelTarget(name=config.model, endpoint=endpoint),
            api_key=config.api_key,
            system_instructions=types.CustomSystemInstructions(text=system_prompt) if system_prompt else None,
            capabilities=types.CapabilitiesConfig(
                enabled_tools=_offered_tools(config),
                enable_subagents=config.vendor_subagents,
                run_command_config=types.RunCommandConfig(enable_daemons=True),
            ),
            compaction_config=types.CompactionConfig(token_threshold=_summary_threshold(config)),
            tools=[self._tool(spec) for spec in tools],
            policies=[self._sdk.hooks.policy.allow_all()],
            workspaces=[config.cwd],
        )

    def _tool(self, spec: ToolSpec) -> Any:
        async def call(**args: Any) -> str:
            output = await self._host.call_tool(spec.name, args)
            if output.is_error:
                raise RuntimeError(output.text)
            return output.text

        call.__name__ = DIALECT.prefix + spec.name
        call.__doc__ = spec.description
        return self._sdk.tools.tool_runner.ToolWithSchema(call, describe(spec)["inputSchema"])


def _summary_threshold(config: TurnConfig) -> int | None:
    """The tokens at which it summarises the conversation. None leaves that to Antigravity."""
    if not config.context_window:
        return None
    return config.context_window * 3 // 4


def _offered_tools(config: TurnConfig) -> list[str]:
    """As the SDK names them."""
    tools = []
    if config.os_tools:
        tools += ["run_command", "view_file", "create_file", "edit_file"]
    if config.vendor_subagents:
        tools.append("invoke_subagent")
    if config.vendor_fetch:
        tools.append("read_url_content")
    return tools


def _locate() -> list[Path]:
    try:
        return [locate.package("google.antigravity", "The Antigravity SDK", "antigravity")]
    except ModuleNotFoundError as error:  # Not even `google` is there.
        raise missing_extra("The Antigravity SDK", "antigravity") from error


def _track(headers: Mapping[str, str], body: Json) -> str:
    if "Write a continuation summary that will allow you" in acp.last_words(body):
        return "side"
    if "<subagent_reminder>" in acp.system_prompt_of(body):
        return acp.track_by_task(body)
    return MAIN


_BARE_SCRIPT = """
import asyncio, sys
from google.antigravity import Agent, LocalAgentConfig, types
from google.antigravity.hooks import policy

async def main(model, url, key, prompt):
    target = types.ModelTarget(name=model, endpoint=types.GeminiAPIEndpoint(base_url=url, api_key=key))
    async with Agent(LocalAgentConfig(model=target, api_key=key, policies=[policy.allow_all()])) as agent:
        print(await (await agent.chat(prompt)).text())

asyncio.run(main(*sys.argv[1:]))
"""


def _bare(config: TurnConfig) -> BareRun:
    return BareRun([sys.executable, "-I", "-c", _BARE_SCRIPT, config.model, config.base_url, config.api_key])


_DIFFERENCES = {
    "-tool (search_web|generate_image)": reasons.HOSTED,
    "~tool run_command": "A command can be marked as a server, so that the turn does not wait for its end.",
    "-tool schedule": reasons.NO_TIMERS,
    "-tool run_workflow": reasons.UNJUDGED_CALLS,
    "[-+]text ^(?:Conversation ID|The current local time is): .*": reasons.CLOCK,
}

HARNESS = Harness(
    name="antigravity",
    executor=Antigravity,
    dialect=DIALECT,
    wires=("gemini",),
    vendors=("google",),
    default_model=DEFAULT_MODELS["google"],
    capabilities=Capabilities(seeding="preamble", verdicts="gateway", images=True, subagents=True),
    locate=_locate,
    has_own_prompt=True,
    bare=Bare(_bare, _DIFFERENCES),
    track=_track,
)
