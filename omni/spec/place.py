"""Values that remember where they were written, as the YAML and JSON loaders give them."""

from dataclasses import dataclass
from typing import Any, Literal

from omni.core.errors import Diagnostic

MAX_DEPTH = 40
MAX_PROBLEMS = 200
NO_BREAK_FIX = "Replace the no-break space (U+00A0) on this line with a plain one."

type Mark = tuple[int, int]
"""A line and a column, counted from 1."""


class Map(dict[str, Any]):
    """A mapping that knows where each key was written."""

    marks: dict[str, Mark]
    pruned = False
    """Whether a key that did not fit was left out."""


class Seq(list[Any]):
    """A list that knows where each item was written."""

    marks: list[Mark]


@dataclass(slots=True)
class Place:
    """A value and where it was written. `place / key` is the place of a part, or else as near to it as there is."""

    file: str
    value: Any = None
    line: int = 1
    column: int = 0

    def has(self, key: str | int) -> bool:
        if isinstance(self.value, list):
            return isinstance(key, int) and key < len(self.value)
        return isinstance(self.value, dict) and key in self.value

    def __truediv__(self, key: str | int) -> "Place":
        if not self.has(key):
            return Place(self.file, None, self.line, self.column)
        marks = getattr(self.value, "marks", None)
        line, column = marks[key] if marks else (self.line, self.column)
        return Place(self.file, self.value[key], line, column)

    def first(self, *paths: str) -> "Place":
        """The first of some dotted paths that is written, for a setting that has several spellings."""
        for path in paths:
            place = self
            for key in path.split("."):
                place /= key
            if place.value is not None:
                return place
        return self

    def problem(
        self, code: str, message: str, fix: str = "", severity: Literal["error", "warning"] = "error"
    ) -> Diagnostic:
        return Diagnostic(severity, code, self.file, self.line, message, fix, self.column)


def pasting_fix(source: str) -> str:
    """The fix for a faulty line that still has the marks of the page that it was copied from; else empty."""
    if "\xa0" in source:
        return NO_BREAK_FIX
    if source.startswith("```"):
        return "Remove the Markdown fence."
    return ""
