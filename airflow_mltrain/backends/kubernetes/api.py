"""Requests to the API server, as plain JSON and with our own errors.

The SDK signs in and sets up TLS. Its generated models are left out: building them for a list of
a thousand pods would hold the triggerer's interpreter for seconds.
"""

import contextlib
import copy
import json
import logging
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from urllib.parse import quote, urlencode

import urllib3
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from airflow_mltrain.model import clock
from airflow_mltrain.model.clock import Skew
from airflow_mltrain.model.errors import (
    AlreadyExists,
    Refused,
    SignInExpired,
    Unavailable,
    retry_after,
)
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.status import Scope

log = logging.getLogger(__name__)

TIMEOUT = urllib3.Timeout(connect=10, read=30)
# A followed log may be silent for good reason, or stalled. Either way it is then opened again.
_FOLLOW_TIMEOUT = urllib3.Timeout(connect=10, read=60)
_CONNECTIONS = 64
_GROUPS = {
    "jobs": "apis/batch/v1",
    "resourceclaimtemplates": "apis/resource.k8s.io/v1",
    "selfsubjectaccessreviews": "apis/authorization.k8s.io/v1",
}
_NODES, _NODES_LAST = "api/v1/nodes", 300.0
# Most of a Node is its list of images.
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
_BIND_THEM = "Name this user, or a group of it, in their RoleBinding."
_COMPOSERS_NAMESPACE = "composer-user-workloads"
_NOT_IN_COMPOSER = (
    "Composer 3 lets no task create Jobs, ConfigMaps or Secrets in its own cluster: train in "
    "another, with cluster={'gke': NAME, 'location': LOCATION}. On Composer 2, the manifests in "
    "deploy/kubernetes grant that."
)
_WARNING = re.compile(r'299 - "((?:[^"\\]|\\.)*)"')
_CLUSTER_WIDE = {"persistentvolumes", "selfsubjectaccessreviews"}


class NotFound(Refused):
    """There is no such object, namespace or kind."""


class OverQuota(Refused):
    """A ResourceQuota has no room for one more object."""


class Untrusted(Refused):
    """The server's certificate is not from the authority that we were given."""


class Unreachable(Unavailable):
    """No answer came."""


class NoLog(Exception):
    """The pod is gone, or has not started."""


class _Nodes:
    """What all namespaces of a cluster share."""

    asked = float("-inf")
    labels: Sequence[Json] | None = None


class Api:
    """One namespace. A resource is named by its plural, as in `api.get("jobs", name)`."""

    def __init__(self, configuration: Configuration, namespace: str, cluster: str = "") -> None:
        configuration.connection_pool_maxsize = _CONNECTIONS
        self._configuration = configuration
        self._pool = RESTClientObject(configuration).pool_manager
        self._cluster = {"cluster": cluster} if cluster else {}
        self.namespace = namespace
        self.skew = Skew()
        self._nodes = _Nodes()
        self.around_each_call: Callable[[], contextlib.AbstractContextManager[None]]
        self.around_each_call = contextlib.nullcontext

    @property
    def scope(self) -> Scope:
        return {"namespace": self.namespace, **self._cluster}

    def within(self, namespace: str) -> "Api":
        other = copy.copy(self)
        other.namespace = namespace
        return other

    def version(self) -> Json:
        return self._call("GET", "version", "read the cluster's version")

    def kinds_in(self, group_version: str) -> set[str]:
        """By their plurals. Whoever has signed in may ask."""
        with contextlib.suppress(Refused):
            found = self._call("GET", f"apis/{group_version}", f"read the API {group_version}")
            return {each["name"] for each in found.get("resources") or ()}
        return set()

    def node_labels(self) -> Sequence[Json] | None:
        """As they were some minutes ago at most. None if the cluster does not tell us."""
        known = self._nodes
        if clock.now() - known.asked > _NODES_LAST:
            known.asked, known.labels = clock.now(), None
            with contextlib.suppress(Refused, Unavailable):
                found = self._call("GET", _NODES, "list nodes")["items"] or ()
                known.labels = [each["metadata"].get("labels", {}) for each in found]
        return known.labels

    def get(self, plural: str, name: str) -> Json | None:
        with contextlib.suppress(NotFound):
            return self._call("GET", self._path(plural, name), f"get {plural}")
        return None

    def list(self, plural: str, labels: str = "", fields: str = "") -> list[Json]:
        path = self._path(plural, labelSelector=labels, fieldSelector=fields)
        items: list[Json] = self._call("GET", path, f"list {plural}")["items"] or []
        return items

    def create(self, manifest: Json) -> Json:
        plural = f"{manifest['kind'].lower()}s"
        # Without this, the server silently drops a misspelt field of `overrides`.
        path = self._path(plural, fieldValidation="Strict")
        return self._call("POST", path, f"create {plural}", manifest)

    def is_taken(self, manifest: Json) -> bool:
        """Whether this name exists. A dry run needs no right but to create."""
        plural = f"{manifest['kind'].lower()}s"
        try:
            self._call("POST", self._path(plural, dryRun="All"), f"create {plural}", manifest)
        except AlreadyExists:
            return True
        return False

    def patch(self, plural: str, target: Json, change: Json) -> None:
        """Change this very object, and not a later one of its name. If it is gone, do nothing."""
        name, uid = target["metadata"]["name"], target["metadata"]["uid"]
        change = {**change, "metadata": {**change.get("metadata", {}), "uid": uid}}
        with contextlib.suppress(NotFound):
            self._call("PATCH", self._path(plural, name), f"patch {plural}", change)

    def log(self, pod: str, container: str, since: str, follow: bool) -> Generator[bytes]:
        """Yield a log with its timestamps. One that breaks off raises `Unavailable`."""
        query = {"container": container, "sinceTime": since, "follow": "true" if follow else ""}
        path = self._path("pods", pod, "log", timestamps="true", **query)
        with self.around_each_call(), _reaching("get pods/log"):
            response = self._send("GET", path, None, _FOLLOW_TIMEOUT if follow else TIMEOUT)
            try:
                if response.status in (204, 400, 404):
                    raise NoLog
                if response.status != 200:
                    raise self._error(response, "get pods/log")
                yield from response.stream(2**16)
            finally:
                response.close()
                response.release_conn()

    def _path(self, plural: str, *names: str, **query: str) -> str:
        scope = [] if plural in _CLUSTER_WIDE else ["namespaces", self.namespace]
        parts = [quote(part, safe="") for part in (*scope, plural, *names)]
        given = urlencode({name: value for name, value in query.items() if value})
        return "/".join([_GROUPS.get(plural, "api/v1"), *parts]) + (f"?{given}" if given else "")

    def _call(self, method: str, path: str, action: str, body: Json | None = None) -> Json:
        with self.around_each_call(), _reaching(action):
            response = self._send(method, path, body, TIMEOUT)
            self.skew.note(response.headers.get("Date"))
            if response.status >= 300:
                raise self._error(response, action)
            content = response.data
        # Admission says in this way what it has changed, or will refuse of the pods.
        if body and body.get("kind") == "Job":
            for words in _WARNING.findall(response.headers.get("Warning", "")):
                log.warning("The cluster warns: %s", re.sub(r"\\(.)", r"\1", words))
        try:
            answer: Json = json.loads(content, object_hook=_without_bookkeeping)
        except ValueError:
            raise Unavailable(f"Could not {action}: the answer was not from Kubernetes.") from None
        return answer

    def _send(
        self, method: str, path: str, body: Json | None, timeout: urllib3.Timeout
    ) -> urllib3.BaseHTTPResponse:
        headers = {
            "User-Agent": "airflow-mltrain",
            "Accept-Encoding": "gzip",
            "Content-Type": f"application/{'merge-patch+json' if method == 'PATCH' else 'json'}",
        }
        if path == _NODES:
            headers["Accept"] = _ONLY_METADATA
        # Asking for the token is what has the SDK renew one that is about to expire.
        if token := self._configuration.auth_settings().get("BearerToken", {}).get("value"):
            headers["Authorization"] = token.strip()
        return self._pool.request(
            method,
            f"{self._configuration.host.rstrip('/')}/{path}",
            body=None if body is None else json.dumps(body).encode(),
            headers=headers,
            timeout=timeout,
            retries=False,
            preload_content=False,
        )

    def _error(self, response: urllib3.BaseHTTPResponse, action: str) -> Exception:
        try:
            status = dict(json.loads(response.data))
        except (TypeError, ValueError):
            status = {}
        code, words = response.status, str(status.get("message") or response.reason)[:2000]
        message = f"Could not {action} in the namespace {self.namespace!r}: {words} ({code})."
        # When an exec plugin fails to renew a token, the SDK goes on with none.
        if code == 401 or (code == 403 and "system:anonymous" in words):
            return SignInExpired(message)
        if status.get("reason") == "AlreadyExists":
            return AlreadyExists(message)
        if code in (408, 409, 429) or code >= 500 or "status unknown for quota" in words:
            return Unavailable(message, retry_after(response.headers))
        if code == 404:
            return NotFound(message)
        if "exceeded quota" in words:
            return OverQuota(message)
        if code == 403 and " cannot " in words and self.namespace == _COMPOSERS_NAMESPACE:
            return Refused(message, _NOT_IN_COMPOSER)
        if code == 403 and " cannot " in words:
            fix = "The manifests in deploy/kubernetes grant that."
            return Refused(message, f"{fix} {_BIND_THEM}" if self._cluster else fix)
        return Refused(message)


def _without_bookkeeping(fields: Json) -> Json:
    """Much of a list is `managedFields`, which we never read.

    A hook also lets other threads run. Without one, parsing a long list stops the event loop.
    """
    if "resourceVersion" in fields:
        fields.pop("managedFields", None)
    return fields


@contextlib.contextmanager
def _reaching(action: str) -> Iterator[None]:
    try:
        yield
    except (urllib3.exceptions.HTTPError, OSError) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            fix = "Put the cluster's authority in the kubeconfig."
            raise Untrusted(f"Could not {action}: {error}.", fix) from None
        raise Unreachable(f"Could not {action}: {error}") from None
