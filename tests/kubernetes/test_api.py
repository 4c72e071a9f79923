"""Paging, expired versions, refusals and token rotation, as the API's conventions ask of a client."""

import datetime
import json
import signal
import threading
from types import SimpleNamespace

import httpx
import pytest
from kubernetes.config import incluster_config

from omni.server import kubernetes_api
from omni.server.kubernetes_api import Declined, Namespace, WatchedObjects
from tests.kubernetes.cluster import NAMESPACE
from tests.support.server import until


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(kubernetes_api, "RETRY_SECONDS", 0.05)


def test_a_mirror_reads_every_page_and_lists_again_when_its_version_is_too_old(cluster, hasty, monkeypatch):
    def make(name):
        event = {"metadata": {"name": name}, "involvedObject": {"namespace": NAMESPACE}, "reason": "Mirrored"}
        return cluster.call("POST", "events", event)["metadata"]["resourceVersion"]

    class Late(WatchedObjects):
        lists = 0

        def _list(self):
            self.lists += 1
            return super()._list() if self.lists <= 2 else threading.Event().wait()  # It outlives the cluster.

        def _follow(self, version):
            make("missed")
            etcd = f"http://127.0.0.1:{cluster.etcd}/v3/kv/compaction"
            httpx.post(etcd, json={"revision": make("last")}, trust_env=False).raise_for_status()
            super()._follow(version)

    for name in "abc":
        make(name)
    monkeypatch.setattr(kubernetes_api, "PAGE", 2)
    mirror = Late(Namespace(NAMESPACE, str(cluster.admin)), "events", fieldSelector="reason=Mirrored")
    until(lambda: mirror.snapshot().keys() == {*"abc", "missed", "last"}, 20)
    cluster.call("DELETE", "events/a")
    until(lambda: "a" not in mirror.snapshot(), 20)
    assert mirror.lists == 2


def test_in_a_pod_a_refused_token_is_waited_out_and_its_successor_is_used(cluster, tmp_path, monkeypatch):
    (token := tmp_path / "token").write_text("fake-expired-token")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(cluster.certificate))
    no_wait = SimpleNamespace(datetime=datetime.datetime, timedelta=lambda **_: datetime.timedelta())
    monkeypatch.setattr(incluster_config, "datetime", no_wait)  # The client reads the file again each minute.
    namespace = Namespace(NAMESPACE, "")
    for text, status in (("fake-expired-token", 401), ("", 0)):
        token.write_text(text)
        with pytest.raises(Declined) as declined:
            namespace.call("GET", "jobs")
        assert (declined.value.status, declined.value.temporary) == (status, True)
    token.write_text(json.loads(cluster.account.read_text())["users"][0]["user"]["token"])
    assert namespace.call("GET", "jobs")["kind"] == "JobList"


def test_a_quota_that_is_not_counted_yet_is_waited_for(cluster):
    quota = {"metadata": {"name": "new"}, "spec": {"hard": {"count/configmaps": 9}}}
    controller = cluster.processes["kube-controller-manager"]
    controller.send_signal(signal.SIGSTOP)
    try:
        cluster.call("POST", "resourcequotas", quota)
        cluster.call("PATCH", "resourcequotas/new/status", {"status": quota["spec"]})
        namespace = Namespace(NAMESPACE, str(cluster.admin))
        with pytest.raises(Declined, match="status unknown for quota") as declined:
            until(lambda: not namespace.call("POST", "configmaps", {"metadata": {"name": "x"}}, dryRun="All"), 20)
    finally:
        cluster.call("DELETE", "resourcequotas/new")
        controller.send_signal(signal.SIGCONT)
    assert declined.value.temporary


def test_what_a_ready_server_forbids_is_final(cluster):
    with pytest.raises(Declined, match="forbidden") as declined:
        Namespace("default", str(cluster.account)).call("GET", "jobs")
    assert (declined.value.status, declined.value.temporary) == (403, False)
