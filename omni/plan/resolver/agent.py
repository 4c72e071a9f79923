"""One agent, with its sub-agents, from its files to a Plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename, dirname, join
from typing import get_args

from omni.core.errors import OmniError, did_you_mean
from omni.core.model import Json
from omni.core.plan import BARE_AGENT, Delegation, Origin, OsEnv, Plan
from omni.core.policy import Label, Level, PolicySet
from omni.core.project import DEFAULT_PARTS
from omni.harnesses import registry
from omni.plan.resolver import bare, layout
from omni.plan.resolver.config import read_config
from omni.plan.resolver.documents import Document, origin, read
from omni.plan.resolver.instructions import fill_in, read_passages, resolve_params
from omni.plan.resolver.model_settings import ModelSettings, acp_command, harness_name
from omni.plan.resolver.project.joining import name_parts_left_out, with_project
from omni.plan.resolver.refusals import refuse_nul_escapes, refuse_tokens
from omni.plan.resolver.sets import Loaded, fill_set, floor, given_set, named_sets
from omni.plan.resolver.skills import LoadedSkill, read_skills
from omni.plan.resolver.sources import Sources
from omni.plan.resolver.tools import ToolCollector
from omni.plan.resolver.triggers import resolve_triggers
from omni.plan.switching import switch
from omni.policy.check import check_plan
from omni.policy.confine import constrain
from omni.spec.agent import AgentFile, InlineAgent
from omni.spec.environment import SandboxFile
from omni.spec.place import Place

MAX_LEVELS = 6
MAX_AGENTS = 100
_FLOOR_FIRST = get_args(Level)


def resolve_agent(
    sources: Sources,
    path: str,
    harness: str = "",
    model: str = "",
    policies: Sequence[Path] = (),
    params: Mapping[str, object] = {},
) -> Plan | None:
    """The plan of the agent in a file. It is whole only if no error was reported."""
    floor(sources)  # Its problems are reported even if the agent's file cannot be read.
    given_sets = [given_set(sources, given, "session") for given in policies]
    session_sets = [loaded for loaded in given_sets if loaded]
    _warn_of_stray_config(sources, path)

    agent = _open(sources, path, None)
    if agent:
        return agent.plan(harness, model, session_sets, params)
    return None


def _warn_of_stray_config(sources: Sources, path: str) -> None:
    """For an omni.yaml beside an `agents/` folder that is not at the repository's root."""
    above, nested, _ = path.partition("/agents/")
    if not nested or sources.top(path):
        return
    stray = layout.first_file(sources, above, layout.CONFIG_FILES)
    if stray:
        fix = "Move it, with agents/ and policies/, to the repository's root."
        sources.report(Place(stray).problem("unused-file", "this is not read, so it binds no agent", fix, "warning"))


def _open(sources: Sources, path: str, parent: "_Agent | None") -> "_Agent | None":
    def load() -> Document[AgentFile] | None:
        refuse_tokens(sources, path)
        document = read(sources, path, AgentFile)
        if document:
            refuse_nul_escapes(sources, document.place)
        return document

    document = sources.once(("agent", path), load)
    if not document:
        return None

    image = None
    if basename(path) in layout.IMAGE_FILES:
        image = dirname(path)
        if all(sources.is_file(join(image, name)) for name in layout.IMAGE_FILES):
            sources.report(Place(path).problem("duplicate-name", "config.yml is here too", "Keep one."))
    name = document.content.name or layout.default_name(path)
    return _Agent(sources, document.content, document.place, name, image, parent)


@dataclass
class _Agent:
    """An agent while it is being resolved."""

    sources: Sources
    file: AgentFile
    place: Place
    name: str
    image: str | None
    """Its folder; None for an agent that is only a file, or a part of one."""
    parent: "_Agent | None"
    origins: dict[str, Origin] = field(default_factory=dict)
    # These two are set before its sub-agents are resolved, which may inherit from them.
    own_plan: Plan | None = None
    tools: ToolCollector | None = None
    descendants: int = 0
    """Counted at the top agent only."""

    def plan(
        self,
        harness: str = "",
        model: str = "",
        session_sets: Sequence[Loaded] = (),
        params: Mapping[str, object] = {},
    ) -> Plan:
        sources = self.sources
        plan = self._own_plan(session_sets, params)
        if harness and plan.is_bare:
            plan = bare.before_switching(plan, harness)
        if (harness or model) and not sources.trace.failed:
            plan = switch(plan, harness_name(sources, harness), model, acp_command(sources, harness))
        self.own_plan = plan

        sub_agents = sorted(self._sub_agents(), key=lambda agent: agent.name)
        plan = plan.but(agents=tuple(sub_agents), origins=self.origins)
        return self._enforceable(self._with_project(plan))

    @property
    def _parents_plan(self) -> Plan | None:
        if self.parent:
            return self.parent.own_plan
        return None

    def _with_project(self, plan: Plan) -> Plan:
        parts = self.file.project_settings
        if parts is not None:
            written = {"project_settings": origin(self.place / "project_settings")}
            return with_project(self.sources, plan.but(origins=plan.origins | written), parts)
        if not plan.os_env:
            return plan

        if not self.parent and not self.sources.top(self.place.file):
            name_parts_left_out(self.sources, DEFAULT_PARTS, self.place / "os_env")
        return with_project(self.sources, plan, DEFAULT_PARTS)

    def _own_plan(self, session_sets: Sequence[Loaded], given_params: Mapping[str, object]) -> Plan:
        """Without its sub-agents and its origins."""
        sources = self.sources
        os_env = self._os_env()
        params = resolve_params(self.name, self.file.params, given_params)

        tools = ToolCollector(sources, os_env, self.parent.tools if self.parent else None)
        tools.collect(self.file, self.place, self.image)
        self.tools = tools
        skills = self._skills()
        labels = self._labels()
        sets = self._sets(session_sets, labels)
        instructions = self._instructions(params)
        triggers = resolve_triggers(sources, self.file, self.place, is_sub_agent=self.parent is not None)

        settings = ModelSettings(sources, self.file, self.place)
        model_fields = settings.plan_fields(self._parents_plan)

        for key in ("description", "params"):
            if self.place.has(key):
                self.origins[key] = origin(self.place / key)
        self.origins |= settings.origins | tools.origins | triggers.origins

        files: dict[str, str] = {}
        for code in tools.code.values():
            files |= code
        for skill in skills:
            files |= skill.files
        for loaded in sets:
            files |= loaded.files
            self.origins |= loaded.origins

        return Plan(
            name=self.name,
            description=self.file.description.strip(),
            source=self.place.file,
            prices=read_config(sources).content.price_list(),
            instructions=instructions,
            params=params,
            skills=tuple(loaded.skill for loaded in skills),
            tools=tuple(tools.tools[name] for name in sorted(tools.tools)),
            os_env=os_env,
            triggers=triggers.triggers,
            policy_sets=tuple(loaded.set for loaded in sets),
            labels=labels,
            files=dict(sorted(files.items())),
            **model_fields,
        )

    def _enforceable(self, plan: Plan) -> Plan:
        """Reports the rules that its harness cannot enforce, and tightens its sandbox as its rules demand."""
        try:
            capabilities = registry.get(plan.harness, plan.acp).capabilities
        except OmniError:
            return plan  # Reported where the harness is named.

        for problem in check_plan(plan, capabilities):
            at = Place(self.place.file, line=self.origins["harness"].line)
            self.sources.report(at.problem(problem.code, problem.message, problem.fix, problem.severity))
        if self.sources.trace.failed:
            return plan
        return constrain(plan)

    def _instructions(self, params: Json) -> str:
        passages = read_passages(self.sources, self.file, self.place, self.image)
        if passages:
            self.origins["instructions"] = origin(passages[0].place)
        return fill_in(self.sources, passages, params)

    def _skills(self) -> list[LoadedSkill]:
        if self.image is None:
            return []
        skills = list(read_skills(self.sources, join(self.image, "skills")))
        for loaded in skills:
            self.origins[f"skill/{loaded.skill.name}"] = Origin(file=loaded.manifest, line=1)
        return skills

    def _os_env(self) -> OsEnv | None:
        written = self.file.os_env
        if written is None:
            return None
        at = self.place / "os_env"
        self.origins["os_env"] = origin(at)

        if written.type == "inherit":
            if not self.parent or written.model_fields_set != {"type"}:
                self.sources.report(at.problem("invalid-value", "`inherit` stands alone, and only in a sub-agent"))
            if self._parents_plan:
                return self._parents_plan.os_env
            return None

        self.origins |= _sandbox_origins(written.sandbox, at / "sandbox")
        _check_network(self.sources, written.sandbox, at / "sandbox")
        return written.os_env()

    def _labels(self) -> dict[str, Label]:
        """Those that the agent itself declares."""
        written = dict(self.file.labels)
        if self.file.guardrails:
            written |= self.file.guardrails.labels
        return {name: label.label() for name, label in written.items()}

    def _sets(self, session_sets: Sequence[Loaded], labels: dict[str, Label]) -> list[Loaded]:
        """From the floor up. A file that is named at two levels counts once, at the lower."""
        at = self.place / "policy_sets"
        floor_sets = floor(self.sources)
        if self.place.file == BARE_AGENT:
            floor_sets = bare.with_baseline(self.sources, floor_sets)
        own_sets = named_sets(self.sources, self.file.policy_sets, at, "agent")

        by_name: dict[str, Loaded] = {}
        for loaded in (*floor_sets, *own_sets, *session_sets):
            first = by_name.setdefault(loaded.set.name, loaded)
            if first.file != loaded.file:
                message = f"{first.file} and {loaded.file} are both called `{first.set.name}`"
                self.sources.report(at.problem("duplicate-name", message, "Give one another `name`."))

        sets = list(by_name.values())
        inline = self._inline_set(by_name, labels)
        if inline:
            sets.append(inline)
        return sorted(sets, key=lambda loaded: _FLOOR_FIRST.index(loaded.set.level))

    def _inline_set(self, other_sets: Mapping[str, Loaded], labels: dict[str, Label]) -> Loaded | None:
        """Omnigent's `policies`, as a set with the agent's name. They are a mapping, so their order is by name."""
        rules = []
        if self.file.guardrails:
            for name, policy in self.file.guardrails.policies.items():
                rules.append((policy.rule(name), self.place / "guardrails" / "policies" / name))
        for name, policy in self.file.policies.items():
            rules.append((policy.rule(name), self.place / "policies" / name))
        if not rules:
            return None
        rules.sort(key=lambda rule_and_place: rule_and_place[0].id)

        known_labels: dict[str, Label] = {}
        for loaded in other_sets.values():
            known_labels |= loaded.set.labels
        known_labels |= labels

        set_name = self.name
        if set_name in other_sets:
            set_name += ".policies"
        at = self.place.first("guardrails.policies", "policies")
        return fill_set(self.sources, PolicySet(name=set_name), rules, at, known_labels)

    def _sub_agents(self) -> list[Plan]:
        """Those that are written inside its file, and those that `tools.agents` lists."""
        tools = self.file.tools
        if tools is None:
            self._warn_of_unlisted(set())
            return []

        plans = []
        for name, file in (tools.model_extra or {}).items():
            if isinstance(file, InlineAgent):
                at = self.place / "tools" / name
                inline = _Agent(self.sources, file, at, name, image=None, parent=self)
                plans.append(self._adopt(inline, name, at, terms={}))

        listed = set()
        for index, ref in enumerate(tools.agents):
            at = self.place / "tools" / "agents" / index
            path = self._find_sub_agent(ref.name, at)
            if not path:
                continue
            listed.add(path)
            child = _open(self.sources, path, self)
            if child:
                plans.append(self._adopt(child, ref.name, at, ref.terms()))

        self._warn_of_unlisted(listed)
        return [plan for plan in plans if plan]

    def _warn_of_unlisted(self, listed: set[str]) -> None:
        if not self.image:
            return
        for path in layout.agents_under(self.sources, join(self.image, "agents")):
            if path not in listed:
                fix = f"List it under `tools.agents` in {self.place.file}."
                self.sources.report(Place(path).problem("unused-file", "this sub-agent is not offered", fix, "warning"))

    def _find_sub_agent(self, name: str, at: Place) -> str | None:
        beside = join(dirname(at.file), "agents")
        at_the_top = join(self.sources.top(at.file), "agents")
        for folder in (beside, at_the_top):
            path = layout.agent_in(self.sources, folder, name)
            if path:
                return path

        known = [*layout.agents_under(self.sources, beside), *layout.agents_under(self.sources, at_the_top)]
        other_names = set(map(layout.default_name, known)) - {self.name}
        where = beside if self.image else at_the_top
        fix = did_you_mean(name, other_names) or f"Add {where}/{name}/config.yaml."
        self.sources.report(at.problem("missing-agent", f"no sub-agent `{name}`", fix))
        return None

    def _lineage(self) -> list["_Agent"]:
        """From the top agent down to this one."""
        if self.parent:
            return [*self.parent._lineage(), self]
        return [self]

    def _adopt(self, child: "_Agent", name: str, at: Place, terms: Json) -> Plan | None:
        """A sub-agent's plan, under the name and terms that this agent gives it. None if it cannot be one."""
        lineage = self._lineage()
        top = lineage[0]
        if any(agent.place is child.place for agent in lineage):
            circle = " -> ".join(agent.name for agent in (*lineage, child))
            self.sources.report(at.problem("circular-agents", f"sub-agents go round in a circle: {circle}"))
            return None
        if len(lineage) >= MAX_LEVELS or top.descendants >= MAX_AGENTS:
            message = f"more than {MAX_AGENTS} sub-agents, or agents more than {MAX_LEVELS} levels deep"
            self.sources.report(top.place.problem("limit", message))
            return None
        top.descendants += 1
        if f"agent/{name}" in self.origins:
            self.sources.report(at.problem("duplicate-name", f"a second sub-agent is called `{name}`"))
            return None

        self.origins[f"agent/{name}"] = origin(at)
        child.name = name
        return child.plan().but(delegation=Delegation(**child.file.terms() | terms))


def _sandbox_origins(sandbox: SandboxFile, place: Place) -> dict[str, Origin]:
    """Of each key that is written and each item of its list, by the plan's names for them."""
    origins = {}
    for key in sandbox.model_fields_set:
        name = "credentials" if key == "credential_proxy" else key
        at = place / key
        origins[f"sandbox.{name}"] = origin(at)
        if isinstance(at.value, list):
            for index in range(len(at.value)):
                origins[f"sandbox.{name}/{index}"] = origin(at / index)
    return origins


def _check_network(sources: Sources, sandbox: SandboxFile, place: Place) -> None:
    unconfined = sandbox.type == "none"
    has_no_proxy = unconfined or not sandbox.egress_rules

    # After another error, the rules may be missing only because a faulty one was left out.
    if sandbox.credential_proxy and has_no_proxy and not sources.trace.failed:
        if unconfined:
            message = "`credential_proxy` needs a sandbox"
            fix = "Remove `type: none`."
        else:
            message = "`credential_proxy` needs `egress_rules`"
            fix = "Add a rule for each of its targets."
        sources.report((place / "credential_proxy").problem("invalid-value", message, fix))
    elif sandbox.egress_rules and (sandbox.allow_network or unconfined):
        if unconfined:
            message = "with `type: none` the network is open, so `egress_rules` do not confine this agent"
        else:
            message = "`allow_network` has no effect beside `egress_rules`, which hold instead"
        sources.report((place / "egress_rules").problem("open-network", message, "Keep one.", "warning"))
