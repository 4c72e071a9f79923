"""Says in the user's terms why a value does not fit its file model, and how to fix it."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from omni.core.errors import Diagnostic, did_you_mean
from omni.core.text import one_line
from omni.spec.place import Place
from omni.spec.shape import NAME

type Model = type[BaseModel]

_PROSE = ("description", "prompt", "instructions", "reason")
_TEXT = "text"
_LIST = "a list"
_MAPPING = "a mapping of keys"
_EXPECTED = {
    "string": _TEXT,
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "list": _LIST,
    "tuple": _LIST,
    "dict": _MAPPING,
    "model": _MAPPING,
}
"""By the first word of pydantic's name for the error."""


class Misfit(NamedTuple):
    """One of pydantic's complaints, traced to its place in the file."""

    detail: ErrorDetails
    place: Place
    keys: list[Any]
    """From the top of the file down to the faulty value. Empty when that is the whole file."""
    holder: Any
    """The mapping or list that has the faulty value."""

    @classmethod
    def locate(cls, top: Place, detail: ErrorDetails) -> "Misfit":
        place = top
        keys = []
        holder = None
        for key in detail["loc"]:
            if place.has(key):  # Other steps are pydantic's own, such as the tag of a union.
                keys.append(key)
                holder = place.value
                place /= key
        return cls(detail, place, keys, holder)

    @property
    def subject(self) -> str:
        """What a message calls the faulty value."""
        names = [key for key in self.keys if isinstance(key, str)]
        subject = f"`{names[-1]}`" if names else "this file"
        if self.keys and isinstance(self.keys[-1], int):
            return f"an item of {subject}"
        return subject


def explain(model: Model, misfit: Misfit) -> Diagnostic | None:
    """None for an empty section, which is no problem."""
    detail = misfit.detail
    place = misfit.place
    kind = detail["type"]
    value = detail["input"]

    if kind == "extra_forbidden":
        return _unknown_key(model, detail, place)
    if kind == "missing":
        return place.problem("missing-key", f"{misfit.subject} needs `{detail['loc'][-1]}`")

    expected = _EXPECTED.get(kind.split("_")[0])
    if expected and kind.endswith(("_type", "_parsing", "_from_float")):
        return _wrong_type(model, misfit, expected)

    if kind == "string_pattern_mismatch" and detail["ctx"]["pattern"] == NAME:
        fix = "Use up to 64 letters, digits, `_`, `-` and `.`."
        return place.problem("invalid-name", f"`{one_line(value, 70)}` cannot be a name", fix)
    if kind == "literal_error":
        spelled_choices = detail["ctx"]["expected"].replace("'", "")
        choices = spelled_choices.replace(" or ", ", ").split(", ")
        message = f"{misfit.subject} must be {spelled_choices}, but it is {_describe(value)}"
        return place.problem("invalid-value", message, did_you_mean(str(value)[:100].lower(), choices))

    message = detail["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    return place.problem("invalid-value", f"{misfit.subject}: {message}")


def _wrong_type(model: Model, misfit: Misfit, expected: str) -> Diagnostic | None:
    value = misfit.detail["input"]
    key = misfit.keys[-1] if misfit.keys else ""

    # A section with nothing under it is an empty one. `write_paths` alone has a default that is not empty.
    may_be_empty = key in _PROSE or (expected in (_LIST, _MAPPING) and key != "write_paths")
    if value is None and may_be_empty and _home_of(model, key):
        return None

    fix = ""
    if expected == _TEXT and isinstance(value, int | float):
        fix = "Put it in quotes."
    return misfit.place.problem("wrong-type", f"{misfit.subject} must be {expected}, but it is {_describe(value)}", fix)


def _describe(value: Any) -> str:
    if value is None:
        return "empty"
    if isinstance(value, list):
        return "a list"
    if isinstance(value, dict):
        first_keys = "`, `".join(list(value)[:3])
        return f"a mapping with `{first_keys}`"
    return f"`{one_line(str(value), 40)}`"


def _unknown_key(model: Model, detail: ErrorDetails, place: Place) -> Diagnostic:
    *above, key = map(str, detail["loc"])
    owners = _models_at(model, above)

    for owner in owners:
        fix = getattr(owner, "refused", {}).get(key)
        if fix:
            message = f"omni cannot honour `{key}`, and to ignore it would loosen this agent"
            return place.problem("unsupported-key", message, fix, "error" if place.value else "warning")
        if key in getattr(owner, "ignored", "").split():
            return place.problem("unsupported-key", f"Omnigent's `{key}` has no effect in omni", severity="warning")
        if key in getattr(owner, "hints", {}):
            return place.problem("unknown-key", f"unknown key `{key}`", getattr(owner, "hints", {})[key])

    known = [name for owner in owners for name in _keys(owner)]
    hint = did_you_mean(key[:100].lower(), known)
    home = _home_of(model, key)
    if home:
        return place.problem("misplaced-key", f"`{key}` does not belong here", f"It goes {home}. {hint}".strip())
    fix = hint or f"The keys here are {', '.join(known)}."
    return place.problem("unknown-key", f"unknown key `{one_line(key, 70)}`", fix)


def _models_at(model: Model, steps: list[str]) -> list[Model]:
    """The models that may describe what pydantic's steps lead to. A step is a key, an index or a union's tag."""
    owners = [model]
    for step in steps:
        tagged = [owner for owner in owners if getattr(owner, "tag", None) == step]
        inner: list[Model] = []
        for owner in owners:
            annotation = _keys(owner).get(step) or getattr(owner, "others", None)
            inner += _models_in(annotation)
        owners = tagged or inner or owners
    return owners


def _keys(model: Model) -> dict[str, Any]:
    """The keys that a user writes, each with its type."""
    return {field.alias or name: field.annotation for name, field in model.model_fields.items() if not field.exclude}


def _models_in(annotation: Any) -> Iterator[Model]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _home_of(model: Model, key: str) -> str:
    """The shallowest place in a file that has such a key, in words; empty when there is none."""
    queue = [("", model)]
    for path, owner in queue:
        keys = _keys(owner)
        if key in keys:
            if path:
                return f"under `{path.removeprefix('.')}`"
            return "at the top level"

        seen = [queued for _, queued in queue]
        for name, annotation in keys.items():
            queue += [(f"{path}.{name}", inner) for inner in _models_in(annotation) if inner not in seen]
    return ""
