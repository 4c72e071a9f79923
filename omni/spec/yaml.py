"""The one YAML loader: YAML 1.2 values that remember their lines, within fixed limits.

It builds values from the parser's events, which is several times faster than ruamel's constructors and lets it stop at
a limit before the work is done.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from _ruamel_yaml import CParser  # type: ignore[import-not-found]
from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from omni.core.errors import Diagnostic, Invalid
from omni.spec.place import MAX_DEPTH, MAX_PROBLEMS, NO_BREAK_FIX, Map, Mark, Place, Seq, pasting_fix

MAX_ALIASED = 10_000
MAX_ALIASED_TEXT = 1_000_000

_WORDS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"], None),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_NUMBER = re.compile(r"(?P<whole>[-+]?\d{1,18})|[-+]?(?:\d{1,18}\.\d*|\.\d+|\d{1,18})(?:[eE][-+]?\d{1,2})?", re.ASCII)
_PLAIN_TYPES = ("str", "map", "seq", "int", "float", "bool", "null")
_PLAIN_TAGS = {"!", *(f"tag:yaml.org,2002:{name}" for name in _PLAIN_TYPES)}


def load(text: str, file: str = "", report: Callable[[Diagnostic], None] | None = None) -> Place:
    """Raises `Invalid`. Given `report`, duplicate keys go there instead, and the first of them counts."""
    try:
        builder = _YamlBuilder(iter(CParser(text).get_event, None), file)
        place = builder.document()
    except (YAMLError, UnicodeError):
        # The C parser rejects some valid YAML, such as a URL in a flow list.
        try:
            builder = _YamlBuilder(YAML(typ="safe", pure=True).parse(text), file)
            place = builder.document()
        except (YAMLError, ValueError, AssertionError) as error:
            raise Invalid([_syntax_problem(error, text, file)]) from None

    duplicates = builder.duplicates[:MAX_PROBLEMS]
    if duplicates:
        if report is None:
            raise Invalid(duplicates)
        for duplicate in duplicates:
            report(duplicate)
    return place


def _syntax_problem(error: Exception, text: str, file: str) -> Diagnostic:
    problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
    context = getattr(error, "context", None) or ""
    mark = getattr(error, "problem_mark", None)
    if "quoted" in context or "flow" in context or "simple key" in context:
        mark = getattr(error, "context_mark", mark)  # Where it was opened says more than where the parser gave up.

    if mark:
        line = mark.line + 1
        column = mark.column + 1
    else:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        column = 0

    source = "".join(text.split("\n")[line - 1 : line])
    message = f"not valid YAML: {problem} {context}".strip()
    return Diagnostic("error", "yaml-syntax", file, line, message, _syntax_fix(source, problem, context), column)


def _syntax_fix(source: str, problem: str, context: str) -> str:
    """A guess at the cause, from the faulty line and the parser's words."""
    if fix := pasting_fix(source):
        return fix
    if "\t" in source:
        return "Indent with spaces: YAML allows no tab here."
    if re.search(r": .*:( |$)|(:|-) +[\"'*!@`%{]", source):
        return "Put the whole value in quotes: it holds a character that means something in YAML."
    if "mapping values" in problem or "block" in context:
        return "Check the indentation here and on the line above."
    return ""


def _mark(event: Any) -> Mark:
    return event.start_mark.line + 1, event.start_mark.column + 1


class _YamlBuilder:
    """Builds one document from a parser's events."""

    def __init__(self, stream: Iterator[Any], file: str) -> None:
        self.stream = stream
        self.file = file
        self.anchors: dict[str, Any] = {}
        self.aliased_values = 0
        self.aliased_text = 0
        self.duplicates: list[Diagnostic] = []

    def refuse(self, event: Any, code: str, message: str, fix: str = "") -> Invalid:
        return Invalid([Place(self.file, None, *_mark(event)).problem(code, message, fix)])

    def document(self) -> Place:
        place = Place(self.file)
        for event in self.stream:
            if not isinstance(event, events.NodeEvent):
                continue
            value = self.value(event, 0)
            if value is None:
                continue
            if place.value is not None:
                raise self.refuse(event, "yaml-syntax", "a second YAML document", "Give each its own file.")
            place = Place(self.file, value, line=event.start_mark.line + 1)
        return place

    def value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is events.AliasEvent:
            if event.anchor not in self.anchors:
                fix = "If it is text, put it in quotes."
                raise self.refuse(event, "yaml-syntax", f"`*{event.anchor}` names no finished anchor", fix)
            return self.copy(self.anchors[event.anchor], event, depth)
        if event.ctag is not None and str(event.tag) not in _PLAIN_TAGS:
            fix = "Text that starts with `!` needs quotes."
            raise self.refuse(event, "yaml-syntax", f"YAML tags such as `{event.tag}` are not read", fix)

        if kind is events.ScalarEvent:
            value = self.scalar(event)
        elif depth >= MAX_DEPTH:
            raise self.refuse(event, "limit", f"nested more than {MAX_DEPTH} levels deep")
        elif kind is events.MappingStartEvent:
            value = self.mapping(depth + 1)
        else:
            value = self.sequence(depth + 1)

        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def scalar(self, event: Any) -> Any:
        text = event.value
        if event.ctag is not None and str(event.tag).endswith(("!", "str")):
            return text
        if event.style == '"':
            try:
                # Joins the two `\u` escapes that JSON writes for one character.
                return text.encode("utf-16", "surrogatepass").decode("utf-16")
            except UnicodeError:
                raise self.refuse(event, "encoding", "a `\\u` escape gives half of a character") from None
        if event.style:
            return text

        if ":\xa0" in text or text.startswith("\xa0"):
            raise self.refuse(event, "yaml-syntax", "a no-break space stands where YAML needs a space", NO_BREAK_FIX)
        if event.ctag is not None and not text:
            return None

        number = _NUMBER.fullmatch(text)
        if not number:
            return _WORDS.get(text, text)
        if not number["whole"]:
            return float(text)
        if text[0] == "0" and len(text) > 1:
            return text  # Such as `007`.
        return int(text)

    def key(self, event: Any) -> str:
        """A key that looks like a number or a boolean is the text that was written."""
        if type(event) is not events.ScalarEvent:
            raise self.refuse(event, "yaml-syntax", "a key must be text", "Text that starts with `{` needs quotes.")
        value = self.scalar(event)
        if isinstance(value, str):
            return value
        return str(event.value)

    def sequence(self, depth: int) -> Seq:
        items = Seq()
        items.marks = []
        for event in self.stream:
            if type(event) is events.SequenceEndEvent:
                break
            items.append(self.value(event, depth))
            items.marks.append(_mark(event))
        return items

    def mapping(self, depth: int) -> Map:
        items = Map()
        items.marks = {}
        for event in self.stream:
            if type(event) is events.MappingEndEvent:
                break
            key = self.key(event)
            value = self.value(next(self.stream), depth)
            if key in items:
                first_line, _ = items.marks[key]
                fix = f"It is first on line {first_line}. Keep one."
                self.duplicates += self.refuse(event, "duplicate-key", f"`{key}` is given twice", fix).diagnostics
            else:
                items[key] = value
                items.marks[key] = _mark(event)

        if "<<" in items:
            self.merge(items)
        return items

    def merge(self, items: Map) -> None:
        """Replaces `<<` with the keys of the mappings that it names. A key that is there already stays."""
        bases = items["<<"] if isinstance(items["<<"], Seq) else [items["<<"]]
        if not all(isinstance(base, Map) for base in bases):
            return

        del items["<<"]
        for base in bases:
            for key in base:
                if key not in items:
                    items[key] = base[key]
                    items.marks[key] = base.marks[key]

    def copy(self, value: Any, alias: Any, depth: int) -> Any:
        """What an alias stands for. It counts against the limits, since a small file can expand to gigabytes."""
        self.aliased_values += 1
        if isinstance(value, str):
            self.aliased_text += len(value)
        if self.aliased_values > MAX_ALIASED or self.aliased_text > MAX_ALIASED_TEXT or depth > MAX_DEPTH:
            limits = f"{MAX_ALIASED:,} values, {MAX_ALIASED_TEXT:,} characters or {MAX_DEPTH} levels"
            raise self.refuse(alias, "limit", f"aliases expand to more than {limits}")

        if isinstance(value, Map):
            copies = {key: self.copy(item, alias, depth + 1) for key, item in value.items()}
            mapping = Map(copies)
            mapping.marks = dict(value.marks)
            return mapping
        if isinstance(value, Seq):
            sequence = Seq(self.copy(item, alias, depth + 1) for item in value)
            sequence.marks = list(value.marks)
            return sequence
        return value
