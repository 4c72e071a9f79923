"""What a session costs the control plane under `--launcher kubernetes`: to run, to hold, and for each report."""

import asyncio
import base64
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp

from benchmarks.common import report
from benchmarks.server import cpu, project
from omni.client.workspace import send
from omni.core.api import Instruction
from omni.git import Checkout
from tests.kubernetes.cluster import Cluster
from tests.support.server import submit, until

SESSIONS, HELD, REPORTS, WINDOW_SECONDS = 20, 200, 400, 20


def resident(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * 4096


def run(folder):
    """Whole sessions of one tool call, on codex, from the submission until the Job is gone."""
    repo, steps = project(folder), [{"shell": "echo ran > out"}, {"say": "Done."}]
    with Cluster(folder / "cluster") as cluster, cluster.server(folder) as server:
        processes, client = {"omni serve": server.process} | cluster.processes, server.admin

        def sessions(count):
            ids = [submit(client, repo, steps=steps, harness="codex").id for _ in range(count)]
            assert all(list(client.stream(id))[-1].outcome.text == "Done." for id in ids)
            until(lambda: time.sleep(0.5) or not cluster.all("pods"))
            return {name: cpu(process, children=True) for name, process in processes.items()}  # Git counts.

        before, after = sessions(1), sessions(SESSIONS)
        for name in processes:
            report(f"CPU a session, {name}", 1000 * (after[name] - before[name]) / SESSIONS, unit="ms")


async def hold(folder):
    """Real Jobs and Pods, with the runners played here, since so many real ones do not fit on one machine."""
    repo = project(folder)
    with Cluster(folder / "cluster", slots=HELD) as cluster, cluster.server(folder, "--limit", HELD) as server:
        cluster.kubelet.stop()
        submission = send(server.admin, Checkout.require(repo.root), "fixer")[0].but(instruction=Instruction(text="Go"))
        server.admin.delete(server.admin.submit(submission.but(instruction=None)).id)
        idle, memory = await busy(server), resident(server.process)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(server.admin.submit, [submission] * HELD))
        until(lambda: time.sleep(2) or len(cluster.all("pods")) == HELD == len(cluster.all("secrets")) - 1, 600)
        async with aiohttp.ClientSession(server.url, connector=aiohttp.TCPConnector(limit=0)) as http:
            claims, polls = [], []
            for pod in cluster.all("pods"):
                claims.append(await claim(cluster, http, pod))
                polls.append(asyncio.create_task(poll(http, claims[-1])))
            report(f"CPU to hold a session, with {HELD} held", 1000 * (await busy(server) - idle) / HELD, unit="ms/s")
            report("memory to hold a session", (resident(server.process) - memory) / HELD / 1024, unit="KiB")
            assert {session.state for session in server.admin.sessions()} == {"running"}
            holding, start, before = await busy(server), time.monotonic(), cpu(server.process)
            for n in range(REPORTS):
                sent = {"number": n // HELD + 1, "entries": [{"kind": "notice", "text": "x" * 1000}]}
                await http.post("/v1/runner/reports", json=sent, headers=claims[n % HELD], raise_for_status=True)
            spent = cpu(server.process) - before - holding * (time.monotonic() - start)
            report("CPU a report", 1000 * spent / REPORTS, unit="ms")
            for task in polls:
                assert task.cancel(), "a runner was locked out"


async def busy(server):
    start, before = time.monotonic(), cpu(server.process)
    await asyncio.sleep(WINDOW_SECONDS)
    return (cpu(server.process) - before) / (time.monotonic() - start)


async def claim(cluster, http, pod):
    cluster.call("PATCH", f"pods/{pod['metadata']['name']}/status", {"status": {"phase": "Running"}})
    secret = cluster.call("GET", f"secrets/{pod['metadata']['ownerReferences'][0]['name']}")
    signed = {"authorization": f"Bearer {base64.b64decode(secret['data']['token']).decode()}"}
    job = await (await http.post("/v1/runner/claim", headers=signed, raise_for_status=True)).json()
    return {"authorization": f"Bearer {job['token']}"}


async def poll(http, signed):
    while True:
        await http.get("/v1/runner/orders?after=1", headers=signed, raise_for_status=True)


if __name__ == "__main__":
    parts = sys.argv[1:] or ["run", "hold"]
    with tempfile.TemporaryDirectory() as scratch:
        if "run" in parts:
            run(Path(scratch) / "run")
        if "hold" in parts:
            asyncio.run(hold(Path(scratch) / "hold"))
