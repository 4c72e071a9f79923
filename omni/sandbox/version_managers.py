"""Lets the user's version managers choose the same toolchains in a sandbox, whose home is another.

Their folders are read-only there, and of their settings only the chosen versions come along.
"""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from omni.core.folders import config_home
from omni.sandbox.secrets import head
from omni.sandbox.view import inside, real

_DATA_HOME = ".local/share"
_CHOSEN_VERSION = re.compile(r"RUSTUP_TOOLCHAIN|(PYENV|RBENV|(ASDF|MISE)_\w+)_VERSION")


@dataclass(frozen=True)
class VersionManager:
    """Where one keeps its toolchains."""

    variable: str
    """Names its folder."""
    usual_folder: str
    toolchains: str
    """A pattern for the toolchains in that folder. Each may be a link to one that was installed in another way."""
    shown: tuple[str, ...]
    """What it needs of that folder. The rest may hold logins."""

    @property
    def folder(self) -> Path:
        if os.environ.get(self.variable):
            return Path(os.environ[self.variable])
        if os.environ.get("XDG_DATA_HOME") and inside(self.usual_folder, _DATA_HOME):
            return Path(os.environ["XDG_DATA_HOME"], os.path.relpath(self.usual_folder, _DATA_HOME))
        return Path.home() / self.usual_folder


_MISE = VersionManager("MISE_DATA_DIR", ".local/share/mise", "installs/*/*", ("installs", "plugins", "shims"))
_MANAGERS = (
    _MISE,
    VersionManager("ASDF_DATA_DIR", ".asdf", "installs/*/*", ("installs", "plugins", "shims")),
    VersionManager("FNM_DIR", ".local/share/fnm", "node-versions/*", ("node-versions", "aliases")),
    VersionManager("PYENV_ROOT", ".pyenv", "versions/*", ("versions", "version")),
    VersionManager("RBENV_ROOT", ".rbenv", "versions/*", ("versions", "version")),
    VersionManager("RUSTUP_HOME", ".rustup", "toolchains/*", ("toolchains", "settings.toml")),
    VersionManager("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", "*", ("",)),
    VersionManager("VOLTA_HOME", ".volta", "tools/image/*/*", ("tools",)),
)


def shown_paths() -> list[Path]:
    return [manager.folder / name for manager in _installed() for name in manager.shown]


def linked_toolchains() -> list[Path]:
    """The links in the managers' folders that lead out of them, as `rustup toolchain link` and `mise link` make."""
    found = []
    for manager in _installed():
        links = [path for path in manager.folder.glob(manager.toolchains) if path.is_symlink()]
        found += [link for link in links if not inside(real(link), real(manager.folder))]
    return found


def set_up(home: Path, work_trees: Sequence[Path]) -> dict[str, str]:
    """Writes the user's default versions in a fresh home, and returns the managers' variables.

    `work_trees` are the workspace, and then the repository's others.
    """
    installed = _installed()
    variables = {manager.variable: str(manager.folder) for manager in installed}
    variables |= {name: value for name, value in os.environ.items() if _CHOSEN_VERSION.fullmatch(name)}

    defaults = head(Path.home() / ".tool-versions")
    if defaults:
        (home / ".tool-versions").write_bytes(os.fsencode(defaults))
    if _MISE in installed:
        variables |= _set_up_mise(home, work_trees)
    return variables


def _installed() -> list[VersionManager]:
    return [manager for manager in _MANAGERS if manager.folder.is_absolute() and os.path.isdir(manager.folder)]


def _set_up_mise(home: Path, work_trees: Sequence[Path]) -> dict[str, str]:
    (home / ".config/mise").mkdir(parents=True, exist_ok=True)
    (home / ".config/mise/config.toml").write_text(_mise_defaults())

    variables = {"MISE_OFFLINE": "1"}  # It cannot install here, and each look for a newer version would be a question.
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    for link in state.glob("mise/trusted-configs/*"):
        if any(inside(real(link), root) for root in work_trees):
            variables["MISE_TRUSTED_CONFIG_PATHS"] = str(work_trees[0])
    return variables


def _mise_defaults() -> str:
    """The versions in the user's own settings, and which tools obey files such as `.nvmrc`. Not their `[env]`."""
    import tomllib  # Every session's start passes this module.

    folder = config_home() / "mise"
    try:
        config = tomllib.loads(head(Path(os.environ.get("MISE_GLOBAL_CONFIG_FILE") or folder / "config.toml")))
        tools = config.get("tools", {}).items()
        obeying = config.get("settings", {}).get("idiomatic_version_file_enable_tools", [])
        lines = ["[settings]", f"idiomatic_version_file_enable_tools = {json.dumps(obeying)}", "[tools]"]
        for name, wanted in tools:
            lines.append(f"{json.dumps(name)} = {json.dumps(_versions(wanted))}")
    except (ValueError, TypeError, AttributeError):  # mise itself cannot use such a file.
        return ""
    return "\n".join(lines) + "\n"


def _versions(wanted: object) -> list[str]:
    """A tool has a version, a table with one and with options for its install, or a list of either."""
    if isinstance(wanted, list):
        return [version for each in wanted for version in _versions(each)]
    if isinstance(wanted, dict):
        return [str(wanted.get("version", "latest"))]
    return [str(wanted)]
