"""Stores the bridge's key in a Secret, so that replicas share it and it survives restarts."""

import base64

from carnet.admission.objects import Kube, Metadata
from carnet.common.errors import Unavailable
from carnet_agent.bridge.cluster import ClusterError
from carnet_agent.bridge.kubernetes.api import KubernetesApi, KubernetesRefused

DATA_KEY = "state"


class _Secret(Kube):
    metadata: Metadata
    data: dict[str, bytes] = {}


class SecretStore:
    """The manifests create the Secret empty, because RBAC cannot limit `create` to one name."""

    def __init__(self, api: KubernetesApi, namespace: str, name: str) -> None:
        self._api, self._name = api, name
        self._secrets = f"/api/v1/namespaces/{namespace}/secrets"

    def load(self) -> str | None:
        secret = self._read()
        return secret.data[DATA_KEY].decode(errors="replace") if secret and DATA_KEY in secret.data else None

    def save(self, state: str, *, first: bool) -> None:
        secret, data = self._read(), {DATA_KEY: base64.b64encode(state.encode()).decode()}
        try:
            if secret is None:
                self._api.write("POST", self._secrets, {"metadata": {"name": self._name}, "data": data})
            elif not (first and DATA_KEY in secret.data):
                precondition = {"resourceVersion": secret.metadata.resource_version} if first else {}
                self._api.write(
                    "PATCH", f"{self._secrets}/{self._name}", {"metadata": precondition, "data": data}
                )
        except ClusterError as error:
            lost_race = isinstance(error, KubernetesRefused) and error.reason in ("Conflict", "AlreadyExists")
            if not (first and lost_race):
                raise Unavailable(f"the bridge's key could not be saved: {error}") from None

    def _read(self) -> _Secret | None:
        try:
            return self._api.find(f"{self._secrets}/{self._name}", _Secret)
        except ClusterError as error:
            raise Unavailable(f"the bridge's key could not be read: {error}") from None
