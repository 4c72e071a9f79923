"""An agent's instructions: its `prompt`, then its `instructions` or AGENTS.md, with the parameters filled in."""

import json
import re
from collections.abc import Mapping
from posixpath import basename, dirname
from typing import NamedTuple

from omni.core.errors import USAGE, OmniError, did_you_mean
from omni.core.model import Json
from omni.plan.resolver.refusals import refuse_nul_byte, refuse_tokens
from omni.plan.resolver.sources import Sources
from omni.spec.agent import AgentFile
from omni.spec.place import Place

_PARAM = re.compile(r"\{\{ *(?P<prefix>params\.)?(?P<name>[\w-]+) *\}\}")
_FILE_NAME = re.compile(r"\S+\.(md|txt|markdown)", re.IGNORECASE)
_DECLARE_IT = "Declare it under `params`."


class Passage(NamedTuple):
    """Text for the model, and where it starts. A place with no value is a whole file."""

    text: str
    place: Place


def resolve_params(agent_name: str, declared: Json, given: Mapping[str, object]) -> Json:
    """The declared parameters, with the values that a caller gives in place of their defaults."""
    for name, value in given.items():
        if name not in declared:
            fix = did_you_mean(name, declared) or _DECLARE_IT
            raise OmniError(f"`{agent_name}` has no parameter `{name}`", fix=fix, exit_code=USAGE)
        if isinstance(value, str) and "\0" in value:
            raise OmniError(f"the parameter `{name}` holds a NUL byte", fix="Remove it.", exit_code=USAGE)
    return {name: given.get(name, _default(written)) for name, written in declared.items()}


def _default(written: object) -> object:
    """A parameter is written as its value, or as Omnigent's description of one."""
    if isinstance(written, dict) and written and set(written) <= {"type", "description", "default"}:
        return written.get("default")
    return written


def read_passages(sources: Sources, file: AgentFile, place: Place, image: str | None) -> list[Passage]:
    """Those that are not empty. `image` is the agent's folder, if it has one."""
    prompt = Passage(file.prompt.strip(), place / "prompt")
    instructions = _instructions(sources, Passage(file.instructions.strip(), place / "instructions"), image)
    return [passage for passage in (prompt, instructions) if passage.text]


def fill_in(sources: Sources, passages: list[Passage], params: Json) -> str:
    """The passages as one text, with each `{{ params.NAME }}` replaced."""
    texts = [_fill_passage(sources, passage, params).strip() for passage in passages]
    return "\n\n".join(texts).strip()


def _instructions(sources: Sources, written: Passage, image: str | None) -> Passage:
    """What `instructions` stands for: the file that it names, an image's AGENTS.md if it is empty, or else itself."""
    if "\n" in written.text or (not written.text and image is None):
        return written

    path = sources.join(dirname(written.place.file), written.text or "AGENTS.md")
    if path and sources.is_file(path):
        refuse_tokens(sources, path)
        text = sources.text(path) or ""
        refuse_nul_byte(sources, path, text)
        return Passage(text, Place(path))

    if _FILE_NAME.fullmatch(written.text):
        _report_missing(sources, written, path)
    elif not written.text and image:
        for other in sources.list(image):
            if basename(other).lower() == "agents.md":
                sources.report(Place(other).problem("missing-file", "this is not read", "Name it AGENTS.md."))
    return written


def _report_missing(sources: Sources, written: Passage, path: str | None) -> None:
    """`path` is where the name leads; None when that is outside the repository."""
    name, at = written
    neighbours = sources.list(dirname(path or at.file))
    hint = did_you_mean(basename(name), map(basename, neighbours))
    if path:
        sources.report(at.problem("missing-file", f"no file `{name}`", hint))
    else:
        sources.report(at.problem("link-escape", f"`{name}` is outside the repository", hint))


def _fill_passage(sources: Sources, passage: Passage, params: Json) -> str:
    def replacement(found: re.Match[str]) -> str:
        name = found["name"]
        if name in params:
            value = params[name]
            if isinstance(value, str):
                return value
            return json.dumps(value, sort_keys=True)

        if found["prefix"]:  # Without it, the braces may be meant as they stand.
            line = passage.place.line
            if passage.place.value is None:
                line += passage.text.count("\n", 0, found.start())
            fix = did_you_mean(name, params) or _DECLARE_IT
            sources.report(Place(passage.place.file, line=line).problem("unknown-param", f"no parameter `{name}`", fix))
        return found[0]

    return _PARAM.sub(replacement, passage.text)
