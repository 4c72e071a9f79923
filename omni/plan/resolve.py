"""From files to a Plan. Nothing here runs the repository's code or needs the network.

The resolver is imported inside the functions that use it, so that a run whose plan is cached never loads the parsers
and the file models.
"""

import contextlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from omni.core.acp_agent import AcpAgent
from omni.core.errors import Diagnostic, Invalid, OmniError
from omni.core.model import Json
from omni.core.plan import Plan, Price
from omni.core.policy import Level, PolicySet
from omni.core.project import ProjectPart
from omni.git import Checkout
from omni.plan.resolver import layout
from omni.plan.resolver.cache import Cache
from omni.plan.resolver.sources import FROM_GIT, Sources, Trace, root_of
from omni.plan.switching import switch
from omni.spec.tree import Tree, WorkTree

__all__ = ["Overrides", "Project", "located", "parse_policy_set", "resolve_for_run", "switch"]


@dataclass(frozen=True)
class Overrides:
    """What flags change about an agent."""

    harness: str = ""
    model: str = ""
    policies: tuple[Path, ...] = ()
    params: Json = field(default_factory=dict)


NO_OVERRIDES = Overrides()


class Project:
    """The agents and policy sets of one tree. Paths are relative to its root."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.sources = Sources(tree)

    def agents(self) -> list[str]:
        return layout.agents(self.sources)

    def policy_sets(self) -> list[str]:
        return layout.policy_sets(self.sources)

    def find(self, agent: str) -> str:
        """The file of an agent that is given by name or path."""
        if Path(agent).is_absolute():
            agent = self.sources.adopt(Path(agent))
            if not self.sources.top(agent):
                agent = f"./{agent}"  # A folder at the root is not to be taken for a name.
        return layout.find_agent(self.sources, agent)

    def located(self, start: Path, agent: str) -> str:
        """As `located`. A folder does not take over an agent's name, since an agent could have written that folder."""
        found = located(start, agent)
        is_a_name = Path(agent).name == agent and not agent.lower().endswith(layout.YAML) and agent != ".."
        if not is_a_name or found == agent:
            return found

        file = self.find(found)
        named = layout.by_name(self.sources, agent)
        if named and named != file:
            other = named
            if self.sources.top(named):
                other = "an agent that comes with omni"
            fix = f"Write `./{agent}` for the folder. To run the other by its name, rename the folder."
            raise OmniError(f"`{agent}` is the name of both a folder here and {other}", fix=fix)
        if not named and self._is_unlisted(file):
            message = f"`{agent}` is a folder that git ignores or that lies outside, so `omni plan` does not list it"
            raise OmniError(message, fix=f"Write `./{agent}` to run it all the same.")
        return found

    def _is_unlisted(self, file: str) -> bool:
        if self.sources.top(file):
            return True
        repository = self.tree.repository_of(file)
        if repository:
            return self.tree.standing(repository) != "tracked"  # Only a submodule is listed.
        return self.tree.standing(file) == "ignored"

    def resolve(self, agent: str, overrides: Overrides = NO_OVERRIDES) -> Plan:
        """Raises `Invalid` with every problem."""
        plan, trace = _try_resolving(self, agent, overrides)
        return _require(self.sources, plan, trace)

    def plans(self) -> list[Plan]:
        return [self.resolve(path) for path in self.agents()]

    def inputs(self, agent: str) -> set[str]:
        """The paths that an agent's plan depends on, absent ones too. One ending in `/` is a folder that was listed."""
        _, trace = _try_resolving(self, agent, NO_OVERRIDES)
        return {path for path in trace.inputs if not self.sources.top(path) and not path.startswith(FROM_GIT)}

    def policy_set(self, name_or_path: str | Path, level: Level = "agent") -> PolicySet:
        from omni.plan.resolver.sets import given_set

        return _make(self.sources, lambda: given_set(self.sources, name_or_path, level)).set

    def floor(self) -> tuple[PolicySet, ...]:
        """The sets that omni.yaml puts under every agent."""
        from omni.plan.resolver.sets import floor

        sets = _make(self.sources, lambda: floor(self.sources))
        return tuple(loaded.set for loaded in sets)

    def with_setup(self, plan: Plan, parts: Collection[ProjectPart]) -> Plan:
        """A plan with these parts of the project's own set-up added."""
        from omni.plan.resolver.project.joining import with_project

        return _make(self.sources, lambda: with_project(self.sources, plan, parts))

    def prices(self) -> dict[str, Price]:
        from omni.plan.resolver.config import read_config

        config = _make(self.sources, lambda: read_config(self.sources))
        return config.content.price_list()

    def acp(self, harness: str) -> AcpAgent | None:
        """The command that omni.yaml gives an `acp:` harness."""
        from omni.plan.resolver.model_settings import acp_command

        command, _ = self.sources.traced(lambda: acp_command(self.sources, harness))
        return command

    def validate(self, paths: Iterable[str | Path] = ()) -> list[Diagnostic]:
        """Every problem in some files and folders, or with none given in the whole tree."""
        from omni.plan.validate import validate

        return validate(self.sources, paths).problems


def located(start: Path, agent: str) -> str:
    """An AGENT that was typed in some folder: absolute if it is a path from there, and else as it was typed."""
    looks_like_a_path = Path(agent).name != agent or agent.lower().endswith(layout.YAML) or agent == ".."
    proof = start / agent
    if not looks_like_a_path:
        proof /= "config.yaml"
    if proof.exists():
        return str(start.absolute() / agent)
    return agent


def resolve_for_run(
    start: Path, agent: str, overrides: Overrides = NO_OVERRIDES, warn: Callable[[Diagnostic], None] = lambda _: None
) -> Plan:
    """Resolves an agent of the work tree, from the cache when it can. Paths are relative to `start`."""
    checkout = Checkout.find(start)
    project = Project(WorkTree(checkout.root if checkout else root_of(start)))
    agent = project.located(start, agent)
    overrides = replace(overrides, policies=tuple(_located_set(start, path) for path in overrides.policies))

    cache = Cache(checkout, project.sources, [agent, repr(overrides)])
    plan = None
    cached = cache.get("plan")
    if cached:
        with contextlib.suppress(ValueError):  # A damaged cache.
            plan = Plan.model_validate(cached.value)
            warnings = cached.warnings

    if plan is None:
        plan, trace = _try_resolving(project, agent, overrides)
        plan = _require(project.sources, plan, trace)
        warnings = list(trace.problems)
        cache.put("plan", trace, plan.model_dump(mode="json"))
        cache.save()

    for warning in warnings:
        warn(warning)
    return plan


def parse_policy_set(text: str, level: Level = "session") -> PolicySet:
    """A checked set that lies in no file, and so can have no Python."""
    from omni.plan.resolver.sets import written_set

    sources = Sources(WorkTree(Path()))
    loaded = _make(sources, lambda: written_set(sources, text, level))
    if any(rule.handler for rule in loaded.set.rules):
        raise OmniError("a set that is added to a session cannot have a Python `handler`", fix="Use CEL or a builtin.")
    return loaded.set


def _located_set(start: Path, given: Path) -> Path:
    """Absolute if it is a file from `start`, and else as it was typed, since it may be a set's name."""
    if (start / given).is_file():
        return start.absolute() / given
    return given


def _try_resolving(project: Project, agent: str, overrides: Overrides) -> tuple[Plan | None, Trace]:
    """The plan counts only if the trace has no error."""
    from omni.plan.resolver.agent import resolve_agent

    return project.sources.traced(lambda: resolve_agent(project.sources, project.find(agent), **vars(overrides)))


def _make[T](sources: Sources, make: Callable[[], T | None]) -> T:
    """Raises `Invalid` if making the value reports an error."""
    value, trace = sources.traced(make)
    return _require(sources, value, trace)


def _require[T](sources: Sources, value: T | None, trace: Trace) -> T:
    if trace.failed or value is None:
        raise Invalid([replace(problem, file=sources.shown(problem.file)) for problem in trace.problems])
    return value
