"""Calls to the API server. The official client finds, authenticates and reaches it.

Replies are decoded into our own few fields: building the client's models for every pod costs far more.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import msgspec
import urllib3

from carnet.admission.objects import Kube
from carnet.common.errors import Code, Refusal, quoted
from carnet.common.limits import KIB
from carnet_agent.bridge.cluster import ClusterError
from carnet_agent.network import trusting

T = TypeVar("T")

PAGE_SIZE = 500
CONNECT_TIMEOUT = 5
READ_TIMEOUT = 30
WATCH_SECONDS = 60  # the server ends each watch by then, so a longer silence is a dead connection

Query = Mapping[str, str | int]


class ListMetadata(Kube):
    resource_version: str = ""
    next: str = msgspec.field(default="", name="continue")


class Page(Kube, Generic[T]):
    metadata: ListMetadata
    items: list[T]


class Event(Kube):
    type: str
    object: msgspec.Raw


class Status(Kube):
    code: int
    reason: str = ""
    message: str = ""


class Rejected(ClusterError):
    """The API server's own refusal. A proxy's error page is a plain `ClusterError`, and proves nothing."""

    def __init__(self, what: str, status: Status) -> None:
        super().__init__(f"{what}: {status.code} {status.reason}: {quoted(status.message)}")
        self.reason = status.reason


class Api:
    def __init__(self, client: Any) -> None:
        self._client = client

    def get(self, path: str, schema: type[T], query: Query | None = None) -> T:
        """With no `resourceVersion`, every read is a consistent one."""
        with self._call("GET", path, query) as response:
            return msgspec.json.decode(response.data, type=schema)

    def find(self, path: str, schema: type[T]) -> T | None:
        try:
            return self.get(path, schema)
        except Rejected as rejection:
            if rejection.reason == "NotFound":
                return None
            raise

    def each(self, path: str, schema: type[T], **query: str) -> Iterator[T]:
        paged: Any = Page[schema]  # type: ignore[valid-type]
        cursor = ""
        while True:
            page = self.get(path, paged, {"limit": PAGE_SIZE, "continue": cursor, **query})
            yield from page.items
            if not (cursor := page.metadata.next):
                return

    def watch(self, path: str, schema: type[T], version: str) -> Iterator[tuple[str, T]]:
        """The type and object of each change after `version`, until the server ends the watch."""
        query: Query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": WATCH_SECONDS,
        }
        with self._call("GET", path, query, wait=WATCH_SECONDS + READ_TIMEOUT) as response:
            for line in _lines(response):
                event = msgspec.json.decode(line, type=Event)
                if event.type == "ERROR":
                    raise Rejected(f"watch {path}", msgspec.json.decode(event.object, type=Status))
                yield event.type, msgspec.json.decode(event.object, type=schema)

    def write(self, method: str, path: str, body: Mapping[str, object]) -> None:
        """A PATCH is a JSON merge patch."""
        with self._call(method, path, body=body) as response:
            response.drain_conn()

    @contextmanager
    def _call(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: Mapping[str, object] | None = None,
        wait: int = READ_TIMEOUT,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        what = f"{method} {path}"
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            request = self._client.param_serialize(
                method,
                path,
                query_params=list((query or {}).items()),
                header_params={
                    "Accept": "application/json, application/jwk-set+json",
                    "Content-Type": content_type,
                },
                body=body,
                auth_settings=["BearerToken"],
            )
            response = self._client.call_api(*request, _request_timeout=(CONNECT_TIMEOUT, wait)).response
        except Exception as error:  # the client wraps TLS faults, and runs credential plug-ins
            raise ClusterError(f"{what}: {' '.join(str(error).split())}") from error
        try:
            if not 200 <= response.status < 300:
                raise Rejected(what, msgspec.json.decode(response.data, type=Status))
            yield response
        except msgspec.DecodeError:
            raise ClusterError(f"{what}: the reply ({response.status}) is not an API server's") from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise ClusterError(f"{what}: {error}") from error
        finally:
            response.close()
            response.release_conn()


def _lines(response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    """Each as it arrives. urllib3's own iterator waits for 64 KiB if a proxy has undone the chunking."""
    rest = b""
    while received := response.read1(64 * KIB):
        *lines, rest = (rest + received).split(b"\n")
        yield from lines


def connect(kubeconfig: str | None, context: str | None) -> Api:
    """With no `kubeconfig`, as the service account of the pod that we run in."""
    try:
        from kubernetes import client, config
    except ImportError:
        message = (
            "this command needs the Kubernetes client. In Carnet's checkout: pip install '.[kubernetes]'"
        )
        raise Refusal(Code.INVALID_REQUEST, message) from None

    settings = client.Configuration(retries=False)
    try:
        if kubeconfig is None:
            config.load_incluster_config(settings)
        else:
            config.load_kube_config(kubeconfig, context, settings, persist_config=False)
    except Exception as error:  # noqa: BLE001 - a malformed file raises anything, perhaps quoting a token
        cause = error if isinstance(error, config.ConfigException) else "it is not a kubeconfig file"
        where = kubeconfig or "the pod's service account"
        raise Refusal(Code.INVALID_REQUEST, f"no cluster can be reached through {where}: {cause}") from None

    official = client.ApiClient(settings)
    if settings.verify_ssl and settings.ssl_ca_cert:
        # The client has no setting for this, and Python 3.13's default refuses older cluster CAs.
        official.rest_client.pool_manager.connection_pool_kw["ssl_context"] = trusting(settings.ssl_ca_cert)
    return Api(official)
