"""From settings to a listening server."""

import logging
import os
import re
import socket
import sys
import warnings
from dataclasses import replace
from importlib import import_module
from ipaddress import ip_network

import uvicorn

from omni.core.api import NAME, User
from omni.core.errors import USAGE, OmniError
from omni.server.accounts import invite
from omni.server.app import create_app
from omni.server.control import Control
from omni.server.db import UserRow
from omni.server.launchers import Hosts, Launcher, Processes
from omni.server.limits import MIB
from omni.server.settings import Settings
from omni.transcript.files import Busy, Lease


def serve(settings: Settings) -> None:
    _check(settings)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.bind, settings.bind)
    origin, data = f"http://{f'[{host}]' if ':' in host else host}", settings.data.expanduser().absolute()
    if settings.reset:
        print(_reset(replace(settings, data=data, url=settings.url.rstrip("/") or f"{origin}:{settings.port}")))
        return
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = Lease(data / "server.lock", data)
    except Busy:
        raise OmniError(f"another server is using {data}", fix="Give this one its own --data.") from None
    family = socket.AF_INET6 if ":" in settings.bind else socket.AF_INET
    listener = socket.create_server((settings.bind, settings.port), family=family, backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    own = f"{origin}:{listener.getsockname()[1]}"
    rules = os.path.abspath(settings.rules) if os.path.exists(settings.rules) else settings.rules
    settings = replace(settings, data=data, url=settings.url.rstrip("/") or own, rules=rules)
    launcher: Launcher = Hosts(settings.lease) if settings.launcher == "hosts" else Processes()
    if settings.launcher == "kubernetes":
        launcher = import_module("omni.server.kubernetes").Jobs(settings)
    control = Control(settings, launcher, own if settings.launcher == "local" else settings.url)
    admin = control.db.get(UserRow, settings.admin.lower())
    if not admin or not (admin.password or admin.disabled):
        link = invite(control, User(name=settings.admin.lower(), admin=True)).url
        print(f"To sign in as {settings.admin}, open this link once, or run: omni login {link}", file=sys.stderr)
    print(f"Serving on {settings.url}", file=sys.stderr, flush=True)
    warnings.filterwarnings("ignore", "The 'alias' attribute")  # FastAPI sets it off on models that are built late.
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    app = create_app(control)
    config = uvicorn.Config(app, log_config=None, proxy_headers=False, ws_max_size=MIB, timeout_graceful_shutdown=1)
    with lock:
        uvicorn.Server(config).run([listener])


def _reset(settings: Settings) -> str:
    """For whoever has the data folder, which holds every session anyway. It works beside a running server."""
    control = (settings.data / "omni.db").exists() and Control(replace(settings, rules=""), Processes(), "")
    if not (control and (user := control.db.get(UserRow, settings.reset.lower()))):
        raise OmniError(f"{settings.data} has no account `{settings.reset}`", fix="Give the server's own --data.")
    return invite(control, User(name=user.name)).url


def _check(settings: Settings) -> None:
    try:
        proxies = [ip_network(proxy) for proxy in settings.proxy_from or ()]
    except ValueError as error:
        raise OmniError(f"--proxy-from: {error}", exit_code=USAGE) from None
    for wrong, message in (
        (not re.fullmatch(NAME, settings.admin.lower()), "--admin is not a name. Use letters, digits and _.+@-"),
        (bool(settings.oidc_issuer) != bool(settings.oidc_domain), "--oidc-issuer and --oidc-domain go together"),
        (settings.proxy_header and not proxies, "--proxy-header needs --proxy-from"),
        (settings.url and not settings.url.startswith(("http://", "https://")), "--url needs http:// or https://"),
    ):
        if wrong:
            raise OmniError(message, exit_code=USAGE)
