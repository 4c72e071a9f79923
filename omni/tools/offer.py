"""What each kind of tool is given by the session, and what it hands to the toolbox."""

import os
import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

from omni.core.errors import OmniError
from omni.core.model import Json
from omni.core.plan import OsEnv, Plan, SandboxSpec
from omni.core.tools import ToolCall, ToolKind, ToolSpec
from omni.sandbox.box import Sandbox
from omni.sandbox.egress import Egress

TIMEOUT = 120.0
MAX_NAME = 48
"""Vendors allow 64 characters, and a harness may put a prefix before the name."""


@dataclass(frozen=True)
class Offer:
    spec: ToolSpec
    run: Callable[[ToolCall], Awaitable[str]]
    """Raises `OmniError` with what to tell the model."""
    neutral: Callable[[Json], ToolCall] | None = None
    """What rules judge, where that is more than the name and arguments."""

    @classmethod
    def of(cls, function: Callable[..., Awaitable[str]], kind: ToolKind, more: str = "") -> "Offer":
        """One of omni's own functions, described by its signature and docstring."""
        from omni.tools.signatures import Signature

        signature = Signature(function)
        description = f"{signature.description} {more}".strip()
        spec = ToolSpec(name=function.__name__, description=description, parameters=signature.schema(), kind=kind)
        return cls(spec, lambda call: function(**signature.check(call.args)))

    def judged_as(self, neutral: Callable[[Json], ToolCall]) -> "Offer":
        """The arguments that `neutral` adds are for rules alone."""

        def run(call: ToolCall) -> Awaitable[str]:
            args = {key: value for key, value in call.args.items() if key in self.spec.parameters["properties"]}
            return self.run(call.but(args=args))

        return Offer(self.spec, run, neutral)


@dataclass(frozen=True)
class Context:
    plan: Plan
    workspace: Path
    scratch: Path
    egress_for: Callable[[SandboxSpec], Egress | None]
    on_secret: Callable[[str], None]
    closing: AsyncExitStack = field(default_factory=AsyncExitStack)

    def sandbox(self, os_env: OsEnv | None, *, sees_workspace: bool = False) -> Sandbox:
        """A sandbox with a home of its own, so that neither the agent nor another tool can change what runs in it."""
        spec, cwd = (os_env.sandbox, os_env.cwd) if os_env else (self.plan.sandbox, ".")
        sees = sees_workspace or os_env is not None
        return Sandbox(spec, self.workspace, self.scratch, sees_workspace=sees, cwd=cwd, egress=self.egress_for(spec))

    def expand(self, text: str) -> str:
        """Fills in each `${VARIABLE}`, whose value counts as a secret from then on."""

        def value(found: re.Match[str]) -> str:
            if found[1] not in os.environ:
                raise OmniError(f"${{{found[1]}}} is not set", fix=f"Export {found[1]}.")
            self.on_secret(os.environ[found[1]])
            return os.environ[found[1]]

        return re.sub(r"\$\{(\w+)\}", value, text)
