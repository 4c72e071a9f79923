"""A tool's JSON Schema, as vendors take it and as the tool itself reads its arguments."""

import json
from contextlib import suppress
from typing import Any

from pydantic import FiniteFloat, TypeAdapter

from omni.core.model import Json

_CHOICES = ("oneOf", "anyOf", "allOf")
_TAKEN_AS_IS = {str: ["string"], bool: ["boolean"], int: ["integer", "number"], float: ["number"]}
_SCALARS: Json = {"integer": int, "number": FiniteFloat, "boolean": bool}


def _branches(schema: Json, definitions: Json) -> list[Json]:
    parts = [schema, *(branch for key in _CHOICES for branch in schema.get(key, ()) if isinstance(branch, dict))]
    return [definitions.get(str(part.get("$ref")).rpartition("/")[2], part) for part in parts]


def object_schema(schema: Json) -> Json:
    """Vendors refuse the whole request over a choice at the top of one tool's schema, so its branches are merged."""
    properties: Json = {}
    for branch in _branches(schema, schema.get("$defs", {}))[1:]:
        for name, part in branch.get("properties", {}).items():
            properties[name] = part if properties.get(name, part) == part else {"anyOf": [properties[name], part]}
    kept = {key: value for key, value in schema.items() if key not in _CHOICES}
    return kept | {"type": "object", "properties": properties | schema.get("properties", {})}


def as_declared(value: Any, schema: Any, definitions: Json) -> Any:
    """Converted as a tool would convert it, such as `"true"` for a boolean, so that rules judge what the tool gets."""
    kinds: Json = {}
    for branch in _branches(schema, definitions) if isinstance(schema, dict) else ():
        kinds |= dict.fromkeys(kind if isinstance(kind := branch.get("type"), list) else [str(kind)], branch)
    if kinds.keys() & _TAKEN_AS_IS.get(type(value), ()):
        return value
    with suppress(ValueError):
        value = json.loads(value) if isinstance(value, str) and kinds.keys() & {"array", "object"} else value
    if isinstance(value, list):
        return [as_declared(item, kinds.get("array", {}).get("items"), definitions) for item in value]
    if isinstance(value, dict):
        named, rest = (kinds.get("object", {}).get(key) for key in ("properties", "additionalProperties"))
        return {key: as_declared(item, (named or {}).get(key, rest), definitions) for key, item in value.items()}
    for kind in filter(kinds.get, _SCALARS):
        with suppress(ValueError):
            return TypeAdapter(_SCALARS[kind]).validate_python(value)
    return value
