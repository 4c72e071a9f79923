"""The tools that omni runs for an agent, whatever its harness. Each kind is imported only if the agent has one."""

import asyncio
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from omni.core.errors import OmniError, did_you_mean
from omni.core.model import Json
from omni.core.plan import Plan, SandboxSpec
from omni.core.tools import OS_TOOLS, ToolCall, ToolOutput, ToolSpec
from omni.sandbox.egress import Egress
from omni.tools import skills
from omni.tools.offer import Context, Offer
from omni.tools.schemas import as_declared

MAX_OUTPUT = 100_000
_MODULES = {"function": "functions", "mcp": "mcp_servers", "builtin": "web", "terminal": "terminals"}


class Toolbox:
    def __init__(
        self,
        plan: Plan,
        *,
        workspace: Path,
        scratch: Path,
        egress_for: Callable[[SandboxSpec], Egress | None],
        on_secret: Callable[[str], None],
    ) -> None:
        self._context = Context(plan, workspace, scratch, egress_for, on_secret)
        self._offers: dict[str, Offer] = {}
        self.prompt = skills.index(plan.skills)

    @property
    def specs(self) -> list[ToolSpec]:
        return [offer.spec for offer in self._offers.values()]

    async def start(self) -> None:
        plan = self._context.plan
        kinds = dict.fromkeys(_MODULES[tool.type] for tool in plan.tools)
        starting = (import_module(f"omni.tools.{kind}").offers(self._context) for kind in kinds)
        try:
            for offers in [skills.offers(plan), *await asyncio.gather(*starting, return_exceptions=True)]:
                if isinstance(offers, BaseException):
                    raise offers
                for offer in offers:
                    self._add(offer)
        except BaseException:
            await self.close()
            raise

    def neutral(self, name: str, args: Json) -> ToolCall:
        if not (offer := self._offers.get(name)):
            return ToolCall(kind="other", name=name, args=args)
        args = as_declared(args, offer.spec.parameters, offer.spec.parameters.get("$defs", {}))
        return offer.neutral(args) if offer.neutral else ToolCall(kind=offer.spec.kind, name=name, args=args)

    async def call(self, call: ToolCall) -> ToolOutput:
        """Runs a call as it was judged: what `neutral` gave, or a rule's rewriting of that."""
        try:
            if call.name not in self._offers:
                raise OmniError(f"there is no tool `{call.name}`", fix=did_you_mean(call.name, self._offers))
            return ToolOutput(text=_clip(await self._offers[call.name].run(call)))
        except OmniError as error:
            return ToolOutput(text=_clip(str(error)), is_error=True)

    async def close(self) -> None:
        await self._context.closing.aclose()

    def _add(self, offer: Offer) -> None:
        name, plan = offer.spec.name, self._context.plan
        if name in self._offers or (plan.os_env and name in OS_TOOLS):
            raise OmniError(f"two tools are named `{name}`", fix="Rename one.", file=plan.source)
        self._offers[name] = offer


def _clip(text: str) -> str:
    text = text.encode(errors="replace").decode()
    if len(text) <= MAX_OUTPUT:
        return text
    # The cut falls between words where it can: half of a secret would not be recognised, and so not removed.
    end = max(text.rfind(gap, MAX_OUTPUT - 2000, MAX_OUTPUT) for gap in ' \n"')
    end = MAX_OUTPUT if end < 0 else end
    return f"{text[:end]}\n[{len(text) - end:,} more characters were left out]"
