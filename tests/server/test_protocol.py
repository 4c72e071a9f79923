"""The runner protocol, the queue and the stream, with runners played by hand."""

import signal
import socket
import sqlite3
from contextlib import closing

import pytest

from omni.client.http import Refused
from omni.core.api import Access
from omni.core.events import MessageEvent
from omni.transcript.lines import encode
from tests.support.server import PlayedRunner, Server, end, submit, until


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("hosted"), "--launcher", "hosts", "--limit", 1, "--rate", 10**6) as server:
        yield server


@pytest.fixture
def running(hosted, project):
    id = submit(hosted.admin, project, "A prompt that no rule has seen.").id
    yield id, PlayedRunner(hosted)
    for info in hosted.admin.sessions():
        hosted.admin.delete(info.id)


def notices(count, size=1):
    return [{"kind": "notice", "text": f"{n}\u2028".ljust(size)} for n in range(count)]


def test_a_newer_attempt_locks_the_old_one_out(hosted, running):
    _, runner = running
    newer = runner.claim()
    assert runner.report(*notices(1)).status_code == 401
    assert newer.get("/v1/runner/transcripts").status_code == 200
    assert newer.get("/v1/sessions").status_code == newer.post("/v1/runner/claim").status_code == 401


def test_a_report_is_stored_once_and_whole_or_not_at_all(hosted, running):
    id, runner = running
    last = hosted.admin.session(id).last
    unchained = {"kind": "line", "ref": id, "text": encode(MessageEvent(seq=4, role="user", text="x")).decode()}
    assert "does not follow" in runner.report(*notices(1), unchained).text
    assert runner.report({"kind": "answer"}).status_code == 422
    for _ in range(2):
        runner.reports = 5
        assert runner.report(*notices(2)).status_code == 204
    assert hosted.admin.session(id).last == last + 2


def test_past_the_limit_sessions_queue_in_order_and_say_why(hosted, running, project):
    client, (_, runner) = hosted.admin, running
    cancelled, second, third = (submit(client, project).id for _ in range(3))
    until(lambda: client.session(third).detail == "Queued: all 1 runners are busy.")
    client.interrupt(cancelled)
    runner.leave()
    until(lambda: "host" in client.session(second).detail)
    assert PlayedRunner(hosted).job["id"] == second
    assert client.session(cancelled).outcome.status == "interrupted"


def test_the_stream_resumes_with_no_gap_or_repeat_and_keeps_raw_prompts_back(hosted, running):
    id, runner = running
    runner.report(*notices(450))
    runner.leave()
    with hosted.http(hosted.admin) as http:
        whole = http.get(f"/v1/sessions/{id}/stream").text
        rest = http.get(f"/v1/sessions/{id}/stream", headers={"Last-Event-ID": "7"}).text
    assert whole.startswith("event: snapshot") and whole.endswith("data: [DONE]\n\n") and "no rule has" not in whole
    assert rest[rest.index("id: ") :] == whole[whole.index("id: 8\n") :]
    assert [entry.n for entry in hosted.admin.stream(id) if entry.n] == list(
        range(1, hosted.admin.session(id).last + 1)
    )


def test_an_instruction_is_forgotten_once_it_is_done(hosted, running):
    id, runner = running
    query = "SELECT count(instruction) FROM entries WHERE session = ?"
    with closing(sqlite3.connect(hosted.data / "omni.db")) as db:
        assert db.execute(query, [id]).fetchall() == [(1,)]
        runner.leave()
        assert db.execute(query, [id]).fetchall() == [(0,)]


def test_a_reader_that_never_reads_holds_nobody_up(hosted, running):
    id, runner = running
    with socket.create_connection(("127.0.0.1", int(hosted.port))) as stalled:
        head = f"GET /v1/sessions/{id}/stream HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {hosted.admin.token}\r\n\r\n"
        stalled.sendall(head.encode())
        until(lambda: hosted.admin.session(id).present)
        for _ in range(6):
            assert runner.report(*notices(50, 50_000)).status_code == 204
        runner.leave()
        assert sum(entry.kind == "notice" for entry in hosted.admin.stream(id)) == 300


def test_presence_is_streamed_and_revoking_ends_a_stream(hosted, running):
    id, _ = running
    guest = hosted.user("guest")
    hosted.admin.grant(id, "guest", Access.READ)
    mine, theirs = hosted.admin.stream(id), guest.stream(id)
    next(mine), next(theirs)
    next(entry for entry in mine if entry.present == ("admin", "guest"))
    hosted.admin.grant(id, "guest", Access.NONE)
    with pytest.raises(Refused, match="not shared with you"):
        list(theirs)
    next(entry for entry in mine if entry.present == ("admin",))


def test_public_links_are_off_unless_the_server_allows_them(hosted, running):
    with pytest.raises(Refused, match="--public-links"):
        hosted.admin.publish(running[0])


def hear_ctrl_c():
    """A script's background job ignores Ctrl-C, and its children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_one_ctrl_c_ends_a_host(hosted, repo):
    with repo.start("host", hosted.url, env={"OMNI_TOKEN": hosted.admin.token}, preexec_fn=hear_ctrl_c) as host:
        try:
            assert "Hosting as" in host.stderr.readline()
            host.send_signal(signal.SIGINT)
            assert host.wait(30) == 130
        finally:
            end(host)
