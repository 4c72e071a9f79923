"""Changes an agent's file in place, leaving its comments and layout as they are."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from omni.core.egress import EgressRule
from omni.core.errors import Invalid, OmniError
from omni.spec import yaml
from omni.spec.place import Place
from omni.spec.tree import decode, write_like


def add_egress_rule(path: Path, rule: EgressRule | str, agent: str = "") -> None:
    """`agent` picks a sub-agent that is written inside the file. Any other name means the file's own agent."""
    by_hand = f"Add `{rule}` to the agent's `os_env.sandbox.egress_rules` yourself."
    if not path.is_file():
        raise OmniError("this agent has no file in the repository", file=str(path), fix=by_hand)

    original = path.read_bytes()
    text = decode(original, str(path))
    wanted = EgressRule.parse(str(rule))
    top = yaml.load(text, str(path))

    os_env_keys = [*_keys_of_inline_agent(top, agent), "os_env"]
    os_env = top
    for key in os_env_keys:
        os_env /= key
    if not isinstance(os_env.value, dict) or (os_env / "type").value == "inherit":
        raise OmniError("this agent has no `os_env` of its own", file=str(path), fix=by_hand)

    keys = [*os_env_keys, "sandbox", "egress_rules"]
    expected = json.loads(json.dumps(top.value))  # A deep copy in plain types.
    rules = ensure_list(expected, *keys)
    if wanted in map(EgressRule.parse, rules):
        return
    rules.append(str(wanted))

    for draft in _drafts(text, top, keys, str(wanted)):
        if _reads_as(draft, expected):
            write_like(original, path, draft)
            return
    raise OmniError("the rule cannot be added without changing something else", file=str(path), fix=by_hand)


def _keys_of_inline_agent(place: Place, agent: str) -> list[str]:
    """The keys that lead to a sub-agent of this name, at any depth; none when there is no such sub-agent."""
    tools = place / "tools"
    if not isinstance(tools.value, dict):
        return []

    for name in tools.value:
        if (tools / name / "type").value != "agent":
            continue
        if name == agent:
            return ["tools", name]
        below = _keys_of_inline_agent(tools / name, agent)
        if below:
            return ["tools", name, *below]
    return []


def ensure_list(data: Any, *keys: str) -> Any:
    """The list that some keys lead to. It is made if it is missing, and so are the mappings on the way."""
    for key in keys:
        if data.get(key) is None:
            data[key] = [] if key == keys[-1] else {}
        data = data[key]
    return data


def _reads_as(draft: str, expected: object) -> bool:
    try:
        return bool(yaml.load(draft).value == expected)
    except Invalid:
        return False


def _drafts(text: str, top: Place, keys: list[str], rule: str) -> Iterator[str]:
    """Ways to write the change, the least disturbing first. The caller takes the first that reads back right."""
    place = top
    missing = list(keys)
    while missing and place.has(missing[0]):
        place /= missing.pop(0)

    lines = text.split("\n")
    quoted = json.dumps(rule)
    if place.value and missing:
        yield _with_new_keys(lines, place, missing, quoted)
    elif place.value:
        yield from _with_new_item(lines, place, quoted)
    yield _rewritten(text, keys, rule)


def _with_new_keys(lines: list[str], mapping: Place, keys: list[str], item: str) -> str:
    """Puts nested keys, with a list of one item under them, before the first key of a mapping."""
    first_key, *_ = mapping.value
    first = mapping / first_key
    indent = " " * (first.column - 1)

    added = []
    for key in keys:
        added.append(f"{indent}{key}:")
        indent += "  "
    added.append(f"{indent}- {item}")

    index = first.line - 1
    return "\n".join(lines[:index] + added + lines[index:])


def _with_new_item(lines: list[str], items: Place, item: str) -> Iterator[str]:
    """Adds to a list: as a line like that of its last item, or else before the `]` on that line."""
    last = items / (len(items.value) - 1)
    above = lines[: last.line - 1]
    line = lines[last.line - 1]
    below = lines[last.line :]
    yield "\n".join([*above, line, line[: last.column - 1] + item, *below])

    bracket = line.find("]", last.column)
    if bracket > 0:
        longer = f"{line[:bracket]}, {item}{line[bracket:]}"
        yield "\n".join([*above, longer, *below])


def _rewritten(text: str, keys: list[str], rule: str) -> str:
    """The whole file as ruamel writes it, which keeps the comments but may indent anew."""
    writer = YAML()
    writer.preserve_quotes = True
    writer.width = 4096
    writer.indent(mapping=2, sequence=4, offset=2)

    document = writer.load(text)
    ensure_list(document, *keys).append(rule)
    output = io.StringIO()
    writer.dump(document, output)
    return output.getvalue()
