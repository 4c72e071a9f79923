"""The system, the toolchains on `PATH` and omni's own installation: what every sandbox may read."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import omni
from omni import bundled
from omni.core.folders import config_home, prepared_harnesses_folder
from omni.core.programs import path_entries
from omni.sandbox import version_managers
from omni.sandbox.view import View, inside, real

SYSTEM = (
    "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /sys/devices/system/cpu /System /Library/Developer /Library/Apple"
)
# A sandbox that root starts owns the files of /etc, so they are listed rather than left to their permissions.
ETC = re.compile(
    r"alternatives|ld\.so\..*|ld-musl.*|passwd|group|hosts|nsswitch\.conf|resolv\.conf|localtime|os-release|services"
    r"|protocols|mime\.types|terminfo|fonts|ca-certificates|crypto-policies|R"
    r"|(java|python|perl|php|ruby|clang).*|chromium\.d"
)
CERTIFICATES = "ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs pki/tls/openssl.cnf pki/ca-trust"
MAVEN = "maven/m2.conf maven/logging maven/toolchains.xml m2.conf"
"""Of `/etc`. Its `settings.xml` may hold logins."""
# What lies beside a `bin` or `shims` folder and belongs to the toolchain. Its settings and logins are not among these.
PARTS = {"bin", "sbin", "lib", "lib64", "libexec", "include", "share", "ssl", "pyvenv.cfg", "Cellar", "opt"}
MANAGER_PARTS = {"shims", "versions", "version", "plugins", "installs", "pyenv.d", "rbenv.d"}
# Go, the JDK, Maven and Volta have further parts. Each is known by a path that only it has.
MARKED_PARTS = {
    "pkg/tool": {"go.env", "VERSION", "pkg", "src"},
    "lib/jvm.cfg": {"jmods", "conf", "release"},
    "bin/m2.conf": {"boot", "conf/logging"},
    "bin/volta-shim": {"tools", "layout.v3", "layout.v4"},
}
LOGINS = ("pip.conf", "etc/npmrc", "local/etc/npmrc", "lib/node_modules/npm/npmrc")
HOME_LOGINS = ".ssh .gnupg .aws .azure .kube .docker .netrc .npmrc .pypirc .git-credentials .databrickscfg .config/gh"
_SYSTEM_PROGRAM_FOLDERS = (Path("/usr/bin"), Path("/usr/sbin"), Path("/bin"), Path("/sbin"))
_TOOLCHAIN_HOMES = ("JAVA_HOME", "GOROOT", "VIRTUAL_ENV", "CONDA_PREFIX")
_PYTHON_PARTS = ("bin", "lib", "lib64", "include")


def show_toolchains(view: View, workspace: Path) -> None:
    """Makes the system and the toolchains on `PATH` readable."""
    _show_system(view)

    # An agent could have made a link in the workspace that leads anywhere.
    homes = [os.environ.get(name, "") for name in _TOOLCHAIN_HOMES]
    homes += map(str, version_managers.linked_toolchains())
    named = path_entries()
    named += [os.path.join(home, "bin") for home in homes if os.path.isabs(home)]
    folders = [folder for folder in dict.fromkeys(named) if _is_outside(folder, workspace)]
    targets = {link: os.path.realpath(link) for folder in folders for link in _linked_programs(folder)}
    links = [link for link, target in targets.items() if not inside(target, workspace)]

    linked_folders = sorted({os.path.dirname(targets[link]) for link in links})
    folders += [folder for folder in linked_folders if folder.endswith("/bin")]
    for folder in dict.fromkeys(folders):
        for part in _toolchain_parts(Path(folder), workspace):
            view.show(part)

    for link in links:
        view.show(link)
    for path in version_managers.shown_paths():
        view.show(path)

    environments = [Path(folder).parent for folder in (*folders, *path_entries())]
    environments += [config.parent for depth in ("*", "*/.venv") for config in workspace.glob(f"{depth}/pyvenv.cfg")]
    for environment in dict.fromkeys(environments):
        show_base_python(view, environment, workspace)


def show_base_python(view: View, environment: Path, workspace: Path) -> None:
    """The Python that a virtual environment links to, wherever it is installed.

    An agent can point the link anywhere, so it counts only if it leads to a whole installation.
    """
    if not os.path.isfile(environment / "pyvenv.cfg"):
        return
    python = environment / "bin/python"
    prefix = real(python).parent.parent
    if not real(python).name.startswith(("python", "pypy")) or _is_personal(prefix, workspace):
        return
    if not inside(prefix, workspace) and os.path.isfile(python) and any(prefix.glob("lib*/py*/os.py")):
        for part in _PYTHON_PARTS:
            view.show(prefix / part)
        view.follow(python)


def moved_to(workspace: Path, siblings: Sequence[Path], variables: Mapping[str, str]) -> dict[str, str]:
    """The variables with `PATH`. What the user has activated in another work tree, this one has its own copy of."""

    def counterparts(path: str) -> list[str]:
        roots = [root for root in siblings if inside(path, root)]
        if not roots or inside(path, workspace):
            return []
        return [str(workspace / os.path.relpath(path, max(roots)))]

    entries = [each for entry in path_entries() for each in (*counterparts(entry), entry)]
    moved = {**variables, "PATH": os.pathsep.join(entries)}
    for own in counterparts(moved.get("VIRTUAL_ENV", "")):
        del moved["VIRTUAL_ENV"]
        if os.path.isdir(own):
            moved["VIRTUAL_ENV"] = own
    return moved


def seal_installation(view: View, workspace: Path) -> None:
    """omni's Python, its package and the harnesses' prepared files are never writable, even inside the workspace."""
    paths = [Path(omni.__file__).parent]
    paths += [Path(entry) for entry in sys.path if entry.endswith("-packages")]
    for prefix in {Path(sys.prefix), Path(sys.base_prefix)}:
        if _is_personal(prefix, workspace):
            paths += [prefix / part for part in ("bin", "lib", "lib64", "pyvenv.cfg")]
        else:
            paths.append(prefix)
    paths.append(Path(sys.executable))

    for path in paths:
        view.show(path)
        view.protect(path)
    for name in ("agents", "policies", "schemas", "templates"):
        view.protect(bundled.folder(name))

    prepared = prepared_harnesses_folder()
    if view.access(real(prepared)) == "write":
        prepared.mkdir(parents=True, exist_ok=True)  # Only what exists can be protected.
    view.protect(prepared)


def logins() -> list[Path]:
    """Files with the user's credentials, for when a toolchain, a granted folder or the workspace holds them."""
    prefixes = {"/usr", sys.prefix, sys.base_prefix}
    prefixes.update(os.path.dirname(folder) for folder in path_entries())

    of_toolchains = [Path(prefix, name) for prefix in prefixes for name in LOGINS]
    at_home = [Path.home() / name for name in HOME_LOGINS.split()]
    omnis_own = config_home() / "omni"
    return [*of_toolchains, *at_home, omnis_own / "mcp", omnis_own / "servers.json"]


def variables() -> dict[str, str]:
    """Those that name the user's toolchains."""
    return own_libraries() | {name: os.environ[name] for name in _TOOLCHAIN_HOMES if name in os.environ}


def own_libraries() -> dict[str, str]:
    """A Python that was moved after it was built finds libpython only by this variable. No other entry is kept."""
    own = Path(sys.base_prefix, "lib")
    entries = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    if any(Path(entry) == own for entry in entries):
        return {"LD_LIBRARY_PATH": str(own)}
    return {}


def _show_system(view: View) -> None:
    for path in SYSTEM.split():
        view.show(path)

    settings = [name for name in os.listdir("/etc") if ETC.fullmatch(name)]
    for name in settings + CERTIFICATES.split() + MAVEN.split():
        view.show(f"/etc/{name}")


def _is_outside(folder: str, workspace: Path) -> bool:
    """Whether this is a folder outside the workspace, both as it is written and where it leads."""
    if inside(os.path.normpath(folder), workspace) or inside(real(folder), workspace):
        return False
    return os.path.isdir(folder)


def _linked_programs(folder: str) -> list[str]:
    """The programs of a folder that are installed elsewhere. Those of the system lead only to the system."""
    if real(folder) in _SYSTEM_PROGRAM_FOLDERS:
        return []

    try:
        links = [entry.path for entry in os.scandir(folder) if entry.is_symlink()]
    except OSError:
        return []
    return [link for link in links if os.path.isfile(link) and os.access(link, os.X_OK)]


def _toolchain_parts(folder: Path, workspace: Path) -> Iterator[Path]:
    """A folder of programs, and what they need from around it."""
    if _is_personal(folder, workspace):
        return
    yield folder

    prefix = folder.parent
    if "node_modules" in folder.parts:
        outermost = folder.parts.index("node_modules")
        yield Path(*folder.parts[: outermost + 1])
    elif folder.name in ("bin", "shims") and not _is_personal(prefix, workspace):
        for name in _part_names(prefix):
            yield prefix / name
    elif prefix.name == ".local":
        yield prefix / "lib"


def _part_names(prefix: Path) -> set[str]:
    present = _names_in(prefix)
    wanted = set(PARTS)
    if "shims" in present:
        wanted |= MANAGER_PARTS
    wanted &= present
    for marker, parts in MARKED_PARTS.items():
        if os.path.exists(prefix / marker):
            wanted |= parts
    return wanted


def _is_personal(folder: Path, workspace: Path) -> bool:
    """Whether a folder holds the user's own files, whatever else it holds."""
    resolved = os.path.realpath(folder)
    local = os.path.realpath(os.path.expanduser("~/.local"))
    return inside(workspace, resolved) or inside(local, resolved)


def _names_in(folder: Path | str) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()
