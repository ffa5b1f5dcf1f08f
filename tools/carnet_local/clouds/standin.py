"""What the stand-ins share: faults on demand, and trust that is kept in step with the policy."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf
from threading import Event, RLock
from typing import Any, Generic
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec
from msgspec.structs import replace
from werkzeug import Request, Response
from werkzeug.exceptions import HTTPException

from carnet.common.errors import Refusal
from carnet.policy.model import GcpIdentity, Policy
from carnet_authoring.trust.targets import Cloud, Declared, Selection, Target, select
from carnet_local.clouds.verifier import Verifier

LONGEST_HANG = 60


class Fault(Enum):
    ERROR = auto()
    THROTTLE = auto()
    HANG = auto()
    CUT = auto()
    NONSENSE = auto()
    NO_KEYS = auto()  # the cloud failed to fetch our keys
    NO_ISSUER = auto()  # the cloud could not reach us at all


class Rejected(Exception):
    """An error reply, which each cloud puts in its own shape."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message


@dataclass
class _Outage:
    fault: Fault | None = None
    times: float = inf
    at: str = ""
    over: Event = field(default_factory=Event)


class StandIn(ABC, Generic[Cloud]):
    kind: type[Cloud]
    faults: dict[Fault, tuple[int, str]]  # the status and the code that this cloud has for each

    def __init__(self, verifier: Verifier) -> None:
        self.url = ""
        self.calls = 0
        self.verifier = verifier
        self._lock = RLock()
        self._outage = _Outage()
        self._selection: Selection[Cloud] = Selection()
        self._generated: dict[str, Any] = {}

    def fail(self, fault: Fault | None, times: int | None = None, at: str = "") -> None:
        """Fails the next `times` calls, or all, whose path holds `at`. None ends it."""
        self._outage.over.set()
        self._outage = _Outage(fault, inf if times is None else times, at)

    def trust(self, policy: Policy | None) -> None:
        with self._lock:
            self._remove_all()
            self._generated = {}
            self._selection = select(policy, self.kind, {}) if policy else Selection()
            self._apply()

    def reset(self) -> None:
        self.calls = 0
        self.fail(None)
        self.trust(None)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ)
        request.get_data()  # an unread body would turn every fault into a cut connection
        try:
            response = self._play_fault(request) or self._answer(request)
        except Rejected as rejected:
            response = self._error(request, rejected)
        except HTTPException as error:
            return error(environ, start_response)
        return response(environ, start_response)

    def _meet(self, subject: str, resource: str = "") -> None:
        """Does what its administrator would for a template: runs `carnet trust --set` with the new values."""
        with self._lock:
            found = [_target(declared, subject, resource) for declared in self._selection.waiting]
            if new := [target for target in found if target and target not in self._selection.targets]:
                self._selection.targets.extend(new)
                self._apply()

    def _apply(self) -> None:
        """Like Terraform, it touches only what has changed, so a test's alterations stay."""
        generated = self._generate(self._selection.targets)
        changed = {name: thing for name, thing in generated.items() if self._generated.get(name) != thing}
        self._install(deepcopy(changed))
        self._generated = generated

    def _play_fault(self, request: Request) -> Response | None:
        with self._lock:
            self.calls += 1
            outage = self._outage
            if not outage.fault or outage.times < 1 or outage.at not in request.path:
                return None
            outage.times -= 1
        if outage.fault is Fault.NONSENSE:
            return Response("<html><body>Welcome to the proxy<p></body>", mimetype="text/html")
        if outage.fault in self.faults:
            raise Rejected(*self.faults[outage.fault], "the stand-in was told to fail")
        if outage.fault is Fault.HANG:
            outage.over.wait(LONGEST_HANG)
        raise ConnectionResetError  # the server drops the connection

    @abstractmethod
    def _answer(self, request: Request) -> Response: ...

    @abstractmethod
    def _error(self, request: Request, rejected: Rejected) -> Response: ...

    @abstractmethod
    def _generate(self, targets: list[Target[Cloud]]) -> dict[str, Any]:
        """The objects in the output of `carnet trust`, by name."""

    @abstractmethod
    def _install(self, changed: dict[str, Any]) -> None: ...

    @abstractmethod
    def _remove_all(self) -> None: ...


def json_reply(body: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body), status, mimetype="application/json")


def _target(declared: Declared[Cloud], subject: str, resource: str) -> Target[Cloud] | None:
    values = declared.values_in(subject, resource)
    if values is None:
        return None
    if isinstance(declared.identity, GcpIdentity) and not set(declared.needs) <= set(values):
        # The exchange comes first, and does not yet say which service account is meant.
        alone = replace(declared.identity, service_account=None)
        declared = Declared(declared.trust_domain, declared.workload, declared.name, alone)
    with suppress(Refusal):
        return declared.fill({name: values[name] for name in declared.needs if name in values})
    return None
