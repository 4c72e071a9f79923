"""Makes an event fit to store: valid Unicode, no secret, no attachment's bytes and nothing too deep to read back."""

import base64
import hashlib
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, cast

from omni.core.events import Event, WorkspaceEvent
from omni.core.images import Attachment
from omni.core.model import Frozen
from omni.transcript.secrets import MARK

type Scrub = Callable[[str], str]

STRUCTURE = frozenset(
    {"type", "ts", "prev", "id", "session", "call_id", "digest", "commit", "base", "sha256", "history", "relation"}
    | {"kind", "role", "phase", "verdict", "status", "outcome", "op", "level", "on", "default", "monotonic"}
)
"""Fields of events that hold ids and fixed words. A secret that happens to equal one must not break the format."""
_BINARY_HUNKS = re.compile(r"(?m)(?<=^GIT binary patch\n)(?:(?:literal|delta) \d+\n(?:\S+\n)+\n)+")
_MAX_INFLATED_BYTES = 32 << 20
_MAX_DEPTH = 200


def scrubbed[E: Event](event: E, scrub: Scrub) -> E:
    """The event with `scrub` applied to all its text. It is the very same object if there was nothing to remove."""
    clean = _scrub_value(event, scrub)
    if isinstance(event, WorkspaceEvent):
        patch = _scrub_binary_files(clean.patch, scrub)
        if patch != event.patch:
            clean = clean.but(patch=patch, redacted=True)
    return cast(E, clean)


def texts_of(value: Any) -> Iterator[str]:
    """The texts in an event that `scrubbed` could change. A value in a tool's arguments comes with its key."""
    if isinstance(value, WorkspaceEvent):
        yield _BINARY_HUNKS.sub("", value.patch)
    elif isinstance(value, Frozen):
        for name in sorted(value.model_fields_set - STRUCTURE):
            yield from texts_of(getattr(value, name))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from texts_of(item)
            if isinstance(item, str) and item.isprintable() and " " not in item:
                yield f'{key}: "{item}"'
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from texts_of(item)
    elif isinstance(value, str):
        yield value


def _scrub_value(value: Any, scrub: Scrub, depth: int = 1) -> Any:
    if isinstance(value, str):
        return scrub(_valid_unicode(value))
    if value is None or isinstance(value, (int, float)):
        return value
    if depth > _MAX_DEPTH:
        return "[nested too deeply]"
    if isinstance(value, dict):
        return {_scrub_value(key, scrub): _scrub_value(item, scrub, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_scrub_value(item, scrub, depth + 1) for item in value)
    if isinstance(value, Attachment) and value.data:
        digest = value.sha256 or hashlib.sha256(base64.b64decode(value.data)).hexdigest()
        value = value.but(data="", sha256=digest)
    if not isinstance(value, Frozen):
        return value

    # A default is not stored, so a value that happens to equal one has not leaked.
    changed = {}
    for name in value.model_fields_set:
        old = getattr(value, name)
        new = _scrub_value(old, _keep if name in STRUCTURE else scrub, depth + 1)
        if new is not old and new != old:
            changed[name] = new
    return value.but(**changed) if changed else value


def _keep(text: str) -> str:
    return text


def _valid_unicode(text: str) -> str:
    """Joins the halves of a surrogate pair, and replaces a lone one."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _scrub_binary_files(patch: str, scrub: Scrub) -> str:
    """A binary file that holds a secret is left out whole."""

    def replacement(hunks: re.Match[str]) -> str:
        return MARK + "\n" if _hides_secret(hunks[0], scrub) else hunks[0]

    return _BINARY_HUNKS.sub(replacement, patch)


def _hides_secret(hunks: str, scrub: Scrub) -> bool:
    """Git deflates a binary file and spells it in base 85, where no search would find a value."""
    for hunk in hunks.strip().split("\n\n"):
        data_lines = hunk.split("\n")[1:]
        try:
            deflated = base64.b85decode("".join(line[1:] for line in data_lines))
            content = zlib.decompressobj().decompress(deflated, _MAX_INFLATED_BYTES)
        except (ValueError, zlib.error):
            return True
        text = content.decode(errors="replace")
        if scrub(text) != text:
            return True
    return False
