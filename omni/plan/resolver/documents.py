"""Reads one YAML file into its model, reporting what is wrong with it."""

from typing import NamedTuple

from pydantic import BaseModel

from omni.core.errors import Invalid
from omni.core.plan import Origin
from omni.plan.resolver.sources import Sources
from omni.spec import yaml
from omni.spec.fitting import fit
from omni.spec.place import Place


class Document[M: BaseModel](NamedTuple):
    """A file's checked content, and its YAML, which knows the line of every part."""

    content: M
    place: Place


def origin(place: Place) -> Origin:
    return Origin(file=place.file, line=place.line)


def parse(sources: Sources, text: str, file: str) -> Place | None:
    """None when it is not YAML, which is reported."""
    try:
        return yaml.load(text, file, sources.report)
    except Invalid as error:
        for problem in error.diagnostics:
            sources.report(problem)
        return None


def read[M: BaseModel](
    sources: Sources, path: str, model: type[M], *, may_be_empty: bool = False
) -> Document[M] | None:
    """None when there is no such file, or when nothing can be made of it, which is reported."""
    text = sources.text(path)
    if text is None:
        return None
    place = parse(sources, text, path)
    if place is None:
        return None

    if may_be_empty and place.value is None:
        place.value = {}
    content = fit(model, place, sources.report)
    if content is None:
        return None
    return Document(content, place)
