"""Text that must not get into a plan: secrets, since a plan is committed with each transcript, and NUL bytes."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from omni.core.errors import Diagnostic
from omni.plan.resolver import layout
from omni.plan.resolver.sources import Sources
from omni.spec.place import Place
from omni.transcript.secrets import Secrets

MAX_REPORTED = 20
_SECRET_NAME = re.compile(
    r"(^|[-_])(authorization|cookie|(api|access|private)[-_]?key|token|secret|passw(or)?d)$", re.I
)
_SECRET_URL = re.compile(r"://[^/@\s:]*:[^/@\s$]+@|[?&](api[-_]?key|key|(access_)?token|secret|password)=[^$&]", re.I)
_REFERENCE = re.compile(r"\$\{?[A-Za-z_]")
_KEEP_OUT = "Write a reference such as `${MY_TOKEN}` and set that variable. If this was committed, revoke it."
_MAY_HOLD_NUL = ("policies", "guardrails", "parameters", "input_schema")
"""Rules and schemas, whose patterns may well look for one."""


def refuse_tokens(sources: Sources, path: str) -> None:
    """Reports each line of a file that holds something with the form of a token or a key."""
    text = sources.peek(path)
    secrets = Secrets()
    if secrets.scrub(text) == text:
        return

    numbered = enumerate(text.split("\n"), 1)
    found = [(number, line) for number, line in numbered if secrets.scrub(line) != line]
    if not found:  # No one line shows it, so it is a key of several lines.
        found = [(_line_of(text, text.find("PRIVATE KEY")), "")]

    for number, line in found[:MAX_REPORTED]:
        problem = _literal_secret(Place(path, line=number))
        if "://" in line and not path.endswith(layout.YAML):
            problem = replace(problem, severity="warning")  # In prose and code, a URL's password is mostly an example.
        sources.report(problem)


def refuse_secrets(sources: Sources, place: Place) -> None:
    """Reports values that are secrets by their name. It is for a part of a file with headers, variables or URLs."""
    for name, text in _named_texts(place):
        if _is_secret_by_name(name, text.value):
            sources.report(_literal_secret(text))


def is_literal_secret(name: str, value: str) -> bool:
    """Whether a setting is a secret, by its name or by the form of its value."""
    return _is_secret_by_name(name, value) or Secrets().scrub(value) != value


def holds_secret(place: Place) -> bool:
    return any(is_literal_secret(name, text.value) for name, text in _named_texts(place))


def refuse_nul_byte(sources: Sources, path: str, text: str) -> bool:
    """Reports the first in a file of prose, and says whether there is one. No program takes it in an argument."""
    position = text.find("\0")
    if position < 0:
        return False
    column = position - text.rfind("\n", 0, position)
    place = Place(path, line=_line_of(text, position), column=column)
    fix = "Remove it. If the file is UTF-16, save it as UTF-8."
    sources.report(place.problem("encoding", "this line holds a NUL byte, which no harness can be given", fix))
    return True


def refuse_nul_escapes(sources: Sources, place: Place) -> None:
    """Reports each value of a YAML file in which an escape such as `\\0` stands for a NUL byte."""
    if "\\" not in sources.peek(place.file):
        return
    for _, text in _named_texts(place, skip=_MAY_HOLD_NUL):
        if "\0" in text.value:
            message = "an escape in this text stands for a NUL byte, which no harness can be given"
            sources.report(text.problem("encoding", message, "Remove it, or write `\\\\` for a backslash."))


def _is_secret_by_name(name: str, value: str) -> bool:
    is_literal = value and not _REFERENCE.search(value)
    return bool((is_literal and _SECRET_NAME.search(name)) or _SECRET_URL.search(value))


def _line_of(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _literal_secret(place: Place) -> Diagnostic:
    return Diagnostic("error", "literal-secret", place.file, place.line, "a secret is written in this file", _KEEP_OUT)


def _named_texts(place: Place, name: str = "", skip: Collection[str] = ()) -> Iterator[tuple[str, Place]]:
    """Every text at or below a place, with its key, or in a list with the command-line option that it belongs to."""
    if isinstance(place.value, str):
        yield name, place
    elif isinstance(place.value, dict):
        for key in place.value:
            if key not in skip:
                yield from _named_texts(place / key, key, skip)
    elif isinstance(place.value, list):
        before = ""
        for index, item in enumerate(place.value):
            yield from _named_texts(place / index, _option_of(item, before), skip)
            before = item


def _option_of(word: object, word_before: object) -> str:
    """`--token`, for the value in `--token=VALUE` or `--token VALUE`."""
    option = re.match(r"(--[\w-]+)=.", str(word)) or re.match(r"(--[\w-]+) [^-]", f"{word_before} {word}")
    if option:
        return option[1]
    return ""
