"""The package caches that last between sessions: one store for each agent of a repository.

An agent can write its store, so no other agent and none of the user's own tools ever read it. The stores lie outside
the repository, at a path that is the same inside the sandbox, since tools write absolute paths into their caches.
"""

import os
import re
import shutil
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from omni.core.folders import cache_folder
from omni.core.model import digest
from omni.git import Checkout

_DAY = 24 * 3600
_OWNER = "repository"
"""A link, beside a repository's stores, to the file in its git directory that names them."""
_OF_CLONES = "clones-"
"""Starts the name of a folder that belongs to no repository on this machine."""
_CLONES_DAYS = 30


def store_for(checkout: Checkout, agent: str) -> Path | None:
    """Makes it if it is new. None where the user's cache folder cannot be written."""
    try:
        folder = _folder_of(checkout) or _make_folder(checkout)
        readable_name = re.sub(r"[^\w-]", "_", agent)[:40]
        store = folder / f"{readable_name}-{digest(agent)[-8:]}"
        store.mkdir(exist_ok=True)
        os.utime(store)
    except OSError:
        return None
    return store.resolve()


def share_with_later_clones(clone: Checkout, identity: Sequence[str]) -> None:
    """Gives a runner's new clone the stores of earlier ones with the same `identity`, which must include the owner.

    Nobody runs `omni clean` there, so each such store goes once no session has used it for a month.
    """
    folder = _all() / f"{_OF_CLONES}{digest(list(identity))[-32:]}"
    with suppress(OSError):  # The cache folder cannot be written, and the caches then last for one session.
        _all().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        clone.state.mkdir(exist_ok=True)
        _name_file(clone).symlink_to(folder.name)

        for store in _all().glob(f"{_OF_CLONES}*/*"):
            if _is_unused(store, _CLONES_DAYS):
                remove(store)


def unused(checkout: Checkout, days: int) -> list[Path]:
    """The repository's stores that no session has started with for so long."""
    folder = _folder_of(checkout)
    if not folder:
        return []
    stores = sorted(path for path in folder.iterdir() if path.name != _OWNER)
    return [store for store in stores if _is_unused(store, days)]


def remove(top: Path) -> None:
    """Go makes the folders of its cache read-only, and such a one cannot be emptied."""
    for parent, names, _ in os.walk(top):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                os.chmod(path, stat.S_IRWXU)
    shutil.rmtree(top)


def _is_unused(store: Path, days: int) -> bool:
    return store.stat().st_mtime <= time.time() - days * _DAY


def _all() -> Path:
    return cache_folder() / "stores"


def _name_file(checkout: Checkout) -> Path:
    """The name is random and not the repository's path, which a runner gives to one stranger after another."""
    return checkout.state / "store"


def _folder_of(checkout: Checkout) -> Path | None:
    with suppress(OSError):
        folder = _all() / os.readlink(_name_file(checkout))
        if folder.is_dir():
            return folder
    return None


def _make_folder(checkout: Checkout) -> Path:
    _all().mkdir(mode=0o700, parents=True, exist_ok=True)
    _remove_orphans()

    name_file = _name_file(checkout)
    name_file.parent.mkdir(exist_ok=True)
    with suppress(FileExistsError):  # Another session was first.
        name_file.symlink_to(os.urandom(8).hex())
    folder = _all() / os.readlink(name_file)
    folder.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (folder / _OWNER).symlink_to(name_file)
    return folder


def _remove_orphans() -> None:
    """Those of repositories that are gone, as the clone of a test soon is."""
    for owner in _all().iterdir():
        with suppress(OSError):
            name_file = os.readlink(owner / _OWNER)
            if not os.path.islink(name_file) or os.readlink(name_file) != owner.name:
                remove(owner)
