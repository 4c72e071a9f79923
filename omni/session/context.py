"""The facts that the parts of a session share: who it is, which plan it runs, and its current turn."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from omni.core.harness import Harness
from omni.core.images import Attachment
from omni.core.llm import MAIN
from omni.core.plan import Plan
from omni.core.policy import PolicySet
from omni.git import Checkout
from omni.session import admission
from omni.session.options import Options
from omni.session.reservations import Reservations
from omni.session.turn import Turn
from omni.transcript.ids import new_id
from omni.transcript.secrets import Secrets


@dataclass(frozen=True)
class Family:
    """What a session shares with all of its sub-agents, however deep."""

    root_plan: Plan
    secrets: Secrets = field(default_factory=Secrets)
    session_ids: set[str] = field(default_factory=set)
    judging: asyncio.Lock = field(default_factory=asyncio.Lock)
    """A family shares policy state, so it judges one action at a time."""
    reservations: Reservations = field(default_factory=Reservations)


class SessionContext:
    """Holds values only. It starts nothing and knows none of the session's other parts."""

    def __init__(
        self,
        plan: Plan,
        checkout: Checkout,
        options: Options,
        harness: Harness,
        family: Family,
        ancestors_sets: Sequence[PolicySet] = (),
    ) -> None:
        self.id = options.id or new_id()
        self.checkout = checkout
        self.options = options
        self.harness = harness
        self.family = family
        self.secrets = family.secrets
        self.frontend = options.frontend

        self.declared_plan = plan
        """As the files and flags give it. The transcript records this one."""
        self.plan_with_ancestors = admission.governed(plan, ancestors_sets)
        """With its ancestors' policy sets too, and the sandbox that all the sets allow."""
        self.plan = self.plan_with_ancestors.but(policy_sets=plan.policy_sets)
        """What runs: the narrowed sandbox, with only the session's own policy sets."""

        self.turn = Turn(options.limits)
        """The turn under way, or else the last. Starting up counts as a turn, so that it can be interrupted."""
        self.attachments: dict[str, Attachment] = {}
        """All that the user has attached so far, by name."""
        self.tasks: dict[str, str] = {MAIN: options.task}
        """What the sub-agent on each track was given to do. A question names that."""

    @cached_property
    def actor(self) -> str:
        """Who runs the session. Asking git takes time, so that waits until the harness has been started."""
        return self.options.actor or self.checkout.actor()

    @property
    def scripted(self) -> bool:
        return self.options.script is not None

    def begin_turn(self) -> Turn:
        self.turn = Turn(self.options.limits)
        return self.turn

    def declares(self, builtin: str) -> bool:
        """Whether the agent lists this builtin tool."""
        return any(tool.type == "builtin" and tool.name == builtin for tool in self.plan.tools)
