"""Stores the bridge's key in a Nomad variable, so that replicas share it and it survives restarts."""

from http import HTTPStatus
from urllib.parse import quote

from carnet.common.errors import Code, Refusal
from carnet.common.schema import Lenient
from carnet_agent.bridge.nomad.api import NomadApi, NomadRefused

ITEM_NAME = "carnet_agent"


class _Variable(Lenient):
    Items: dict[str, str]


class VariableStore:
    def __init__(self, api: NomadApi, path: str) -> None:
        self._api, self._name = api, path.strip("/")
        self._path = f"/v1/var/{quote(self._name)}"

    def load(self) -> str | None:
        try:
            items = self._api.read(self._path, _Variable, namespace=self._api.namespace).Items
        except NomadRefused as refusal:
            if refusal.status == HTTPStatus.NOT_FOUND:
                return None
            raise
        if set(items) != {ITEM_NAME}:
            message = f"the Nomad variable {self._name} holds other items: give the bridge a path of its own"
            raise Refusal(Code.INVALID_REQUEST, message)
        return items[ITEM_NAME]

    def save(self, state: str, *, first: bool) -> None:
        query = {"namespace": self._api.namespace, "cas": "0" if first else None}
        try:
            self._api.call("PUT", self._path, query, _Variable({ITEM_NAME: state}))
        except NomadRefused as refusal:
            if refusal.status != HTTPStatus.CONFLICT:  # a conflict means that another replica saved first
                raise
