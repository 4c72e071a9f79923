"""OAuth for MCP servers, through the official SDK. Tokens stay on this machine, outside every sandbox."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
from mcp.client.oauth import FileOAuthStore, OAuthApp, RegisteredClient, ServerSettings, UserAuth
from pydantic import ValidationError

from omni.core.egress import EgressRule, is_private
from omni.core.errors import OmniError
from omni.core.folders import config_home
from omni.core.frontend import Frontend
from omni.core.model import Frozen, digest
from omni.core.plan import SandboxSpec
from omni.git import Checkout
from omni.sandbox.egress import Egress


class Registration(Frozen):
    """A client that the user has registered themselves, with a server that lets none register on the spot."""

    issuer: str
    client_id: str
    client_secret: str = ""
    port: int

    def settings(self) -> ServerSettings:
        secret = self.client_secret or None
        client = RegisteredClient(issuer=self.issuer, client_id=self.client_id, client_secret=secret)
        callback = f"http://127.0.0.1:{self.port}/callback"
        return ServerSettings(client=client, redirect_uri=callback, allow_fixed_redirect_uri=True)


def logins_folder() -> Path:
    return config_home() / "omni" / "mcp"


class McpLogin:
    """The user's login to one URL, for one repository and its worktrees.

    So neither another clone's agents can use it, nor the sessions that this machine runs for a server.
    """

    def __init__(self, url: str, checkout: Checkout, *, allow_private_network: bool) -> None:
        self._url = url
        repository = str(checkout.state.resolve())
        self._key = digest([repository, url]).removeprefix("sha256:")[:32]
        self.folder = logins_folder() / self._key
        self._registration_file = self.folder / "client.json"
        self._allow_private_network = allow_private_network

    @property
    def exists(self) -> bool:
        return self.folder.is_dir()

    def register(self, registration: Registration) -> None:
        self._make_folder()
        self._registration_file.touch(0o600)
        self._registration_file.write_text(registration.model_dump_json())

    @asynccontextmanager
    async def open(self, scratch: Path, on_secret: Callable[[str], None]) -> AsyncIterator[UserAuth]:
        """Gives what signs requests and renews tokens. It never opens a browser."""
        self._make_folder()
        registration = self._registration()

        # The server names the hosts that tokens come from, so a proxy keeps a public one from naming private ones.
        spec = SandboxSpec(egress_rules=(EgressRule.parse("* *"),))
        if self._allow_private_network or is_private(_host_of(self._url)):
            spec = SandboxSpec(allow_network=True)
        egress = Egress(spec, scratch=scratch, record=lambda event: None, ask=Frontend().ask, on_secret=on_secret)
        try:
            options = await egress.client_options()
            app = OAuthApp(
                "omni",
                store=FileOAuthStore(self.folder, encryption_key=None),
                server_settings={self._url: registration.settings()} if registration else None,
                http_client_factory=lambda: httpx2.AsyncClient(**options),
            )
            if registration and registration.client_secret:
                on_secret(registration.client_secret)
            yield app.auth(self._url, user_id=self._key)
        finally:
            await egress.close()

    def _make_folder(self) -> None:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)

    def _registration(self) -> Registration | None:
        if not self._registration_file.exists():
            return None
        try:
            return Registration.model_validate_json(self._registration_file.read_bytes())
        except ValidationError:
            fix = "Delete it, and run `omni mcp login` again."
            raise OmniError("this file is damaged", fix=fix, file=str(self._registration_file)) from None


def _host_of(url: str) -> str:
    try:
        return httpx2.URL(url).host
    except httpx2.InvalidURL as error:
        raise OmniError(f"that is not a valid URL: {error}") from None
