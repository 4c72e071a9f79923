"""The skills in an image's `skills/` folder."""

import re
from collections.abc import Iterator
from posixpath import basename, dirname, join
from typing import NamedTuple

from omni.core.plan import Skill
from omni.plan.resolver.documents import parse
from omni.plan.resolver.refusals import refuse_nul_byte, refuse_nul_escapes, refuse_tokens
from omni.plan.resolver.sources import Sources
from omni.spec.agent import SkillFile
from omni.spec.fitting import fit
from omni.spec.place import Place

MAX_SKILL_FILES = 200
_FRONT_MATTER = re.compile(r"(\s*---[ \t]*\n(?:.*?\n)??)---[ \t]*(?:\n|\Z)", re.DOTALL)


class LoadedSkill(NamedTuple):
    """A skill, the path of its SKILL.md, and the text of the files beside that."""

    skill: Skill
    manifest: str
    files: dict[str, str]


def read_skills(sources: Sources, folder: str) -> Iterator[LoadedSkill]:
    """What is meant as a skill and cannot be one is reported and left out."""
    for path in sources.list(folder):
        manifest = join(path, "SKILL.md")
        is_loose_prose = path.endswith(".md") and basename(path).lower() != "readme.md"
        if sources.is_file(manifest):
            loaded = _read_skill(sources, manifest)
            if loaded:
                yield loaded
        elif sources.is_folder(path) or is_loose_prose:
            fix = "A skill is skills/NAME/SKILL.md, spelled in capitals."
            sources.report(Place(path).problem("missing-file", "this skill has no SKILL.md", fix))


def _read_skill(sources: Sources, manifest: str) -> LoadedSkill | None:
    text = sources.text(manifest)
    if text is None:
        return None
    refuse_tokens(sources, manifest)
    if refuse_nul_byte(sources, manifest, text):
        return None

    front_matter = _FRONT_MATTER.match(text)
    if not front_matter:
        fix = "Start it with a line `---`, a `description:` and another `---`."
        sources.report(Place(manifest).problem("missing-key", "this skill has no front matter", fix))
        return None

    place = parse(sources, front_matter[1], manifest)
    if place is None:
        return None
    file = fit(SkillFile, place, sources.report)
    if file is None:
        return None
    refuse_nul_escapes(sources, place / "description")

    folder = dirname(manifest)
    files = _resources(sources, manifest)
    body = text[front_matter.end() :].strip()
    description = file.description.strip()
    skill = Skill(
        name=basename(folder),
        description=description,
        body=body,
        files=tuple(files),
        folder=folder,
    )
    return LoadedSkill(skill, manifest, files)


def _resources(sources: Sources, manifest: str) -> dict[str, str]:
    files = {}
    for number, path in enumerate(_walk(sources, dirname(manifest))):
        if number > MAX_SKILL_FILES:
            sources.report(Place(manifest).problem("limit", f"a skill has at most {MAX_SKILL_FILES} files"))
            break
        if sources.is_folder(path) or path == manifest:
            continue

        why_not = _why_left_out(sources, path)
        if why_not:
            message = f"{why_not}, so the skill goes without it"
            sources.report(Place(path).problem("unused-file", message, severity="warning"))
            continue
        text = sources.text(path)
        if text is not None:
            files[path] = text
            refuse_tokens(sources, path)
    return files


def _why_left_out(sources: Sources, path: str) -> str:
    if sources.is_converted(path):
        return "git converts this file on checkout, as with LFS"
    peeked = sources.peek(path)
    if "\0" in peeked or "\ufffd" in peeked:
        return "this file is not UTF-8 text"
    return ""


def _walk(sources: Sources, folder: str) -> Iterator[str]:
    for path in sources.list(folder):
        yield path
        if sources.is_folder(path):
            yield from _walk(sources, path)
