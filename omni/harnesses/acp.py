"""Any agent that speaks the Agent Client Protocol. A harness for one only has to say how to start it.

ACP's permission requests name no tool and agents may skip them, so verdicts are given at the gateway instead.
"""

import asyncio
import json
import os
import shlex
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import PIPE
from typing import TYPE_CHECKING

from omni.core import patches
from omni.core.bugs import report_bug
from omni.core.harness import Capabilities, Message, TurnComplete, TurnConfig, TurnError, TurnEvent, WorkerHost
from omni.core.model import Json, digest
from omni.core.tools import Dialect, ToolSpec
from omni.harnesses import locate
from omni.harnesses.bridge import HOOK_COMMAND, Bridge
from omni.harnesses.channel import LINE_LIMIT
from omni.harnesses.lazy_packages import load_on_use
from omni.harnesses.prepared import with_compiled_code
from omni.harnesses.turns import not_a_command, track_of, until_turn_ends

if TYPE_CHECKING:
    from omni.harnesses.acp_client import AcpClient

CAPABILITIES = Capabilities(seeding="preamble", verdicts="gateway")
USUAL_CONTEXT_WINDOW = 200_000
USUAL_OUTPUT_TOKENS = 32_000
"""What to tell an agent that must be given a model's limits, where the plan has none."""
_COMMAND_MARKS = "/$"
_SUMMARY_PROMPTS = ("You are a context summarization", "chat history into a structured XML <state_snapshot>")


@dataclass(frozen=True)
class AgentCommand:
    """How to start one agent."""

    argv: Sequence[str]
    """A program given by name is taken from `PATH`, outside the workspace."""
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    """Written first, under `$HOME`."""
    preface: str = ""
    """Goes before the first prompt, for an agent that takes no system prompt."""
    mcp: bool = True
    """Whether omni's tools are offered in `session/new`."""


def _import_client() -> type["AcpClient"]:
    """Of the ACP SDK, it loads only the connection."""
    load_on_use("acp")
    patches.hide_package("opentelemetry")
    from omni.harnesses.acp_client import AcpClient

    return AcpClient


class Acp:
    """The executor for an ACP agent. `launch` is given the turn's settings, the system prompt and the bridge."""

    def __init__(self, launch: Callable[[TurnConfig, str, Bridge], AgentCommand], host: WorkerHost) -> None:
        self._launch = launch
        self._host = host
        self._events: asyncio.Queue[TurnEvent] = asyncio.Queue()
        self._process: asyncio.subprocess.Process | None = None
        self._client: AcpClient | None = None
        self._preface = ""

    async def run_turn(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig
    ) -> AsyncIterator[TurnEvent]:
        prompting = asyncio.create_task(self._prompt(messages[-1], tools, system_prompt, config))
        async for event in until_turn_ends(self._events):
            yield event
        await prompting

    def running_output(self) -> str:
        return self._client.running_output if self._client else ""

    async def interrupt(self) -> None:
        if self._client:
            await self._client.cancel()

    async def close(self) -> None:
        if self._process:
            self._process.terminate()

    async def _prompt(self, prompt: Message, tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig) -> None:
        try:
            if self._client is None:
                self._client = await self._connect(tools, system_prompt, config)

            text = "\n\n".join(part for part in (self._preface, prompt.text) if part)
            self._preface = ""
            answer = await self._client.prompt(not_a_command(text, _COMMAND_MARKS), prompt.attachments)
            self._events.put_nowait(TurnComplete(text=answer))
        except Exception as error:  # The SDK passes on whatever the agent or its pipes did.
            report_bug(error)  # The worker tells omni's own errors from those.
            detail = getattr(error, "data", None) or ""
            self._events.put_nowait(TurnError(message=f"The ACP agent failed: {error} {detail}"))

    async def _connect(self, tools: Sequence[ToolSpec], system_prompt: str, config: TurnConfig) -> "AcpClient":
        self._bridge = Bridge(self._host.listener, tools, self._host.call_tool)
        launch = self._launch(config, system_prompt, self._bridge)
        self._preface = launch.preface
        self._process = await start_agent(launch, config)

        client_class = _import_client()
        client = client_class(self._process, self._events.put_nowait, self._host)
        await client.open_session(config.cwd, self._bridge if tools and launch.mcp else None)
        return client


async def start_agent(launch: AgentCommand, config: TurnConfig) -> asyncio.subprocess.Process:
    """Writes its files and starts it, with pipes to its input and output."""
    for name, text in launch.files.items():
        file = Path(config.home, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    return await asyncio.create_subprocess_exec(
        *with_compiled_code(locate.trusted(launch.argv)),
        cwd=config.cwd,
        env={**os.environ, **launch.env},
        stdin=PIPE,
        stdout=PIPE,
        limit=LINE_LIMIT,
    )


def versioned_url(config: TurnConfig) -> str:
    """The gateway, for a client that adds no version of the API to its base URL."""
    if config.wire == "gemini":
        return f"{config.base_url}/v1beta"
    return f"{config.base_url}/v1"


def sdk_url(config: TurnConfig) -> str:
    """The gateway as Anthropic's and OpenAI's own client libraries want it. Only Anthropic's adds the version."""
    if config.wire == "anthropic":
        return config.base_url
    return versioned_url(config)


def messages_of(body: Json) -> list[Json]:
    """The messages of a request, in any wire format."""
    return body.get("messages") or body.get("input") or body.get("contents") or []


def system_prompt_of(body: Json) -> str:
    """A request's system prompt, in any wire format. It is fit only to look for words in."""
    first = [message for message in messages_of(body)[:1] if message.get("role") in ("system", "developer")]
    return str([body.get("system"), body.get("systemInstruction"), body.get("instructions"), *first])


def summarises(body: Json) -> bool:
    """Whether a request is the agent's own, for a summary of the conversation. Only its system prompt says so."""
    if body.get("tools"):
        return False

    messages = body.get("messages") or body.get("input") or []
    system_prompt = str([body.get("system"), body.get("systemInstruction"), *messages[:1]])
    return any(words in system_prompt for words in _SUMMARY_PROMPTS)


def track_by_task(body: Json) -> str:
    """The track of a sub-agent whose requests have no id of it. Its first message, the task, stands for one."""
    tasks = [message for message in messages_of(body) if message.get("role") == "user"]
    return track_of(digest([_words_of(task) for task in tasks[:1]])[-12:])


def last_words(body: Json) -> str:
    """What the user's side says at the end of a request. A tool's result, which may hold any words, is left out."""
    messages = messages_of(body)
    if messages and messages[-1].get("role") == "user":
        return _words_of(messages[-1])
    return ""


def _words_of(message: Json) -> str:
    content = message.get("content") or message.get("parts") or ""
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content)


def tool_names(dialect: Dialect, config: TurnConfig, tools: Sequence[ToolSpec]) -> list[str]:
    """Every tool that an agent may use, as it names them: its own shell and file tools, and omni's `tools`."""
    names = []
    if config.os_tools:
        names += [tool.vendor for tool in dialect.tools]
    return names + [dialect.prefix + tool.name for tool in tools]


def tool_commands(config: TurnConfig, bridge: Bridge, prefix: str = "") -> Json:
    """Writes a command that lists omni's tools and one that calls them, and returns the settings that name the two.

    That is the only way to give tools to Gemini CLI and its descendants in a folder that they do not trust.
    """
    declarations = [
        {"name": prefix + tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
        for tool in bridge.tools
    ]
    listing = Path(config.home, "tools.json")
    listing.write_text(json.dumps(declarations))

    script = Path(config.home, "call.sh")
    script.write_text(f'#!/bin/sh\nexec {HOOK_COMMAND} "${{1#{prefix}}}"\n')
    script.chmod(0o700)

    cat = locate.on_path("cat", "apt install coreutils")
    return {"discoveryCommand": shlex.join([cat, str(listing)]), "callCommand": str(script)}


def from_an_editor(argv: Sequence[str]) -> list[str]:
    """For `BareRun`: a command that starts the agent and gives it its last argument as an editor gives a prompt."""
    return [sys.executable, "-I", "-m", "omni.testing.editor", *argv]


def sdk() -> Path:
    """The ACP SDK's folder. Raises `OmniError`, with the fix, when it is not installed."""
    return locate.package("acp", "The ACP SDK", "acp")


def needs(program: str, install: str) -> list[Path]:
    """What the sandbox must be able to read to run an agent on `PATH`. `install` is the command that installs it."""
    sdk()
    return locate.needs(program, install)
