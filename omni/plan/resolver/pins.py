"""Policy sets of other repositories. Their commits are kept in a bare repository inside the git directory."""

from pathlib import Path

from omni.core.errors import OmniError
from omni.git import Checkout
from omni.spec.tree import RefTree


def store(checkout: Checkout) -> Path:
    return checkout.state / "pinned.git"


def pinned(checkout: Checkout | None, commit: str) -> RefTree | None:
    """None until the commit has been fetched."""
    if checkout and store(checkout).is_dir():
        try:
            return RefTree(store(checkout), f"refs/pinned/{commit}")
        except OmniError:
            pass
    return None
