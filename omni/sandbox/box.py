"""A sandbox, and the processes started in it."""

import asyncio
import os
import signal
import socket
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from omni.core.errors import OmniError
from omni.core.plan import SandboxSpec
from omni.sandbox import backends, bwrap, descendants, exposure, launching, seatbelt, toolchains, variables, witness
from omni.sandbox.egress import Egress
from omni.sandbox.git_settings import write_git_settings
from omni.sandbox.guarded_view import GuardedView
from omni.sandbox.indexes import Indexes
from omni.sandbox.inner_network import InnerNetwork
from omni.sandbox.launching import LauncherJob, SandboxHandles
from omni.sandbox.layout import Layout, locate
from omni.sandbox.limits import Limiter, Restraints
from omni.sandbox.package_managers import PackageManagers
from omni.sandbox.powers import open_network
from omni.sandbox.remount import MountTable
from omni.sandbox.repository import WorkspaceRepository
from omni.sandbox.shared import SharedCheckout
from omni.sandbox.view import PathAccess, View, inside, real

type Stream = int | IO[Any] | None


@dataclass
class Boxed:
    """One process in a sandbox, with all that must end when it does."""

    process: asyncio.subprocess.Process
    listeners: dict[str, socket.socket] = field(default_factory=dict)
    """The caller's to serve and to close."""
    held: ExitStack = field(default_factory=ExitStack)
    has_namespace: bool = True
    """Whether the kernel ends all that it started along with it."""

    def kill(self) -> None:
        """The process and all that it started."""
        if self.process.returncode is not None:
            return
        groups = set() if self.has_namespace else descendants.groups_below(self.process.pid)
        for group in (self.process.pid, *groups):
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses for a group that has only zombies.
                os.killpg(group, signal.SIGKILL)

    async def stop(self) -> None:
        self.kill()
        self.held.close()
        # asyncio also waits for the pipes to be read to their end, which nobody may be doing.
        with suppress(TimeoutError):
            await asyncio.wait_for(self.process.wait(), 2)


@dataclass
class _Ports:
    """The listening sockets of one spawn."""

    inside: list[tuple[str, int]] = field(default_factory=list)
    """By name and number (0 for any), for the launcher to make in a sandbox with a network of its own."""
    outside: dict[str, socket.socket] = field(default_factory=dict)
    """Made here, for a back end without one."""


class Sandbox:
    """Each spawn has its own processes, network and /tmp. All of them share the workspace and `home`."""

    def __init__(
        self,
        spec: SandboxSpec,
        workspace: Path,
        scratch: Path,
        *,
        sees_workspace: bool = True,
        cwd: str = ".",
        readable: Sequence[Path] = (),
        egress: Egress | None = None,
        shared: SharedCheckout | None = None,
        store: Path | None = None,
    ) -> None:
        """`store` is a folder for the caches that are to outlast it."""
        self.backend = backends.choose(spec.type)
        if spec.credentials and self.backend == "none":
            raise OmniError("credential_proxy cannot keep a secret without a sandbox", fix="Remove `type: none`.")
        self.spec = spec
        self.workspace = real(workspace)
        self.sees_workspace = sees_workspace
        self.readable = readable
        self.store = store
        self._indexes = egress.indexes if egress else Indexes()
        self._tool_variables: dict[str, str] = {}
        self._has_namespaces = self.backend == "linux_bwrap"
        self._shared = shared
        self._family = egress.plan.family() if egress and egress.plan else []

        self.egress = None if exposure.bypasses_proxy(spec) else egress

        scratch.mkdir(parents=True, exist_ok=True)
        own = real(tempfile.mkdtemp(prefix="box-", dir=scratch))
        self.home = own / "home"
        self._files = own / "files"
        for folder in (self.home, self.home / "tmp", self._files):
            folder.mkdir()
        (self._files / "empty").touch()
        self._limiter = Limiter(spec.limits, self.home, enforced=self._has_namespaces)

        self.cwd = locate(cwd, self.workspace) if sees_workspace else self.home
        if not self.cwd.is_dir():
            raise OmniError(f"os_env.cwd is `{cwd}`, which is not a folder", fix="Name a folder of the workspace.")

    @property
    def repository(self) -> WorkspaceRepository:
        return self._view.layout.repository

    def secrets(self) -> dict[str, str]:
        """Values that must stay out of a transcript, each under the name of its place."""
        return self._view.layout.secrets | variables.passed_secrets(self.spec)

    def shows(self, path: Path) -> bool:
        """Whether a real path of the workspace, or a writable one, is the same file inside as on this machine."""
        return self._view.shows(path)

    def access(self, path: Path) -> PathAccess:
        """To a real path of this machine."""
        return self._view.access(path)

    def is_out_of_sight(self, path: Path) -> bool:
        return not inside(path, self.workspace) and self.access(real(path)) == "hide"

    def hidden_files(self) -> list[str]:
        """The workspace's files that are shown as empty, relative to it."""
        return self._view.hidden_files()

    def caps_hit(self) -> list[str]:
        """A message for each cap that was hit since the last call. Cheap enough to ask after every tool call."""
        return self._limiter.hits()

    async def spawn(
        self,
        argv: Sequence[str | Path],
        *,
        env: Mapping[str, str] = {},
        ports: Sequence[str] = (),
        pass_fds: Sequence[int] = (),
        stdin: Stream = asyncio.subprocess.DEVNULL,
        stdout: Stream = None,
        stderr: Stream = None,
    ) -> Boxed:
        """Each name in `ports` gets a listener, whose number the program finds in `OMNI_PORT_<NAME>`."""
        planned = self._plan_ports(ports)
        job = await self._job(argv, env, planned)

        ours, theirs = socket.socketpair()
        with ExitStack() as held, theirs:
            held.enter_context(ours).setblocking(False)
            restraints = held.enter_context(self._limiter.restrain())
            unsent = launching.send_ahead(ours, job, restraints.job)
            process = await asyncio.create_subprocess_exec(
                *self._wrapper(planned.outside, restraints),
                *launching.command(theirs),
                env=toolchains.own_libraries(),
                cwd="/",
                pass_fds=[*pass_fds, theirs.fileno(), *restraints.descriptors],
                start_new_session=True,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                limit=1 << 26,
            )
            boxed = Boxed(process, dict(planned.outside), held.pop_all(), self._has_namespaces)

        try:
            handles = await launching.hand_over(ours, job, unsent)
            if not handles:
                raise await self._failure_to_start(boxed)
            self._follow(boxed, handles)
            await self._connect(boxed, handles, planned, ports)
        except BaseException:
            await boxed.stop()
            raise
        return boxed

    def _plan_ports(self, names: Sequence[str]) -> _Ports:
        if not self._has_namespaces:
            return _Ports(outside={name: socket.create_server(("127.0.0.1", 0)) for name in names})

        inside = []
        if self.egress:
            of_the_host = [*self.egress.loopback_ports(), *self.spec.ports.reach]
            inside += [(f"host_{port}", port) for port in of_the_host]
            inside.append(("egress", 0))
        inside += [(name, 0) for name in names]
        return _Ports(inside=inside)

    async def _job(self, argv: Sequence[str | Path], env: Mapping[str, str], ports: _Ports) -> LauncherJob:
        environment = self._environment  # First, since the layout runs while the proxy's certificate is made.
        of_network = {}
        for name, listener in ports.outside.items():
            of_network[f"OMNI_PORT_{name.upper()}"] = str(listener.getsockname()[1])

        proxy_variables: Sequence[str] = ()
        if self.egress:
            of_network |= self.egress.variables()
            if self._has_namespaces:
                proxy_variables = variables.FOR_THE_PROXY
            else:
                proxy_url, *_ = await self.egress.listen()
                of_network |= dict.fromkeys(variables.FOR_THE_PROXY, proxy_url)

        is_followed = self._has_namespaces and self._shared is not None
        return LauncherJob(
            argv=list(map(str, argv)),
            cwd=str(self.cwd),
            env=environment | of_network | dict(env),
            ports=ports.inside,
            proxy_variables=proxy_variables,
            watch=not self._has_namespaces,
            network=self._has_namespaces and self.egress is not None and self.egress.ports.watches,
            mounts=is_followed,
            witness=witness.launcher_job() if is_followed and self._writes_workspace else None,
        )

    def _wrapper(self, outside: Mapping[str, socket.socket], restraints: Restraints) -> list[str]:
        network = open_network(self.spec)
        with self._view.held() as view:
            if self.backend == "linux_bwrap":
                arguments = bwrap.arguments(view, self._files / "empty", network=network, tmp_size=restraints.tmp_size)
                return [backends.program("bwrap", self.workspace), *arguments, *restraints.arguments, "--"]
            if self.backend == "darwin_seatbelt":
                ports = [sock.getsockname()[1] for sock in outside.values()]
                if self.egress:
                    ports += [self.egress.port, *self.spec.ports.reach]
                return seatbelt.command(view, self.home, ports, network=network)
        return []

    async def _failure_to_start(self, boxed: Boxed) -> OmniError:
        """Raises a better error itself where no sandbox can start on this machine."""
        backends.check(self.workspace)
        said = b""
        if boxed.process.stderr:
            said = await boxed.process.stderr.read()
        cause = said.decode(errors="replace").strip() or "see above"
        return OmniError(f"the sandbox did not start: {cause}", fix="Check its read_paths and write_paths.")

    def _follow(self, boxed: Boxed, handles: SandboxHandles) -> None:
        """Keeps a running sandbox's mounts in place, and has its writes reported."""
        shared = self._shared
        if not shared:
            return

        if handles.mounts:
            boxed.held.enter_context(self._view.guarding(MountTable(*handles.mounts), boxed.kill))

        if handles.witness and shared.claims_journal:
            [listener] = handles.witness
            try:
                boxed.held.enter_context(witness.witnessing(listener, shared))
            finally:
                os.close(listener)
        elif self._writes_workspace:
            shared.has_unwitnessed_writer = True

    async def _connect(self, boxed: Boxed, handles: SandboxHandles, ports: _Ports, callers: Sequence[str]) -> None:
        """The proxy serves each listener that the launcher made, apart from those that the caller named."""
        egress = self.egress
        if egress and handles.network:
            omnis_own = {port for _, port in ports.inside}
            boxed.held.enter_context(egress.ports.watching(InnerNetwork(handles.network), omnis_own))

        for (name, port), descriptor in zip(ports.inside, handles.listeners, strict=True):
            listener = socket.socket(fileno=descriptor)
            if egress and name not in callers:
                serve = egress.ports.serve if port in self.spec.ports.reach else egress.serve
                server = await serve(listener, port)
                boxed.held.callback(server.close)
            else:
                boxed.listeners[name] = listener

    @cached_property
    def _writes_workspace(self) -> bool:
        return self.backend == "none" or self._view.writes_workspace()

    @cached_property
    def _view(self) -> GuardedView:
        """Laid out at its first use, so that a caller can add to `readable` until then."""
        with ThreadPoolExecutor() as beside:
            certificates = beside.submit(self._certificates)
            layout = Layout(
                self.spec,
                self._shared or SharedCheckout(WorkspaceRepository(self.workspace)),
                self._files,
                sees_workspace=self.sees_workspace,
                has_mounts=self._has_namespaces,
                governing=exposure.governing_files(self._family),
            )
        readable = [path.absolute() for path in self.readable] + certificates.result()
        self._tool_variables = self._set_up_package_managers(layout.view)
        layout.add(self.home, self.cwd, readable, self._secret_files())

        view = GuardedView(layout, self._files / "empty")
        if self._shared:
            self._shared.hidden.update(layout.hidden)
            self._shared.guards.append(view.guard)
        return view

    def _certificates(self) -> list[Path]:
        """The first call waits for `openssl`."""
        return [self.egress.ca_file] if self.egress else []

    def _set_up_package_managers(self, view: View) -> dict[str, str]:
        """Returns their variables."""
        managers = PackageManagers(view, self.workspace, self.home, self._files, has_mounts=self._has_namespaces)
        if self.store:
            managers.keep_caches_in(self.store)
        if self.sees_workspace:
            managers.borrow_users_caches()
        managers.use_indexes(self._indexes)
        managers.set_up_java(self.egress.ca_file if self.egress and self._has_namespaces else None)
        return managers.variables

    def _secret_files(self) -> list[Path]:
        return [real(os.path.expanduser(path)) for path in exposure.secret_files(self.spec, self._family)]

    @cached_property
    def _environment(self) -> dict[str, str]:
        layout = self._view.layout
        hosts = self.egress.hosts() if self.egress else ()
        gitconfig = write_git_settings(layout.repository, self._files, layout.protected, layout.hidden, hosts)
        users = variables.users_own(self.spec, layout.repository, self.home, self._tool_variables)
        return users | variables.sandboxes_own(self.home, self.cwd, gitconfig, has_own_tmp=self._has_namespaces)
