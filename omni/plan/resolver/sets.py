"""Policy sets, from their names and files to checked rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from posixpath import dirname, join

from omni.core.errors import OmniError, did_you_mean
from omni.core.plan import Origin
from omni.core.policy import Label, Level, PolicySet, Rule
from omni.plan.resolver import layout, pins
from omni.plan.resolver.code import locate
from omni.plan.resolver.config import read_config
from omni.plan.resolver.documents import origin, parse, read
from omni.plan.resolver.refusals import refuse_secrets
from omni.plan.resolver.sources import BUNDLED, Sources
from omni.policy.builtins.registry import builtin_name
from omni.policy.check import check_set
from omni.spec.fitting import fit
from omni.spec.place import Place
from omni.spec.policy_set import Pin, PolicySetFile
from omni.spec.tree import RefTree

# The keys under which a file may write a rule's parameters, and its builtin or handler.
_PARAMS = ("with", "factory_params", "function.arguments", "handler.arguments")
_FUNCTION = ("use", "function.path", "handler.path", "function", "handler", "callable")
_SPELLINGS = {"with": _PARAMS, "params": _PARAMS, "use": _FUNCTION, "handler": _FUNCTION}


@dataclass(frozen=True)
class Loaded:
    """A policy set, with where it was written and the code of its handlers."""

    set: PolicySet
    file: str
    origins: dict[str, Origin] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)

    def at_level(self, level: Level) -> "Loaded":
        return replace(self, set=self.set.but(level=level))


def floor(sources: Sources) -> list[Loaded]:
    """The sets that omni.yaml puts under every agent."""

    def load() -> list[Loaded]:
        config, place = read_config(sources)
        return named_sets(sources, config.policy_sets, place / "policy_sets", "repository")

    return sources.once("floor", load)


def named_sets(
    sources: Sources,
    refs: tuple[str | Pin, ...],
    place: Place,
    level: Level,
) -> list[Loaded]:
    """The sets of a `policy_sets` list. Those that cannot be had are reported and left out."""
    paths = []
    for index, ref in enumerate(refs):
        if isinstance(ref, Pin):
            paths.append(_pinned_file(sources, ref, place / index))
        else:
            paths.append(_named_file(sources, ref, place / index))

    sets = []
    for path in filter(None, paths):
        loaded = set_at(sources, path, level)
        if loaded:
            if sources.top(path).removeprefix("@") in sources.pins:
                loaded = _without_commit(loaded)
            sets.append(loaded)
    return sets


def given_set(sources: Sources, given: str | Path, level: Level) -> Loaded | None:
    """A set that a flag or a caller names."""
    given_path = Path(given)
    ref = given_path.as_posix()
    if given_path.is_absolute():
        ref = sources.adopt(given_path)
    if sources.is_file(ref):
        return set_at(sources, ref, level)

    path = _find(sources, ref, "")
    if path is None:
        raise OmniError(f"no policy set `{given}`", fix=_fix_for_missing(sources, ref, ""))
    return set_at(sources, path, level)


def set_at(sources: Sources, path: str, level: Level) -> Loaded | None:
    """The set in a file."""

    def load() -> Loaded | None:
        document = read(sources, path, PolicySetFile)
        return document and _from_file(sources, document.content, document.place)

    loaded = sources.once(("set", path), load)
    return loaded and loaded.at_level(level)


def written_set(sources: Sources, text: str, level: Level) -> Loaded | None:
    """A set that is given as YAML and lies in no file."""
    place = parse(sources, text, "session")
    if place is None:
        return None
    file = fit(PolicySetFile, place, sources.report)
    if file is None:
        return None
    return _from_file(sources, file, place).at_level(level)


def fill_set(
    sources: Sources,
    empty: PolicySet,
    rules: list[tuple[Rule, Place]],
    place: Place,
    labels: Mapping[str, Label],
) -> Loaded:
    """Fills a set with its rules, each bound to its builtin or its code, and checks it."""
    places: dict[str, Place] = {}
    bound = []
    files: dict[str, str] = {}
    for rule, at in rules:
        if rule.id in places:
            fix = f"The first is on line {places[rule.id].line}."
            sources.report(at.problem("duplicate-name", f"a second rule is called `{rule.id}`", fix))
        else:
            places[rule.id] = at
            bound.append(_bind(sources, rule, at, files))

    policy_set = empty.but(rules=tuple(bound))
    for problem in check_set(policy_set, labels):
        at = places.get(problem.rule_id, place)
        if problem.code == "rule-shape" and sources.trace.failed and getattr(at.value, "pruned", False):
            continue  # It lacks only the key that has been reported.
        at = _place_of_key(at, problem.key)
        sources.report(at.problem(problem.code, problem.message, problem.fix, problem.severity))

    return Loaded(policy_set, place.file, _origins(empty.name, place, places), files)


def _place_of_key(rule: Place, dotted_key: str) -> Place:
    first, *rest = dotted_key.split(".")
    place = rule.first(*_SPELLINGS.get(first, (first,)))
    for key in rest:
        place /= key
    return place


def _origins(set_name: str, set_place: Place, rule_places: Mapping[str, Place]) -> dict[str, Origin]:
    origins = {f"set/{set_name}": origin(set_place)}
    for rule_id, place in rule_places.items():
        key = f"rule/{set_name}/{rule_id}"
        origins[key] = origin(place)
        params = place.first(*_PARAMS)
        if params is not place:
            origins[f"{key}/params"] = origin(params)
    return origins


def _from_file(sources: Sources, file: PolicySetFile, place: Place) -> Loaded:
    labels = {name: label.label() for name, label in file.labels.items()}
    name = file.name or layout.default_name(place.file)
    empty = PolicySet(name=name, default=file.default, state=file.state, labels=labels)
    rules = [(rule.rule(), place / "rules" / index) for index, rule in enumerate(file.rules)]
    return fill_set(sources, empty, rules, place, labels)


def _bind(sources: Sources, rule: Rule, at: Place, files: dict[str, str]) -> Rule:
    """The rule with its builtin's own name, or with its handler's file. The handler's code is added to `files`."""
    handler_is_a_builtin = rule.handler.startswith("omnigent.") or "." not in rule.handler
    if rule.handler and not rule.use and handler_is_a_builtin:
        rule = rule.but(use=rule.handler, handler="")
    if rule.use:
        return rule.but(use=builtin_name(rule.use) or rule.use, params=rule.params or None)
    if not rule.handler:
        return rule

    path, code = locate(sources, rule.handler, dirname(at.file), at.first(*_FUNCTION))
    files |= code
    return rule.but(handler_file=path)


def _without_commit(loaded: Loaded) -> Loaded:
    """Names a pinned set's code after the set and not the commit, so that moving a pin shows only what changed."""
    names = {}
    for path in loaded.files:
        _, _, path_in_commit = path.partition("/")
        names[path] = f"@pinned/{loaded.set.name}/{path_in_commit}"

    rules = []
    for rule in loaded.set.rules:
        rules.append(rule.but(handler_file=names.get(rule.handler_file, "")))
    files = {names[path]: text for path, text in loaded.files.items()}
    return replace(loaded, set=loaded.set.but(rules=tuple(rules)), files=files)


def _find(sources: Sources, ref: str, folder: str) -> str | None:
    """The file of a set that is named, by path or by name, in a file of `folder`."""
    top = sources.top(folder)
    own_policies = join(top, "policies")
    if ref.lower().endswith(layout.YAML):
        candidates = [sources.join(base, ref) for base in (folder, top, own_policies)]
    else:
        # For a file from elsewhere, this repository's set of a name comes first. omni's own agents keep their own.
        bases = [own_policies]
        if top not in ("", BUNDLED):
            bases.insert(0, "policies")
        candidates = [sources.join(base, ref + suffix) for base in bases for suffix in layout.YAML]

    for path in candidates:
        if path and sources.is_file(path):
            return path
    return None


def _fix_for_missing(sources: Sources, ref: str, top: str) -> str:
    files = layout.policy_sets(sources, join(top, "policies"))
    hint = did_you_mean(ref, map(layout.default_name, files))
    if hint:
        return hint
    if _find(sources, ref, BUNDLED):
        return "`omni init` copies it, with omni's other sets, into policies/."
    return "A set is named after its file in policies/, or given by its path in the repository."


def _named_file(sources: Sources, ref: str, at: Place) -> str | None:
    path = _find(sources, ref, dirname(at.file))
    if path is None:
        fix = _fix_for_missing(sources, ref, sources.top(at.file))
        sources.report(at.problem("missing-set", f"no policy set `{ref}`", fix))
    return path


def _pinned_file(sources: Sources, pin: Pin, at: Place) -> str | None:
    """Mounts the pinned commit, and gives the set's path in it."""
    refuse_secrets(sources, at)
    sources.pins[pin.commit] = pin.git
    mount = f"@{pin.commit}"
    commit = f"commit {pin.commit[:12]}"

    tree = sources.mounts.get(mount) or pins.pinned(sources.checkout, pin.commit)
    if not tree:
        command = "omni fetch"
        if isinstance(sources.tree, RefTree):
            command += f" --ref {sources.tree.ref}"
        sources.report(at.problem("not-fetched", f"{commit} has not been fetched", f"Run `{command}`."))
        return None
    sources.mounts[mount] = tree

    path = sources.join(mount, pin.path)
    if path and sources.is_file(path):
        return path
    sources.report((at / "path").problem("missing-set", f"{commit} has no file `{pin.path}`"))
    return None
