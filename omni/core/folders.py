"""omni's own folders among the user's."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """All that is in it can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "omni")


def prepared_harnesses_folder() -> Path:
    """Harnesses run what is in it, so no sandbox may write there."""
    return cache_folder() / "harnesses"
