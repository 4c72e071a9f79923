"""Refusals that pass, from a mock API server: the real one cannot be held in these states."""

import asyncio
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from omni.core.runner_api import Launch
from omni.server import kubernetes_api
from omni.server.kubernetes import Jobs
from omni.server.kubernetes_api import WatchedObjects
from omni.server.settings import Settings

JOB = "omni-a-1"
OBJECT = {
    "template": {"spec": {"containers": [{"name": "runner"}]}},
    "items": [],
    "metadata": {"resourceVersion": "1", "uid": "1"},
}


class Handler(BaseHTTPRequestHandler):
    """Has nothing in it. It gives the server's `refusals` first, one to a request, where None obeys."""

    def answer(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.command == "POST":
            self.server.posted.append(time.monotonic())

        if self.server.refusals and (refusal := self.server.refusals.pop(0)):
            status, message = refusal
            self.reply(status, {"message": message})
        else:
            self.server.obeyed.append((self.command, self.path.rpartition("/")[2]))
            self.reply(200, OBJECT)

    do_GET = do_POST = do_DELETE = answer

    def reply(self, status, body):
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def api():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.refusals = []
        server.obeyed = []
        server.posted = []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def jobs(api, tmp_path, monkeypatch):
    monkeypatch.setattr(kubernetes_api, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(WatchedObjects, "_follow", lambda *_: None)
    clusters = [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{api.server_port}"}}]
    contexts = [{"name": "c", "context": {"cluster": "c"}}]
    (tmp_path / "config").write_text(json.dumps({"clusters": clusters, "contexts": contexts, "current-context": "c"}))
    return Jobs(Settings(data=tmp_path, kubeconfig=str(tmp_path / "config")))


def launch(jobs):
    """What was said of the launch until its Job was made, or was given up."""

    async def main():
        await jobs.start(Launch(name=JOB, url="http://127.0.0.1", token="fake-token"))
        said = set()
        while status := (await jobs.statuses()).get(JOB):
            said.add(status.words)
            if status.final:
                break
            await asyncio.sleep(0.01)
        return said

    return asyncio.run(asyncio.wait_for(main(), 30))


def test_a_throttled_job_waits_as_long_as_retry_after_says(api, jobs):
    api.refusals = [None, (429, "Too many requests")]  # The template is read first.
    assert "Waiting to start. Kubernetes says: Too many requests" in launch(jobs)
    assert api.posted[1] - api.posted[0] >= 1
    assert ("POST", "jobs") in api.obeyed


FORBIDDEN = (403, "forbidden")
STARTS = {
    "it forbids everything": [FORBIDDEN] * 6,
    "it says that it is not ready": [FORBIDDEN, (500, "informer-sync failed")] * 3,
    "it gets ready just after it refuses": [FORBIDDEN],
}


@pytest.mark.parametrize("start", STARTS)
def test_a_job_is_made_once_an_api_server_has_started(api, jobs, start):
    api.refusals = list(STARTS[start])
    launch(jobs)
    assert api.obeyed[-2:] == [("POST", "jobs"), ("POST", "secrets")]


@pytest.mark.parametrize("start", STARTS)
def test_a_job_is_deleted_once_an_api_server_has_started(api, jobs, start):
    async def main():
        await jobs.stop(JOB)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    api.refusals = list(STARTS[start])
    asyncio.run(asyncio.wait_for(main(), 30))
    assert api.obeyed[-1] == ("DELETE", JOB)
