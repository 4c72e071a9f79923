"""An agent's triggers, from its file to its plan."""

from typing import NamedTuple

from omni.core.plan import Origin
from omni.core.triggers import Trigger
from omni.plan.resolver.documents import origin
from omni.plan.resolver.sources import Sources
from omni.spec.agent import AgentFile, InlineAgent
from omni.spec.place import Place


class ResolvedTriggers(NamedTuple):
    """Triggers, and where each was written."""

    triggers: tuple[Trigger, ...]
    origins: dict[str, Origin]


def resolve_triggers(sources: Sources, file: AgentFile, place: Place, is_sub_agent: bool) -> ResolvedTriggers:
    """They are sorted, since their order means nothing. An agent has none where it serves as another's sub-agent."""
    at = place / "triggers"
    is_only_a_sub_agent = isinstance(file, InlineAgent) or (is_sub_agent and "/agents/" in place.file)
    if file.triggers and is_only_a_sub_agent:
        fix = "Give them to an agent in the repository's own agents/."
        sources.report(at.problem("unused-file", "these triggers start nothing", fix, "warning"))
    if is_sub_agent:
        return ResolvedTriggers((), {})

    by_key: dict[str, Trigger] = {}
    origins = {}
    for index, written in enumerate(file.triggers):
        trigger = written.trigger()
        if trigger.key in by_key:
            sources.report((at / index).problem("duplicate-name", f"a second trigger for the {trigger}", "Keep one."))
        by_key[trigger.key] = trigger
        origins[f"trigger/{trigger.key}"] = origin(at / index)
    return ResolvedTriggers(tuple(by_key[key] for key in sorted(by_key)), origins)
