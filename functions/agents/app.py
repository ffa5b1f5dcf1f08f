"""Attestation, and reports of keys and allocations. This function cannot sign."""

from typing import Any

from carnet.agents.attestation import attest
from carnet.agents.reporting import ReporterCall, placed_allocations
from carnet.api.audit import AuditTrail
from carnet.api.replies import Reply
from carnet.api.request import Request
from carnet.api.router import Router
from carnet.api.schemas.public import (
    AllocationPage,
    AttestReply,
    AttestRequest,
    KeysReply,
    Report,
    ReportReply,
)
from carnet.authn.authenticator import Authenticator
from carnet.authn.request_proof import proof_of
from carnet.runtime.settings import Settings, from_environment

settings = from_environment(Settings)
authenticator = Authenticator(settings)
api = Router(settings.stack, "agents")


@api.route("POST /v1/agents/attest")
def attest_agent(request: Request, trail: AuditTrail) -> AttestReply:
    proof = proof_of(request, settings.issuer)
    return attest(authenticator, request.json(AttestRequest), proof, trail.request, request.now)


@api.route("GET /v1/agents/allocations")
def own_allocations(request: Request, trail: AuditTrail) -> AllocationPage:
    proof = proof_of(request, settings.issuer)
    return placed_allocations(authenticator, proof, request.query.get("cursor"), trail.request, request.now)


@api.route("PUT /v1/sources/{source}/keys")
def push_keys(request: Request, trail: AuditTrail) -> KeysReply:
    return _reporter(request, trail).push_keys(request.body())


@api.route("POST /v1/sources/{source}/allocations")
def report(request: Request, trail: AuditTrail) -> ReportReply:
    return _reporter(request, trail).report(request.json(Report))


@api.route("GET /v1/sources/{source}/allocations")
def running(request: Request, trail: AuditTrail) -> AllocationPage:
    return _reporter(request, trail).running(request.query.get("cursor"))


def _reporter(request: Request, trail: AuditTrail) -> ReporterCall:
    proof = proof_of(request, settings.issuer)
    return ReporterCall(authenticator, proof, request.parameters["source"], trail.request, request.now)


def handler(event: dict[str, Any], context: object) -> Reply:
    return api.handle(event)
