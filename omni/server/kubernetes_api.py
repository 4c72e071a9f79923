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

TIMEOUT_SECONDS = 30
WATCH_SECONDS = 300
RETRY_SECONDS = 2
PAGE = 500
_QUOTA = re.compile("exceeded quota|status unknown for quota|resourcequotas")


class Declined(OmniError):
    """The cluster refused a request. `status` is 0 when it gave no answer."""

    def __init__(self, status: int, said: str, retry_after: str = "") -> None:
        super().__init__(f"Kubernetes says: {said}" if status else f"Kubernetes cannot be reached: {said}")
        self.status = status
        self.temporary = status in (0, 401, 429) or status >= 500 or bool(_QUOTA.search(said))
        """Whether the same request may succeed later. So may one that got 401: a token is replaced as it expires."""
        self.wait: float = RETRY_SECONDS
        if retry_after.isdecimal():
            self.wait = max(int(retry_after), RETRY_SECONDS)


class Namespace:
    """Makes requests about the objects of one namespace."""

    def __init__(self, name: str, kubeconfig: str) -> None:
        self.name = name
        if kubeconfig:
            configuration = _load_kubeconfig(kubeconfig)
        else:
            configuration = _load_service_account()
        configuration.retries = 0
        configuration.connection_pool_maxsize = 8
        self._client = client.ApiClient(configuration)

    def call(self, method: str, resource: str, body: Json | None = None, **query: Any) -> Json:
        try:
            return dict(self.open(method, resource, body, **query).json())
        except (HTTPError, ValueError) as error:
            raise Declined(0, str(error)) from None

    def open(self, method: str, resource: str, body: Json | None = None, **query: Any) -> BaseHTTPResponse:
        """Makes a request, and leaves its body to be read.

        An API server forbids everything until it has loaded its roles. So a ban is final only if the server repeats it
        after saying that it is ready.
        """
        group = "apis/batch/v1" if resource.startswith("jobs") else "api/v1"
        path = f"/{group}/namespaces/{self.name}/{resource}"
        try:
            return self._send(method, path, body, **query)
        except Declined as refusal:
            if refusal.status != 403 or refusal.temporary:
                raise
            if not self._is_ready():
                refusal.temporary = True
                raise
        return self._send(method, path, body, **query)

    def _is_ready(self) -> bool:
        try:
            self._send("GET", "/readyz", None).drain_conn()
        except Declined:
            return False
        return True

    def _send(self, method: str, path: str, body: Json | None, **query: Any) -> BaseHTTPResponse:
        """A watch gets its own time on top of the usual limit."""
        seconds = TIMEOUT_SECONDS + query.get("timeoutSeconds", 0)
        try:
            request = self._client.param_serialize(
                method,
                path,
                query_params=list(query.items()),
                header_params={"Content-Type": "application/json"},
                body=body,
                auth_settings=["BearerToken"],
            )
            response: BaseHTTPResponse = self._client.call_api(*request, _request_timeout=seconds).response
        except (HTTPError, OSError, client.ApiException, config.ConfigException) as error:
            raise Declined(0, str(getattr(error, "reason", error))) from None

        if response.status >= 300:
            raise _refusal(response)
        return response


def _load_kubeconfig(path: str) -> client.Configuration:
    configuration = client.Configuration()
    try:
        config.load_kube_config(path, None, configuration, persist_config=False)  # type: ignore[no-untyped-call]
    except Exception as error:  # A malformed file raises whatever its parser does, and may be quoted.
        raise OmniError(f"--kubeconfig: {path} is not a usable kubeconfig", exit_code=USAGE) from error
    return configuration


def _load_service_account() -> client.Configuration:
    configuration = client.Configuration()
    try:
        config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
    except Exception as error:
        fix = "Outside a cluster, add --kubeconfig FILE."
        raise OmniError("this is not a Pod with a service account", fix=fix, exit_code=USAGE) from error
    return configuration


def _refusal(response: BaseHTTPResponse) -> Declined:
    said = str(response.reason)
    if response.headers.get("content-type") == "application/json":
        said = response.json().get("message", "")
    return Declined(response.status, said, response.headers.get("retry-after", ""))


class WatchedObjects:
    """A copy of the objects that a selector matches, which a thread keeps up to date. It outlasts an outage."""

    def __init__(self, namespace: Namespace, resource: str, **selector: str) -> None:
        self._namespace = namespace
        self._resource = resource
        self._selector = selector
        self._items: dict[str, Json] = {}

        version = self._list()
        threading.Thread(target=self._follow, args=[version], daemon=True).start()

    def snapshot(self) -> dict[str, Json]:
        """The objects by name. It is a copy, since another thread keeps the mirror up to date."""
        return self._items.copy()

    def _list(self) -> str:
        """Reads every object afresh, and returns the version to watch from."""
        items = {}
        query = self._selector | {"limit": PAGE}
        while True:
            page = self._namespace.call("GET", self._resource, None, **query)
            for item in page["items"]:
                items[item["metadata"]["name"]] = _slimmed(item)
            if not page["metadata"].get("continue"):
                break
            query["continue"] = page["metadata"]["continue"]

        self._items = items
        return str(page["metadata"]["resourceVersion"])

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

                name = change["object"]["metadata"]["name"]
                if change["type"] == "DELETED":
                    self._items.pop(name, None)
                else:
                    self._items[name] = _slimmed(change["object"])


def _slimmed(item: Json) -> Json:
    """Drops the large parts that nothing reads."""
    item.pop("spec", None)
    item["metadata"].pop("managedFields", None)
    return item
