"""The user's folders, and omni's own among them."""

import os
from pathlib import Path


def config_home() -> Path:
    """Where omni and other programs keep the user's settings."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def cache_folder() -> Path:
    """All that is in it can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "omni")


def prepared_harnesses_folder() -> Path:
    """Harnesses run what is in it, so no sandbox may write there."""
    return cache_folder() / "harnesses"
