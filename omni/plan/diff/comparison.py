"""Two sides of a repository, compared agent by agent and set by set."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import PurePosixPath

from omni.core.errors import Invalid, OmniError
from omni.core.model import digest
from omni.core.plan import Plan
from omni.plan.diff.effects import GATED, Change, Effect, Op, combine
from omni.plan.diff.plans import NOTHING, as_new, compare
from omni.plan.diff.reach import reached
from omni.plan.diff.sides import Side, changed_paths
from omni.plan.resolver import layout
from omni.plan.resolver.sets import floor, set_at
from omni.plan.resolver.sources import BUNDLED
from omni.sandbox.powers import leaves_workspace

FLOOR = "omni.yaml"


@dataclass(frozen=True)
class Entry:
    """An agent or a policy set that changed. A set's plans hold nothing but the set."""

    path: str
    op: Op
    changes: list[Change]
    before: Plan | None
    after: Plan | None

    @property
    def name(self) -> str:
        plan = self.after or self.before
        return plan.name if plan else layout.default_name(self.path)

    @cached_property
    def effect(self) -> Effect:
        return combine(change.effect for change in self.changes)

    @property
    def digests(self) -> list[str | None]:
        return [plan.digest if plan else None for plan in (self.before, self.after)]

    @property
    def title(self) -> str:
        path = PurePosixPath(self.path)
        return str(path.parent) if path.name in layout.IMAGE_FILES and path.parent.name else self.path

    def gravest_first(self) -> "Entry":
        return replace(self, changes=sorted(self.changes, key=lambda change: change.effect not in GATED))


@dataclass(frozen=True)
class Comparison:
    base: Side
    head: Side
    paths: set[str]
    """The files that differ."""
    agents: list[Entry]
    sets: list[Entry]
    """Policy sets, and under the name `omni.yaml` the floor."""
    rest: list[tuple[str, str]]
    """The path and name of each agent that did not change."""

    @cached_property
    def shown(self) -> list[Entry]:
        """A set is shown by itself only for what no agent shows."""
        told = {(c.op, c.kind, c.subject, c.effect) for agent in self.agents for c in agent.changes}
        files = {o.file for agent in self.agents for p in (agent.before, agent.after) if p for o in p.origins.values()}

        def is_told(entry: Entry) -> bool:
            if entry.op != "~":
                return entry.path in files
            return all((c.op, c.kind, c.subject, c.effect) in told for c in entry.changes)

        return [*self.agents, *(entry for entry in self.sets if not is_told(entry))]

    @property
    def effect(self) -> Effect:
        return combine(entry.effect for entry in self.shown)

    @property
    def digest(self) -> str:
        """Of the plans before and after, so it outlasts a rebase or reformatting, and no edit that matters."""
        return digest([{entry.path: entry.digests for entry in group} for group in (self.agents, self.sets)])


def compare_sides(base: Side, head: Side, agent: str | None = None) -> Comparison:
    """With `agent`, a name or a path, that agent alone."""
    paths = changed_paths(base, head)
    if agent is None:
        now = set(head.project.agents())
        was = now if all(_is_an_edit(base, path, now) for path in paths) else set(base.project.agents())
        suspects = reached(base, paths, was | now) | (was ^ now)
    else:
        was, now = _found(base, agent), _found(head, agent)
        suspects = now or was or {head.project.find(agent)}
        was = was if not now else _found(base, *now)
    entries = [_agent(base, head, path, path in was, path in now, paths) for path in sorted(suspects)]
    agents = _with_moves(base, head, [entry for entry in entries if entry])
    same = sorted(now - {entry.path for entry in agents})
    rest = [(path, layout.name_of(head.project.sources, path)) for path in same]
    return Comparison(base, head, paths, agents, [] if agent else list(_sets(base, head, paths)), rest)


def _is_an_edit(base: Side, path: str, agents: set[str]) -> bool:
    """Whether a changed path leaves the list of agents as it was. Listing the base's reads each of them from git."""
    if PurePosixPath(path).name in layout.IMAGE_FILES:
        return path in agents and "/" in path and base.project.tree.kind(path) == "file"
    return path.endswith((".md", ".jsonl", ".py", ".ts")) or (path.endswith("/") and not path.startswith("agents/"))


def _found(side: Side, agent: str) -> set[str]:
    try:
        return {side.project.find(agent)}
    except OmniError:
        return set()


def _agent(base: Side, head: Side, path: str, was: bool, now: bool, paths: set[str]) -> Entry | None:
    before, problem = _attempt(lambda: base.project.resolve(path)) if was else (None, None)
    if not now:
        name = layout.default_name(path)
        uncovered = any(found.startswith(BUNDLED) for found in _found(head, name))
        note = "omni's own agent of this name takes its place" * uncovered
        return Entry(path, "-", [Change("-", "agent", name, "unknown" if uncovered else "narrows", note)], before, None)
    try:
        after = head.project.resolve(path)
    except Invalid:
        inputs = tuple(head.project.inputs(path))
        if problem and not any(changed.startswith(inputs) for changed in paths):
            return None  # It was broken before, and this change is not about it.
        raise
    if before is None:
        first = problem or Change("+", "agent", after.name, "widens", file=path)
        # The line that names a set stands for its rules, unless its file is part of this change.
        news = [change for change in as_new(after) if change.kind not in ("rule", "state") or change.file in paths]
        return Entry(path, "~" if was else "+", [first, *news], None, after)
    return None if before.digest == after.digest else _edited(head, path, before, after)


def _edited(head: Side, path: str, before: Plan, after: Plan) -> Entry:
    return Entry(path, "~", [_through_links(head, change) for change in compare(before, after)], before, after)


def _with_moves(base: Side, head: Side, entries: list[Entry]) -> list[Entry]:
    """An agent that keeps its name in another file is the same one, unless the new path takes over another's name."""
    gone = {entry.name: entry for entry in entries if entry.op == "-" and entry.effect == "narrows"}
    by_path = {entry.path: entry for entry in entries}
    for entry in entries:
        old = gone.pop(entry.name, None) if entry.op == "+" else None
        if old and old.before and entry.after and _found(base, layout.default_name(entry.path)) <= {old.path}:
            by_path[entry.path] = _edited(head, entry.path, old.before, entry.after)
            del by_path[old.path]
    return list(by_path.values())


def _attempt(make: Callable[[], Plan]) -> tuple[Plan | None, Change | None]:
    """What the base resolves to, or else the change that says why nothing can be compared."""
    try:
        return make(), None
    except Invalid as error:
        return None, Change("~", "base", "does not resolve", "unknown", details=(f" {error}",))


def _through_links(head: Side, change: Change) -> Change:
    """A path inside an old grant is no news, unless a link takes it elsewhere."""
    inside = change.kind in ("read", "write") and change.op == "+" and change.effect == "neutral"
    if inside and not leaves_workspace(change.subject) and head.passes_link(change.subject):
        return replace(change, effect="unknown", note="leads through a link")
    return change


def set_plan(side: Side, path: str) -> Plan:
    """A plan of one policy set and its code, or of the floor: what binds an agent that is defined elsewhere."""
    project = side.project
    sets = project.floor() if path == FLOOR else (project.policy_set(path),)
    loaded = floor(project.sources) if path == FLOOR else list(filter(None, [set_at(project.sources, path, "agent")]))
    files = {name: text for item in loaded for name, text in item.files.items()}
    origins = {key: origin for item in loaded for key, origin in item.origins.items()}
    return NOTHING.but(name=path if path == FLOOR else sets[0].name, policy_sets=sets, files=files, origins=origins)


def _sets(base: Side, head: Side, paths: set[str]) -> Iterator[Entry]:
    was, now = ({FLOOR, *side.project.policy_sets()} for side in (base, head))
    code = any(path.endswith(".py") for path in paths)
    for path in sorted(p for p in was | now if code or p in paths or p == FLOOR or (p in was) != (p in now)):
        before, problem = _attempt(partial(set_plan, base, path)) if path in was else (None, None)
        if problem and path != FLOOR and path not in paths:
            continue
        after = set_plan(head, path) if path in now else None
        changes = compare((before or NOTHING).but(name=""), (after or NOTHING).but(name=""))
        op: Op = "+" if path not in was else "-" if path not in now else "~"
        if op != "~":  # The file alone binds nobody. Each agent that takes it up or drops it shows the effect.
            changes = [replace(change, effect="neutral") for change in changes]
        if changes := [*filter(None, [problem]), *changes]:
            yield Entry(path, op, changes, before, after)
