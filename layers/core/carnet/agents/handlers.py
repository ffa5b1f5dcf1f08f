"""The routes for agents and reporters. Each verifies the agent's proof before it decodes the body."""

from typing import Any

from carnet.agents.attestation import attest
from carnet.agents.placements import list_placed
from carnet.agents.reporting import ReporterCall
from carnet.api.audit import AuditTrail
from carnet.api.request import Request
from carnet.api.route import NoBody
from carnet.api.schemas.discovery import JwkSet
from carnet.api.schemas.public import (
    AllocationPage,
    AttestReply,
    AttestRequest,
    KeysReply,
    Report,
    ReportReply,
)
from carnet.authn.authenticator import Authenticator


class AgentHandlers:
    def __init__(self, authenticator: Authenticator) -> None:
        self._authenticator = authenticator

    def attest(self, request: Request[AttestRequest], trail: AuditTrail) -> AttestReply:
        proof = self._authenticator.proof_of(request)
        return attest(self._authenticator, request.decoded_body(), proof, trail.request, request.now)

    def list_own_allocations(self, request: Request[NoBody], trail: AuditTrail) -> AllocationPage:
        proof = self._authenticator.proof_of(request)
        return list_placed(
            self._authenticator, proof, request.query.get("cursor"), trail.request, request.now
        )

    def push_keys(self, request: Request[JwkSet], trail: AuditTrail) -> KeysReply:
        """The body goes on as bytes, since every key set is read by `KeySet.parse`."""
        return self._reporter(request, trail).push_keys(request.body())

    def report_allocations(self, request: Request[Report], trail: AuditTrail) -> ReportReply:
        return self._reporter(request, trail).report(request.decoded_body())

    def list_running(self, request: Request[NoBody], trail: AuditTrail) -> AllocationPage:
        return self._reporter(request, trail).list_running(request.query.get("cursor"))

    def _reporter(self, request: Request[Any], trail: AuditTrail) -> ReporterCall:
        proof, source = self._authenticator.proof_of(request), request.path_parameters["source"]
        return ReporterCall(self._authenticator, proof, source, trail.request, request.now)
