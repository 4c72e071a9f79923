"""From a sandbox's settings and a workspace to the files that it sees."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from omni.core.errors import OmniError
from omni.core.plan import SandboxSpec
from omni.git import git
from omni.sandbox import toolchains
from omni.sandbox.powers import leaves_workspace
from omni.sandbox.protected import ALWAYS_PROTECTED, ProtectedPaths, is_obeyed
from omni.sandbox.repository import RUNS_CODE, WorkspaceRepository, git_dirs_in, without_logins
from omni.sandbox.secret_files import is_credential_file, secrets_in_file
from omni.sandbox.shared import SharedCheckout
from omni.sandbox.survey import MAX_HIDDEN, WorkspaceScan, scan_workspace
from omni.sandbox.view import View, inside, real

MAX_MOUNTED_REPOSITORIES = 32
"""Each mount slows the start. In further nested repositories, a changed setting is set aside instead."""


def locate(path: str, workspace: Path) -> Path:
    """Where a plan's path leads. Only one that is confirmed as a host power may lie outside the workspace."""
    written = Path(os.path.normpath(workspace / os.path.expanduser(path)))
    looks_inside = not leaves_workspace(path) or inside(written, workspace)
    if looks_inside and not inside(real(written), workspace):
        raise OmniError(
            f"the sandbox path `{path}` is a link that leaves the workspace",
            fix=f"To grant it, write the path that it leads to: {real(written)}",
        )
    return written


def protected_paths(
    repository: WorkspaceRepository, governing: Iterable[str], write_paths: Iterable[str]
) -> ProtectedPaths:
    """Those that always are, the `governing` files, the repository's hooks, and wherever links among them lead."""
    workspace = repository.workspace
    paths = [workspace / name for name in (*ALWAYS_PROTECTED, *governing)]
    paths += repository.code_outside_git_dir()

    spellings = []
    for path in paths:
        spellings += [os.path.normpath(path), str(real(path))]
    names = [os.path.relpath(path, workspace) for path in spellings if inside(path, workspace)]
    outside_git = [name for name in names if name != "." and not inside(name, ".git")]
    return ProtectedPaths.of(outside_git, write_paths)


class Layout:
    """Builds a sandbox's view. Later steps take away from what earlier ones gave."""

    def __init__(
        self,
        spec: SandboxSpec,
        shared: SharedCheckout,
        files: Path,
        *,
        sees_workspace: bool,
        has_mounts: bool,
        governing: Iterable[str] = (),
    ) -> None:
        """`files` is a folder for what the sandbox is shown in place of the user's own files."""
        self.view = View()
        self.repository = shared.repository
        self.workspace = shared.repository.workspace
        self.secrets: dict[str, str] = {}
        self.protected = protected_paths(self.repository, governing, spec.write_paths)
        self._shared = shared
        self._files = files
        self._has_mounts = has_mounts
        self._reads = self._locate_all(spec.read_paths, sees_workspace)
        self._writes = self._locate_all(spec.write_paths, sees_workspace)

        self._grant(sees_workspace)
        self._may_commit = self.view.access(self.workspace / ".git") == "write"
        self._shows_workspace = self.view.access(self.workspace) != "hide"
        scan = WorkspaceScan(self.workspace)
        if self._shows_workspace:
            scan = scan_workspace(self.workspace, self.repository.checkout)
            self._grant_git()
        self._protect(scan)
        self._hide(scan)
        if self._shows_workspace:
            self._mount_private_git()

    def add(self, home: Path, cwd: Path, readable: Sequence[Path], secret_files: Iterable[Path]) -> None:
        """What omni itself gives and keeps back, whatever the plan says."""
        self.view.hide(home.parent)
        self.view.open(home)
        if not inside(cwd, self.workspace):
            self.view.show(cwd)
        for path in [self._files, *readable]:
            self.view.show(path)
            self.view.protect(path)
        for path in secret_files:
            self.view.hide(path)

    @property
    def hidden(self) -> list[str]:
        """The workspace's files that are shown as empty, relative to it."""
        hidden = [path for path, access in self.view.mounts.items() if access == "hide"]
        paths = [path for path in hidden if inside(path, self.workspace)]
        names = [os.path.relpath(path, self.workspace) for path in paths if os.path.isfile(path)]
        return [name for name in names if ".git" not in name.split("/")]

    def take_in(self, changed: Collection[str]) -> None:
        """Protects and hides what the user has made since the view was laid out."""
        if not self._shows_workspace:
            return
        for name in self.protected.names:
            if any(inside(path, name) for path in changed) and not self.protected.is_lifted(name):
                self._close_new(self.workspace / name)
        self._hide_transcripts()

        credentials = [name for name in changed if is_credential_file(self.workspace / name)]
        visible = [name for name in credentials if self.view.access(self.workspace / name) != "hide"]
        for name in self._untracked(visible[:MAX_HIDDEN]):
            self._hide_unless_named(self.workspace / name)
        self._protect_ignored([name for name in changed if is_obeyed(name)])

    def _locate_all(self, paths: Iterable[str], sees_workspace: bool) -> list[Path]:
        return [locate(path, self.workspace) for path in paths if sees_workspace or leaves_workspace(path)]

    def _grant(self, sees_workspace: bool) -> None:
        toolchains.show_toolchains(self.view, self.workspace)
        if sees_workspace:
            self.view.show(self.workspace)
        for path in self._reads:
            self.view.show(path)
        for path in sorted(self._writes, key=lambda path: len(real(path).parts)):
            self._open(path)

    def _open(self, path: Path) -> None:
        if not os.path.exists(path) and self.view.access(real(path)) != "write":
            if path.suffix or not inside(path, self.workspace) or os.path.lexists(path):
                raise OmniError(f"write_paths names {path}, which does not exist", fix="Create it, or name its folder.")
            path.mkdir(parents=True)
        self.view.open(path)

    def _grant_git(self) -> None:
        """The user's own git directory is writable only where no private one can be mounted over it."""
        checkout = self.repository.checkout
        if not checkout or not self.repository.owns_git_dir():
            return
        if self.repository.setting("core.hookspath") == self.repository.setting("core.hookspath", "global"):
            self._show_users_hooks()

        common_dir = real(checkout.common_dir)
        if not self._shared.private_git or not self._has_mounts:
            self.view.show(common_dir)
        if self._has_mounts:
            self.view.protect(common_dir)
        elif self._may_commit and self.repository.is_delegated():
            self._open_own_branches(common_dir, real(checkout.git_dir))
        elif self._may_commit:
            self.view.open(common_dir)

    def _show_users_hooks(self) -> None:
        folder = self.repository.hooks_folder()
        if folder and not inside(Path.home(), real(folder)):
            self.view.show(folder)

    def _open_own_branches(self, common_dir: Path, git_dir: Path) -> None:
        refs = ("refs/remotes", self.repository.own_branches())
        for name in ("objects", *refs, *(f"logs/{ref}" for ref in refs)):
            folder = common_dir / name
            if real(folder) != folder:
                raise OmniError(f"{folder} is behind a link", fix="Put the real folder back.")
            folder.mkdir(parents=True, exist_ok=True)
            self.view.open(folder)
        self.view.open(git_dir)

    def _protect(self, scan: WorkspaceScan) -> None:
        for name in self.protected.names:
            self.view.protect(self.workspace / name)
        for path in [*self.repository.code_outside_git_dir(), *self.repository.other_worktrees()]:
            self.view.protect(path)
        self._protect_git_settings(scan)
        self._protect_ignored(scan.obeyed_files)

        # Only these spellings lift the protection: no link and no parent folder does.
        names = (*self.protected.names, *(f".git/{name}" for name in RUNS_CODE))
        spellings = [self.workspace / name for name in names]
        for path in self._writes:
            if any(inside(path, spelling) and inside(real(path), real(spelling)) for spelling in spellings):
                self._open(path)
        toolchains.seal_installation(self.view, self.workspace)

    def _protect_git_settings(self, scan: WorkspaceScan) -> None:
        dot_gits = sorted(scan.dot_gits, key=lambda path: (len(path.parts), path))[:MAX_MOUNTED_REPOSITORIES]
        for path in dot_gits:
            if not os.path.isdir(path):
                self.view.protect(path)

        for git_dir in self._git_dirs(dot_gits):
            for name in RUNS_CODE:
                self.view.protect(git_dir / name)
            if not self._has_mounts and self.view.access(git_dir / "commondir") == "write":
                self.view.mounts[str(git_dir / "commondir")] = "read"  # A rule by path holds for a new file too.

    def _git_dirs(self, dot_gits: Iterable[Path]) -> list[Path]:
        """The workspace's, and those of its worktrees, submodules and nested repositories."""
        roots = [path for path in dot_gits if os.path.isdir(path)]
        if self.repository.checkout:
            roots.append(self.repository.checkout.common_dir)
        return [git_dir for root in dict.fromkeys(map(real, roots)) for git_dir in git_dirs_in(root)]

    def _protect_ignored(self, obeyed: Sequence[str]) -> None:
        closed = [name for name in obeyed[:MAX_HIDDEN] if not self.protected.is_lifted(name)]
        if not closed:
            return
        asked = os.fsencode("".join(f"./{name}\0" for name in closed))
        ignored = git(self.workspace, "check-ignore", "-z", "--stdin", stdin=asked, check=False)
        for name in ignored.split("\0")[:-1]:
            self.view.protect(self.workspace / name)

    def _close_new(self, path: Path) -> None:
        if self.view.access(real(path)) == "write":
            self.view.protect(path)

    def _untracked(self, names: Sequence[str]) -> list[str]:
        if not names:
            return []
        tracked = git(self.workspace, "--literal-pathspecs", "ls-files", "-z", "--", *names, check=False).split("\0")
        return [name for name in names if name not in tracked]

    def _hide(self, scan: WorkspaceScan) -> None:
        if checkout := self.repository.checkout:
            if self.view.access(real(checkout.state)) != "hide":
                checkout.state.mkdir(exist_ok=True)  # Or the agent could make it, and confirm its own powers.
            self.view.hide(checkout.state)
        self._hide_git_logins(scan)
        self._hide_transcripts()

        credential_files = scan.files_to_hide(self.view.present)
        self.secrets |= scan.settings_secrets()
        for path in credential_files:
            self.secrets |= secrets_in_file(path, self.workspace)
        for path in [*credential_files, *filter(os.path.exists, toolchains.logins()), *_host_sockets()]:
            self._hide_unless_named(path)

    def _hide_unless_named(self, path: Path) -> None:
        if real(path) not in map(real, [*self._reads, *self._writes]):
            self.view.hide(path)

    def _hide_git_logins(self, scan: WorkspaceScan) -> None:
        configs = [folder / name for folder in self._git_dirs(scan.dot_gits) for name in ("config", "config.worktree")]
        for number, config in enumerate([*configs, *self.repository.included()]):
            if self.view.access(config) == "hide" or not os.path.isfile(config):
                continue
            text = os.fsdecode(config.read_bytes())
            clean, tokens = without_logins(text, str(config))
            if clean != text:
                stand_in = self._files / f"config-{number}"
                stand_in.write_bytes(os.fsencode(f"{clean}\n"))
                self.view.hide(config, stand_in)
                self.secrets |= tokens

    def _hide_transcripts(self) -> None:
        """A folder of that name that holds anything else is the project's own, and stays readable."""
        folder = self.workspace / "sessions"
        if not os.path.isdir(folder) or self.view.access(folder) == "hide":
            return
        is_named = any(inside(path, folder) for path in [*self._reads, *self._writes])
        if is_named or real(folder) != folder:
            return
        if all(name.endswith(".jsonl") or name.startswith(".") for name in os.listdir(folder)):
            self.view.hide(folder)

    def _mount_private_git(self) -> None:
        private = self._shared.private_git
        if not private or not self._has_mounts:
            return

        # `write_paths` can name the user's own hooks. All else of the user's git directory is covered.
        below = [path for path in self.view.mounts if inside(path, private.target)]
        for path in below:
            if self.view.mounts[path] != "write" or path == str(private.target):
                del self.view.mounts[path]
        self.view.follow(self.workspace / ".git")
        self.view.replace(private.target, private.source, "write" if self._may_commit else "read")

        for store in self._shared.borrowed:
            self.view.replace(store.target, store.source, "read")
            if (store.source / "info/alternates").exists():  # The stores that it names are borrowed too.
                self.view.replace(store.target / "info/alternates", self._files / "empty", "read")


def _host_sockets() -> list[Path]:
    """A read-only mount does not stop a connection, so sockets that lie in a visible folder are hidden."""
    table = Path("/proc/net/unix")
    if not table.exists():
        return []
    names = re.findall(r"(?m)^(?:\S+ +){7}(/.*)$", os.fsdecode(table.read_bytes()))
    return [Path(name) for name in set(names) if os.path.exists(name)]
