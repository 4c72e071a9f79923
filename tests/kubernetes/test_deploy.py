"""deploy/, as the real kubectl applied it, and how a server finds its cluster."""

import json
import re
import shutil
import subprocess

import httpx
import pytest

from omni.core.errors import OmniError
from omni.server.kubernetes import Jobs
from omni.server.settings import Settings
from tests.kubernetes.cluster import ACCOUNT, NAMESPACE
from tests.support.repo import ROOT
from tests.support.server import until

PROBED = {"host": "elsewhere.example", "port": 80}


def rights(cluster, account, namespace):
    review = {"kind": "SelfSubjectRulesReview", "spec": {"namespace": namespace}}
    path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
    rules = cluster.http.post(path, json=review, headers={"impersonate-user": account}).json()["status"]
    granted = (rule for rule in rules["resourceRules"] if not rule["resources"][0].startswith("selfsubject"))
    return {resource: " ".join(rule["verbs"]) for rule in granted for resource in rule["resources"]}


def test_the_server_has_few_rights_in_one_namespace_and_a_pod_has_none(cluster):
    assert rights(cluster, ACCOUNT, NAMESPACE) == {
        "jobs": "create get list watch delete",
        "pods": "list watch",
        "events": "list watch",
        "secrets": "create",
        "podtemplates": "get",
    }
    assert not rights(cluster, ACCOUNT, "omni") and not rights(cluster, ACCOUNT, "default")
    assert not rights(cluster, f"system:serviceaccount:{NAMESPACE}:omni-runner", NAMESPACE)


@pytest.mark.parametrize(
    ("pod", "container"),
    [
        ({"hostPID": True}, {}),
        ({"hostNetwork": True}, {}),
        ({"volumes": [{"name": "node", "hostPath": {"path": "/srv"}}]}, {}),
        ({}, {"privileged": True, "allowPrivilegeEscalation": True}),
        ({}, {"capabilities": {"add": ["NET_ADMIN"]}}),
        ({}, {"runAsNonRoot": False}),
        ({}, {"seLinuxOptions": {"type": "spc_t"}}),
        ({"securityContext": {"seLinuxOptions": {"role": "system_r"}}}, {}),
        ({"containers": [{"name": "c", "image": "omni", "startupProbe": {"tcpSocket": PROBED}}]}, {}),
        ({"containers": [{"name": "c", "image": "omni", "lifecycle": {"preStop": {"httpGet": PROBED}}}]}, {}),
    ],
)
def test_the_sessions_namespace_admits_no_pod_with_power_over_its_node(cluster, pod, container):
    def create(pod, container):
        context = {"runAsNonRoot": True, "allowPrivilegeEscalation": False} | container
        spec = {"serviceAccountName": "omni-runner", "containers": [{"name": "c", "image": "omni"}]} | pod
        spec["containers"][0]["securityContext"] = context
        body = {"metadata": {"name": "trial"}, "spec": spec}
        return cluster.http.post(f"/api/v1/namespaces/{NAMESPACE}/pods?dryRun=All", json=body)

    assert create({}, {"seLinuxOptions": {"type": "container_engine_t", "level": "s0:c1,c2"}}).is_success
    assert "A session's" in until(lambda: create(pod, container).json().get("message"), 20)


def test_an_overlay_sets_the_image_of_the_server_and_of_sessions(cluster, tmp_path):
    example = re.search(r"```yaml\n(# overlay/.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.DOTALL)[1]
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    (tmp_path / "overlay").mkdir()
    (tmp_path / "overlay/kustomization.yaml").write_text(example)
    applied = cluster.kubectl("apply", "-k", tmp_path / "overlay", "--dry-run=server", "-o", "json")
    found = {item["kind"]: item for item in json.loads(applied)["items"]}
    pods = found["PodTemplate"]["template"]["spec"], found["Deployment"]["spec"]["template"]["spec"]
    assert [pod["containers"][0]["image"] for pod in pods] == ["team/omni:v1"] * 2
    assert pods[0]["nodeSelector"] == {"pool": "agents"} and pods[0]["containers"][0]["envFrom"]


def test_in_a_pod_the_deployments_arguments_serve_with_its_account(cluster, repo):
    account = repo.home / "account"
    account.mkdir()
    (account / "token").write_text(json.loads(cluster.account.read_text())["users"][0]["user"]["token"])
    shutil.copy(cluster.certificate, account / "ca.crt")
    deployment = cluster.call("GET", "/apis/apps/v1/namespaces/omni/deployments/omni")
    args = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    pod = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", "/run"]
    pod += ["--ro-bind", account, "/run/secrets/kubernetes.io/serviceaccount"]
    command = [*pod, "omni", *args, "--bind=127.0.0.1", "--port=0", f"--data={repo.home}/data"]
    env = repo.env | {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(cluster.port)}
    with subprocess.Popen(command, env=env, cwd=repo.home, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if line.startswith("Serving on")).split()[-1]
            assert httpx.get(f"{url}/healthz", trust_env=False, timeout=60).is_success
        finally:
            process.kill()


def test_a_server_with_no_way_in_says_what_is_missing(cluster, tmp_path, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    (broken := tmp_path / "broken").write_text("users: [{token: fake-token")
    for settings, words in (
        ({}, "add --kubeconfig"),
        ({"kubeconfig": str(broken)}, "not a usable kubeconfig"),
        ({"kubeconfig": str(tmp_path / "absent")}, "not a usable kubeconfig"),
        ({"kubeconfig": str(cluster.account), "namespace": "default"}, "forbidden.*Check --namespace"),
    ):
        with pytest.raises(OmniError, match=words):
            Jobs(Settings(data=tmp_path, **settings))
