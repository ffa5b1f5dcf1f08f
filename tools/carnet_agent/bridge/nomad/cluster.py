"""Nomad's keys and allocations, in every namespace."""

import logging
import threading
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus

import urllib3

from carnet.api.schemas.public import AllocationView
from carnet.common.errors import quoted
from carnet.common.schema import Lenient
from carnet_agent.bridge.cluster import Census, ClusterError
from carnet_agent.bridge.nomad.api import MAX_REPLY, NomadApi, NomadRefused, decode, network_faults

NAMESPACES_EVERY = 2  # seconds

log = logging.getLogger("carnet")


class Task(Lenient):
    State: str


class Allocation(Lenient):
    ID: str
    ClientStatus: str
    TaskStates: dict[str, Task] | None = None

    @property
    def has_ended(self) -> bool:
        """`unknown` is a node that may return, and an order to stop is not yet a stop."""
        if self.ClientStatus == "failed":  # from the first task that fails, before any `poststop` task runs
            return all(task.State == "dead" for task in (self.TaskStates or {}).values())
        return self.ClientStatus in ("complete", "lost")


class _Payload(Lenient):
    Allocation: Allocation


class _Event(Lenient):
    Payload: _Payload


class _Events(Lenient):
    Events: list[_Event] = []


class _Namespace(Lenient):
    Name: str


class NomadCluster:
    def __init__(self, api: NomadApi) -> None:
        self._api = api

    def keys(self) -> bytes:
        return self._api.call("GET", "/.well-known/jwks.json", {})

    def census(self) -> Census:
        # Task states are most of a listing's bulk, and only a failed allocation is judged by them.
        found = [
            *self._list("*", filter='ClientStatus != "failed"', task_states="false"),
            *self._list("*", filter='ClientStatus == "failed"'),
        ]
        ended = {allocation.ID for allocation in found if allocation.has_ended}
        return Census(live={allocation.ID for allocation in found} - ended, ended=ended)

    def has_ended(self, allocation: AllocationView) -> bool:
        namespace = allocation.attributes.get("namespace")
        if not isinstance(namespace, str) or allocation.attributes.get("allocation_id") != allocation.id:
            return False  # the source names its allocations by something other than Nomad's id
        # Asked of one namespace, Nomad says when that is forbidden. Read by id alone, it says "unknown".
        try:
            return all(each.has_ended for each in self._list(namespace, prefix=allocation.id))
        except NomadRefused as refusal:
            if refusal.status != HTTPStatus.FORBIDDEN:
                raise
        log.warning("cannot tell if %s has ended: no read-job in namespace %s", allocation.id, namespace)
        return False

    def watch(self) -> Iterator[str]:
        namespaces = self._namespaces()
        if not namespaces:
            raise ClusterError("Nomad shows the bridge no namespace; check NOMAD_TOKEN and its ACL policy")
        stream = self._api.open("GET", "/v1/event/stream", {"topic": "Allocation", "namespace": "*"})
        return self._ended_in(stream, namespaces)

    def _ended_in(self, stream: urllib3.BaseHTTPResponse, namespaces: set[str]) -> Iterator[str]:
        over = threading.Event()
        threading.Thread(target=self._cut_when_outdated, args=(stream, namespaces, over), daemon=True).start()
        try:
            for line in _lines(stream):
                for event in decode(line, _Events).Events:
                    if event.Payload.Allocation.has_ended:
                        yield event.Payload.Allocation.ID
        except ClusterError:
            if not over.is_set():
                raise
        finally:
            over.set()
            stream.close()

    def _cut_when_outdated(
        self, stream: urllib3.BaseHTTPResponse, namespaces: set[str], over: threading.Event
    ) -> None:
        """A stream covers only the namespaces that there were when it began."""
        while not over.wait(NAMESPACES_EVERY):
            with suppress(ClusterError):  # the stream itself tells of a Nomad in trouble
                if self._namespaces() != namespaces:
                    over.set()
                    with suppress(OSError, ValueError, RuntimeError):  # it has just ended by itself
                        stream.shutdown()

    def _namespaces(self) -> set[str]:
        return {namespace.Name for namespace in self._api.read("/v1/namespaces", list[_Namespace])}

    def _list(self, namespace: str, **query: str) -> Iterator[Allocation]:
        return self._api.read_pages("/v1/allocations", Allocation, namespace=namespace, **query)


def _lines(stream: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    """Each as it arrives. Nomad answers 200 first, and gives a refusal as the stream's last words."""
    unfinished = bytearray()
    with network_faults():
        while chunk := stream.read1(MAX_REPLY):
            *finished, rest = chunk.split(b"\n")
            for end in finished:
                yield bytes(unfinished + end)
                unfinished.clear()
            unfinished += rest
            if len(unfinished) > MAX_REPLY:
                raise ClusterError("Nomad's event stream has a line without end")
    if unfinished:
        raise ClusterError(f"Nomad ended its event stream with {quoted(unfinished.decode(errors='replace'))}")
