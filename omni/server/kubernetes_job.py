"""A launch's Job and Secret, made from the namespace's PodTemplate."""

import os
import re

from omni.core.api import Launch
from omni.core.errors import OmniError
from omni.core.model import Json
from omni.sandbox.secrets import SECRET_NAME

TEMPLATE, CONTAINER, SERVER_LABEL = "podtemplates/omni-runner", "runner", "omni/server"
COMMAND = ("python", "-P", "-m", "omni.client.pod")
RETRIES, KEPT_SECONDS, NO_SANDBOX = 2, 3600, os.EX_CONFIG
_REFERENCE = r"\$\([^()\s]+\)"
_SPELLED_LOGIN = re.compile(rf"://(?!([^/@\s:]*:)?{_REFERENCE}@)[^/@\s]+@")
_FAILURE_RULES = [
    {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
    {"action": "FailJob", "onExitCodes": {"containerName": CONTAINER, "operator": "In", "values": [NO_SANDBOX]}},
]


def check_template(template: Json) -> Json:
    """`$(NAME)` spells nothing out: the kubelet puts that variable's value there."""
    spec = template["spec"]
    if not any(container["name"] == CONTAINER for container in spec["containers"]):
        raise OmniError(f"{TEMPLATE} has no container called `{CONTAINER}`")
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        for variable in container.get("env", ()):
            name, value = variable["name"], variable.get("value", "")
            if (SECRET_NAME.search(name) and re.sub(_REFERENCE, "", value)) or _SPELLED_LOGIN.search(value):
                raise OmniError(f"{TEMPLATE} spells out {name}", fix="Put it in a Secret, and use `secretKeyRef`.")
    return template


def job_for(launch: Launch, template: Json, server: str) -> Json:
    given, spec = template.get("metadata", {}), template["spec"]
    labels = given.get("labels", {}) | {SERVER_LABEL: server}
    containers = [_runner(each, launch) if each["name"] == CONTAINER else each for each in spec["containers"]]
    pod = spec | {"containers": containers, "restartPolicy": "Never", "automountServiceAccountToken": False}
    return {
        "metadata": {"name": launch.name, "labels": labels},
        "spec": {
            "backoffLimit": RETRIES,
            "podFailurePolicy": {"rules": _FAILURE_RULES},
            "ttlSecondsAfterFinished": KEPT_SECONDS,
            "template": {"metadata": given | {"labels": labels}, "spec": pod},
        },
    }


def secret_for(launch: Launch, job: Json) -> Json:
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": launch.name, "uid": job["metadata"]["uid"]}
    metadata = {"name": launch.name, "ownerReferences": [owner]}
    return {"metadata": metadata, "immutable": True, "stringData": {"token": launch.token}}


def _runner(container: Json, launch: Launch) -> Json:
    """The template may name a nearer address for the server. Its order is kept, for the sake of `$(NAME)`."""
    env = {variable["name"]: variable for variable in container.get("env", ())}
    env.setdefault("OMNI_RUNNER_URL", {"name": "OMNI_RUNNER_URL", "value": launch.url})
    token = {"secretKeyRef": {"name": launch.name, "key": "token"}}
    env["OMNI_RUNNER_TOKEN"] = {"name": "OMNI_RUNNER_TOKEN", "valueFrom": token}
    return container | {"command": COMMAND, "env": [*env.values()], "terminationMessagePolicy": "FallbackToLogsOnError"}
