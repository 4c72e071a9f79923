"""JSON values that remember their lines, as `yaml.py` gives them for YAML. Comments are allowed."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any

from omni.core.errors import Diagnostic, Invalid
from omni.spec.place import MAX_DEPTH, Map, Mark, Place, Seq, pasting_fix

_STRING = r'"(?:\\.|[^"\\\n])*+"?'
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_TOKEN = re.compile(rf'{_STRING}|[\[\]{{}}]|[^\s"\[\]{{}},:]+')
_USUAL_FIX = "Look for a comma too many or too few, or a quotation mark that is not a plain double one."
_CANNOT_BE_PASSED_ON = re.compile("[\0\ud800-\udfff]")


def load(text: str, file: str, report: Callable[[Diagnostic], None]) -> Place:
    """Raises `Invalid`. A repeated key goes to `report`, and the last of them counts. An empty file is `{}`."""
    text = _STRING_OR_COMMENT.sub(_blank_comment, text)
    if not text.strip():
        return Place(file, {})

    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        place = Place(file, line=error.lineno, column=error.colno)
        fix = pasting_fix(text.split("\n")[error.lineno - 1]) or _USUAL_FIX
        raise Invalid([place.problem("json-syntax", f"not valid JSON: {error.msg}", fix)]) from None
    except (RecursionError, ValueError):
        message = "this JSON is nested too deeply, or a number is too long"
        raise Invalid([Place(file).problem("limit", message)]) from None
    return Place(file, _JsonBuilder(text, file, report).document())


def _blank_comment(found: re.Match[str]) -> str:
    """Every other character keeps its line and column."""
    return found[1] or re.sub(r"[^\n]", " ", found[0])


class _JsonBuilder:
    """Builds the value of a text that is known to be valid JSON."""

    def __init__(self, text: str, file: str, report: Callable[[Diagnostic], None]) -> None:
        self._file = file
        self._report = report
        self._tokens: Iterator[re.Match[str]] = _TOKEN.finditer(text)
        self._line_starts = [0, *(newline.end() for newline in re.finditer("\n", text))]

    def document(self) -> Any:
        return self._value(next(self._tokens), depth=0)

    def _value(self, token: re.Match[str], depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise Invalid([self._place(token).problem("limit", f"this is nested more than {MAX_DEPTH} deep")])
        if token[0] == "{":
            return self._mapping(depth)
        if token[0] == "[":
            return self._list(depth)

        value = json.loads(token[0])
        if isinstance(value, str) and _CANNOT_BE_PASSED_ON.search(value):
            message = "an escape in this text stands for a NUL byte or half of a character"
            raise Invalid([self._place(token).problem("encoding", message, "Remove it.")])
        return value

    def _mapping(self, depth: int) -> Map:
        mapping = Map()
        mapping.marks = {}
        for token in self._until("}"):
            key = self._value(token, depth)
            if key in mapping:
                message = f"`{key}` is on line {mapping.marks[key][0]} too, and only this one counts"
                self._report(self._place(token).problem("duplicate-key", message, "Merge the two.", "warning"))
            mapping.marks[key] = self._mark(token)
            mapping[key] = self._value(next(self._tokens), depth + 1)
        return mapping

    def _list(self, depth: int) -> Seq:
        items = Seq()
        items.marks = []
        for token in self._until("]"):
            items.marks.append(self._mark(token))
            items.append(self._value(token, depth + 1))
        return items

    def _until(self, closing: str) -> Iterator[re.Match[str]]:
        for token in self._tokens:
            if token[0] == closing:
                return
            yield token

    def _mark(self, token: re.Match[str]) -> Mark:
        line = bisect_right(self._line_starts, token.start())
        return line, token.start() - self._line_starts[line - 1] + 1

    def _place(self, token: re.Match[str]) -> Place:
        line, column = self._mark(token)
        return Place(self._file, line=line, column=column)
