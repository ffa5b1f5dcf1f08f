"""A region's name. Nomad's API shows no id for a cluster, so the first bridge stores one in a variable."""

import uuid
from http import HTTPStatus

from carnet.common.schema import Lenient
from carnet_agent.bridge.cluster import ClusterError, NameForbidden
from carnet_agent.bridge.nomad.api import NomadApi, NomadRefused

# Fixed, so that all bridges of a region find the same name. Nomad copies no variable to another region.
NAMESPACE, VARIABLE = "carnet", "carnet/cluster"
_PATH = f"/v1/var/{VARIABLE}"


class _Items(Lenient):
    id: uuid.UUID


class _Variable(Lenient):
    Items: _Items


def read_or_create_name(api: NomadApi) -> str:
    try:
        name = _read(api) or _create(api)
    except NomadRefused as refusal:
        if refusal.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.BAD_REQUEST):  # 400: no such namespace
            raise
        fix = f"let it read and write the variable {VARIABLE} in the namespace {NAMESPACE}"
        raise NameForbidden(f"{fix}, as deploy/nomad/bridge.policy.hcl does") from None
    if name is None:
        raise ClusterError(f"the Nomad variable {VARIABLE} could not be read back")
    return name


def _read(api: NomadApi) -> str | None:
    try:
        return f"nomad:{api.read(_PATH, _Variable, namespace=NAMESPACE).Items.id}"
    except NomadRefused as refusal:
        if refusal.status != HTTPStatus.NOT_FOUND:
            raise
    return None


def _create(api: NomadApi) -> str | None:
    try:
        api.call("PUT", _PATH, {"namespace": NAMESPACE, "cas": "0"}, _Variable(_Items(uuid.uuid4())))
    except NomadRefused as refusal:
        if refusal.status != HTTPStatus.CONFLICT:  # a conflict means that another replica wrote first
            raise
    return _read(api)
