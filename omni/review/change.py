"""What a branch changes, from local git: its files with numbered lines, in parts that a model can read."""

import codecs
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from omni.core.errors import OmniError
from omni.core.text import printable
from omni.git import Checkout
from omni.plan.diff.sides import UNSHALLOW

PART_CHARACTERS = 120_000
GITHUB_CONTEXT = 3
"""GitHub takes a comment only on a line that is this near to a changed one."""
LOCK_FILES = ("*.lock", "*-lock.json", "*-lock.yaml", "go.sum")
_BIG_IS_BINARY = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.bigFileThreshold", "GIT_CONFIG_VALUE_0": "2m"}


class Row(NamedTuple):
    number: int
    """In the new file; 0 for a header or a removed line."""
    sign: str
    text: str


@dataclass(frozen=True)
class File:
    path: str
    rows: list[Row]
    skipped: str
    """Why no model is shown it."""

    def commentable(self) -> dict[int, str]:
        changed = {index for index, row in enumerate(self.rows) if row.sign in ("+", "-")}
        near = {index + step for index in changed for step in range(-GITHUB_CONTEXT, GITHUB_CONTEXT + 1)}
        return {row.number: row.text for index, row in enumerate(self.rows) if row.number and index in near}


def merge_base(checkout: Checkout, base: str, head: str) -> str:
    if found := checkout.git("merge-base", base, head, check=False):
        return found
    raise OmniError("cannot get the diff: the base and the head share no commit here", fix=f"{UNSHALLOW}.")


def changed_files(checkout: Checkout, start: str, head: str, exclude: Sequence[str] = ()) -> list[File]:
    """Plumbing, so that no diff driver, text converter or setting of the user's takes part."""
    patch = checkout.git("diff-tree", "-r", "-p", "-M", "-U10", "--no-prefix", start, head, env=_BIG_IS_BINARY)
    files: dict[str, File] = {}
    for section in f"\n{patch}".split("\ndiff --git ")[1:]:
        names, *lines = section.split("\n")
        renamed = re.search(r"\nrename to ([^\n]*)", section)
        path = _unquoted(renamed[1] if renamed else names[: len(names) // 2])
        earlier = files[path].rows if path in files else []  # A file that becomes a link has two sections.
        files[path] = File(path, [*earlier, *_rows(lines)], _why_skipped(path, section, exclude))
    return list(files.values())


def split(files: Sequence[File]) -> list[dict[str, str]]:
    """Parts, as text by path. Only a file that fills one is cut, and it comes last so as not to use up the cost cap."""
    parts: list[dict[str, str]] = []
    pieces = [(file.path, list(_pieces(file))) for file in files if not file.skipped]
    for path, texts in sorted(pieces, key=lambda entry: len(entry[1]) > 1):
        for text in texts:
            if not parts or sum(map(len, parts[-1].values())) + len(text) > PART_CHARACTERS:
                parts.append({})
            parts[-1][path] = text
    return parts


def _pieces(file: File) -> Iterator[str]:
    text = heading = f"\nFile: {file.path}\n"
    room = PART_CHARACTERS // 2
    for row in file.rows:
        whole = printable(row.text.removesuffix("\r"))
        for start in range(0, len(whole) or 1, room):
            line = f"{row.number or '':>5} {row.sign}{whole[start : start + room]}\n"
            if len(text) + len(line) > PART_CHARACTERS:
                yield text
                text = heading
            text += line
    yield text


def _rows(lines: list[str]) -> Iterator[Row]:
    number = None
    for line in lines:
        if hunk := re.match(r"@@ -\S+ \+(\d+)", line):
            number = int(hunk[1])
            yield Row(0, "", line)
        elif number is None:
            yield from [] if line.startswith(("index ", "--- ", "+++ ")) else [Row(0, "", line)]
        elif line.startswith("-"):
            yield Row(0, "-", line[1:])
        elif not line.startswith("\\"):
            yield Row(number, line[:1] or " ", line[1:])
            number += 1


def _unquoted(name: str) -> str:
    path = os.fsdecode(codecs.escape_decode(os.fsencode(name[1:-1]))[0]) if name.startswith('"') else name
    return printable(path.replace("\n", "\\n"))


def _why_skipped(path: str, section: str, exclude: Sequence[str]) -> str:
    globs = [glob.removeprefix("./").rstrip("/") + inside for glob in exclude for inside in ("", "/*")]
    if any(fnmatchcase(path, glob) for glob in globs):
        return "excluded"
    if fnmatchcase(path, "sessions/*.jsonl"):
        return "a transcript"
    if any(fnmatchcase(path.rpartition("/")[2], pattern) for pattern in LOCK_FILES):
        return "a lock file"
    return "binary, or over 2 MB" if "\nBinary files " in section else ""
