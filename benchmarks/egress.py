"""The egress proxy beside bare streaming mitmproxy, and what a sandbox costs to start. All traffic is on loopback."""

import asyncio
import http.client
import os
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.common import best, report
from omni.core.egress import EgressRule
from omni.core.events import SessionEvent
from omni.core.plan import Credential, SandboxSpec, SecretSource
from omni.git import Checkout, git
from omni.sandbox.box import Sandbox
from omni.sandbox.egress import Egress
from omni.transcript.ids import new_id
from omni.transcript.secrets import Secrets
from omni.transcript.store import Store
from tests.support.web import Web, certificate

MEGABYTE = os.urandom(1 << 20)
BARE = "bare mitmproxy"


async def omni_proxy(folder, port, credential=False):
    """With a real transcript, since each request is recorded."""
    git(folder, "init", "-q")
    header = SessionEvent(id=new_id(), agent="a", harness="h", model="m", plan={}, digest="", actor="benchmark")
    recorder = Store(Checkout.require(folder)).create(header, secrets := Secrets())
    source = SecretSource(kind="command", value="echo ghp_0123456789abcdefghijklmnopqrstuvwxyz")
    credentials = (Credential(type="https_bearer", targets=("localhost",), source=source),) if credential else ()
    spec = SandboxSpec(egress_rules=(EgressRule.parse(f"GET localhost:{port}/**"),), credentials=credentials)
    egress = Egress(spec, scratch=folder, record=recorder.append, ask=None, on_secret=secrets.add)
    await egress.serve(listener := socket.create_server(("127.0.0.1", 0)))
    print(listener.getsockname()[1], egress.ca_file, flush=True)
    await asyncio.Event().wait()


async def bare_proxy(folder, port):
    from mitmproxy.options import Options
    from mitmproxy.tools.dump import DumpMaster

    class Stream:
        def responseheaders(self, flow):
            flow.response.stream = True

        def running(self):
            address = master.addons.get("proxyserver").listen_addrs()[0]
            print(address[1], folder / "mitmproxy-ca-cert.pem", flush=True)

    trusted = os.environ["SSL_CERT_FILE"]
    chosen = Options(listen_host="127.0.0.1", listen_port=0, confdir=str(folder), http2=False)
    chosen.update(ssl_verify_upstream_trusted_ca=trusted)
    master = DumpMaster(chosen, with_termlog=False, with_dumper=False)
    master.addons.add(Stream())
    await master.run()


PROXIES = {"bare": bare_proxy, "omni": omni_proxy, "credential": lambda *args: omni_proxy(*args, credential=True)}


@contextmanager
def through(kind, folder, cert, port):
    """A kept-alive connection to the server through a proxy in a process of its own, and that process's id."""
    (folder := folder / kind).mkdir()
    command = [sys.executable, "-m", "benchmarks.egress", kind, folder, str(port)]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "SSL_CERT_FILE": str(cert)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            proxy_port, ca_file = process.stdout.readline().split()
            context = ssl.create_default_context(cafile=ca_file)
            connection = http.client.HTTPSConnection("127.0.0.1", int(proxy_port), context=context)
            connection.set_tunnel("localhost", port)
            yield connection, process.pid
            connection.close()
        finally:
            process.kill()


def fetch(connection, megabytes):
    start, size = time.perf_counter(), 0
    connection.request("GET", f"/{megabytes}")
    response = connection.getresponse()
    while chunk := response.read(1 << 20):
        size += len(chunk)
    assert response.status == 200 and size == megabytes << 20
    return time.perf_counter() - start


def peak_mib(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def proxies(folder):
    cert = certificate(folder / "tls")
    with Web(cert) as web, ExitStack() as stack:
        web.app = lambda request: (200, {}, [MEGABYTE] * int(request.path[1:]) or b"")
        ways = {kind: stack.enter_context(through(kind, folder, cert, web.port)) for kind in PROXIES}
        # The proxies take turns, so that a busy moment slows all of them.
        small = [[fetch(connection, 0) for connection, _ in ways.values()] for _ in range(500)]
        before = [peak_mib(pid) for _, pid in ways.values()]
        large = [[fetch(connection, 1024) for connection, _ in ways.values()] for _ in range(2)]
        after = [peak_mib(pid) for _, pid in ways.values()]
    request = [statistics.median(times) * 1000 for times in zip(*small, strict=True)]
    download = [min(times) for times in zip(*large, strict=True)]
    for index, name in ((1, ""), (2, ", credential and scrubbing")):
        report(f"Kept-alive request{name}", request[index], request[0], "ms", against=BARE, target=1.5)
        report(f"1 GB download{name}", download[index], download[0], against=BARE, target=1.1)
        report(f"Peak memory{name}", after[index], after[0], "MiB", against=BARE, target=1.1)
        report(f"Memory growth over 2 GB{name}", after[index] - before[index], unit="MiB")


def start_up(folder):
    async def spawn():
        egress = Egress(SandboxSpec(), scratch=folder / "scratch", record=print, ask=None, on_secret=print)
        boxed = await Sandbox(SandboxSpec(), workspace, folder / "scratch", egress=egress).spawn(["true"])
        assert await boxed.process.wait() == 0
        await boxed.stop()
        await egress.close()

    (workspace := folder / "repo").mkdir()
    git(workspace, "init", "-q")
    report("Lay out and start a sandbox", best(lambda: asyncio.run(spawn())) * 1000, unit="ms")
    for number in range(50_000):
        if number % 20 == 0:
            (package := workspace / f"src/{number // 1000}/{number}").mkdir(parents=True)
        (package / f"module_{number}.py").touch()
    git(workspace, "add", "-A")
    (package / ".env").write_text("TOKEN=0123456789")
    report("The same among 50,000 files", best(lambda: asyncio.run(spawn())) * 1000, unit="ms")


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(PROXIES[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3])))
    with tempfile.TemporaryDirectory(prefix="omni-egress-") as scratch:
        start_up(Path(scratch))
        proxies(Path(scratch))
