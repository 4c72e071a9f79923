"""The tokens that `omni login` keeps, by server. The last one is the default."""

import json
from pathlib import Path

from omni.core.errors import OmniError
from omni.core.folders import config_home


def _path() -> Path:
    return config_home() / "omni" / "servers.json"


def saved() -> dict[str, str]:
    """Each server's token by its URL, in the order of signing in."""
    path = _path()
    if not path.exists():
        return {}
    try:
        return dict(json.loads(path.read_text("utf-8-sig")))
    except (ValueError, TypeError):
        raise OmniError("this file is damaged", fix="Delete it, and run `omni login`.", file=str(path)) from None


def default_url() -> str:
    """The server last signed in to. Empty if there is none."""
    urls = list(saved())
    return urls[-1] if urls else ""


def save(url: str, token: str) -> None:
    """Keeps the token, and makes its server the default."""
    _write(_without(url) | {url: token})


def forget(url: str) -> None:
    _write(_without(url))


def _without(url: str) -> dict[str, str]:
    tokens = saved()
    tokens.pop(url, None)
    return tokens


def _write(tokens: dict[str, str]) -> None:
    """Replaces the file in one step, with one that only its owner can read."""
    path = _path()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(".new")
    draft.touch(0o600)
    draft.write_text(json.dumps(tokens, indent=2))
    draft.replace(path)
