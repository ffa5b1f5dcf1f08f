"""The base class of the stand-in clouds: injected faults, and trust that follows the policy."""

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
from carnet.identities.gcp import GcpIdentity
from carnet.policy.model import Policy
from carnet_authoring.trust.targets import (
    CloudIdentity,
    DeclaredIdentity,
    TrustSelection,
    TrustTarget,
    select,
)
from carnet_local.clouds.verifier import CloudVerifier

MAX_HANG_SECONDS = 60


class Fault(Enum):
    ERROR = auto()
    THROTTLE = auto()
    HANG = auto()
    CUT = auto()
    NONSENSE = auto()
    NO_KEYS = auto()  # the cloud failed to fetch our keys
    NO_ISSUER = auto()  # the cloud could not reach us at all


class CloudError(Exception):
    """An error reply. Each stand-in formats it as its cloud does."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message


@dataclass
class _ActiveFault:
    fault: Fault | None = None
    times: float = inf
    at: str = ""
    over: Event = field(default_factory=Event)


class StandIn(ABC, Generic[CloudIdentity]):
    kind: type[CloudIdentity]
    faults: dict[Fault, tuple[int, str]]  # the status and the code that this cloud has for each

    def __init__(self, verifier: CloudVerifier) -> None:
        self.url = ""
        self.calls = 0
        self.verifier = verifier
        self._lock = RLock()
        self._active_fault = _ActiveFault()
        self._selection: TrustSelection[CloudIdentity] = TrustSelection()
        self._generated: dict[str, Any] = {}

    def fail(self, fault: Fault | None, times: int | None = None, at: str = "") -> None:
        """Fails the next `times` calls (default: all) whose path contains `at`. None ends the fault."""
        self._active_fault.over.set()
        self._active_fault = _ActiveFault(fault, inf if times is None else times, at)

    def trust(self, policy: Policy | None) -> None:
        with self._lock:
            self._remove_all()
            self._generated = {}
            self._selection = select(policy, self.kind, {}) if policy else TrustSelection()
            self._apply()

    def reset(self) -> None:
        self.calls = 0
        self.fail(None)
        self.trust(None)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ)
        request.get_data()  # an unread body would turn every fault into a cut connection
        try:
            response = self._inject_fault(request) or self._answer(request)
        except CloudError as failure:
            response = self._error(request, failure)
        except HTTPException as error:
            return error(environ, start_response)
        return response(environ, start_response)

    def _trust_new_subject(self, subject: str, resource: str = "") -> None:
        """Adds trust for a new subject of a templated identity, as `carnet trust --set` would."""
        with self._lock:
            found = [_target(declared, subject, resource) for declared in self._selection.missing_values]
            if new := [target for target in found if target and target not in self._selection.targets]:
                self._selection.targets.extend(new)
                self._apply()

    def _apply(self) -> None:
        """Installs only the objects that changed, as Terraform does, so a test's own changes stay."""
        generated = self._generate(self._selection.targets)
        changed = {name: thing for name, thing in generated.items() if self._generated.get(name) != thing}
        self._install(deepcopy(changed))
        self._generated = generated

    def _inject_fault(self, request: Request) -> Response | None:
        with self._lock:
            self.calls += 1
            active = self._active_fault
            if not active.fault or active.times < 1 or active.at not in request.path:
                return None
            active.times -= 1
        if active.fault is Fault.NONSENSE:
            return Response("<html><body>Welcome to the proxy<p></body>", mimetype="text/html")
        if active.fault in self.faults:
            raise CloudError(*self.faults[active.fault], "the stand-in was told to fail")
        if active.fault is Fault.HANG:
            active.over.wait(MAX_HANG_SECONDS)
        raise ConnectionResetError  # the server drops the connection

    @abstractmethod
    def _answer(self, request: Request) -> Response: ...

    @abstractmethod
    def _error(self, request: Request, failure: CloudError) -> Response: ...

    @abstractmethod
    def _generate(self, targets: list[TrustTarget[CloudIdentity]]) -> dict[str, Any]:
        """The objects in the output of `carnet trust`, by name."""

    @abstractmethod
    def _install(self, changed: dict[str, Any]) -> None: ...

    @abstractmethod
    def _remove_all(self) -> None: ...


def json_reply(body: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body), status, mimetype="application/json")


def _target(
    declared: DeclaredIdentity[CloudIdentity], subject: str, resource: str
) -> TrustTarget[CloudIdentity] | None:
    values = declared.values_in(subject, resource)
    if values is None:
        return None
    if isinstance(declared.identity, GcpIdentity) and not set(declared.required_variables) <= set(values):
        # Google's token exchange comes before impersonation, and does not name the service account.
        alone = replace(declared.identity, service_account=None)
        declared = DeclaredIdentity(declared.trust_domain, declared.workload, declared.name, alone)
    with suppress(Refusal):
        return declared.fill({name: values[name] for name in declared.required_variables if name in values})
    return None
