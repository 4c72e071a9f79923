"""Reads omni.yaml."""

from omni.plan.resolver import layout
from omni.plan.resolver.documents import Document, read
from omni.plan.resolver.refusals import refuse_nul_escapes, refuse_secrets, refuse_tokens
from omni.plan.resolver.sources import Sources
from omni.spec.config import ConfigFile
from omni.spec.place import Place


def read_config(sources: Sources) -> Document[ConfigFile]:
    """The defaults when there is no such file, or when it cannot be read, which is reported."""
    return sources.once("config", lambda: _load(sources))


def _load(sources: Sources) -> Document[ConfigFile]:
    paths = [path for path in layout.CONFIG_FILES if sources.is_file(path)]
    if len(paths) > 1:
        sources.report(Place(paths[1]).problem("duplicate-name", f"{paths[0]} is here too", "Keep one."))

    document = None
    if paths:
        document = read(sources, paths[0], ConfigFile, may_be_empty=True)
    if document is None:
        return Document(ConfigFile.model_construct(), Place(layout.CONFIG_FILES[0]))

    refuse_tokens(sources, paths[0])
    refuse_secrets(sources, document.place / "providers")
    refuse_secrets(sources, document.place / "acp")
    refuse_nul_escapes(sources, document.place)
    return document
