"""Finds what there is to check under some paths, and checks each file as what it is."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from posixpath import basename, dirname, join

from omni.core.errors import Diagnostic
from omni.plan.resolver import layout
from omni.plan.resolver.cache import Cache
from omni.plan.resolver.sources import Sources
from omni.spec.tree import WorkTree

type Target = tuple[str, str]
"""A kind of file, and its path."""


@dataclass(frozen=True)
class Report:
    problems: list[Diagnostic]
    checked: Counter[str]
    """How many files of each kind."""


def validate(sources: Sources, paths: Iterable[str | Path] = (), *, cached: bool = True) -> Report:
    root = sources.tree.root
    given = [sources.adopt(root / path) for path in paths] or [""]
    found, trace = sources.traced(lambda: dict.fromkeys(t for path in given for t in targets(sources, path)))
    cache = Cache(sources.checkout if cached and isinstance(sources.tree, WorkTree) else None, sources, "validate")
    problems = trace.problems
    for kind, path in found:
        if kept := cache.get(f"{kind} {path}"):
            problems |= dict.fromkeys(kept[1])
        else:
            trace = sources.traced(partial(_check, sources, kind, path))[1]
            cache.put(f"{kind} {path}", trace)
            problems |= trace.problems
    cache.save()
    shown = [replace(problem, file=sources.shown(problem.file)) for problem in problems]
    return Report(sorted(shown, key=lambda d: (d.file, d.line, d.column)), Counter(kind for kind, _ in found))


def targets(sources: Sources, path: str) -> Iterator[Target]:
    if not sources.stamp(path):
        agent = layout.agent_in(sources, "agents", basename(path))
        fix = f"Did you mean `{agent}`?" if agent else ""
        sources.report(Diagnostic("error", "missing-file", path, 0, "no such file or folder", fix))
    elif path == sources.top(path) and any(map(sources.is_folder, (join(path, "agents"), join(path, "policies")))):
        yield from _repository(sources, path)
    elif image := _image_around(sources, path):
        yield from _image(sources, image)
    elif sources.stamp(path) == "folder":
        yield from _folder(sources, path) if path or not _in_git(sources) else _repository(sources, path)
    elif path.lower().endswith(layout.YAML):
        yield _kind(sources, path) or "agent", path
    elif path.startswith(("agents/", "policies/")) or path.endswith((".py", ".ts", ".md")):
        yield from _repository(sources, "")  # Any agent or set may draw on it.
    else:
        fix = "Name an agent, a policy set, a script, omni.yaml, or a folder of them."
        sources.report(Diagnostic("error", "invalid-value", path, 0, "this is not a YAML file", fix))


def _in_git(sources: Sources) -> bool:
    return not isinstance(sources.tree, WorkTree) or (sources.tree.root / ".git").exists()


def _repository(sources: Sources, top: str) -> Iterator[Target]:
    if config := layout.first_file(sources, "", layout.CONFIG_FILES):
        yield "omni.yaml", config
    yield from (("policy set", path) for path in layout.policy_sets(sources, join(top, "policies")))
    named: dict[str, str] = {}
    for path in layout.agents(sources, top):
        if (first := named.setdefault(layout.name_of(sources, path), path)) != path:
            sources.report(
                Diagnostic("warning", "duplicate-name", path, 1, f"{first} has this name too", "Rename one.")
            )
        yield from _image(sources, path) if basename(path) in layout.IMAGE_FILES else [("agent", path)]
    for path in sources.list(join(top, "agents")):
        if path.endswith(layout.YAML) and layout.is_script(sources, path):
            yield "script", path
        elif sources.is_folder(path) and not layout.image_at(sources, path) and sources.is_file(f"{path}/AGENTS.md"):
            sources.report(Diagnostic("error", "missing-file", path, 1, "this image has no config.yaml"))


def _image_around(sources: Sources, path: str) -> str | None:
    """The outermost image that a path is part of: a sub-agent is checked with its parent, from which it inherits."""
    folder, image = path if sources.is_folder(path) else dirname(path), None
    while True:
        found = layout.image_at(sources, folder)
        if found and (folder.startswith("agents/") or _kind(sources, found) == "agent"):
            image = found if folder != sources.top(path) or path in (folder, found) else image
        if folder == sources.top(path):
            return image
        folder = dirname(folder)


def _image(sources: Sources, config: str) -> Iterator[Target]:
    yield "agent", config
    for path in sources.list(dirname(config)):
        if basename(path) == "tests" and dirname(config):
            yield from (("scenario", test) for test in sources.list(path) if test.endswith(layout.YAML))
        elif path != config and path.endswith(layout.YAML) and layout.is_script(sources, path):
            yield "script", path


def _folder(sources: Sources, folder: str, depth: int = 0) -> Iterator[Target]:
    for path in sources.list(folder) if depth < 12 else ():
        if sources.is_folder(path):
            image = layout.image_at(sources, path)
            yield from _image(sources, image) if image and _kind(sources, image) else _folder(sources, path, depth + 1)
        elif path.lower().endswith(layout.YAML) and (kind := _kind(sources, path)):
            yield kind, path
        elif path.startswith(("agents/", "policies/")) and sources.stamp(path).startswith("!"):
            sources.text(path)


def _kind(sources: Sources, path: str) -> str | None:
    if path in layout.CONFIG_FILES:
        return "omni.yaml"
    if path.startswith("policies/") or layout.has_key(sources, path, "rules"):
        return "policy set"
    if layout.has_key(sources, path, "expect|replay"):
        return "scenario"
    if layout.is_script(sources, path):
        return "script"
    agent = path.startswith("agents/") or layout.has_key(sources, path, "spec_version|executor|prompt|instructions")
    return "agent" if agent else None


def _check(sources: Sources, kind: str, path: str) -> None:
    from omni.plan.resolver import agent, documents, sets
    from omni.spec.policy_tests import Scenario
    from omni.spec.script import ScriptFile
    from omni.spec.shape import fit

    if kind == "agent":
        agent.resolve_agent(sources, path)
    elif kind == "policy set":
        sets.set_at(sources, path, "agent")
    elif kind == "omni.yaml":
        sets.floor(sources)
    elif kind == "script":
        documents.read(sources, path, ScriptFile)
    elif (found := documents.read(sources, path, Scenario)) and found[0].steps:
        script = found[1].value
        for key in script.keys() - ScriptFile.model_fields.keys():
            del script[key]
        fit(ScriptFile, found[1], sources.report)
