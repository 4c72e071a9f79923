"""The harness's sandbox and the worker process in it. Of a session's parts, this one starts first."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template

from omni.core.bugs import in_background
from omni.core.harness import MENU_FOLDER, Host, Message, Permission, TurnConfig, TurnEvent
from omni.core.inquiry import Inquiry
from omni.core.llm import MAIN
from omni.core.model import Json
from omni.core.tools import ToolCall, ToolOutput, ToolSpec
from omni.harnesses import prepared, registry
from omni.harnesses.boxed import SandboxedExecutor, adapter_source
from omni.sandbox import caches
from omni.sandbox.box import Sandbox
from omni.sandbox.egress import Egress
from omni.sandbox.shared import SharedCheckout
from omni.session.context import SessionContext
from omni.session.model_access import ModelAccess

INTERRUPT_GRACE_SECONDS = 5
NO_TURN_YET = "Denied: no turn has begun."


@dataclass(frozen=True)
class TurnRequest:
    """What the harness is to do in one turn, and who answers it meanwhile."""

    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    system_prompt: str
    attended: bool
    """There is no new prompt: a person drives the vendor's own terminal."""
    host: Host
    on_event: Callable[[TurnEvent], Awaitable[None]]
    tool_is_running: Callable[[], bool]


def make_sandbox(context: SessionContext, scratch: Path, egress: Egress, shared: SharedCheckout | None) -> Sandbox:
    """The sandbox of the harness and of every command that it runs."""
    plan = context.plan
    adapter = adapter_source(registry.reference(plan.harness, plan.acp))
    sandbox = Sandbox(
        plan.sandbox,
        context.checkout.root,
        scratch,
        sees_workspace=plan.os_env is not None,
        cwd=plan.os_env.cwd if plan.os_env else ".",
        readable=[*context.harness.locate(), adapter],
        egress=egress,
        shared=shared,
        store=caches.store_for(context.checkout, plan.name) if plan.os_env else None,
    )

    # These could switch a hook off, so they stay empty and read-only.
    pinned = [sandbox.home / name for name in context.harness.pinned]
    for file in pinned:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("{}" if file.suffix == ".json" else "")
    if context.harness.menu:  # An entry of a vendor's menu could bring hooks and commands of its own.
        menu = sandbox.home / MENU_FOLDER
        menu.mkdir(exist_ok=True)
        pinned.append(menu)
    sandbox.readable = [*sandbox.readable, *pinned]
    return sandbox


class HarnessProcess:
    """Runs turns in the worker. Unless a turn ends cleanly, the worker is stopped and the next turn starts another."""

    def __init__(
        self, context: SessionContext, sandbox: Sandbox, model_access: ModelAccess, on_stderr: Callable[[bytes], None]
    ) -> None:
        self.sandbox = sandbox
        self._context = context
        self._model_access = model_access
        self._on_stderr = on_stderr
        self._host = _CurrentHost()
        self._executor: SandboxedExecutor | None = None
        self._unserved_listener: socket.socket | None = None
        self._gateway_port = 0
        self._knows_conversation = False
        self._own_variables = dict(context.harness.env)

    @property
    def needs_history(self) -> bool:
        """Whether the next turn meets a new worker, which must be told the conversation so far."""
        return not self._knows_conversation

    def offer_commands(self, summaries: Mapping[str, str]) -> None:
        """Tells the vendor's terminal UI what a person may type as `/name`. Call it before anything else has run."""
        menu = self._context.harness.menu
        if not menu or not summaries or not self._context.options.chat:
            return
        for name, text in menu(summaries).items():
            file = self.sandbox.home / MENU_FOLDER / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)

    def use_prepared_files(self, folder: Path) -> None:
        """Call it before the start."""
        self.sandbox.readable = [*self.sandbox.readable, folder]
        self._own_variables[prepared.FOLDER_VARIABLE] = str(folder)

    async def start(self) -> SandboxedExecutor:
        """Start the worker, unless it is running."""
        if self._executor is None:
            plan = self._context.plan
            executor = SandboxedExecutor(self._host, self._on_stderr)
            reference = registry.reference(plan.harness, plan.acp)
            serves_itself = self._context.harness.serves_itself
            self._unserved_listener = await executor.start(self._environment(), reference, self.sandbox, serves_itself)
            self._gateway_port = self._unserved_listener.getsockname()[1]
            self._executor = executor
        return self._executor

    async def run_turn(self, request: TurnRequest) -> None:
        """Returns when the harness has finished, or when the context's turn is halted or out of time."""
        executor = await self.start()
        turn = self._context.turn
        self._host.current = request.host
        self._knows_conversation = True

        config = self.turn_config(request.attended)
        system_prompt = "" if config.vendor_prompt else request.system_prompt
        events = executor.run_turn(request.messages, request.tools, system_prompt, config)
        relaying = asyncio.create_task(self._relay(events, request))
        halted = asyncio.create_task(turn.halted.wait())
        ended_cleanly = False
        try:
            await asyncio.sleep(0)  # This sends the turn, so that the harness starts on it while the gateway loads.
            await self._serve_gateway()

            await asyncio.wait([relaying, halted], timeout=turn.limits.timeout, return_when=asyncio.FIRST_COMPLETED)
            if not relaying.done():
                turn.halt("denied", f"Stopped after {turn.limits.timeout or 0:g} seconds (--timeout).")
                if turn.status == "interrupted" and self._is_worth_keeping(request):
                    interrupting = in_background(executor.interrupt())
                    await asyncio.wait([interrupting, relaying], timeout=INTERRUPT_GRACE_SECONDS)
            ended_cleanly = relaying.done() and relaying.result() and turn.status in ("done", "interrupted")
        finally:
            relaying.cancel()
            halted.cancel()
            if not ended_cleanly:
                await self.stop()

    async def run_in_sandbox(self, call: ToolCall) -> ToolOutput:
        """Runs an allowed call in the harness's place, with omni's own shell and file tools."""
        executor = await self.start()
        try:
            return await executor.run_in_sandbox(call, str(self.sandbox.cwd))
        except asyncio.CancelledError:
            await self.stop()
            raise

    async def catch_up(self) -> None:
        """Returns once the events that the harness has had so far are delivered."""
        if self._executor:
            await self._executor.catch_up()

    async def running_output(self) -> str:
        """The end of what the latest command has printed so far; empty where the harness does not say."""
        if not self._executor:
            return ""
        return await self._executor.running_output()

    async def stop(self) -> None:
        executor = self._executor
        self._executor = None
        self._knows_conversation = False
        if executor:
            await executor.close(gently=self.sandbox.backend == "none")
        if self._unserved_listener:
            self._unserved_listener.close()

    async def _serve_gateway(self) -> None:
        listener = self._unserved_listener
        self._unserved_listener = None
        await self._model_access.serve(listener)

    async def _relay(self, events: AsyncIterator[TurnEvent], request: TurnRequest) -> bool:
        """Hands each event on, and returns whether the harness finished its turn."""
        complete = False
        async for event in events:
            if event.type == "turn_complete":
                complete = True
            await request.on_event(event)

        if not complete:
            self._context.turn.halt("failed", "The harness stopped without finishing its turn.")
        return complete

    def _is_worth_keeping(self, request: TurnRequest) -> bool:
        """Whether to interrupt the worker and not end it. Only ending it is sure to end a running command."""
        context = self._context
        return context.options.chat and context.harness.capabilities.interrupt and not request.tool_is_running()

    def _environment(self) -> dict[str, str]:
        """The project's variables, the harness's own, and those of the user's that a configured ACP agent gets."""
        project = self._context.plan.project
        environment = dict(project.env) if project else {}
        environment |= self._own_variables | self._model_access.harness_variables()
        acp = self._context.plan.acp
        if acp:
            for value in acp.env.values():
                for name in Template(value).get_identifiers():
                    if name in os.environ:
                        environment[name] = os.environ[name]
        return environment

    def turn_config(self, attended: bool) -> TurnConfig:
        plan = self._context.plan
        return TurnConfig(
            model=plan.model,
            wire=self._model_access.wire,
            base_url=f"http://127.0.0.1:{self._gateway_port}",
            api_key=self._model_access.token,
            cwd=str(self.sandbox.cwd),
            home=str(self.sandbox.home),
            os_tools=plan.os_env is not None,
            vendor_subagents=self._context.declares("subagent"),
            vendor_fetch=self._context.declares("vendor_fetch"),
            vendor_prompt=self._context.harness.keeps_its_prompt(plan),
            attended=attended,
            first_message=self._context.options.first_message if attended else "",
            reasoning_effort=plan.reasoning_effort,
            max_output_tokens=plan.max_output_tokens,
            context_window=plan.context_window,
            acp=plan.acp,
        )


class _CurrentHost:
    """The worker starts before there is a `Host`. This passes its calls to the latest turn's, and denies till then."""

    def __init__(self) -> None:
        self.current: Host | None = None

    async def permit(self, call_id: str, name: str, args: Json, track: str = MAIN) -> Permission:
        if not self.current:
            return Permission(allowed=False, reason=NO_TURN_YET)
        return await self.current.permit(call_id, name, args, track)

    async def call_tool(self, name: str, args: Json, call_id: str = "") -> ToolOutput:
        if not self.current:
            return ToolOutput(text=NO_TURN_YET, is_error=True)
        return await self.current.call_tool(name, args, call_id)

    async def submit(self, text: str) -> Permission:
        if not self.current:
            return Permission(allowed=False, reason=NO_TURN_YET)
        return await self.current.submit(text)

    async def may_stop(self) -> Permission:
        if not self.current:
            return Permission(allowed=True)
        return await self.current.may_stop()

    async def inquire(self, inquiry: Inquiry) -> str | None:
        if not self.current:
            return None
        return await self.current.inquire(inquiry)
