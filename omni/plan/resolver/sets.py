"""Policy sets and omni.yaml, from files to checked rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from posixpath import dirname, join

from omni.core.errors import OmniError, did_you_mean
from omni.core.plan import Origin
from omni.core.policy import Label, Level, PolicySet, Rule
from omni.plan.resolver import layout, pins
from omni.plan.resolver.code import locate
from omni.plan.resolver.documents import origin, parse, read, refuse_secrets, refuse_tokens
from omni.plan.resolver.sources import BUNDLED, Sources
from omni.policy.builtins.registry import builtin_name
from omni.policy.check import check_set
from omni.spec.config import ConfigFile
from omni.spec.policy_set import Pin, PolicySetFile
from omni.spec.shape import fit
from omni.spec.yaml import Place

_PARAMS = ("with", "factory_params", "function.arguments", "handler.arguments")
_FUNCTION = ("use", "function.path", "handler.path", "function", "handler", "callable")
_SPELLINGS = {"with": _PARAMS, "params": _PARAMS, "use": _FUNCTION, "handler": _FUNCTION}


@dataclass(frozen=True)
class Loaded:
    set: PolicySet
    file: str
    origins: dict[str, Origin] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)


def config(sources: Sources) -> tuple[ConfigFile, Place]:
    def load() -> tuple[ConfigFile, Place]:
        paths = [path for path in layout.CONFIG_FILES if sources.is_file(path)]
        if len(paths) > 1:
            sources.report(Place(paths[1]).problem("duplicate-name", f"{paths[0]} is here too", "Keep one."))
        if not paths or not (found := read(sources, paths[0], ConfigFile, empty=True)):
            return ConfigFile.model_construct(), Place(layout.CONFIG_FILES[0])
        refuse_tokens(sources, paths[0])
        for key in ("providers", "acp"):
            refuse_secrets(sources, found[1] / key)
        return found

    return sources.once("config", load)


def floor(sources: Sources) -> list[Loaded]:
    def load() -> list[Loaded]:
        file, place = config(sources)
        return named_sets(sources, file.policy_sets, place / "policy_sets", "repository")

    return sources.once("floor", load)


def named_sets(sources: Sources, refs: tuple[str | Pin, ...], place: Place, level: Level) -> list[Loaded]:
    paths = [
        _pinned(sources, ref, place / index) if isinstance(ref, Pin) else _named(sources, ref, place / index)
        for index, ref in enumerate(refs)
    ]
    sets = [loaded for path in paths if path and (loaded := set_at(sources, path, level))]
    return [_unpinned(loaded) if sources.top(loaded.file)[1:] in sources.pins else loaded for loaded in sets]


def _unpinned(loaded: Loaded) -> Loaded:
    """Names a pinned set's code after the set and not the commit, so that moving a pin shows only what changed."""
    names = {path: f"@pinned/{loaded.set.name}/{path.partition('/')[2]}" for path in loaded.files}
    rules = tuple(rule.but(handler_file=names.get(rule.handler_file, "")) for rule in loaded.set.rules)
    files = {names[path]: text for path, text in loaded.files.items()}
    return replace(loaded, set=loaded.set.but(rules=rules), files=files)


def given_set(sources: Sources, given: str | Path, level: Level) -> Loaded | None:
    """A set that a flag or a caller names."""
    ref = sources.adopt(Path(given)) if Path(given).is_absolute() else Path(given).as_posix()
    path = ref if sources.is_file(ref) else _find(sources, ref, "")
    if path is None:
        raise OmniError(f"no policy set `{given}`", fix=_nearest(sources, ref, ""))
    return set_at(sources, path, level)


def set_at(sources: Sources, path: str, level: Level) -> Loaded | None:
    def load() -> Loaded | None:
        found = read(sources, path, PolicySetFile)
        return found and _from_file(sources, *found)

    loaded = sources.once(("set", path), load)
    return loaded and replace(loaded, set=loaded.set.but(level=level))


def written_set(sources: Sources, text: str, level: Level) -> Loaded | None:
    place = parse(sources, text, "session")
    if place is None or (file := fit(PolicySetFile, place, sources.report)) is None:
        return None
    loaded = _from_file(sources, file, place)
    return replace(loaded, set=loaded.set.but(level=level))


def checked(
    sources: Sources, empty: PolicySet, rules: list[tuple[Rule, Place]], place: Place, labels: Mapping[str, Label]
) -> Loaded:
    """Fills a set with its rules, each bound to its builtin or its code, and checks it."""
    places: dict[str, Place] = {}
    bound, files = [], dict[str, str]()
    for rule, at in rules:
        if rule.id in places:
            fix = f"The first is on line {places[rule.id].line}."
            sources.report(at.problem("duplicate-name", f"a second rule is called `{rule.id}`", fix))
            continue
        places[rule.id] = at
        bound.append(_bind(sources, rule, at, files))
    policy_set = empty.but(rules=tuple(bound))
    for problem in check_set(policy_set, labels):
        first, *rest = problem.key.split(".")
        at = places.get(problem.rule_id, place)
        if problem.code == "rule-shape" and sources.trace.failed and getattr(at.value, "pruned", False):
            continue  # It lacks only the key that has been reported.
        at = at.first(*_SPELLINGS.get(first, (first,)))
        for key in rest:
            at /= key
        sources.report(at.problem(problem.code, problem.message, problem.fix, problem.severity))
    origins = {f"rule/{empty.name}/{name}": origin(at) for name, at in places.items()}
    params = {name: at.first(*_PARAMS) for name, at in places.items()}
    origins |= {f"rule/{empty.name}/{name}/params": origin(at) for name, at in params.items() if at is not places[name]}
    return Loaded(policy_set, place.file, origins | {f"set/{empty.name}": origin(place)}, files)


def _from_file(sources: Sources, file: PolicySetFile, place: Place) -> Loaded:
    labels = {name: label.label() for name, label in file.labels.items()}
    name = file.name or layout.default_name(place.file)
    empty = PolicySet(name=name, default=file.default, state=file.state, labels=labels)
    rules = [(rule.rule(), place / "rules" / index) for index, rule in enumerate(file.rules)]
    return checked(sources, empty, rules, place, labels)


def _bind(sources: Sources, rule: Rule, at: Place, files: dict[str, str]) -> Rule:
    if rule.handler and not rule.use and (rule.handler.startswith("omnigent.") or "." not in rule.handler):
        rule = rule.but(use=rule.handler, handler="")
    if rule.use:
        return rule.but(use=builtin_name(rule.use) or rule.use, params=rule.params or None)
    if not rule.handler:
        return rule
    path, code = locate(sources, rule.handler, dirname(at.file), at.first(*_FUNCTION))
    files |= code
    return rule.but(handler_file=path)


def _find(sources: Sources, ref: str, folder: str) -> str | None:
    top = sources.top(folder)
    if ref.lower().endswith(layout.YAML):
        candidates = [sources.join(base, ref) for base in (folder, top, join(top, "policies"))]
    else:
        bases = ("policies", join(top, "policies")) if top not in ("", BUNDLED) else (join(top, "policies"),)
        candidates = [sources.join(base, ref + ending) for base in bases for ending in layout.YAML]
    return next((path for path in candidates if path and sources.is_file(path)), None)


def _nearest(sources: Sources, ref: str, top: str) -> str:
    if near := did_you_mean(ref, map(layout.default_name, layout.policy_sets(sources, join(top, "policies")))):
        return near
    if _find(sources, ref, BUNDLED):
        return "`omni init` copies it, with omni's other sets, into policies/."
    return "A set is named after its file in policies/, or given by its path in the repository."


def _named(sources: Sources, ref: str, at: Place) -> str | None:
    if (path := _find(sources, ref, dirname(at.file))) is None:
        sources.report(
            at.problem("missing-set", f"no policy set `{ref}`", _nearest(sources, ref, sources.top(at.file)))
        )
    return path


def _pinned(sources: Sources, pin: Pin, at: Place) -> str | None:
    refuse_secrets(sources, at)
    mount = f"@{pin.commit}"
    sources.pins[pin.commit] = pin.git
    if not (tree := sources.mounts.get(mount) or pins.pinned(sources.checkout, pin.commit)):
        ref = getattr(sources.tree, "ref", "")
        fix = f"Run `omni fetch{ref and f' --ref {ref}'}`."
        sources.report(at.problem("not-fetched", f"commit {pin.commit[:12]} has not been fetched", fix))
        return None
    sources.mounts[mount] = tree
    if (path := sources.join(mount, pin.path)) and sources.is_file(path):
        return path
    sources.report((at / "path").problem("missing-set", f"commit {pin.commit[:12]} has no file `{pin.path}`"))
    return None
