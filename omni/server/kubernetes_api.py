"""One namespace of a cluster, as plain JSON. The official client signs the requests, and renews the token."""

import json
import logging
import re
import threading
import time
from typing import Any

from kubernetes import client, config
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError

from omni.core.errors import USAGE, OmniError
from omni.core.model import Json

log = logging.getLogger("omni")
TIMEOUT_SECONDS, WATCH_SECONDS, RETRY_SECONDS, PAGE = 30, 300, 2, 500
_QUOTA = re.compile("exceeded quota|status unknown for quota|resourcequotas")


class Declined(OmniError):
    """`status` is 0 when there was no answer. A 401 is `passing` too, since a token is replaced as it expires."""

    def __init__(self, status: int, said: str, retry_after: str = "") -> None:
        super().__init__(f"Kubernetes says: {said}" if status else f"Kubernetes cannot be reached: {said}")
        self.status, self.wait = status, max(int(retry_after) if retry_after.isdecimal() else 0, RETRY_SECONDS)
        self.passing = status in (0, 401, 429) or status >= 500 or bool(_QUOTA.search(said))


class Namespace:
    def __init__(self, name: str, kubeconfig: str) -> None:
        self.name, settings = name, client.Configuration()
        try:
            if kubeconfig:
                config.load_kube_config(kubeconfig, None, settings, persist_config=False)  # type: ignore[no-untyped-call]
            else:
                config.load_incluster_config(settings)  # type: ignore[no-untyped-call]
        except Exception as error:  # A malformed file raises whatever its parser does, and may be quoted.
            if kubeconfig:
                raise OmniError(f"--kubeconfig: {kubeconfig} is not a usable kubeconfig", exit_code=USAGE) from error
            fix = "Outside a cluster, add --kubeconfig FILE."
            raise OmniError("this is not a Pod with a service account", fix=fix, exit_code=USAGE) from error
        settings.retries, settings.connection_pool_maxsize = 0, 8
        self._client = client.ApiClient(settings)

    def call(self, method: str, resource: str, body: Json | None = None, **query: Any) -> Json:
        try:
            return dict(self.open(method, resource, body, **query).json())
        except (HTTPError, ValueError) as error:
            raise Declined(0, str(error)) from None

    def open(self, method: str, resource: str, body: Json | None = None, **query: Any) -> BaseHTTPResponse:
        group = "apis/batch/v1" if resource.startswith("jobs") else "api/v1"
        seconds = TIMEOUT_SECONDS + query.get("timeoutSeconds", 0)
        try:
            request = self._client.param_serialize(
                method,
                f"/{group}/namespaces/{self.name}/{resource}",
                query_params=list(query.items()),
                header_params={"Content-Type": "application/json"},
                body=body,
                auth_settings=["BearerToken"],
            )
            response: BaseHTTPResponse = self._client.call_api(*request, _request_timeout=seconds).response
        except (HTTPError, OSError, client.ApiException, config.ConfigException) as error:
            raise Declined(0, str(getattr(error, "reason", error))) from None
        if response.status >= 300:
            is_status = response.headers.get("content-type") == "application/json"
            said = response.json().get("message", "") if is_status else str(response.reason)
            raise Declined(response.status, said, response.headers.get("retry-after", ""))
        return response


class Mirror:
    """The objects that a selector matches, by name. While the cluster is away, the last seen hold."""

    def __init__(self, namespace: Namespace, resource: str, **selector: str) -> None:
        self._namespace, self._resource, self._selector = namespace, resource, selector
        threading.Thread(target=self._follow, args=[self._list()], daemon=True).start()

    def _list(self) -> str:
        """Returns the version to watch from."""
        items, query = dict[str, Json](), self._selector | {"limit": PAGE}
        while True:
            page = self._namespace.call("GET", self._resource, None, **query)
            items |= {item["metadata"]["name"]: _lean(item) for item in page["items"]}
            if not (rest := page["metadata"].get("continue")):
                self.items = items
                return str(page["metadata"]["resourceVersion"])
            query["continue"] = rest

    def _follow(self, version: str) -> None:
        """However a watch ends, by its time or with a version that is too old, a new list comes before the next."""
        while True:
            try:
                self._watch(version or self._list())
                time.sleep(RETRY_SECONDS)
            except Exception as error:
                log.warning("Watching %s failed, and is tried again: %s", self._resource, error)
                time.sleep(getattr(error, "wait", RETRY_SECONDS))
            version = ""

    def _watch(self, version: str) -> None:
        query = self._selector | {"watch": "true", "resourceVersion": version, "timeoutSeconds": WATCH_SECONDS}
        with self._namespace.open("GET", self._resource, None, **query) as lines:
            for change in map(json.loads, lines):
                if change["type"] == "ERROR":
                    return
                if change["type"] == "DELETED":
                    self.items.pop(change["object"]["metadata"]["name"], None)
                else:
                    self.items[change["object"]["metadata"]["name"]] = _lean(change["object"])


def _lean(item: Json) -> Json:
    item.pop("spec", None)
    item["metadata"].pop("managedFields", None)
    return item
