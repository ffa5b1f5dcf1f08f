"""A Kubernetes cluster as the bridge sees it: an allocation is a pod, known by its uid."""

import time
from collections.abc import Iterator
from datetime import datetime
from urllib.parse import quote

from msgspec import Raw

from carnet.admission.objects import Kube
from carnet.api.schemas.public import AllocationView
from carnet_agent.bridge.cluster import Census
from carnet_agent.bridge.kubernetes.api import Api, Page

PODS = "/api/v1/pods"
FINAL_PHASES = ("Succeeded", "Failed")
AFTER_GRACE = 60  # seconds for which the API server itself honours a pod's token past its grace period


class _Metadata(Kube):
    uid: str = ""  # a bookmark has only a version
    resource_version: str = ""
    deletion_timestamp: datetime | None = None  # the end of the grace period


class _Status(Kube):
    phase: str = ""


class _Pod(Kube):
    metadata: _Metadata
    status: _Status = _Status()

    @property
    def ended(self) -> bool:
        """A pod whose node is lost stays Terminating for good, so time alone must end it."""
        deadline = self.metadata.deletion_timestamp
        overdue = deadline is not None and time.time() > deadline.timestamp() + AFTER_GRACE
        return overdue or self.status.phase in FINAL_PHASES


class KubernetesCluster:
    def __init__(self, api: Api) -> None:
        self._api = api

    def keys(self) -> bytes:
        return bytes(self._api.get("/openid/v1/jwks", Raw))

    def census(self) -> Census:
        census = Census(live=set(), ended=set())
        for pod in self._api.each(PODS, _Pod):
            (census.ended if pod.ended else census.live).add(pod.metadata.uid)
        return census

    def watch(self) -> Iterator[str]:
        return self._ended_since(self._api.get(PODS, Page[_Pod], {"limit": 1}).metadata.resource_version)

    def has_ended(self, allocation: AllocationView) -> bool:
        namespace, name = allocation.attributes.get("namespace"), allocation.attributes.get("pod")
        is_pod = allocation.attributes.get("pod_uid") == allocation.id
        if not (is_pod and isinstance(namespace, str) and isinstance(name, str)):
            return False
        path = f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}"
        pod = self._api.find(path, _Pod)
        if pod is None:
            return True
        return pod.ended if pod.metadata.uid == allocation.id else bool(pod.metadata.uid)  # names recur

    def _ended_since(self, version: str) -> Iterator[str]:
        """Resumes each watch where the last one ended. If that is too long ago (410), it raises."""
        while True:
            opened = time.monotonic()
            for change, pod in self._api.watch(PODS, _Pod, version):
                version = pod.metadata.resource_version
                if change == "DELETED" or pod.ended:
                    yield pod.metadata.uid
            time.sleep(max(0, opened + 1 - time.monotonic()))  # a server that is going down ends each at once
