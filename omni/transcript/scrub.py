"""Makes an event fit to store: valid Unicode, no secret, no attachment's bytes and nothing too deep to read back."""

import base64
import hashlib
import re
import zlib
from collections.abc import Callable
from typing import Any, cast

from omni.core.events import Attachment, Event, WorkspaceEvent
from omni.core.model import Frozen
from omni.transcript.secrets import MARK

type Scrub = Callable[[str], str]

STRUCTURE = frozenset(
    {"type", "ts", "prev", "id", "session", "call_id", "digest", "commit", "base", "sha256", "history", "relation"}
    | {"kind", "role", "phase", "verdict", "status", "outcome", "op", "level", "on", "default", "monotonic"}
)
"""Fields of events that hold ids and fixed words. A secret that happens to equal one must not break the format."""
_BINARY_HUNKS = re.compile(r"(?m)(?<=^GIT binary patch\n)(?:(?:literal|delta) \d+\n(?:\S+\n)+\n)+")
_MOST_INFLATED, _DEEPEST = 32 << 20, 200


def scrubbed[E: Event](event: E, scrub: Scrub) -> E:
    """The very same object where there was nothing to remove."""
    clean = _walk(event, scrub)
    if isinstance(event, WorkspaceEvent):
        patch = _BINARY_HUNKS.sub(
            lambda hunks: MARK + "\n" if _hides_secret(hunks[0], scrub) else hunks[0], clean.patch
        )
        if patch != event.patch:
            clean = clean.but(patch=patch, redacted=True)
    return cast(E, clean)


def _walk(value: Any, scrub: Scrub, depth: int = 1) -> Any:
    if isinstance(value, str):
        # The round trip joins the halves of a surrogate pair, and replaces a lone one.
        return scrub(value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    if value is None or isinstance(value, (int, float)):
        return value
    if depth > _DEEPEST:
        return "[nested too deeply]"
    if isinstance(value, dict):
        return {_walk(key, scrub): _walk(item, scrub, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_walk(item, scrub, depth + 1) for item in value)
    if isinstance(value, Attachment) and value.data:
        value = value.but(data="", sha256=value.sha256 or hashlib.sha256(base64.b64decode(value.data)).hexdigest())
    if isinstance(value, Frozen):
        # A default is not stored, so a value that happens to equal one has not leaked.
        fields = {name: getattr(value, name) for name in value.model_fields_set}
        clean = {name: _walk(old, str if name in STRUCTURE else scrub, depth + 1) for name, old in fields.items()}
        return value if clean == fields else value.but(**clean)
    return value


def _hides_secret(hunks: str, scrub: Scrub) -> bool:
    """Git deflates a binary file and spells it in base 85, where no search would find a value."""
    for hunk in hunks.strip().split("\n\n"):
        try:
            packed = base64.b85decode("".join(line[1:] for line in hunk.split("\n")[1:]))
            text = zlib.decompressobj().decompress(packed, _MOST_INFLATED).decode(errors="replace")
        except (ValueError, zlib.error):
            return True
        if scrub(text) != text:
            return True
    return False
