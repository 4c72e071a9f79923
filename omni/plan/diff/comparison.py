"""Two sides of a repository, compared agent by agent and set by set."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from omni.core.errors import Invalid
from omni.core.model import digest
from omni.core.plan import Origin, Plan
from omni.core.policy import PolicySet
from omni.plan.diff.attributes import unseen_through_attributes
from omni.plan.diff.effects import GATED_EFFECTS, Change, Effect, Op, combine
from omni.plan.diff.plans import NOTHING, as_new, compare
from omni.plan.diff.project import SETUP, setup_inputs, setup_plan
from omni.plan.diff.reach import reaches_all
from omni.plan.diff.roster import AgentsByFile, all_agents, find, one_agent
from omni.plan.diff.sides import Side, changed_paths
from omni.plan.diff.submodules import lies_in
from omni.plan.diff.unseen import unseen_submodules
from omni.plan.resolver import layout
from omni.plan.resolver.sets import floor, set_at
from omni.plan.resolver.sources import BUNDLED
from omni.sandbox.powers import leaves_workspace
from omni.sandbox.protected import ALWAYS_PROTECTED

FLOOR = "omni.yaml"


@dataclass(frozen=True)
class ChangedItem:
    """An agent, a policy set or a submodule that changed. A set's plans hold nothing but the set."""

    path: str
    op: Op
    changes: list[Change]
    before: Plan | None
    after: Plan | None
    own_digests: list[str | None] | None = None
    """For a submodule or a file that cannot be read, and so has no plans."""

    @property
    def name(self) -> str:
        plan = self.after or self.before
        if plan:
            return plan.name
        return layout.default_name(self.path)

    @cached_property
    def effect(self) -> Effect:
        return combine(change.effect for change in self.changes)

    @property
    def digests(self) -> list[str | None]:
        """Before and after."""
        if self.own_digests:
            return self.own_digests
        return [plan.digest if plan else None for plan in (self.before, self.after)]

    @property
    def title(self) -> str:
        """An image's folder, or else the file."""
        path = PurePosixPath(self.path)
        if path.name in layout.IMAGE_FILES and path.parent.name:
            return str(path.parent)
        return self.path

    def gravest_first(self) -> "ChangedItem":
        return replace(self, changes=sorted(self.changes, key=lambda change: change.effect not in GATED_EFFECTS))

    def sub_agents(self) -> list[Plan]:
        """At any depth, on either side."""
        return [agent for plan in self._plans for agent in plan.family()[1:]]

    def files(self) -> set[str]:
        """The files that its plans are written in, on either side."""
        return {origin.file for plan in self._plans for origin in plan.origins.values()}

    @property
    def _plans(self) -> list[Plan]:
        return [plan for plan in (self.before, self.after) if plan]


class UnchangedAgent(NamedTuple):
    """An agent whose plan is the same on both sides."""

    path: str
    name: str


@dataclass(frozen=True)
class Comparison:
    """Everything that differs between the base and the head."""

    base: Side
    head: Side
    paths: set[str]
    """The files that differ."""
    agents: list[ChangedItem]
    sets: list[ChangedItem]
    """Policy sets, and under the name `omni.yaml` the floor. Then the project's own set-up, and what cannot be read."""
    unchanged: list[UnchangedAgent]

    @cached_property
    def shown(self) -> list[ChangedItem]:
        """The entries of a report. A set is shown by itself only for what no agent shows."""
        agents_changes = {_gist(change) for agent in self.agents for change in agent.changes}
        agents_files = {file for agent in self.agents for file in agent.files()}

        def an_agent_shows(entry: ChangedItem) -> bool:
            if entry.op != "~":
                return entry.path in agents_files
            return all(_gist(change) in agents_changes for change in entry.changes)

        return self.agents + [entry for entry in self.sets if not an_agent_shows(entry)]

    @property
    def effect(self) -> Effect:
        return combine(entry.effect for entry in self.shown)

    @property
    def digest(self) -> str:
        """Of the plans before and after. A rebase or reformatting keeps it, and any edit that matters changes it."""
        agents = {entry.path: entry.digests for entry in self.agents}
        sets = {entry.path: entry.digests for entry in self.sets}
        return digest([agents, sets])


def _gist(change: Change) -> tuple[str, ...]:
    """What makes a change the same one, whichever agent or set it is shown under."""
    return change.op, change.kind, change.subject, change.effect


def compare_sides(base: Side, head: Side, agent: str | None = None) -> Comparison:
    """With `agent`, a name or a path, that agent alone."""
    paths = changed_paths(base, head)
    setup = None
    if agent:
        roster = one_agent(base, head, agent)
    else:
        roster = all_agents(base, head, paths)
        if paths:
            setup = _compare_setups(base, head)
    if setup:  # Agents take it without naming any of its files.
        roster = roster._replace(to_compare=roster.in_base | roster.in_head)

    unseen = unseen_submodules(base, head, paths) + unseen_through_attributes(base, head, paths)
    # Nothing can be said of an agent in a submodule that one side cannot read. That submodule's entry says so.
    unreadable = [path for side in (base, head) for path, each in side.submodules.items() if each.problem]
    out_of_sight = {path for path in roster.to_compare if lies_in(path, unreadable)}

    entries = []
    for path in sorted(roster.to_compare - out_of_sight):
        entry = _compare_agent(base, head, path, roster, paths, may_be_broken=bool(unreadable))
        if entry:
            entries.append(entry)
    entries = _with_moves(base, head, _without_sub_agents(head, entries, roster))

    unchanged_paths = sorted(roster.main_agents() - out_of_sight - {entry.path for entry in entries})
    unchanged = [UnchangedAgent(path, layout.name_of(head.project.sources, path)) for path in unchanged_paths]

    sets: list[ChangedItem] = []
    if not agent:
        sets += _compare_sets(base, head, paths)
    if setup:
        sets.append(setup)
    for path, change, digests in unseen:
        sets.append(ChangedItem(path, "~", [change], None, None, digests))
    return Comparison(base, head, paths, entries, sets, unchanged)


def _compare_setups(base: Side, head: Side) -> ChangedItem | None:
    """The project's own set-up, which binds `omni claude` and the vendors' programs even where there is no agent."""
    try:
        before = setup_plan(base.project)
    except Invalid as error:
        return _after_a_broken_setup(base, head, error)

    after = setup_plan(head.project)
    if before.digest == after.digest:
        return None
    return ChangedItem(SETUP, "~", compare(before, after), before, after)


def _after_a_broken_setup(base: Side, head: Side, error: Invalid) -> ChangedItem | None:
    """While a file has an error, nothing can be said of any change to the set-up."""
    try:
        after = setup_plan(head.project)
    except Invalid:
        if setup_inputs(base.project) == setup_inputs(head.project):
            return None  # It was broken before, and this change is not about it.
        raise
    news = compare(NOTHING.but(name=SETUP, os_env=after.os_env), after)
    return ChangedItem(SETUP, "~", [_does_not_resolve(error), *news], None, after)


def _compare_agent(
    base: Side,
    head: Side,
    path: str,
    roster: AgentsByFile,
    paths: set[str],
    may_be_broken: bool,
) -> ChangedItem | None:
    """None when there is nothing to report. With `may_be_broken`, what it lacks may lie in an unreadable submodule."""
    before = None
    base_problem = None
    if path in roster.in_base:
        try:
            before = base.project.resolve(path)
        except Invalid as error:
            base_problem = _does_not_resolve(error)

    if path not in roster.in_head:
        return _removed(base, head, path, before)

    try:
        after = head.project.resolve(path)
    except Invalid as error:
        if base_problem and not _touches(base, head, path, paths):
            return None  # It was broken before, and this change is not about it.
        if path not in roster.strays and not may_be_broken:
            raise
        # It may be a test's fixture that is meant to be broken, or need something that only this machine lacks.
        return ChangedItem(path, "~", [_does_not_resolve(error, "head")], before, None)

    if before is None:
        # The line that names a set stands for its rules, unless its file is part of this change.
        news = [change for change in as_new(after) if change.kind not in ("rule", "state") or change.file in paths]
        if base_problem:
            return ChangedItem(path, "~", [base_problem, *news], None, after)
        arrival = Change("+", "agent", after.name, "widens", file=path)
        return ChangedItem(path, "+", [arrival, *news], None, after)

    if before.digest == after.digest:
        return None
    return _edited(head, path, before, after)


def _touches(base: Side, head: Side, agent: str, paths: set[str]) -> bool:
    """Whether anything changed that an agent is read from. Through a link or a submodule, no path need show it."""
    inputs = tuple(head.project.inputs(agent))
    if any(changed.startswith(inputs) for changed in paths):
        return True
    return any(base.project.sources.stamp(path) != head.project.sources.stamp(path) for path in inputs)


def _without_sub_agents(head: Side, entries: list[ChangedItem], roster: AgentsByFile) -> list[ChangedItem]:
    """A sub-agent's file can also be run by itself. It is shown so only where its parent's entry would pass it."""
    if not any(entry.path in roster.strays for entry in entries):
        return entries

    parents = {agent.source: entry for entry in entries for agent in entry.sub_agents() if agent.source != entry.path}
    declared = set()
    for path in roster.to_compare & roster.in_head:
        with suppress(Invalid):
            declared |= {agent.source for agent in head.project.resolve(path).family()} - {path}

    def stands_alone(entry: ChangedItem) -> bool:
        if entry.path not in roster.strays:
            return True
        if entry.path in declared and not entry.after:
            return False  # It resolves only under its parent.
        parent = parents.get(entry.path)
        return not parent or (entry.effect in GATED_EFFECTS and parent.effect not in GATED_EFFECTS)

    return list(filter(stands_alone, entries))


def _does_not_resolve(error: Invalid, side: str = "base") -> Change:
    """Says why one side gives nothing to compare."""
    return Change("~", side, "does not resolve", "unknown", details=(f" {error}",))


def _removed(base: Side, head: Side, path: str, before: Plan | None) -> ChangedItem:
    name = layout.default_name(path)
    if find(base, name) == path and find(head, name).startswith(BUNDLED):
        change = Change("-", "agent", name, "unknown", "omni's own agent of this name takes its place")
    else:
        change = Change("-", "agent", name, "narrows")
    return ChangedItem(path, "-", [change], before, None)


def _edited(head: Side, path: str, before: Plan, after: Plan) -> ChangedItem:
    changes = [_doubting_links(head, change) for change in compare(before, after) if _is_real(head, change)]
    return ChangedItem(path, "~", changes, before, after)


def _is_real(head: Side, change: Change) -> bool:
    """A file that is gone has lost no protection."""
    return change.kind != "protection" or head.project.sources.is_file(change.subject)


def _doubting_links(head: Side, change: Change) -> Change:
    """A new path inside an old grant is neutral, unless a link takes it elsewhere."""
    inside_a_grant = change.kind in ("read", "write") and change.op == "+" and change.effect == "neutral"
    if not inside_a_grant or leaves_workspace(change.subject):
        return change

    suspects = [change.subject]
    if change.kind == "write":
        # Where a protected name is a link, its target is protected too, and naming that target unlocks it.
        suspects += ALWAYS_PROTECTED
    if any(map(head.passes_link, suspects)):
        return replace(change, effect="unknown", note="leads through a link")
    return change


def _with_moves(base: Side, head: Side, entries: list[ChangedItem]) -> list[ChangedItem]:
    """An agent that keeps its name in another file is the same one, unless the new path takes over another's name."""
    removed = {entry.name: entry for entry in entries if entry.op == "-" and entry.effect == "narrows"}
    by_path = {entry.path: entry for entry in entries}
    for new in entries:
        if new.op != "+" or new.name not in removed:
            continue
        old = removed.pop(new.name)
        takes_over_a_name = find(base, layout.default_name(new.path)) not in ("", old.path)
        if old.before and new.after and not takes_over_a_name:
            by_path[new.path] = _edited(head, new.path, old.before, new.after)
            del by_path[old.path]
    return list(by_path.values())


def set_plan(side: Side, path: str) -> Plan:
    """A plan of one policy set and its code, or of the floor: what binds an agent that is defined elsewhere."""
    project = side.project
    if path == FLOOR:
        sets = project.floor()
        name = FLOOR
        loaded_sets = floor(project.sources)
    else:
        sets = (project.policy_set(path),)
        name = sets[0].name
        loaded = set_at(project.sources, path, "agent")
        loaded_sets = [loaded] if loaded else []

    files: dict[str, str] = {}
    origins: dict[str, Origin] = {}
    for loaded in loaded_sets:
        files |= loaded.files
        origins |= loaded.origins
    return NOTHING.but(name=name, policy_sets=sets, files=files, origins=origins)


def _compare_sets(base: Side, head: Side, paths: set[str]) -> Iterator[ChangedItem]:
    in_base = {FLOOR, *base.project.policy_sets()}
    in_head = {FLOOR, *head.project.policy_sets()}
    any_may_differ = reaches_all(base, head, paths)

    for path in sorted(in_base | in_head):
        op: Op = "~"
        if path not in in_base:
            op = "+"
        elif path not in in_head:
            op = "-"

        is_touched = path in paths or path == FLOOR
        if any_may_differ and base.project.sources.stamp(path) != head.project.sources.stamp(path):
            is_touched = True  # As through a link, or in a submodule.
        if is_touched or any_may_differ or op != "~":
            entry = _compare_set(base, head, path, op, is_touched)
            if entry:
                yield entry


def _floor_beside(head: Side, *versions: Plan | None) -> tuple[PolicySet, ...]:
    """The floor binds whoever takes a set up, so a rule that moves there is not lost."""
    names = {plan.name for plan in versions if plan}
    try:
        return tuple(policy_set for policy_set in head.project.floor() if policy_set.name not in names)
    except Invalid:
        return ()  # The floor's own entry reports this.


def _under(floor_sets: tuple[PolicySet, ...], plan: Plan) -> Plan:
    return plan.but(name="", policy_sets=(*floor_sets, *plan.policy_sets))


def _compare_set(base: Side, head: Side, path: str, op: Op, is_touched: bool) -> ChangedItem | None:
    """None when there is nothing to report."""
    before = None
    base_problems = []
    if op != "+":
        try:
            before = set_plan(base, path)
        except Invalid as error:
            if not is_touched:
                return None  # It was broken before, and this change is not about it.
            base_problems.append(_does_not_resolve(error))
    after = None
    if op != "-":
        after = set_plan(head, path)

    floor_sets: tuple[PolicySet, ...] = ()
    if path != FLOOR:
        floor_sets = _floor_beside(head, before, after)
    old = _under(floor_sets, before or NOTHING)
    new = _under(floor_sets, after or NOTHING)
    changes = compare(old, new)
    if op != "~":  # The file alone binds nobody. Each agent that takes it up or drops it shows the effect.
        changes = [replace(change, effect="neutral") for change in changes]
    changes = base_problems + changes
    if changes:
        return ChangedItem(path, op, changes, before, after)
    return None
