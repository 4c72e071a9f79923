"""The Markdown of instructions, skills, commands and sub-agents: front matter, comments and `@` imports."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from omni.core.errors import Invalid
from omni.spec.place import Map, Place

_FRONT_MATTER = re.compile(r"(\s*---[ \t]*\n(?:.*?\n)??)---[ \t]*(?:\n|\Z)", re.DOTALL)
_KEY_AND_TEXT = re.compile(r"([\w-]+):(.*)")
_FENCE = re.compile(r"\s*(`{3,}|~{3,})")
_CODE_SPAN = re.compile(r"``.+?``|`[^`]+`")
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |[^\s`])+)")
_LIST_ITEM = re.compile(r"(?:[^\s,({]|\([^)]*\)|\{[^}]*\})+")


@dataclass(frozen=True)
class Page:
    """A Markdown file."""

    front: Place
    """Its front matter: a mapping, which is empty if it has none."""
    body: str
    first_line: int
    """The line of the file at which `body` starts."""

    def text(self, key: str) -> str:
        value = (self.front / key).value
        if value is None:
            return ""
        return str(value).replace("\0", "").strip()

    def flag(self, key: str) -> bool:
        return self.text(key).lower() in ("true", "yes", "on", "1")

    def items(self, key: str) -> list[str]:
        """A list, which may also be written as one text with commas or spaces between its items."""
        value = (self.front / key).value
        if isinstance(value, list):
            return [str(item).strip() for item in value]
        return [item.strip("\"'") for item in _LIST_ITEM.findall(self.text(key))]


class Import(NamedTuple):
    """An `@path` in a text."""

    written: str
    line: int


def read_page(text: str, file: str) -> Page:
    found = _FRONT_MATTER.match(text)
    if not found:
        return Page(Place(file, {}), text, 1)
    body_line = found[0].count("\n") + 1
    return Page(_front_matter(found[1], file), text[found.end() :], body_line)


def imports(page: Page) -> Iterator[Import]:
    """Those outside code and comments."""
    for number, line, is_prose in _lines(page):
        if is_prose:
            for written in _IMPORT.findall(_CODE_SPAN.sub(" ", line)):
                path = written.replace("\\ ", " ").partition("#")[0].rstrip(".,;:!?)")
                if path:
                    yield Import(path, number)


def without_comments(page: Page) -> str:
    """The body, less the HTML comments that start a line. They are notes for people."""
    return "\n".join(line.text for line in _lines(page)).strip()


class _Line(NamedTuple):
    number: int
    text: str
    is_prose: bool


def _lines(page: Page) -> Iterator[_Line]:
    fence = ""
    comment: list[_Line] = []
    for number, text in enumerate(page.body.split("\n"), page.first_line):
        if comment or (not fence and text.lstrip().startswith("<!--")):
            comment.append(_Line(number, text, is_prose=False))
            _, closed, text = text.partition("-->")
            if closed:
                comment = []
            if not text.strip():
                continue

        marker = _FENCE.match(text)
        yield _Line(number, text, is_prose=not fence and not marker)
        if marker and not fence:
            fence = marker[1]
        elif marker and marker[1].startswith(fence):
            fence = ""
    yield from comment  # It was never closed, and so is none.


def _front_matter(text: str, file: str) -> Place:
    """The vendors also take what is not quite YAML, such as `description: Use it when: ...`."""
    with suppress(Invalid):
        place = _load_yaml(text, file)
        if isinstance(place.value, dict):
            return place

    values = Map()
    values.marks = {}
    entries = re.split(r"(?m)^(?=[\w-]+:)", text)
    line = 1
    for entry in entries:
        start = _KEY_AND_TEXT.match(entry)
        if start:
            values[start[1]] = _value_of(entry, start[1])
            values.marks[start[1]] = (line, 1)
        line += entry.count("\n")
    return Place(file, values)


def _value_of(entry: str, key: str) -> object:
    with suppress(Invalid):
        return (_load_yaml(entry) / key).value
    return entry.removeprefix(f"{key}:").strip()


def _load_yaml(text: str, file: str = "") -> Place:
    from omni.spec import yaml  # Most sessions start with no front matter to read.

    return yaml.load(text, file)
