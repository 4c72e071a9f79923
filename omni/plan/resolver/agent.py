"""One agent, with its sub-agents, from its files to a Plan."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from posixpath import basename, dirname, join

from omni.core.errors import USAGE, OmniError, did_you_mean
from omni.core.model import Json
from omni.core.plan import Delegation, Origin, OsEnv, Plan
from omni.core.policy import Label, PolicySet
from omni.harnesses import registry
from omni.plan.resolver import layout
from omni.plan.resolver.documents import origin, read, refuse_tokens
from omni.plan.resolver.executor import Executor, acp_command, harness_name
from omni.plan.resolver.sets import Loaded, checked, config, floor, given_set, named_sets
from omni.plan.resolver.sources import Sources
from omni.plan.resolver.tools import Kit
from omni.plan.switching import switch
from omni.policy.check import check_plan
from omni.policy.confine import constrain
from omni.spec.agent import AgentFile, InlineAgent
from omni.spec.environment import SandboxFile
from omni.spec.yaml import Place

MAX_LEVELS = 6
MAX_AGENTS = 100
_PARAM = re.compile(r"\{\{ *(params\.)?([\w-]+) *\}\}")
_FILE_NAME = re.compile(r"\S+\.(md|txt|markdown)", re.IGNORECASE)


def resolve_agent(
    sources: Sources,
    path: str,
    harness: str = "",
    model: str = "",
    policies: Sequence[Path] = (),
    params: Mapping[str, object] = {},
) -> Plan | None:
    """The plan is whole only if no error was reported."""
    floor(sources)
    session = [loaded for given in policies if (loaded := given_set(sources, given, "session"))]
    above, nested, _ = path.partition("/agents/")
    if nested and not sources.top(path) and (stray := layout.first_file(sources, above, layout.CONFIG_FILES)):
        fix = "Move it, with agents/ and policies/, to the repository's root."
        sources.report(Place(stray).problem("unused-file", "this is not read, so it binds no agent", fix, "warning"))
    agent = _open(sources, path, None)
    return agent.plan(harness, model, session, params) if agent else None


def _open(sources: Sources, path: str, parent: "_Agent | None") -> "_Agent | None":
    def load() -> tuple[AgentFile, Place] | None:
        refuse_tokens(sources, path)
        return read(sources, path, AgentFile)

    if not (found := sources.once(("agent", path), load)):
        return None
    folder = dirname(path) if basename(path) in layout.IMAGE_FILES else None
    if folder is not None and all(sources.is_file(join(folder, name)) for name in layout.IMAGE_FILES):
        sources.report(Place(path).problem("duplicate-name", "config.yml is here too", "Keep one."))
    return _Agent(sources, *found, found[0].name or layout.default_name(path), Kit(sources, folder), parent)


@dataclass
class _Agent:
    sources: Sources
    file: AgentFile
    place: Place
    name: str
    kit: Kit
    parent: "_Agent | None"
    own: Plan | None = None
    """Its plan so far, for sub-agents to inherit from."""
    origins: dict[str, Origin] = field(default_factory=dict)
    counter: Iterator[int] = field(default_factory=count)

    def plan(
        self, harness: str = "", model: str = "", session: Sequence[Loaded] = (), given: Mapping[str, object] = {}
    ) -> Plan:
        file, sources = self.file, self.sources
        executor = Executor(sources, file, self.place)
        os_env, params = self._os_env(), self._params(given)
        self.kit.fill(file, self.place, os_env, self.parent.kit if self.parent else None)
        sets, labels = self._sets(session)
        code = [*self.kit.code.values(), *(loaded.files for loaded in sets)]
        plan = Plan(
            name=self.name,
            description=file.description.strip(),
            source=self.place.file,
            prices=config(sources)[0].price_list(),
            instructions=self._instructions(params),
            params=params,
            skills=tuple(self.kit.skills),
            tools=tuple(tool for _, tool in sorted(self.kit.tools.items())),
            os_env=os_env,
            policy_sets=tuple(loaded.set for loaded in sets),
            labels=labels,
            files=dict(sorted(item for files in code for item in files.items())),
            **executor.settings(self.parent.own if self.parent else None),
        )
        written = {key: origin(self.place / key) for key in ("description", "params") if self.place.has(key)}
        for origins in (written, executor.origins, self.kit.origins, *(loaded.origins for loaded in sets)):
            self.origins |= origins
        if (harness or model) and not sources.trace.failed:
            plan = switch(plan, harness_name(sources, harness), model, acp_command(sources, harness))
        self.own = plan
        plan = plan.but(agents=tuple(sorted(self._children(), key=lambda child: child.name)), origins=self.origins)
        return self._enforceable(plan)

    def _enforceable(self, plan: Plan) -> Plan:
        try:
            capabilities = registry.get(plan.harness, plan.acp).capabilities
        except OmniError:
            return plan  # Reported where the harness is named.
        for problem in check_plan(plan, capabilities):
            at = Place(self.place.file, line=self.origins["harness"].line)
            self.sources.report(at.problem(problem.code, problem.message, problem.fix, problem.severity))
        return plan if self.sources.trace.failed else constrain(plan)

    def _os_env(self) -> OsEnv | None:
        written, at = self.file.os_env, self.place / "os_env"
        if written is None:
            return None
        self.origins["os_env"] = origin(at)
        if written.type == "inherit":
            if not self.parent or written.model_fields_set != {"type"}:
                self.sources.report(at.problem("invalid-value", "`inherit` stands alone, and only in a sub-agent"))
            return self.parent.own.os_env if self.parent and self.parent.own else None
        for key in written.sandbox.model_fields_set:
            name, place = "credentials" if key == "credential_proxy" else key, at / "sandbox" / key
            self.origins[f"sandbox.{name}"] = origin(place)
            for index in range(len(place.value)) if isinstance(place.value, list) else ():
                self.origins[f"sandbox.{name}/{index}"] = origin(place / index)
        self._check_network(written.sandbox, at / "sandbox")
        return written.os_env()

    def _check_network(self, sandbox: SandboxFile, place: Place) -> None:
        unconfined = sandbox.type == "none"
        if sandbox.credential_proxy and (unconfined or not sandbox.egress_rules) and not self.sources.trace.failed:
            message = f"`credential_proxy` needs {'a sandbox' if unconfined else '`egress_rules`'}"
            fix = "Remove `type: none`." if unconfined else "Add a rule for each of its targets."
            self.sources.report((place / "credential_proxy").problem("invalid-value", message, fix))
        elif sandbox.egress_rules and (sandbox.allow_network or unconfined):
            message = "`allow_network` has no effect beside `egress_rules`, which hold instead"
            if unconfined:
                message = "with `type: none` the network is open, so `egress_rules` do not confine this agent"
            self.sources.report((place / "egress_rules").problem("open-network", message, "Keep one.", "warning"))

    def _params(self, given: Mapping[str, object]) -> Json:
        """Each is a value, or Omnigent's description of one."""
        params = {}
        for name, value in self.file.params.items():
            described = isinstance(value, dict) and value and set(value) <= {"type", "description", "default"}
            params[name] = given.get(name, value.get("default") if described else value)
        for name in given.keys() - params.keys():
            fix = did_you_mean(name, params) or "Declare it under `params`."
            raise OmniError(f"`{self.name}` has no parameter `{name}`", fix=fix, exit_code=USAGE)
        return params

    def _instructions(self, params: Json) -> str:
        parts = [(self.file.prompt.strip(), self.place / "prompt"), self._instruction_text()]
        parts = [(text, at) for text, at in parts if text]
        if parts:
            self.origins["instructions"] = origin(parts[0][1])
        return "\n\n".join(self._fill(text, at, params).strip() for text, at in parts).strip()

    def _instruction_text(self) -> tuple[str, Place]:
        written, at = self.file.instructions.strip(), self.place / "instructions"
        if "\n" in written or not (written or self.kit.folder is not None):
            return written, at
        path = self.sources.join(dirname(at.file), written or "AGENTS.md")
        if path and self.sources.is_file(path):
            refuse_tokens(self.sources, path)
            return self.sources.text(path) or "", Place(path)
        if _FILE_NAME.fullmatch(written):
            near = did_you_mean(basename(written), map(basename, self.sources.list(dirname(path or at.file))))
            message = f"no file `{written}`" if path else f"`{written}` is outside the repository"
            self.sources.report(at.problem("missing-file" if path else "link-escape", message, near))
        elif not written and self.kit.folder:
            for near in [path for path in self.sources.list(self.kit.folder) if basename(path).lower() == "agents.md"]:
                self.sources.report(Place(near).problem("missing-file", "this is not read", "Name it AGENTS.md."))
        return written, at

    def _fill(self, text: str, at: Place, params: Json) -> str:
        def value(found: re.Match[str]) -> str:
            name = found[2]
            if name in params:
                return params[name] if isinstance(params[name], str) else json.dumps(params[name], sort_keys=True)
            if found[1]:
                line = at.line + (text.count("\n", 0, found.start()) if at.value is None else 0)
                fix = did_you_mean(name, params) or "Declare it under `params`."
                self.sources.report(Place(at.file, line=line).problem("unknown-param", f"no parameter `{name}`", fix))
            return found[0]

        return _PARAM.sub(value, text)

    def _sets(self, session: Sequence[Loaded]) -> tuple[list[Loaded], dict[str, Label]]:
        """The sets from the floor up, and the labels that the agent itself declares."""
        file, at = self.file, self.place / "policy_sets"
        sets: dict[str, Loaded] = {}
        for loaded in (*floor(self.sources), *named_sets(self.sources, file.policy_sets, at, "agent"), *session):
            first = sets.setdefault(loaded.set.name, loaded)
            if first.file != loaded.file:
                message = f"{first.file} and {loaded.file} are both called `{first.set.name}`"
                self.sources.report(at.problem("duplicate-name", message, "Give one another `name`."))
        written = file.labels | (file.guardrails.labels if file.guardrails else {})
        labels = {name: label.label() for name, label in written.items()}
        inline = self._inline(sets, labels)
        levels = ("repository", "agent", "session")
        return sorted([*sets.values(), *inline], key=lambda loaded: levels.index(loaded.set.level)), labels

    def _inline(self, sets: Mapping[str, Loaded], labels: dict[str, Label]) -> list[Loaded]:
        """Omnigent's `policies`, as a set with the agent's name. They are a mapping, so their order is by name."""
        guardrails = self.file.guardrails.policies if self.file.guardrails else {}
        sections = ((guardrails, self.place / "guardrails" / "policies"), (self.file.policies, self.place / "policies"))
        rules = [(policy.rule(name), at / name) for section, at in sections for name, policy in section.items()]
        if not rules:
            return []
        empty = PolicySet(name=f"{self.name}.policies" if self.name in sets else self.name)
        known = {name: label for loaded in sets.values() for name, label in loaded.set.labels.items()} | labels
        at = self.place.first("guardrails.policies", "policies")
        return [checked(self.sources, empty, sorted(rules, key=lambda pair: pair[0].id), at, known)]

    def _children(self) -> Iterator[Plan]:
        tools, place = self.file.tools, self.place / "tools"
        for name, file in (tools.model_extra or {}).items() if tools else ():
            if isinstance(file, InlineAgent):
                child = _Agent(self.sources, file, place / name, name, Kit(self.sources, None), self)
                yield from self._child(child, name, place / name, {})
        used = set()
        for index, ref in enumerate(tools.agents if tools else ()):
            used.add(path := self._find(ref.name, place / "agents" / index))
            if path and (opened := _open(self.sources, path, self)):
                yield from self._child(opened, ref.name, place / "agents" / index, ref.terms())
        for path in layout.agents_under(self.sources, join(self.kit.folder, "agents")) if self.kit.folder else ():
            if path not in used:
                fix = f"List it under `tools.agents` in {self.place.file}."
                self.sources.report(Place(path).problem("unused-file", "this sub-agent is not offered", fix, "warning"))

    def _find(self, name: str, at: Place) -> str | None:
        folders = [join(dirname(at.file), "agents"), join(self.sources.top(at.file), "agents")]
        if path := next(filter(None, (layout.agent_in(self.sources, folder, name) for folder in folders)), None):
            return path
        names = [layout.default_name(path) for folder in folders for path in layout.agents_under(self.sources, folder)]
        fix = did_you_mean(name, set(names) - {self.name}) or f"Add {folders[not self.kit.folder]}/{name}/config.yaml."
        self.sources.report(at.problem("missing-agent", f"no sub-agent `{name}`", fix))
        return None

    def _line(self) -> list["_Agent"]:
        return [*self.parent._line(), self] if self.parent else [self]

    def _child(self, child: "_Agent", name: str, at: Place, terms: Json) -> Iterator[Plan]:
        line = self._line()
        if any(agent.place is child.place for agent in line):
            circle = " -> ".join(agent.name for agent in (*line, child))
            self.sources.report(at.problem("circular-agents", f"sub-agents go round in a circle: {circle}"))
        elif len(line) >= MAX_LEVELS or next(line[0].counter) >= MAX_AGENTS:
            message = f"more than {MAX_AGENTS} sub-agents, or agents more than {MAX_LEVELS} levels deep"
            self.sources.report(line[0].place.problem("limit", message))
        elif f"agent/{name}" in self.origins:
            self.sources.report(at.problem("duplicate-name", f"a second sub-agent is called `{name}`"))
        else:
            self.origins[f"agent/{name}"], child.name = origin(at), name
            yield child.plan().but(delegation=Delegation(**child.file.terms() | terms))
