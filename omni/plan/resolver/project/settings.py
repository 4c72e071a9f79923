"""The vendors' files of settings, as values that know their lines."""

import re
import tomllib
from collections.abc import Iterator
from typing import Any

from omni.core.errors import Invalid
from omni.plan.resolver.project.files import SetupFiles
from omni.spec import json_text
from omni.spec.place import Map, Place

CLAUDE = ".claude/settings.json"
MCP = ".mcp.json"
CODEX = ".codex/config.toml"
CODEX_HOOKS = ".codex/hooks.json"
GEMINI = ".gemini/settings.json"

_KIND_NAMES: dict[type, str] = {dict: "an object, as in {...}", list: "a list, as in [...]", str: "a text in quotes"}


def parse_settings(files: SetupFiles, path: str, text: str | None) -> Place:
    """Always a mapping: an empty one where there is no text, or where it has an error, which is reported."""
    if text is None:
        return Place(path, {})
    try:
        if path.endswith(".toml"):
            place = _toml(text, path)
        else:
            place = json_text.load(text, path, files.report)
    except Invalid as error:
        for problem in error.diagnostics:
            files.report(problem)
        return Place(path, {})

    if place.value is not None and is_a(files, place, dict, "this file"):
        return place
    return Place(path, {})


def is_a(files: SetupFiles, place: Place, kind: type, what: str) -> bool:
    """False also where nothing is written. A value of another kind is reported."""
    if isinstance(place.value, kind):
        return True
    if place.value is not None:
        files.report(place.problem("invalid-value", f"{what} has the wrong form", f"Make it {_KIND_NAMES[kind]}."))
    return False


def entries(files: SetupFiles, holder: Place, key: str) -> Iterator[tuple[str, Place]]:
    """The names and values of the mapping under a key."""
    mapping = holder / key
    if is_a(files, mapping, dict, f"`{key}`"):
        for name in mapping.value:
            yield name, mapping / name


def items(files: SetupFiles, holder: Place, key: str, kind: type) -> Iterator[Place]:
    """The items of the list under a key, each of which must be of this kind."""
    sequence = holder / key
    if is_a(files, sequence, list, f"`{key}`"):
        for index in range(len(sequence.value)):
            if is_a(files, sequence / index, kind, f"this item of `{key}`"):
                yield sequence / index


def text_at(files: SetupFiles, holder: Place, key: str) -> str:
    if is_a(files, holder / key, str, f"`{key}`"):
        return str(holder.value[key])
    return ""


def _toml(text: str, path: str) -> Place:
    try:
        return Place(path, _with_lines(tomllib.loads(text), text, start=0))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        position = re.search(r"at line (\d+)", str(error))
        at = Place(path, line=int(position[1]) if position else 1)
        raise Invalid([at.problem("toml-syntax", f"not valid TOML: {error}")]) from None


def _with_lines(value: Any, text: str, start: int) -> Any:
    """`tomllib` keeps no lines, so a key's is that of its first mention after its table's name."""
    if not isinstance(value, dict):
        return value

    table = Map()
    table.marks = {}
    for key, inner in value.items():
        position = max(text.find(key, start), start)
        table.marks[key] = (text.count("\n", 0, position) + 1, 0)
        table[key] = _with_lines(inner, text, position)
    return table
