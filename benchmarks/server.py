"""`omni serve`: a remote prompt beside Omnigent's warm one, 500 readers of one stream, and 20 sessions at once."""

import asyncio
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp

from benchmarks.common import report
from benchmarks.run import RUNS, Subject, inside, programs
from tests.support.model_server import ModelServer
from tests.support.repo import Repo
from tests.support.server import AGENT, PlayedRunner, Server, submit

HARNESSES = ("claude-sdk", "openai-agents")
READERS, EVENTS, SESSIONS = 500, 200, 20
REST = 1.5
"""Seconds between prompts, in which the server starts its spare runner."""


def cpu(process, children=False):
    return sum(map(int, Path(f"/proc/{process.pid}/stat").read_text().split()[13 : 17 if children else 15])) / 100


def project(folder):
    repo = Repo(folder / "repo", folder / "home")
    repo.write({"agents/fixer/config.yaml": AGENT}).commit()
    return repo


def prompt(program, harness):
    """Inside a namespace. For omni, the whole of `omni run --runner URL`, with the transcript back home."""

    def rested(subject):
        return min(time.sleep(REST) or subject.session() for _ in range(RUNS + 1))

    with ModelServer() as model:
        subject = Subject(program, harness, model)
        if subject.program.name != "omni":
            return rested(subject)
        with Server(Path.home(), env=subject.env) as server:
            local, subject.env = subject.command, subject.env | {"OMNI_TOKEN": server.admin.token}
            subject.command = lambda *args: local(*args, "--runner", server.url)
            return rested(subject)


async def readers(folder):
    with Server(folder, "--launcher", "hosts", "--rate", 10**6) as server:
        id = submit(server.admin, project(folder)).id
        runner, signed = PlayedRunner(server), {"authorization": f"Bearer {server.admin.token}"}
        async with aiohttp.ClientSession(server.url, headers=signed, connector=aiohttp.TCPConnector(limit=0)) as http:
            streams = await asyncio.gather(*(http.get(f"/v1/sessions/{id}/stream") for _ in range(READERS)))

            def write():
                for n in range(EVENTS):
                    runner.report({"kind": "notice", "text": str(n).ljust(300)}).raise_for_status()
                runner.leave()

            start = time.perf_counter()
            _, *bodies = await asyncio.gather(asyncio.to_thread(write), *(stream.read() for stream in streams))
            seconds = time.perf_counter() - start
        wanted = [b"%d" % n for n in range(1, server.admin.session(id).last + 1)]
    assert all(re.findall(rb"(?m)^id: (\d+)$", body) == wanted and body.endswith(b"[DONE]\n\n") for body in bodies)
    report(f"{READERS} readers get {EVENTS} events, in order", seconds)


def sessions(folder):
    """Each waits for an approval that comes only when all are waiting, so all have their harness running at once."""
    repo = project(folder).write({"ask.yaml": "rules: [{id: all, on: tool_call, when: 'true', verdict: ask}]"})
    with Server(folder, "--limit", SESSIONS, "--idle", 600, "--rate", 10**6) as server, ThreadPoolExecutor(4) as pool:
        client, steps = server.admin, [{"shell": "echo ran > out"}, {"say": "Done."}]
        start, before = time.perf_counter(), cpu(server.process)
        ids = list(pool.map(lambda _: submit(client, repo, steps=steps, policies=("ask.yaml",)).id, range(SESSIONS)))
        questions = [next(entry.ref for entry in client.stream(id) if entry.kind == "question") for id in ids]
        assert [info.state for info in client.sessions()] == ["running"] * SESSIONS
        for id, question in zip(ids, questions, strict=True):
            client.answer(id, question, "approved")
        assert all(list(client.stream(id))[-1].outcome.text == "Done." for id in ids)
        report(f"{SESSIONS} sessions at once", time.perf_counter() - start)
        report("server CPU for each of them", 1000 * (cpu(server.process) - before) / SESSIONS, unit="ms")
        assert all("+ran" in client.files(id)["out"] for id in ids)


def main(parts):
    for harness in (part for part in parts if part in HARNESSES):
        seconds = (inside("server", program, harness) for program in programs())
        report(f"one remote prompt, {harness}", *seconds, "s", target=0.5)
    with tempfile.TemporaryDirectory() as folder:
        if "readers" in parts:
            asyncio.run(readers(Path(folder) / "readers"))
        if "sessions" in parts:
            sessions(Path(folder) / "sessions")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        print(prompt(*sys.argv[2:]))
    else:
        main(sys.argv[1:] or [*HARNESSES, "readers", "sessions"])
